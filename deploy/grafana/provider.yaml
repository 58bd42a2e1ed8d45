apiVersion: 1
providers:
  - name: Levee
    options:
      path: /etc/grafana/dashboards
