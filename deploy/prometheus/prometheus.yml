global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  # LeveeDown and the dashboard select by this name.
  - job_name: levee
    dns_sd_configs:
      # A name with an address for each gateway. In Kubernetes: levee-admin.NAMESPACE.svc.cluster.local
      - names: [levee]
        type: A
        port: 8081
