# StreamappWorkerDown expects the scrape job to be named "streamapp".
groups:
  - name: streamapp-workers
    rules:
      - alert: StreamappNoWorkers
        expr: absent(streamapp_ready)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No streamapp worker is being scraped"
          runbook_url: docs/runbooks.md#streamappnoworkers

      - alert: StreamappWorkerDown
        expr: up{job="streamapp"} == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Worker {{ $labels.instance }} does not answer"
          runbook_url: docs/runbooks.md#streamappworkerdown

      - alert: StreamappNotReady
        expr: streamapp_ready == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Worker {{ $labels.instance }} is not ready"
          runbook_url: docs/runbooks.md#streamappnotready

      - alert: StreamappCommitsFailing
        expr: increase(streamapp_commit_failures_total[2m]) > 2
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "Worker {{ $labels.instance }} cannot commit its offsets"
          runbook_url: docs/runbooks.md#streamappcommitsfailing

      - alert: StreamappDependencyDown
        expr: min by (pipeline, dependency) (streamapp_dependency_up) == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.dependency }} fails its check for {{ $labels.pipeline }}"
          runbook_url: docs/runbooks.md#streamappdependencydown

  - name: streamapp-delivery
    rules:
      - alert: StreamappHighFailureRate
        expr: |
          sum by (pipeline) (rate(streamapp_messages_total{outcome=~"retry|dead"}[5m]))
            / sum by (pipeline) (rate(streamapp_messages_total[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Over 5% of the deliveries of {{ $labels.pipeline }} fail"
          runbook_url: docs/runbooks.md#streamapphighfailurerate

      - alert: StreamappHighRetryRate
        expr: sum by (pipeline) (rate(streamapp_retries_total[5m])) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pipeline }} schedules more than one retry a second"
          runbook_url: docs/runbooks.md#streamapphighretryrate

      - alert: StreamappDeadLettersGrowing
        expr: sum by (pipeline) (increase(streamapp_dead_letters_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pipeline }} has new dead letters"
          runbook_url: docs/runbooks.md#streamappdeadlettersgrowing

      - alert: StreamappDeadLettersUnattended
        expr: |
          max by (pipeline) (min_over_time(streamapp_dead_letters_open[1d])) > 0
            and max by (pipeline) (streamapp_dead_letters_open) > 0
            and max by (pipeline) (streamapp_dead_letters_open offset 1d) > 0
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.pipeline }} has had open dead letters for a day"
          runbook_url: docs/runbooks.md#streamappdeadlettersunattended

      - alert: StreamappDeadLetterWritesFailing
        expr: sum by (pipeline) (increase(streamapp_dead_letter_write_failures_total[5m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Kafka does not accept the dead letters of {{ $labels.pipeline }}"
          runbook_url: docs/runbooks.md#streamappdeadletterwritesfailing

      - alert: StreamappDeadLetterCopiesFailing
        expr: sum by (pipeline) (increase(streamapp_dead_letter_copy_failures_total[15m])) > 0
        labels: {severity: info}
        annotations:
          summary: "Dead letters of {{ $labels.pipeline }} were not copied to NATS"
          runbook_url: docs/runbooks.md#streamappdeadlettercopiesfailing

      - alert: StreamappHolding
        expr: max by (pipeline) (streamapp_hold_seconds) > 300
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.pipeline }} has been on hold for over 5 minutes"
          runbook_url: docs/runbooks.md#streamappholding

      - alert: StreamappLeftPaused
        expr: max by (pipeline) (streamapp_paused) == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pipeline }} has been paused for an hour"
          runbook_url: docs/runbooks.md#streamappleftpaused

      - alert: StreamappFallingBehind
        expr: |
          max by (pipeline) (streamapp_oldest_waiting_seconds) > 900
            unless max by (pipeline) (streamapp_paused) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Messages of {{ $labels.pipeline }} wait for over 15 minutes"
          runbook_url: docs/runbooks.md#streamappfallingbehind

  - name: streamapp-parking
    # A rebalance empties these gauges for a moment, which max_over_time bridges.
    rules:
      - alert: StreamappMessagesStayParked
        expr: sum by (pipeline) (max_over_time(streamapp_parked_messages[2m])) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pipeline }} has had parked messages for an hour"
          runbook_url: docs/runbooks.md#streamappmessagesstayparked

      - alert: StreamappParkingFull
        expr: max by (pipeline) (streamapp_parked_full) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The input of {{ $labels.pipeline }} waits at max_parked"
          runbook_url: docs/runbooks.md#streamappparkingfull

      - alert: StreamappLanesHeld
        expr: |
          max by (pipeline) (max_over_time(streamapp_held_lanes[2m])) > 0
            and sum by (pipeline) (max_over_time(streamapp_parked_messages[2m])) > 0
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.pipeline }} has had held lanes for 30 minutes"
          runbook_url: docs/runbooks.md#streamapplanesheld

      - alert: StreamappLanesPaused
        expr: max by (pipeline) (streamapp_paused_lanes) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pipeline }} has had paused lanes for 15 minutes"
          runbook_url: docs/runbooks.md#streamapplanespaused

  - name: streamapp-loss
    rules:
      - alert: StreamappLagNearRetention
        expr: |
          max by (pipeline) (streamapp_oldest_waiting_seconds / streamapp_retention_seconds) > 0.5
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Unread messages of {{ $labels.pipeline }} are halfway to being deleted"
          runbook_url: docs/runbooks.md#streamapplagnearretention

      # A worker finds the loss as it starts, so the counter's first sample may hold it already.
      - alert: StreamappRecordsExpired
        expr: |
          sum by (pipeline) (increase(streamapp_expired_records_total[1h])) > 0
            or sum by (pipeline) (streamapp_expired_records_total
              unless streamapp_expired_records_total offset 1h) > 0
        labels: {severity: critical}
        annotations:
          summary: "Kafka deleted records of {{ $labels.pipeline }} before they were read"
          runbook_url: docs/runbooks.md#streamapprecordsexpired

      - alert: StreamappMessagesDropped
        expr: sum by (pipeline) (increase(streamapp_bridge_dropped_total[1h])) > 0
        labels: {severity: critical}
        annotations:
          summary: "The core NATS bridge of {{ $labels.pipeline }} dropped messages"
          runbook_url: docs/runbooks.md#streamappmessagesdropped

  - name: streamapp-bridges
    rules:
      - alert: StreamappBridgeDown
        expr: |
          max by (pipeline) (streamapp_bridge_up) == 0
            and on (pipeline) streamapp_pipeline_info{source!="kafka"}
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No worker consumes from the source of {{ $labels.pipeline }}"
          runbook_url: docs/runbooks.md#streamappbridgedown

      - alert: StreamappBridgeStalled
        expr: |
          max by (pipeline) (streamapp_source_pending_messages + streamapp_source_ack_pending_messages) > 0
            and sum by (pipeline) (rate(streamapp_bridged_total[5m])) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Messages wait at the source of {{ $labels.pipeline }}, and none reaches Kafka"
          runbook_url: docs/runbooks.md#streamappbridgestalled
