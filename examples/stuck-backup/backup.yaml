apiVersion: pgkeel.io/v1
kind: PostgresBackup
metadata:
  name: first
spec:
  cluster: {name: shop}
