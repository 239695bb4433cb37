groups:
  - name: gantry
    rules:
      - alert: GantryJobFailed
        expr: time() - gantry_job_end_time_seconds{state="FAILED"} < 3600
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.job_name }} has failed. `gantry status {{ $labels.job_id }}` says why."

      # A window may rightly hold its output time for as long as it is open.
      - alert: GantryWatermarkStalled
        expr: max without (cause) (gantry_watermark_stalled_seconds{cause!="windows"}) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.transform }} has held the watermark of {{ $labels.job_name }} for {{ $value | humanizeDuration }}."

      - alert: GantryRetriesRising
        expr: increase(gantry_job_retries_total[10m]) > 10
        labels: { severity: warning }
        annotations:
          summary: "Bundles of {{ $labels.job_name }} keep failing. `gantry logs {{ $labels.job_id }}` says why."

      - alert: GantryDiskFilling
        expr: >
          gantry_disk_free_bytes < 0.05 * gantry_disk_size_bytes
          or (gantry_disk_free_bytes < 0.4 * gantry_disk_size_bytes and predict_linear(gantry_disk_free_bytes[30m], 4 * 3600) < 0)
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The data folder of {{ $labels.instance }} has {{ $value | humanize1024 }}B left."
