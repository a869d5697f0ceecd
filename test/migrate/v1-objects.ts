export const HOME = "storage-v1";

export const v1 = (kind: string, name: string, spec: object = {}, apiVersion = "piraeus.linbit.com/v1") => ({
  apiVersion,
  kind,
  metadata: { name, namespace: HOME },
  spec,
});

export const controller = (spec = {}) => v1("LinstorController", "old-cs", { dbConnectionURL: "k8s", ...spec });
export const satellites = (spec = {}, name = "old-ns") => v1("LinstorSatelliteSet", name, spec);
export const driver = (spec = {}) => v1("LinstorCSIDriver", "old", spec);

export const labelled = (key: string, operator: string, ...values: string[]) => ({
  nodeAffinity: {
    requiredDuringSchedulingIgnoredDuringExecution: {
      nodeSelectorTerms: [{ matchExpressions: [{ key, operator, ...(values.length > 0 && { values }) }] }],
    },
  },
});

const podFields = (name: string) => ({
  priorityClassName: `${name}-priority`,
  resources: { limits: { memory: "777Mi" } },
  logLevel: "debug",
  imagePullPolicy: "Always",
  sidecars: [
    { name: `${name}-sidecar`, image: "example.com/sidecar:1", volumeMounts: [{ name: "tmp", mountPath: "/x" }] },
  ],
  extraVolumes: [{ name: "tmp", configMap: { name: `${name}-files` } }],
});
const tolerating = (key: string) => [{ key, operator: "Exists" }];

/** Every field of the last release, each with a value that is not its default. */
export const everything = () => [
  controller({
    ...podFields("controller"),
    dbConnectionURL: "jdbc:postgresql://db/linstor?user=linstor&password=hunter2",
    dbCertSecret: "db-tls",
    dbUseClientCert: true,
    luksSecret: "passphrase",
    sslSecret: "controller-tls",
    linstorHttpsControllerSecret: "api-tls",
    linstorHttpsClientSecret: "client-tls",
    drbdRepoCred: "controller-login",
    controllerImage: "quay.io/piraeusdatastore/piraeus-server:v1.26.2",
    serviceAccountName: "own-account",
    additionalProperties: { TcpPortAutoRange: "9000-9999" },
    additionalEnv: [{ name: "FOR_CONTROLLER", value: "1" }],
    affinity: labelled("control", "Exists"),
    tolerations: tolerating("control"),
    replicas: 2,
    httpBindAddress: "127.0.0.1",
    httpsBindAddress: "0.0.0.0",
  }),
  satellites({
    ...podFields("satellite"),
    sslSecret: "node-tls",
    linstorHttpsClientSecret: "other-client-tls",
    drbdRepoCred: "satellite-login",
    controllerEndpoint: `https://old-cs.${HOME}.svc:3371`,
    satelliteImage: "mirror.example.com/piraeus-server:v1.26.2",
    monitoringImage: "quay.io/piraeusdatastore/drbd-reactor:v1.4.0",
    monitoringBindAddress: "127.0.0.1",
    serviceAccountName: "own-account",
    automaticStorageType: "LVMTHIN",
    dnsPolicy: "Default",
    mountDrbdResourceDirectoriesFromHost: true,
    additionalEnv: [{ name: "FOR_SATELLITE", value: "1" }],
    affinity: labelled("storage", "In", "yes"),
    tolerations: tolerating("storage"),
    kernelModuleInjectionMode: "Compile",
    kernelModuleInjectionImage: "quay.io/piraeusdatastore/drbd9-jammy:v9.1.19",
    kernelModuleInjectionResources: { limits: { cpu: "3" } },
    kernelModuleInjectionExtraVolumeMounts: [{ name: "tmp", mountPath: "/keys" }],
    kernelModuleInjectionAdditionalSourceDirectory: "/opt/src",
    storagePools: {
      lvmPools: [
        {
          name: "thick",
          volumeGroup: "fat",
          devicePaths: ["/dev/sdb"],
          raidLevel: "JBOD",
          vdo: true,
          vdoLogicalSizeKib: 5,
          vdoSlabSizeKib: 6,
        },
      ],
      lvmThinPools: [{ name: "thin", volumeGroup: "slim", thinVolume: "pool", devicePaths: ["/dev/sdc"] }],
      zfsPools: [{ name: "zed", zPool: "tank/data", thin: true }],
    },
  }),
  driver({
    ...podFields("csi"),
    imagePullSecret: "csi-login",
    linstorHttpsClientSecret: "csi-client-tls",
    controllerEndpoint: `https://old-cs.${HOME}.svc:3371`,
    ...Object.fromEntries(
      ["Attacher", "Provisioner", "Snapshotter", "Resizer"].flatMap((name, index) => [
        [`csi${name}Image`, "registry.k8s.io/sig-storage/some:v1"],
        [`csi${name}WorkerThreads`, 21 + index],
      ]),
    ),
    linstorPluginImage: "quay.io/piraeusdatastore/piraeus-csi:v1.4.0",
    csiLivenessProbeImage: "registry.k8s.io/sig-storage/livenessprobe:v2",
    csiNodeDriverRegistrarImage: "registry.k8s.io/sig-storage/registrar:v2",
    csiControllerServiceAccountName: "csi-controller",
    csiNodeServiceAccountName: "csi-node",
    controllerReplicas: 3,
    controllerStrategy: { type: "Recreate" },
    controllerAffinity: labelled("control", "Exists"),
    controllerTolerations: tolerating("control"),
    nodeAffinity: labelled("apps", "Exists"),
    nodeTolerations: tolerating("apps"),
    nodeSidecars: [{ name: "node-sidecar", image: "example.com/sidecar:2" }],
    nodeExtraVolumes: [{ name: "scratch", emptyDir: {} }],
    enableTopology: true,
    kubeletPath: "/var/lib/k0s/kubelet/",
  }),
];
