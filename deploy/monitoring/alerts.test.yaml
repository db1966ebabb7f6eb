# For `promtool test rules`. Each check names every alert that fires, so a stray one fails it too.
rule_files: [alerts.yaml]
evaluation_interval: 1m
tests:
- name: A healthy cluster, through a failover and a burst of writes, wakes nobody
  interval: 1m
  input_series:
  - {series: 'pgkeel_operator_leader', values: 1x200}
  - {series: 'pgkeel_instance_primary{namespace="db", postgres_cluster="shop", pod="shop-0"}', values: 1x9 0x110}
  - {series: 'pgkeel_instance_primary{namespace="db", postgres_cluster="shop", pod="shop-1"}', values: 0x10 1x109}
  - {series: 'pgkeel_cluster_condition{namespace="db", postgres_cluster="shop", condition="Available", reason="Serving"}', values: 1x120}
  - {series: 'pgkeel_cluster_condition{namespace="db", postgres_cluster="shop", condition="Ready", reason="Healthy"}', values: 1x120}
  - {series: 'pgkeel_cluster_condition{namespace="db", postgres_cluster="shop", condition="BackupsHealthy", reason="Healthy"}', values: 1x120}
  - {series: 'pgkeel_record_epoch{namespace="db", postgres_cluster="shop", pod="shop-0"}', values: 1x9 2x110}
  - {series: 'pgkeel_record_silence_seconds{namespace="db", postgres_cluster="shop", pod="shop-0"}', values: 20x120}
  - {series: 'pgkeel_replication_standbys_streaming{namespace="db", postgres_cluster="shop", pod="shop-0"}', values: 2x9 1x4 2x105}
  - {series: 'pgkeel_replication_standbys_required{namespace="db", postgres_cluster="shop", pod="shop-0"}', values: 1x120}
  - {series: 'pgkeel_replication_standbys_wanted{namespace="db", postgres_cluster="shop", pod="shop-0"}', values: 2x120}
  - {series: 'pgkeel_replication_lag_bytes{namespace="db", postgres_cluster="shop", pod="shop-0", standby="shop-2"}', values: 0x9 1e9x2 0x107}
  - {series: 'pgkeel_volume_free_bytes{namespace="db", postgres_cluster="shop", pod="shop-0", volume="data"}', values: 70x120}
  - {series: 'pgkeel_volume_size_bytes{namespace="db", postgres_cluster="shop", pod="shop-0", volume="data"}', values: 100x120}
  - {series: 'pgkeel_archive_failing{namespace="db", postgres_cluster="shop", pod="shop-0", repository="main"}', values: 0x9 1x2 0x107}
  - {series: 'pgkeel_archive_backlog_bytes{namespace="db", postgres_cluster="shop", pod="shop-0", repository="main"}', values: 16e6x120}
  - {series: 'pgkeel_certificate_expiry_timestamp_seconds{namespace="db", postgres_cluster="shop", pod="shop-0", certificate="server"}', values: 2e7x120}
  - {series: 'pgkeel_postgres_connections{namespace="db", postgres_cluster="shop", pod="shop-0", state="idle"}', values: 50x120}
  - {series: 'pgkeel_postgres_max_connections{namespace="db", postgres_cluster="shop", pod="shop-0"}', values: 100x120}
  - {series: 'pgkeel_postgres_transaction_id_age{namespace="db", postgres_cluster="shop", pod="shop-0"}', values: 2e8x120}
  promql_expr_test:
  - expr: &firing count by (alertname, postgres_cluster) (ALERTS{alertstate="firing"})
    eval_time: 10m
    exp_samples: []
  - expr: *firing
    eval_time: 12m
    exp_samples: []
  - expr: *firing
    eval_time: 15m
    exp_samples: []
  - expr: *firing
    eval_time: 2h
    exp_samples: []
