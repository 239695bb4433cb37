rule_files: [../../docker/prometheus/alerts.yml]

tests:
  - interval: 1m
    input_series:
      - { series: 'gantry_job_retries_total{job_id="a", job_name="rising"}', values: 0+2x20 }
      - { series: 'gantry_job_retries_total{job_id="b", job_name="calm"}', values: 50+0x20 }
    alert_rule_test:
      - eval_time: 15m
        alertname: GantryRetriesRising
        exp_alerts:
          - exp_labels: { job_id: a, job_name: rising, severity: warning }
            exp_annotations: { summary: "Bundles of rising keep failing. `gantry logs a` says why." }

  - interval: 1m
    input_series:
      - { series: 'gantry_disk_free_bytes{instance="filling"}', values: 400-5x30 }
      - { series: 'gantry_disk_size_bytes{instance="filling"}', values: 1000+0x30 }
      - { series: 'gantry_disk_free_bytes{instance="full"}', values: 10+0x30 }
      - { series: 'gantry_disk_size_bytes{instance="full"}', values: 1000+0x30 }
      - { series: 'gantry_disk_free_bytes{instance="steady"}', values: 300+0x30 }
      - { series: 'gantry_disk_size_bytes{instance="steady"}', values: 1000+0x30 }
    alert_rule_test:
      - eval_time: 20m
        alertname: GantryDiskFilling
        exp_alerts:
          - exp_labels: { instance: filling, severity: warning }
            exp_annotations: { summary: The data folder of filling has 300B left. }
          - exp_labels: { instance: full, severity: warning }
            exp_annotations: { summary: The data folder of full has 10B left. }
