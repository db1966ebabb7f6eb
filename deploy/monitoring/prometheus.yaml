# For a Prometheus without the Prometheus Operator. It must be allowed to list and watch pods.
rule_files: [alerts.yaml]
scrape_configs:
- job_name: pgkeel
  honor_labels: true
  kubernetes_sd_configs:
  - role: pod
    selectors: [{role: pod, label: app.kubernetes.io/managed-by=pgkeel}]
  relabel_configs:
  - {source_labels: [__meta_kubernetes_pod_container_port_name], regex: metrics, action: keep}
  - {source_labels: [__meta_kubernetes_namespace], target_label: namespace}
  - {source_labels: [__meta_kubernetes_pod_name], target_label: pod}
  - {source_labels: [__meta_kubernetes_pod_label_pgkeel_io_gateway], target_label: postgres_cluster}
