# For a scrape job named "kernq". Each `runbook` is a section of docs/runbook.md.
groups:
  - name: kernq
    rules:
      - alert: KernqBrokerDown
        expr: up{job="kernq"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The broker at {{ $labels.instance }} does not answer.

      - alert: KernqUnhealthy
        expr: kernq_healthy == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No worker is ready, or none finishes its work.
          runbook: A job is stuck

      - alert: KernqBacklog
        expr: kernq_queue_oldest_seconds > 300 unless kernq_queue_paused == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A job in {{ $labels.queue }} has waited {{ $value | humanizeDuration }}.
          runbook: The backlog is growing

      - alert: KernqRefusingJobs
        expr: rate(kernq_refusals_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The queue is full, and producers are waiting.
          runbook: The backlog is growing

      - alert: KernqJobsFailing
        expr: >
          rate(kernq_finished_jobs_total{status="failed"}[10m])
          / ignoring(status) sum without (status) (rate(kernq_finished_jobs_total[10m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of jobs fail; see kernq jobs --status failed."

      - alert: KernqWorkerRestarting
        expr: increase(kernq_worker_restarts_total[10m]) > 3
        labels: {severity: warning}
        annotations:
          summary: The executor of worker {{ $labels.worker }} keeps dying.
          runbook: A GPU is failing

      - alert: KernqWorkerSetAside
        expr: kernq_workers{state="set_aside"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A worker cannot use its device.
          runbook: A GPU is failing

      - alert: KernqDiskFilling
        expr: predict_linear(kernq_disk_free_bytes[1h], 86400) < 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The journal's disk will be full within a day.
          runbook: The disk is full
