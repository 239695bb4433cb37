global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: gantry
    static_configs:
      - targets: ["job-api:8074"]
