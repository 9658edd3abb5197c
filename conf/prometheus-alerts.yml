# Prometheus alerting rules for hutchmq. List this file under `rule_files`, and scrape /metrics on every node with a job
# whose name contains "hutchmq". The rules for metrics with RabbitMQ's names select that job too, so that they ignore a
# RabbitMQ in the same Prometheus.
groups:
  - name: hutchmq-node
    rules:
      - alert: HutchmqDown
        expr: up{job=~".*hutchmq.*"} == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} does not answer scrapes."
      - alert: HutchmqMemoryAlarm
        expr: rabbitmq_alarms_memory_used_watermark{job=~".*hutchmq.*"} == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} blocks publishers for memory. Raise memory_limit, or consume the backlog."
      - alert: HutchmqDiskAlarm
        expr: rabbitmq_alarms_free_disk_space_watermark{job=~".*hutchmq.*"} == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} blocks publishers for disk space. Free space, or consume the backlog."
      - alert: HutchmqDiskFilling
        expr: >-
          predict_linear(rabbitmq_disk_space_available_bytes{job=~".*hutchmq.*"}[1h], 4 * 3600)
          < rabbitmq_disk_space_available_limit_bytes
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "At the last hour's rate, {{ $labels.instance }} reaches disk_free_limit within four hours."
      - alert: HutchmqFileDescriptorsLow
        expr: rabbitmq_process_open_fds{job=~".*hutchmq.*"} / rabbitmq_process_max_fds > 0.8
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} uses {{ $value | humanizePercentage }} of its file descriptors."
      - alert: HutchmqPublishersStalled
        expr: hutchmq_stalled_publishers > 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "Publishers on {{ $labels.instance }} are stalled, with the cause {{ $labels.cause }}."
      - alert: HutchmqSlowSyncs
        expr: histogram_quantile(0.99, rate(hutchmq_sync_duration_seconds_bucket[5m])) > 0.25
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "More than 1% of the journal's fsyncs on {{ $labels.instance }} take over 250 ms."

  - name: hutchmq-messages
    rules:
      - alert: HutchmqQueueDamaged
        expr: hutchmq_queue_damaged > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: >-
            {{ with $labels.queue }}Queue {{ . }} in vhost {{ $labels.vhost }}{{ else }}A queue{{ end }}
            is stopped, because its files are corrupt.
      - alert: HutchmqDeadLettersHeld
        expr: hutchmq_queue_messages_held > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: >-
            {{ with $labels.queue }}Queue {{ . }} in vhost {{ $labels.vhost }}{{ else }}A queue{{ end }}
            has dead letters whose target is missing or full.
      - alert: HutchmqQueueStuck
        expr: hutchmq_queue_stuck > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: >-
            {{ with $labels.queue }}Queue {{ . }} in vhost {{ $labels.vhost }}{{ else }}A queue{{ end }}
            has a hung consumer or a poison message, or is stalled. `hutchmq status` has the cause.
      - alert: HutchmqQueueBacklogOld
        expr: hutchmq_queue_oldest_message_age_seconds > 900
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: >-
            {{ with $labels.queue }}Queue {{ . }} in vhost {{ $labels.vhost }}{{ else }}A queue{{ end }}
            has a ready message that has waited for more than 15 minutes.
      - alert: HutchmqUnroutableMessagesDropped
        expr: increase(rabbitmq_global_messages_unroutable_dropped_total{job=~".*hutchmq.*"}[10m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} dropped messages that matched no binding. Its log names the exchange."
      - alert: HutchmqDeadLettersDropped
        expr: increase(hutchmq_messages_dead_dropped_total[10m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} dropped dead letters that had no destination. Its log names the queue."
      # A shovel that reconnects is terminated only between its attempts, so this tests that it is not running.
      - alert: HutchmqShovelNotRunning
        expr: hutchmq_shovel_running == 0 and hutchmq_shovel_paused == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Shovel {{ $labels.shovel }} in vhost {{ $labels.vhost }} is disconnected or blocked."

  - name: hutchmq-cluster
    rules:
      - alert: HutchmqClusterHasNoLeader
        expr: max by (job) (hutchmq_cluster_is_leader) == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "No node of {{ $labels.job }} leads, so no client is served."
      - alert: HutchmqClusterMemberUnreachable
        expr: hutchmq_cluster_member_reachable == 0 and on (job, instance) hutchmq_cluster_is_leader == 1
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "The leader does not hear from the member {{ $labels.member }}."
      - alert: HutchmqClusterMemberAlarm
        expr: hutchmq_cluster_member_alarm == 1 and on (job, instance) hutchmq_cluster_is_leader == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "The disk of the member {{ $labels.member }} is full, stalled or corrupt."
      - alert: HutchmqClusterElectionsFrequent
        expr: max by (job) (changes(hutchmq_cluster_term[15m])) > 3
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.job }} has had {{ $value }} elections in 15 minutes."
