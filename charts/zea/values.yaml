# docs/reference/chart.md describes every value.

image:
  # No image is published. docs/install/install.md shows how to build and push one.
  registry: localhost
  repository: zea
  # The chart's appVersion if empty.
  tag: ""
  digest: ""
  # These two apply to every pod, LINSTOR's included.
  pullPolicy: ""
  pullSecrets: []
  # A registry and path that holds all other images: LINSTOR's and the CSI sidecars.
  mirror: ""

# Replicated volumes, by LINSTOR and DRBD.
replicated:
  enabled: true
  # Update the piraeus.io CRDs with a Job, before each install and upgrade.
  applyCRDs: true
  operator:
    replicaCount: 2
    args: []
    env: []
    resources:
      requests: { cpu: 50m, memory: 256Mi }
    priorityClassName: system-cluster-critical
    nodeSelector: {}
    tolerations: []
    affinity: {}
    labels: {}
    podLabels: {}
    podAnnotations: {}
    podDisruptionBudget:
      enabled: true
  cluster:
    # False leaves the LinstorCluster to you, as in a take-over.
    enabled: true
    name: linstorcluster
    spec: {}
  # LINSTOR's master passphrase, for encrypted volumes and backups. It cannot be changed here later.
  passphrase: ""
  # Each is {name, spec}.
  satelliteConfigurations: []
  nodeConnections: []
  # Each is {name, parameters}, and optionally isDefaultClass and other fields of a StorageClass.
  storageClasses: []

# Unreplicated volumes, on LVM or files. The values of TopoLVM's chart fit under this key.
local:
  enabled: false
  useLegacy: false
  lvmd:
    # With this and node.lvmdEmbedded both false, Zea uses an lvmd that runs on the host.
    managed: true
    deviceClasses:
      - name: ssd
        volume-group: myvg1
        default: true
        spare-gb: 10
    lvcreateOptionClasses: []
    additionalLVMDYamlContent: {}
    # Other sets of nodes, each with a nodeSelector and deviceClasses of its own.
    additionalConfigs: []
  node:
    # host: the node's own LVM, which needs hostPID. image: the image's LVM.
    lvmMode: host
    # Make a file class's directory where it is missing. Leave this off if the directory is on a disk of its own.
    createDirectories: false
    lvmdEmbedded: false
    lvmdSocket: /run/topolvm/lvmd.sock
    kubeletWorkDirectory: /var/lib/kubelet
    args: []
    priorityClassName: system-node-critical
    nodeSelector: {}
    tolerations: []
    affinity: {}
    initContainers: []
    additionalContainers: []
    additionalVolumes: []
    additionalVolumeMounts: []
    metrics:
      enabled: true
      annotations:
        prometheus.io/port: metrics
  controller:
    replicaCount: 2
    # True deletes the claims of a Node that is deleted.
    nodeCleanup: false
    args: []
    priorityClassName: system-cluster-critical
    nodeSelector: {}
    tolerations: []
    podDisruptionBudget:
      enabled: true
  snapshot:
    # auto: if the cluster has the VolumeSnapshot CRDs, or snapshotController.enabled brings them.
    enabled: auto
  resources:
    topolvm_node:
      requests: { cpu: 20m, memory: 96Mi }
    topolvm_controller:
      requests: { cpu: 20m, memory: 224Mi }
    csi_snapshotter:
      requests: { cpu: 10m, memory: 32Mi }
  storageClasses:
    - name: topolvm-provisioner
      storageClass:
        fsType: xfs
        volumeBindingMode: WaitForFirstConsumer
        allowVolumeExpansion: true
  # For your own pods that use local volumes.
  priorityClass:
    enabled: true
    name: topolvm
    value: 1000000

# VolumeSchedules, for both kinds of volume. See docs/use/schedules.md.
protect:
  enabled: true
  controller:
    replicaCount: 1
    args: []
    resources:
      requests: { cpu: 10m, memory: 160Mi }
    priorityClassName: ""
    nodeSelector: {}
    tolerations: []
    affinity: {}
    podDisruptionBudget:
      enabled: true

# Kubernetes' snapshot controller, for a cluster that has none. Every snapshot needs one.
snapshotController:
  enabled: false
  # Also install the snapshot CRDs. They outlast an uninstall.
  crds: true
  # The release that matches the snapshot sidecar if empty.
  image: ""
  replicaCount: 1
  args: []
  resources:
    requests: { cpu: 10m, memory: 48Mi }
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []
  affinity: {}
  podDisruptionBudget:
    enabled: true

# Scheduled backups of the control state. They do not hold the volumes' data.
backup:
  enabled: false
  schedule: "17 2 * * *"
  timeZone: ""
  keep: 14
  # True if LINSTOR's database is in SQL or with an external controller, and you save it yourself.
  skipDatabase: false
  # Give s3.url or existingClaim.
  s3:
    url: ""
    endpoint: ""
    region: ""
    # Has the keys AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.
    credentialsSecret: ""
    # Has the key ca.crt.
    caConfigMap: ""
  existingClaim: ""
  # Secrets are saved only encrypted: to these age keys, or with the key `passphrase` of this Secret.
  recipients: []
  passphraseSecret: ""
  # Unless you give a request or a limit for memory, it requests 384Mi, or 576Mi with a passphrase.
  resources:
    requests: { cpu: 50m }
  nodeSelector: {}
  tolerations: []

# For the Prometheus operator and Grafana's sidecar. See docs/install/monitoring.md.
monitoring:
  enabled: false
  # Of all three parts, each of which may also have its own. The release's namespace if empty.
  namespace: ""
  labels: {}
  podMonitors:
    enabled: true
    interval: ""
    scrapeTimeout: ""
    relabelings: []
    metricRelabelings: []
  rules:
    enabled: true
    # Names of alerts to leave out.
    disabled: []
    # Added to every alert.
    alertLabels: {}
    # Where your people can read docs/runbook.md.
    runbookUrl: ""
  dashboard:
    enabled: true
    labels:
      grafana_dashboard: "1"
    annotations: {}

# Limits who may connect to Zea's own pods. Each list holds NetworkPolicy peers, and an empty one admits everybody.
networkPolicy:
  enabled: false
  webhookFrom: []
  metricsFrom: []

# See docs/use/teams.md.
teams:
  # Adds VolumeSnapshots to Kubernetes's roles view, edit and admin.
  aggregateRoles: true
  # Lets everybody who is logged in read two Leases, which say whether the summaries on claims are current.
  readLeases: true

# See docs/install/security.md.
admissionPolicies:
  # Refuses the deletion of what volumes depend on, and outlasts an uninstall. See docs/install/uninstall.md.
  deletionProtection: true
  localNode: true
  failover: true
  # Refuses a saved PersistentVolume that would have its data destroyed. See docs/repair/restore-a-persistentvolume.md.
  restoredVolumes: true

# Of the pods that do not run as root. On OpenShift, set the last three to null.
podSecurityContext:
  runAsNonRoot: true
  seccompProfile:
    type: RuntimeDefault
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
