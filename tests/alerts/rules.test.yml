# For `promtool test rules`: each rule of conf/prometheus-alerts.yml fires for its fault, and none for a healthy node.
rule_files: [../../conf/prometheus-alerts.yml]
evaluation_interval: 1m

tests:
  - name: node faults
    interval: 1m
    input_series:
      - { series: 'up{job="hutchmq",instance="a"}', values: 0x60 }
      - { series: 'rabbitmq_alarms_memory_used_watermark{job="hutchmq",instance="a"}', values: 1x60 }
      - { series: 'rabbitmq_alarms_free_disk_space_watermark{job="hutchmq",instance="a"}', values: 1x60 }
      - { series: 'rabbitmq_disk_space_available_bytes{job="hutchmq",instance="a"}', values: 10000-100x60 }
      - { series: 'rabbitmq_disk_space_available_limit_bytes{job="hutchmq",instance="a"}', values: 100x60 }
      - { series: 'rabbitmq_process_open_fds{job="hutchmq",instance="a"}', values: 900x60 }
      - { series: 'rabbitmq_process_max_fds{job="hutchmq",instance="a"}', values: 1000x60 }
      - { series: 'hutchmq_stalled_publishers{instance="a",cause="journal"}', values: 2x60 }
      - { series: 'hutchmq_sync_duration_seconds_bucket{instance="a",le="0.25"}', values: 0+90x60 }
      - { series: 'hutchmq_sync_duration_seconds_bucket{instance="a",le="1.0"}', values: 0+100x60 }
      - { series: 'hutchmq_sync_duration_seconds_bucket{instance="a",le="+Inf"}', values: 0+100x60 }
    promql_expr_test:
      - expr: &firing_alerts count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples:
          - { labels: '{alertname="HutchmqDown"}', value: 1 }
          - { labels: '{alertname="HutchmqMemoryAlarm"}', value: 1 }
          - { labels: '{alertname="HutchmqDiskAlarm"}', value: 1 }
          - { labels: '{alertname="HutchmqDiskFilling"}', value: 1 }
          - { labels: '{alertname="HutchmqFileDescriptorsLow"}', value: 1 }
          - { labels: '{alertname="HutchmqPublishersStalled"}', value: 1 }
          - { labels: '{alertname="HutchmqSlowSyncs"}', value: 1 }

  - name: message faults
    interval: 1m
    input_series:
      - { series: 'hutchmq_queue_damaged{vhost="/",queue="jobs"}', values: 1x10 }
      - { series: hutchmq_queue_damaged, values: 3x10 }
      - { series: hutchmq_queue_messages_held, values: 2x10 }
      - { series: hutchmq_queue_stuck, values: 1x10 }
      - { series: hutchmq_queue_oldest_message_age_seconds, values: 901+60x10 }
      - { series: 'rabbitmq_global_messages_unroutable_dropped_total{job="hutchmq"}', values: 0x5 1x5 }
      - { series: hutchmq_messages_dead_dropped_total, values: 0x5 1x5 }
      - { series: 'hutchmq_shovel_running{shovel="mover"}', values: 0x10 }
      - { series: 'hutchmq_shovel_paused{shovel="mover"}', values: 0x10 }
    promql_expr_test:
      - expr: *firing_alerts
        eval_time: 10m
        exp_samples:
          - { labels: '{alertname="HutchmqQueueDamaged"}', value: 2 }
          - { labels: '{alertname="HutchmqDeadLettersHeld"}', value: 1 }
          - { labels: '{alertname="HutchmqQueueStuck"}', value: 1 }
          - { labels: '{alertname="HutchmqQueueBacklogOld"}', value: 1 }
          - { labels: '{alertname="HutchmqUnroutableMessagesDropped"}', value: 1 }
          - { labels: '{alertname="HutchmqDeadLettersDropped"}', value: 1 }
          - { labels: '{alertname="HutchmqShovelNotRunning"}', value: 1 }
    alert_rule_test:
      - alertname: HutchmqQueueDamaged
        eval_time: 10m
        exp_alerts:
          - exp_labels: { vhost: /, queue: jobs, severity: critical }
            exp_annotations:
              summary: Queue jobs in vhost / is stopped, because its files are corrupt.
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: A queue is stopped, because its files are corrupt.

  - name: cluster faults
    interval: 1m
    input_series:
      - { series: 'hutchmq_cluster_is_leader{job="leaderless",instance="a"}', values: 0x10 }
      - { series: 'hutchmq_cluster_term{job="leaderless",instance="a"}', values: 1+1x10 }
      - { series: 'hutchmq_cluster_is_leader{job="degraded",instance="a"}', values: 1x10 }
      - { series: 'hutchmq_cluster_member_reachable{job="degraded",instance="a",member="c"}', values: 0x10 }
      - { series: 'hutchmq_cluster_member_alarm{job="degraded",instance="a",member="b"}', values: 1x10 }
    promql_expr_test:
      - expr: *firing_alerts
        eval_time: 10m
        exp_samples:
          - { labels: '{alertname="HutchmqClusterHasNoLeader"}', value: 1 }
          - { labels: '{alertname="HutchmqClusterElectionsFrequent"}', value: 1 }
          - { labels: '{alertname="HutchmqClusterMemberUnreachable"}', value: 1 }
          - { labels: '{alertname="HutchmqClusterMemberAlarm"}', value: 1 }

  - name: a healthy cluster with one election, beside a RabbitMQ with faults
    interval: 1m
    input_series:
      - { series: 'up{job="hutchmq",instance="a"}', values: 1x60 }
      - { series: 'up{job="rabbitmq",instance="r"}', values: 0x60 }
      - { series: 'rabbitmq_alarms_memory_used_watermark{job="rabbitmq",instance="r"}', values: 1x60 }
      - { series: 'rabbitmq_disk_space_available_bytes{job="hutchmq",instance="a"}', values: 10000-1x60 }
      - { series: 'rabbitmq_disk_space_available_limit_bytes{job="hutchmq",instance="a"}', values: 100x60 }
      - { series: hutchmq_queue_oldest_message_age_seconds, values: 30x60 }
      - { series: 'hutchmq_shovel_running{shovel="mover"}', values: 0x60 }
      - { series: 'hutchmq_shovel_paused{shovel="mover"}', values: 1x60 }
      - { series: 'hutchmq_cluster_is_leader{job="hutchmq",instance="a"}', values: 1x60 }
      - { series: 'hutchmq_cluster_is_leader{job="hutchmq",instance="b"}', values: 0x60 }
      - { series: 'hutchmq_cluster_member_reachable{job="hutchmq",instance="b",member="c"}', values: 0x60 }
      - { series: 'hutchmq_cluster_term{job="hutchmq",instance="a"}', values: 1x35 2x25 }
    promql_expr_test:
      - expr: *firing_alerts
        eval_time: 40m
        exp_samples: []