- name: No primary, by the word of the agents or else of the operator
  interval: 1m
  input_series:
  - {series: 'pgkeel_operator_leader', values: 1x200}
  - {series: 'pgkeel_instance_primary{namespace="db", postgres_cluster="shop", pod="shop-0"}', values: 0x10}
  - {series: 'pgkeel_cluster_condition{namespace="db", postgres_cluster="shop", condition="Available", reason="Serving"}', values: 1x10}
  - {series: 'pgkeel_cluster_condition{namespace="db", postgres_cluster="gone", condition="Available", reason="NoQuorum"}', values: 0x10}
  - {series: 'pgkeel_cluster_condition{namespace="db", postgres_cluster="asleep", condition="Available", reason="Hibernating"}', values: 0x10}
  - {series: 'pgkeel_instance_primary{namespace="db", postgres_cluster="new", pod="new-0"}', values: 0x10}
  - {series: 'pgkeel_cluster_condition{namespace="db", postgres_cluster="new", condition="Available", reason="Importing"}', values: 0x10}
  - {series: 'pgkeel_instance_primary{namespace="db", postgres_cluster="back", pod="back-0"}', values: 1x10}
  - {series: 'pgkeel_cluster_condition{namespace="db", postgres_cluster="back", condition="Available", reason="Electing"}', values: 0x10}
  promql_expr_test:
  - expr: *firing
    eval_time: 0m
    exp_samples: []
  - expr: *firing
    eval_time: 2m
    exp_samples:
    - {labels: '{alertname="PgkeelNoPrimary", postgres_cluster="shop"}', value: 1}
    - {labels: '{alertname="PgkeelNoPrimary", postgres_cluster="gone"}', value: 1}
- name: Standbys go
  interval: 1m
  input_series:
  - {series: 'pgkeel_operator_leader', values: 1x200}
  - {series: 'pgkeel_replication_standbys_streaming{namespace="db", postgres_cluster="shop", pod="shop-0"}', values: 1x14 0x10}
  - {series: 'pgkeel_replication_standbys_required{namespace="db", postgres_cluster="shop", pod="shop-0"}', values: 1x25}
  - {series: 'pgkeel_replication_standbys_wanted{namespace="db", postgres_cluster="shop", pod="shop-0"}', values: 2x25}
  promql_expr_test:
  - expr: *firing
    eval_time: 9m
    exp_samples: []
  - expr: *firing
    eval_time: 11m
    exp_samples:
    - {labels: '{alertname="PgkeelStandbyMissing", postgres_cluster="shop"}', value: 1}
  - expr: *firing
    eval_time: 17m
    exp_samples:
    - {labels: '{alertname="PgkeelStandbyMissing", postgres_cluster="shop"}', value: 1}
    - {labels: '{alertname="PgkeelCommitsBlocked", postgres_cluster="shop"}', value: 1}
- name: A standby trails, the primary keeps changing, and the API server is away
  interval: 1m
  input_series:
  - {series: 'pgkeel_operator_leader', values: 1x200}
  - {series: 'pgkeel_replication_lag_bytes{namespace="db", postgres_cluster="shop", pod="shop-0", standby="shop-1"}', values: 3e8x10}
  - {series: 'pgkeel_record_epoch{namespace="db", postgres_cluster="shop", pod="shop-0"}', values: 1+1x10}
  - {series: 'pgkeel_record_silence_seconds{namespace="db", postgres_cluster="shop", pod="shop-0"}', values: 0+60x10}
  promql_expr_test:
  - expr: *firing
    eval_time: 2m
    exp_samples: []
  - expr: *firing
    eval_time: 7m
    exp_samples:
    - {labels: '{alertname="PgkeelReplicationLag", postgres_cluster="shop"}', value: 1}
    - {labels: '{alertname="PgkeelFrequentElections", postgres_cluster="shop"}', value: 1}
    - {labels: '{alertname="PgkeelRecordUnreachable", postgres_cluster="shop"}', value: 1}
