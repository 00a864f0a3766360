apiVersion: 1
providers:
  - {name: skyfleet, type: file, options: {path: /etc/grafana/dashboards}}
