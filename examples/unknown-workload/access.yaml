apiVersion: pgkeel.io/v1
kind: PostgresAccess
metadata:
  name: web
spec:
  workload: {kind: Rollout, name: web}
  cluster: {name: shop}
  database: app
  role: app
