# For the Compose file, where a service's name gives the address of each of its replicas.
global: {scrape_interval: 15s, evaluation_interval: 15s}
rule_files: [alerts.yml]
scrape_configs:
  - job_name: skyfleet
    dns_sd_configs:
      - names: [api, balancer, jobs-controller, provisioner, serve-controller, status-refresher]
        type: A
        port: 46582
        refresh_interval: 10s
