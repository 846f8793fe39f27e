# For `promtool test rules`: each alert fires on its symptom, and a paused queue raises none.
rule_files: [../../tools/deploy/prometheus/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="kernq"}', values: 0x60}
      - {series: kernq_healthy, values: 0x60}
      - {series: 'kernq_queue_oldest_seconds{queue="slow"}', values: 0+60x60}
      - {series: 'kernq_queue_oldest_seconds{queue="paused"}', values: 0+60x60}
      - {series: 'kernq_queue_paused{queue="paused"}', values: 1x60}
      - {series: kernq_refusals_total, values: 0+1x60}
      - {series: 'kernq_finished_jobs_total{status="done"}', values: 0+9x60}
      - {series: 'kernq_finished_jobs_total{status="failed"}', values: 0+1x60}
      - {series: 'kernq_worker_restarts_total{worker="1"}', values: 0+1x60}
      - {series: 'kernq_workers{state="set_aside"}', values: 1x60}
      - {series: kernq_disk_free_bytes, values: 1000-10x60}
    promql_expr_test:
      - expr: count(ALERTS{alertstate="firing"})
        eval_time: 1m
        exp_samples: []
      - expr: count(ALERTS{alertstate="firing"})
        eval_time: 1h
        exp_samples: [{labels: "{}", value: 8}]
