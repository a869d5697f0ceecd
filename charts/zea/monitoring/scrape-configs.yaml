# For a Prometheus without its operator: add this job to prometheus.yml. It gives the labels that the chart's
# PodMonitors give. Change the namespace if Zea runs in another.
scrape_configs:
  - job_name: zea
    honor_labels: true
    params:
      # Otherwise LINSTOR asks every satellite for its error reports at each scrape. The others ignore it.
      error_reports: ["false"]
    kubernetes_sd_configs:
      - role: pod
        namespaces:
          names: [piraeus-datastore]
    relabel_configs:
      - action: keep
        source_labels: [__meta_kubernetes_pod_label_app_kubernetes_io_component, __meta_kubernetes_pod_container_port_name]
        regex: zea-(operator|local-controller|local-node|protect-controller);metrics|linstor-controller;api|linstor-satellite;prometheus|ha-controller;
      - { action: drop, source_labels: [__meta_kubernetes_pod_phase], regex: Failed|Succeeded }
      - { source_labels: [__meta_kubernetes_pod_label_app_kubernetes_io_component], target_label: job }
      - { source_labels: [__meta_kubernetes_namespace], target_label: namespace }
      - { source_labels: [__meta_kubernetes_pod_name], target_label: pod }
      - source_labels: [job, __meta_kubernetes_pod_node_name]
        regex: (?:ha-controller|linstor-satellite|zea-local-node);(.+)
        target_label: node
      # The fail-over agent declares no port.
      - { source_labels: [job, __meta_kubernetes_pod_ip], regex: "ha-controller;([^:]+)", target_label: __address__, replacement: "$1:8000" }
      - { source_labels: [job, __meta_kubernetes_pod_ip], regex: "ha-controller;(.*:.*)", target_label: __address__, replacement: "[$1]:8000" }
