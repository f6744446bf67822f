# promtool test rules deploy/prometheus/rules.test.yml
# Each case has a moment without the alert and one with it. Other series must not raise it.
rule_files: [rules/streamapp.yml, rules/caatsm.yml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - series: streamapp_ready{instance="a"}
        values: 1x4 stale
    alert_rule_test:
      - {alertname: StreamappNoWorkers, eval_time: 6m}
      - alertname: StreamappNoWorkers
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No streamapp worker is being scraped
              runbook_url: docs/runbooks.md#streamappnoworkers

  - interval: 1m
    input_series:
      - series: up{job="streamapp",instance="a"}
        values: 1x4 0x10
      - series: up{job="streamapp",instance="b"}
        values: 1x15
      - series: up{job="other",instance="c"}
        values: 0x15
    alert_rule_test:
      - {alertname: StreamappWorkerDown, eval_time: 6m}
      - alertname: StreamappWorkerDown
        eval_time: 8m
        exp_alerts:
          - exp_labels: {job: streamapp, instance: a, severity: warning}
            exp_annotations:
              summary: Worker a does not answer
              runbook_url: docs/runbooks.md#streamappworkerdown

  - interval: 1m
    input_series:
      - series: streamapp_ready{instance="a"}
        values: 0x3 1 0x10
      - series: streamapp_ready{instance="b"}
        values: 1x15
    alert_rule_test:
      - {alertname: StreamappNotReady, eval_time: 9m}
      - alertname: StreamappNotReady
        eval_time: 11m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations:
              summary: Worker a is not ready
              runbook_url: docs/runbooks.md#streamappnotready

  - interval: 1m
    input_series:
      - series: streamapp_commit_failures_total{instance="a"}
        values: 0+4x10
      - series: streamapp_commit_failures_total{instance="b"}
        values: 0 9x10
    alert_rule_test:
      - {alertname: StreamappCommitsFailing, eval_time: 2m}
      - alertname: StreamappCommitsFailing
        eval_time: 6m
        exp_alerts:
          - exp_labels: {instance: a, severity: critical}
            exp_annotations:
              summary: Worker a cannot commit its offsets
              runbook_url: docs/runbooks.md#streamappcommitsfailing

  - interval: 1m
    input_series:
      - series: streamapp_dependency_up{pipeline="orders",dependency="postgres"}
        values: 1 0 1 0x10
      - series: streamapp_dependency_up{pipeline="orders",dependency="kafka"}
        values: 1x15
    alert_rule_test:
      - {alertname: StreamappDependencyDown, eval_time: 4m}
      - alertname: StreamappDependencyDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: {pipeline: orders, dependency: postgres, severity: warning}
            exp_annotations:
              summary: postgres fails its check for orders
              runbook_url: docs/runbooks.md#streamappdependencydown

  - interval: 1m
    input_series:
      - series: streamapp_messages_total{pipeline="orders",outcome="done"}
        values: 0+90x20
      - series: streamapp_messages_total{pipeline="orders",outcome="retry"}
        values: 0+10x20
      - series: streamapp_messages_total{pipeline="healthy",outcome="dead"}
        values: 0+1x20
      - series: streamapp_messages_total{pipeline="healthy",outcome="duplicate"}
        values: 0+99x20
      - series: streamapp_messages_total{pipeline="idle",outcome="dead"}
        values: 0x20
    alert_rule_test:
      - {alertname: StreamappHighFailureRate, eval_time: 9m}
      - alertname: StreamappHighFailureRate
        eval_time: 15m
        exp_alerts:
          - exp_labels: {pipeline: orders, severity: warning}
            exp_annotations:
              summary: Over 5% of the deliveries of orders fail
              runbook_url: docs/runbooks.md#streamapphighfailurerate

  - interval: 1m
    input_series:
      - series: streamapp_retries_total{pipeline="orders",reason="error"}
        values: 0+40x20
      - series: streamapp_retries_total{pipeline="orders",reason="timeout"}
        values: 0+40x20
      - series: streamapp_retries_total{pipeline="healthy"}
        values: 0+40x20
    alert_rule_test:
      - {alertname: StreamappHighRetryRate, eval_time: 9m}
      - alertname: StreamappHighRetryRate
        eval_time: 18m
        exp_alerts:
          - exp_labels: {pipeline: orders, severity: warning}
            exp_annotations:
              summary: orders schedules more than one retry a second
              runbook_url: docs/runbooks.md#streamapphighretryrate

  - interval: 1m
    input_series:
      - series: streamapp_dead_letters_total{pipeline="orders",kind="poison"}
        values: 0x4 1x30
      - series: streamapp_dead_letters_total{pipeline="healthy"}
        values: 7x35
    alert_rule_test:
      - {alertname: StreamappDeadLettersGrowing, eval_time: 25m}
      - alertname: StreamappDeadLettersGrowing
        eval_time: 6m
        exp_alerts:
          - exp_labels: {pipeline: orders, severity: warning}
            exp_annotations:
              summary: orders has new dead letters
              runbook_url: docs/runbooks.md#streamappdeadlettersgrowing

  - interval: 1m
    input_series:
      - series: streamapp_dead_letters_open{pipeline="orders"}
        values: 2x1500
      - series: streamapp_dead_letters_open{pipeline="healthy"}
        values: 2x700 0 2x800
    alert_rule_test:
      - {alertname: StreamappDeadLettersUnattended, eval_time: 23h}
      - alertname: StreamappDeadLettersUnattended
        eval_time: 24h30m
        exp_alerts:
          - exp_labels: {pipeline: orders, severity: info}
            exp_annotations:
              summary: orders has had open dead letters for a day
              runbook_url: docs/runbooks.md#streamappdeadlettersunattended

  - interval: 1m
    input_series:
      - series: streamapp_dead_letter_write_failures_total{pipeline="orders"}
        values: 0+5x15
      - series: streamapp_dead_letter_write_failures_total{pipeline="healthy"}
        values: 0 1x15
    alert_rule_test:
      - {alertname: StreamappDeadLetterWritesFailing, eval_time: 4m}
      - alertname: StreamappDeadLetterWritesFailing
        eval_time: 10m
        exp_alerts:
          - exp_labels: {pipeline: orders, severity: critical}
            exp_annotations:
              summary: Kafka does not accept the dead letters of orders
              runbook_url: docs/runbooks.md#streamappdeadletterwritesfailing

  - interval: 1m
    input_series:
      - series: streamapp_dead_letter_copy_failures_total{pipeline="orders"}
        values: 0x4 1x30
    alert_rule_test:
      - {alertname: StreamappDeadLetterCopiesFailing, eval_time: 25m}
      - alertname: StreamappDeadLetterCopiesFailing
        eval_time: 6m
        exp_alerts:
          - exp_labels: {pipeline: orders, severity: info}
            exp_annotations:
              summary: Dead letters of orders were not copied to NATS
              runbook_url: docs/runbooks.md#streamappdeadlettercopiesfailing

  - interval: 1m
    input_series:
      - series: streamapp_hold_seconds{pipeline="orders"}
        values: 0+60x10
      - series: streamapp_hold_seconds{pipeline="healthy"}
        values: 0x10
    alert_rule_test:
      - {alertname: StreamappHolding, eval_time: 4m}
      - alertname: StreamappHolding
        eval_time: 6m
        exp_alerts:
          - exp_labels: {pipeline: orders, severity: critical}
            exp_annotations:
              summary: orders has been on hold for over 5 minutes
              runbook_url: docs/runbooks.md#streamappholding

  - interval: 1m
    input_series:
      - series: streamapp_paused{pipeline="orders"}
        values: 1x70
      - series: streamapp_paused{pipeline="healthy"}
        values: 1x30 0x40
    alert_rule_test:
      - {alertname: StreamappLeftPaused, eval_time: 59m}
      - alertname: StreamappLeftPaused
        eval_time: 61m
        exp_alerts:
          - exp_labels: {pipeline: orders, severity: warning}
            exp_annotations:
              summary: orders has been paused for an hour
              runbook_url: docs/runbooks.md#streamappleftpaused

  - interval: 1m
    input_series:
      - series: streamapp_oldest_waiting_seconds{pipeline="orders"}
        values: 0+60x30
      - series: streamapp_paused{pipeline="orders"}
        values: 0x30
      - series: streamapp_oldest_waiting_seconds{pipeline="paused"}
        values: 0+60x30
      - series: streamapp_paused{pipeline="paused"}
        values: 1x30
    alert_rule_test:
      - {alertname: StreamappFallingBehind, eval_time: 19m}
      - alertname: StreamappFallingBehind
        eval_time: 22m
        exp_alerts:
          - exp_labels: {pipeline: orders, severity: warning}
            exp_annotations:
              summary: Messages of orders wait for over 15 minutes
              runbook_url: docs/runbooks.md#streamappfallingbehind

  - interval: 1m
    input_series:
      - series: streamapp_oldest_waiting_seconds{pipeline="orders"}
        values: 0+60x45
      - series: streamapp_retention_seconds{pipeline="orders"}
        values: 3600x45
      - series: streamapp_oldest_waiting_seconds{pipeline="healthy"}
        values: 0+60x45
      - series: streamapp_retention_seconds{pipeline="healthy"}
        values: 1209600x45
    alert_rule_test:
      - {alertname: StreamappLagNearRetention, eval_time: 34m}
      - alertname: StreamappLagNearRetention
        eval_time: 40m
        exp_alerts:
          - exp_labels: {pipeline: orders, severity: critical}
            exp_annotations:
              summary: Unread messages of orders are halfway to being deleted
              runbook_url: docs/runbooks.md#streamapplagnearretention

  - interval: 1m
    input_series:
      - series: streamapp_expired_records_total{pipeline="orders"}
        values: 0x70 5x80
      - series: streamapp_expired_records_total{pipeline="restarted"}
        values: _x70 5x80
      - series: streamapp_expired_records_total{pipeline="healthy"}
        values: 0x150
    alert_rule_test:
      - {alertname: StreamappRecordsExpired, eval_time: 140m}
      - alertname: StreamappRecordsExpired
        eval_time: 75m
        exp_alerts:
          - exp_labels: {pipeline: orders, severity: critical}
            exp_annotations:
              summary: Kafka deleted records of orders before they were read
              runbook_url: docs/runbooks.md#streamapprecordsexpired
          - exp_labels: {pipeline: restarted, severity: critical}
            exp_annotations:
              summary: Kafka deleted records of restarted before they were read
              runbook_url: docs/runbooks.md#streamapprecordsexpired

  - interval: 1m
    input_series:
      - series: streamapp_bridge_dropped_total{pipeline="orders"}
        values: 0x4 9x10
    alert_rule_test:
      - {alertname: StreamappMessagesDropped, eval_time: 4m}
      - alertname: StreamappMessagesDropped
        eval_time: 6m
        exp_alerts:
          - exp_labels: {pipeline: orders, severity: critical}
            exp_annotations:
              summary: The core NATS bridge of orders dropped messages
              runbook_url: docs/runbooks.md#streamappmessagesdropped

  - interval: 1m
    input_series:
      - series: streamapp_bridge_up{pipeline="orders"}
        values: 1 0x10
      - series: streamapp_pipeline_info{pipeline="orders",source="rabbitmq"}
        values: 1x11
      - series: streamapp_bridge_up{pipeline="healthy",instance="a"}
        values: 0x11
      - series: streamapp_bridge_up{pipeline="healthy",instance="b"}
        values: 1x11
      - series: streamapp_pipeline_info{pipeline="healthy",source="nats"}
        values: 1x11
      - series: streamapp_bridge_up{pipeline="direct"}
        values: 0x11
      - series: streamapp_pipeline_info{pipeline="direct",source="kafka"}
        values: 1x11
    alert_rule_test:
      - {alertname: StreamappBridgeDown, eval_time: 5m}
      - alertname: StreamappBridgeDown
        eval_time: 7m
        exp_alerts:
          - exp_labels: {pipeline: orders, severity: critical}
            exp_annotations:
              summary: No worker consumes from the source of orders
              runbook_url: docs/runbooks.md#streamappbridgedown

  - interval: 1m
    input_series:
      - series: streamapp_source_pending_messages{pipeline="orders"}
        values: 0x15
      - series: streamapp_source_ack_pending_messages{pipeline="orders"}
        values: 40x15
      - series: streamapp_bridged_total{pipeline="orders"}
        values: 100x15
      - series: streamapp_source_pending_messages{pipeline="healthy"}
        values: 900x15
      - series: streamapp_source_ack_pending_messages{pipeline="healthy"}
        values: 0x15
      - series: streamapp_bridged_total{pipeline="healthy"}
        values: 0+100x15
      - series: streamapp_source_pending_messages{pipeline="idle"}
        values: 0x15
      - series: streamapp_source_ack_pending_messages{pipeline="idle"}
        values: 0x15
      - series: streamapp_bridged_total{pipeline="idle"}
        values: 100x15
    alert_rule_test:
      - {alertname: StreamappBridgeStalled, eval_time: 4m}
      - alertname: StreamappBridgeStalled
        eval_time: 8m
        exp_alerts:
          - exp_labels: {pipeline: orders, severity: critical}
            exp_annotations:
              summary: Messages wait at the source of orders, and none reaches Kafka
              runbook_url: docs/runbooks.md#streamappbridgestalled

  - interval: 1m
    input_series:
      - series: caatsm_messages_total{instance="a",result="fail"}
        values: 0+30x20
      - series: caatsm_messages_total{instance="a",result="ok"}
        values: 0+900x20
    alert_rule_test:
      - {alertname: CaatsmHighFailureRate, eval_time: 9m}
      - alertname: CaatsmHighFailureRate
        eval_time: 15m
        exp_alerts:
          - exp_labels: {instance: a, result: fail, severity: info}
            exp_annotations:
              summary: Telegrams fail on a
              runbook_url: docs/runbooks.md#streamapphighfailurerate

  - interval: 1m
    input_series:
      - series: caatsm_retries_total{instance="a"}
        values: 0+120x20
      - series: caatsm_retries_total{instance="b"}
        values: 0+6x20
    alert_rule_test:
      - {alertname: CaatsmHighRetryRate, eval_time: 9m}
      - alertname: CaatsmHighRetryRate
        eval_time: 18m
        exp_alerts:
          - exp_labels: {instance: a, severity: info}
            exp_annotations:
              summary: Telegrams are retried on a
              runbook_url: docs/runbooks.md#streamapphighretryrate

  - interval: 1m
    input_series:
      - series: streamapp_parked_messages{pipeline="orders",instance="a"}
        values: 1x9 0 1x60
      - series: streamapp_parked_messages{pipeline="brief",instance="a"}
        values: 1 0x70
    alert_rule_test:
      - {alertname: StreamappMessagesStayParked, eval_time: 59m}
      - alertname: StreamappMessagesStayParked
        eval_time: 61m
        exp_alerts:
          - exp_labels: {pipeline: orders, severity: warning}
            exp_annotations:
              summary: orders has had parked messages for an hour
              runbook_url: docs/runbooks.md#streamappmessagesstayparked

  - interval: 1m
    input_series:
      - series: streamapp_parked_full{pipeline="orders",instance="a"}
        values: 1x12
      - series: streamapp_parked_full{pipeline="brief",instance="a"}
        values: 1 0x12
    alert_rule_test:
      - {alertname: StreamappParkingFull, eval_time: 1m}
      - alertname: StreamappParkingFull
        eval_time: 3m
        exp_alerts:
          - exp_labels: {pipeline: orders, severity: critical}
            exp_annotations:
              summary: The input of orders waits at max_parked
              runbook_url: docs/runbooks.md#streamappparkingfull

  - interval: 1m
    input_series:
      - series: streamapp_held_lanes{pipeline="orders",instance="a"}
        values: 1x9 0 1x30
      - series: streamapp_parked_messages{pipeline="orders",instance="a"}
        values: 5x40
      - series: streamapp_held_lanes{pipeline="emptied",instance="a"}
        values: 1x40
      - series: streamapp_held_lanes{pipeline="brief",instance="a"}
        values: 1 0x40
    alert_rule_test:
      - {alertname: StreamappLanesHeld, eval_time: 29m}
      - alertname: StreamappLanesHeld
        eval_time: 31m
        exp_alerts:
          - exp_labels: {pipeline: orders, severity: info}
            exp_annotations:
              summary: orders has had held lanes for 30 minutes
              runbook_url: docs/runbooks.md#streamapplanesheld

  - interval: 1m
    input_series:
      - series: streamapp_paused_lanes{pipeline="orders",instance="a"}
        values: 1x25
      - series: streamapp_paused_lanes{pipeline="brief",instance="a"}
        values: 1 0x25
    alert_rule_test:
      - {alertname: StreamappLanesPaused, eval_time: 14m}
      - alertname: StreamappLanesPaused
        eval_time: 16m
        exp_alerts:
          - exp_labels: {pipeline: orders, severity: warning}
            exp_annotations:
              summary: orders has had paused lanes for 15 minutes
              runbook_url: docs/runbooks.md#streamapplanespaused
