import type { ImageDocument } from "./image-document.ts";

export const LINSTOR = { image: "piraeus-server", tag: "v1.35.3" };

/** The first rule that fits a node's `osImage` wins. */
const LOADERS: [osImage: string, distribution: string][] = [
  ...[8, 9, 10].map((release): [string, string] => [
    String.raw`(Red Hat Enterprise Linux|Oracle Linux Server) ${release}\.|(AlmaLinux|Rocky Linux) ${release}`,
    `almalinux${release}`,
  ]),
  // CoreOS was numbered after OpenShift up to 4.18, and after RHEL since.
  [String.raw`Red Hat Enterprise Linux CoreOS 10\.`, "almalinux10"],
  [String.raw`Red Hat Enterprise Linux CoreOS (9\.|41[3-9])`, "almalinux9"],
  ["Red Hat Enterprise Linux CoreOS|CentOS Linux 8", "almalinux8"],
  [String.raw`Ubuntu 22\.04`, "jammy"],
  [String.raw`Ubuntu 24\.04`, "noble"],
  [String.raw`Ubuntu 26\.04`, "resolute"],
  ["Debian GNU/Linux 11", "bullseye"],
  ["Debian GNU/Linux 12", "bookworm"],
  ["Debian GNU/Linux 13", "trixie"],
];

/** The images of Piraeus Operator 2.12.1, with the NFS server and the CSI sidecars of 2.12.0: no source names its own. */
export const DEFAULT_IMAGES: ImageDocument[] = [
  {
    base: "quay.io/piraeusdatastore",
    components: {
      "linstor-controller": LINSTOR,
      "linstor-satellite": LINSTOR,
      "linstor-csi": { image: "piraeus-csi", tag: "v1.13.2" },
      "nfs-server": { image: "piraeus-csi-nfs-server", tag: "v1.13.1" },
      "drbd-reactor": { image: "drbd-reactor", tag: "v1.12.0" },
      "ha-controller": { image: "piraeus-ha-controller", tag: "v1.3.4" },
      "drbd-shutdown-guard": { image: "drbd-shutdown-guard", tag: "v1.1.2" },
      "ktls-utils": { image: "ktls-utils", tag: "v1.4.0" },
      "linstor-affinity-controller": { image: "linstor-affinity-controller", tag: "v1.5.0" },
      "drbd-module-loader": {
        image: "drbd9-resolute",
        tag: "v9.3.4",
        match: LOADERS.map(([osImage, distribution]) => ({ osImage, image: `drbd9-${distribution}` })),
      },
    },
  },
  {
    base: "registry.k8s.io/sig-storage",
    components: {
      "csi-attacher": { image: "csi-attacher", tag: "v4.13.0" },
      "csi-provisioner": { image: "csi-provisioner", tag: "v6.3.0" },
      "csi-snapshotter": { image: "csi-snapshotter", tag: "v8.6.0" },
      "csi-resizer": { image: "csi-resizer", tag: "v2.2.1" },
      "csi-node-driver-registrar": { image: "csi-node-driver-registrar", tag: "v2.18.0" },
      "csi-livenessprobe": { image: "livenessprobe", tag: "v2.20.0" },
    },
  },
];
