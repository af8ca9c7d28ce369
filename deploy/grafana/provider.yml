apiVersion: 1
providers:
  - name: jagrank
    type: file
    options:
      path: /etc/grafana/jagrank