- name: A cluster stays unready, for changing reasons; another only waits for its window
  interval: 1m
  input_series:
  - {series: 'pgkeel_operator_leader', values: 1x200}
  - {series: 'pgkeel_cluster_condition{namespace="db", postgres_cluster="shop", condition="Ready", reason="Updating"}', values: 0x19 stale}
  - {series: 'pgkeel_cluster_condition{namespace="db", postgres_cluster="shop", condition="Ready", reason="PodStuck"}', values: _x20 0x20}
  - {series: 'pgkeel_cluster_condition{namespace="db", postgres_cluster="lazy", condition="Ready", reason="RestartPending"}', values: 0x40}
  promql_expr_test:
  - expr: *firing
    eval_time: 29m
    exp_samples: []
  - expr: *firing
    eval_time: 35m
    exp_samples:
    - {labels: '{alertname="PgkeelNotReady", postgres_cluster="shop"}', value: 1}
- name: A volume fills
  interval: 1m
  input_series:
  - {series: 'pgkeel_operator_leader', values: 1x200}
  - {series: 'pgkeel_volume_free_bytes{namespace="db", postgres_cluster="shop", pod="shop-0", volume="data"}', values: 100-1x99}
  - {series: 'pgkeel_volume_size_bytes{namespace="db", postgres_cluster="shop", pod="shop-0", volume="data"}', values: 100x99}
  promql_expr_test:
  - expr: *firing
    eval_time: 70m
    exp_samples: []
  - expr: *firing
    eval_time: 83m
    exp_samples:
    - {labels: '{alertname="PgkeelDiskFilling", postgres_cluster="shop"}', value: 1}
  - expr: *firing
    eval_time: 90m
    exp_samples:
    - {labels: '{alertname="PgkeelDiskFilling", postgres_cluster="shop"}', value: 1}
    - {labels: '{alertname="PgkeelDiskLow", postgres_cluster="shop"}', value: 1}
  - expr: *firing
    eval_time: 98m
    exp_samples:
    - {labels: '{alertname="PgkeelDiskFilling", postgres_cluster="shop"}', value: 1}
    - {labels: '{alertname="PgkeelDiskLow", postgres_cluster="shop"}', value: 1}
    - {labels: '{alertname="PgkeelDiskFull", postgres_cluster="shop"}', value: 1}
- name: Postgres is in trouble
  interval: 1m
  input_series:
  - {series: 'pgkeel_operator_leader', values: 1x200}
  - {series: 'pgkeel_postgres_connections{namespace="db", postgres_cluster="shop", pod="shop-0", state="idle"}', values: 50x15}
  - {series: 'pgkeel_postgres_connections{namespace="db", postgres_cluster="shop", pod="shop-0", state="active"}', values: 45x15}
  - {series: 'pgkeel_postgres_max_connections{namespace="db", postgres_cluster="shop", pod="shop-0"}', values: 100x15}
  - {series: 'pgkeel_postgres_transaction_id_age{namespace="db", postgres_cluster="shop", pod="shop-0"}', values: 11e8x15}
  - {series: 'pgkeel_postgres_checksum_failures_total{namespace="db", postgres_cluster="shop", pod="shop-0", database="app"}', values: 0x5 1x9}
  promql_expr_test:
  - expr: *firing
    eval_time: 4m
    exp_samples: []
  - expr: *firing
    eval_time: 11m
    exp_samples:
    - {labels: '{alertname="PgkeelConnectionsHigh", postgres_cluster="shop"}', value: 1}
    - {labels: '{alertname="PgkeelTransactionIdWraparound", postgres_cluster="shop"}', value: 1}
    - {labels: '{alertname="PgkeelChecksumFailures", postgres_cluster="shop"}', value: 1}
- name: Archiving fails
  interval: 1m
  input_series:
  - {series: 'pgkeel_operator_leader', values: 1x200}
  - {series: 'pgkeel_archive_failing{namespace="db", postgres_cluster="shop", pod="shop-0", repository="main"}', values: 1x30}
  - {series: 'pgkeel_archive_backlog_bytes{namespace="db", postgres_cluster="shop", pod="shop-0", repository="main"}', values: 0+1e8x30}
  promql_expr_test:
  - expr: *firing
    eval_time: 4m
    exp_samples: []
  - expr: *firing
    eval_time: 15m
    exp_samples:
    - {labels: '{alertname="PgkeelArchivingFailing", postgres_cluster="shop"}', value: 1}
  - expr: *firing
    eval_time: 25m
    exp_samples:
    - {labels: '{alertname="PgkeelArchivingFailing", postgres_cluster="shop"}', value: 1}
    - {labels: '{alertname="PgkeelArchiveBacklog", postgres_cluster="shop"}', value: 1}
  alert_rule_test:
  - alertname: PgkeelArchiveBacklog
    eval_time: 25m
    exp_alerts:
    - exp_labels: {severity: critical, namespace: db, postgres_cluster: shop, pod: shop-0, repository: main}
      exp_annotations:
        summary: 2.328GiB of WAL waits in db/shop.
        description: It is in no backup, and fills every volume. Run `pgkeel status shop -n db`.
