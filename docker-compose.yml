# `docker compose up` serves the demo. deploy/compose.model.yml serves your own model instead, and
# deploy/compose.gpu.yml adds a GPU: see docs/deployment.md.
name: jagrank

services:
  server:
    build: .
    command: demo
    environment:
      JAGRANK_WORKERS: ${JAGRANK_WORKERS:-auto}
    ports: ["127.0.0.1:8000:8000"]
    volumes: ["data:/data"]
    read_only: true
    tmpfs: [/tmp]
    stop_grace_period: 35s # the server drains for up to 30

  prometheus:
    image: prom/prometheus:v2.53.0
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./deploy/prometheus:/etc/prometheus:ro
      - prometheus:/prometheus

  grafana:
    image: grafana/grafana:11.1.0
    ports: ["127.0.0.1:3000:3000"]
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true" # as a viewer
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/jagrank/dashboard.json
    volumes:
      - ./deploy/grafana/datasource.yml:/etc/grafana/provisioning/datasources/jagrank.yml:ro
      - ./deploy/grafana/provider.yml:/etc/grafana/provisioning/dashboards/jagrank.yml:ro
      - ./deploy/grafana/dashboard.json:/etc/grafana/jagrank/dashboard.json:ro
    depends_on: [prometheus]

  # Sends nothing until a run is started from its page.
  locust:
    build: .
    entrypoint: locust
    command: -f /src/loadtests/locustfile.py --host http://server:8000 --web-host 0.0.0.0
    ports: ["127.0.0.1:8089:8089"]
    healthcheck: { disable: true }
    depends_on:
      server: { condition: service_healthy }

volumes:
  data:
  prometheus:
