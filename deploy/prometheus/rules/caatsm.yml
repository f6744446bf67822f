# go-caatsm's own expressions. streamapp.yml covers the same ground for every pipeline.
groups:
  - name: caatsm
    rules:
      - alert: CaatsmHighFailureRate
        expr: rate(caatsm_messages_total{result!="ok"}[5m]) > 0.1
        for: 10m
        labels: {severity: info}
        annotations:
          summary: "Telegrams fail on {{ $labels.instance }}"
          runbook_url: docs/runbooks.md#streamapphighfailurerate

      - alert: CaatsmHighRetryRate
        expr: rate(caatsm_retries_total[5m]) > 1
        for: 10m
        labels: {severity: info}
        annotations:
          summary: "Telegrams are retried on {{ $labels.instance }}"
          runbook_url: docs/runbooks.md#streamapphighretryrate