- name: Backups are late or fail
  interval: 1m
  input_series:
  - {series: 'pgkeel_operator_leader', values: 1x200}
  - {series: 'pgkeel_cluster_condition{namespace="db", postgres_cluster="shop", condition="BackupsHealthy", reason="BackupOverdue"}', values: 0x70}
  - {series: 'pgkeel_cluster_condition{namespace="db", postgres_cluster="blog", condition="BackupsHealthy", reason="BackupFailed"}', values: 0x70}
  - {series: 'pgkeel_cluster_condition{namespace="db", postgres_cluster="asleep", condition="BackupsHealthy", reason="BackupOverdue"}', values: 0x70}
  - {series: 'pgkeel_cluster_condition{namespace="db", postgres_cluster="asleep", condition="Available", reason="Hibernating"}', values: 0x70}
  promql_expr_test:
  - expr: *firing
    eval_time: 10m
    exp_samples:
    - {labels: '{alertname="PgkeelBackupFailed", postgres_cluster="blog"}', value: 1}
  - expr: *firing
    eval_time: 65m
    exp_samples:
    - {labels: '{alertname="PgkeelBackupFailed", postgres_cluster="blog"}', value: 1}
    - {labels: '{alertname="PgkeelBackupOverdue", postgres_cluster="shop"}', value: 1}
- name: A certificate has ten days left
  interval: 1m
  input_series:
  - {series: 'pgkeel_operator_leader', values: 1x200}
  - {series: 'pgkeel_certificate_expiry_timestamp_seconds{namespace="db", postgres_cluster="shop", pod="shop-0", certificate="gateway"}', values: 864000x70}
  promql_expr_test:
  - expr: *firing
    eval_time: 65m
    exp_samples:
    - {labels: '{alertname="PgkeelCertificateExpiring", postgres_cluster="shop"}', value: 1}
- name: The operator fails, then loses its lease, then is gone
  interval: 1m
  input_series:
  - {series: 'pgkeel_operator_leader', values: 1x24 0x9}
  - {series: 'pgkeel_operator_reconciliations_total{result="failure"}', values: 0+20x24}
  promql_expr_test:
  - expr: *firing
    eval_time: 10m
    exp_samples: []
  - expr: *firing
    eval_time: 20m
    exp_samples:
    - {labels: '{alertname="PgkeelOperatorFailing"}', value: 1}
  - expr: *firing
    eval_time: 32m
    exp_samples:
    - {labels: '{alertname="PgkeelOperatorDown"}', value: 1}
  - expr: *firing
    eval_time: 60m
    exp_samples:
    - {labels: '{alertname="PgkeelOperatorDown"}', value: 1}
- name: A gateway is full; wrong passwords are no alarm
  interval: 1m
  input_series:
  - {series: 'pgkeel_operator_leader', values: 1x200}
  - {series: 'pgkeel_proxy_clients_refused_total{namespace="db", postgres_cluster="shop", pod="gateway", reason="too_many_clients"}', values: 0x4 3x20}
  - {series: 'pgkeel_proxy_clients_refused_total{namespace="db", postgres_cluster="shop", pod="gateway", reason="login"}', values: 0+9x25}
  promql_expr_test:
  - expr: *firing
    eval_time: 3m
    exp_samples: []
  - expr: *firing
    eval_time: 6m
    exp_samples:
    - {labels: '{alertname="PgkeelSessionsRefused", postgres_cluster="shop"}', value: 1}
  - expr: *firing
    eval_time: 20m
    exp_samples: []
