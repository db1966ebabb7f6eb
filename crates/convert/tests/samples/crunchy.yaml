apiVersion: postgres-operator.crunchydata.com/v1beta1
kind: PostgresCluster
metadata:
  name: orders
spec:
  image: registry.example/crunchy-postgres:ubi9-17.5-2520
  postgresVersion: 17
  port: 5432
  instances:
  - name: main
    replicas: 2
    resources:
      requests: {cpu: 50m, memory: 256Mi}
    dataVolumeClaimSpec:
      accessModes: [ReadWriteOnce]
      resources:
        requests: {storage: 5Gi}
    walVolumeClaimSpec:
      accessModes: [ReadWriteOnce]
      resources:
        requests: {storage: 2Gi}
    affinity:
      podAntiAffinity:
        requiredDuringSchedulingIgnoredDuringExecution:
        - topologyKey: kubernetes.io/hostname
          labelSelector:
            matchLabels:
              postgres-operator.crunchydata.com/cluster: orders
              postgres-operator.crunchydata.com/instance-set: main
  users:
  - name: postgres
  - name: checkout
    databases: [orders]
    options: CREATEDB CONNECTION LIMIT 40
  - name: order-reports
    databases: [orders]
  config:
    parameters:
      work_mem: 8MB
  patroni:
    dynamicConfiguration:
      synchronous_mode: true
      postgresql:
        parameters:
          max_connections: 150
          log_checkpoints: off
  backups:
    pgbackrest:
      global:
        repo1-retention-full: "14"
        repo1-retention-full-type: time
        log-level-console: info
      repos:
      - name: repo1
        schedules:
          full: 0 1 * * 0
        volume:
          volumeClaimSpec:
            accessModes: [ReadWriteOnce]
            resources:
              requests: {storage: 10Gi}
  proxy:
    pgBouncer: {}
