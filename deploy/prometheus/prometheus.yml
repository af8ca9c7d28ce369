global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: jagrank
    static_configs:
      # With --replicas, list each replica's own port here, and not the one that they share.
      - targets: ["server:8000"]
