# For the Prometheus Operator. `pgkeel monitoring` prints these with the alerts and the dashboard.
apiVersion: v1
kind: List
items:
- apiVersion: monitoring.coreos.com/v1
  kind: PodMonitor
  metadata: {name: pgkeel-instances}
  spec:
    namespaceSelector: {any: true}
    selector:
      matchExpressions: [{key: pgkeel.io/cluster, operator: Exists}]
    podMetricsEndpoints: [{port: metrics}]
- apiVersion: monitoring.coreos.com/v1
  kind: PodMonitor
  metadata: {name: pgkeel-gateways}
  spec:
    namespaceSelector: {any: true}
    selector:
      matchExpressions: [{key: pgkeel.io/gateway, operator: Exists}]
    podMetricsEndpoints:
    - port: metrics
      relabelings:
      - {sourceLabels: [__meta_kubernetes_pod_label_pgkeel_io_gateway], targetLabel: postgres_cluster}
- apiVersion: monitoring.coreos.com/v1
  kind: PodMonitor
  metadata: {name: pgkeel-operator}
  spec:
    namespaceSelector: {any: true}
    selector:
      matchLabels: {app.kubernetes.io/name: pgkeel-operator}
    # What it says of a cluster keeps that cluster's namespace.
    podMetricsEndpoints: [{port: metrics, honorLabels: true}]
