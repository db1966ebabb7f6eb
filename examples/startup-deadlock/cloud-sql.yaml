# For a database in Cloud SQL, in place of the PostgresAccess. It needs `pgkeel install --cloud-sql`.
apiVersion: cloudsql.cloud.google.com/v1
kind: AuthProxyWorkload
metadata:
  name: web
spec:
  workloadSelector: {kind: Deployment, name: web}
  instances:
  - connectionString: my-project:europe-west1:shop
    hostEnvName: PGHOST
    portEnvName: PGPORT
