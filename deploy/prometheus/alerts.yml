# Alerts for the nodes of jobs whose names begin with "shardlog". See docs/monitoring.md.
groups:
  - name: shardlog
    rules:
      - alert: ShardlogNodeUnreachable
        expr: up{job=~"shardlog.*"} == 0
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} does not answer scrapes."

      - alert: ShardlogNodeStuck
        expr: shardlog_healthy == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "A thread of {{ $labels.instance }} makes no progress. Its /health says which."

      - alert: ShardlogBrokerDown
        expr: shardlog_cluster_broker_active{standing="member"} == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "Broker {{ $labels.broker }} is down, and has not been drained."

      - alert: ShardlogNoActiveController
        expr: sum by (job) (shardlog_controller_active) == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "No controller is active, so no leader can be elected."

      - alert: ShardlogOfflinePartitions
        expr: shardlog_cluster_offline_partitions > 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $value }} partitions have no leader."

      - alert: ShardlogUnderMinIsr
        expr: sum by (job) (shardlog_under_min_isr_partitions) > 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $value }} partitions refuse writes with acks=all."

      - alert: ShardlogUnderReplicated
        expr: sum by (job) (shardlog_under_replicated_partitions) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value }} partitions have a replica out of sync."

      - alert: ShardlogUncleanElection
        expr: increase(shardlog_controller_unclean_leader_elections_total[15m]) > 0
        labels:
          severity: critical
        annotations:
          summary: "A replica that may lack committed records has become a leader."

      - alert: ShardlogOfflineReplicas
        expr: shardlog_offline_replicas > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} cannot use {{ $value }} of its replicas."

      - alert: ShardlogDiskOffline
        expr: shardlog_disk_offline == 1
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.path }} on {{ $labels.instance }} has failed."

      - alert: ShardlogDiskFull
        expr: shardlog_disk_full == 1
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.path }} on {{ $labels.instance }} takes no new records."

      - alert: ShardlogDiskFilling
        expr: shardlog_disk_free_bytes / shardlog_disk_size_bytes < 0.15
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.path }} on {{ $labels.instance }} has {{ $value | humanizePercentage }} free."

      - alert: ShardlogDescriptorsRunningOut
        expr: process_open_fds{job=~"shardlog.*"} / process_max_fds > 0.8
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} uses {{ $value | humanizePercentage }} of its file descriptors."

      - alert: ShardlogShardSaturated
        expr: rate(shardlog_shard_busy_seconds_total[5m]) > 0.9
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "Shard {{ $labels.shard }} of {{ $labels.instance }} has no time to spare."

      - alert: ShardlogShardStalling
        expr: rate(shardlog_shard_stalled_seconds_total[5m]) > 0.05
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Shard {{ $labels.shard }} of {{ $labels.instance }} stalls for {{ $value | humanizePercentage }} of its time."

      - alert: ShardlogSlowProduces
        expr: rate(shardlog_slow_requests_total{api="Produce"}[5m]) / rate(shardlog_request_duration_seconds_count[5m]) > 0.01
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value | humanizePercentage }} of the produces at {{ $labels.instance }} are slow. Its log names the stage."

      - alert: ShardlogGroupFallingBehind
        expr: shardlog_group_lag_records > 10000 and deriv(shardlog_group_lag_records[15m]) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "Group {{ $labels.group }} is {{ $value | humanize }} records behind in {{ $labels.topic }}, and rising."
