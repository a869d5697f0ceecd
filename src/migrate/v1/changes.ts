/** What is different afterwards, although no field asks for it. */
import type { ConfigurationSpec } from "../../api/configuration.ts";
import type { PersistentVolume, StorageClass } from "../../kube/model/types.generated.ts";
import { CSI_DRIVER } from "../../render/names.ts";
import { some } from "../../runtime/model/words.ts";
import { type Draft, NO_ACTION } from "./draft.ts";
import type { Note } from "./fields.ts";

const BUILT_IN_LABELS = [
  "linbit.com/hostname",
  "kubernetes.io/hostname",
  "topology.kubernetes.io/region",
  "topology.kubernetes.io/zone",
];

/** v1's driver put one on each node for each of its pools, and Zea's puts none. */
const POOL_LABEL = "linbit.com/sp-";

function affinityKeys({ spec }: PersistentVolume): string[] {
  const terms = (spec?.csi?.driver === CSI_DRIVER && spec.nodeAffinity?.required?.nodeSelectorTerms) || [];
  return terms.flatMap((term) => term.matchExpressions?.map(({ key }) => key) ?? []);
}

/** The node labels by which replicas and their users are placed. v1 copied every label to LINSTOR, and Zea copies four. */
export function placementLabels(classes: StorageClass[], volumes: PersistentVolume[]): string[] {
  const pinning = volumes.flatMap(affinityKeys).filter((key) => !key.startsWith("linbit.com/"));
  const words = classes
    .filter(({ provisioner }) => provisioner === CSI_DRIVER)
    .flatMap(({ parameters = {}, allowedTopologies = [] }) => [
      ...Object.entries(parameters).flatMap(([key, value]) =>
        /^(linstor\.csi\.linbit\.com\/)?replicasOn(Same|Different)$/i.test(key) ? value.split(/\s+/) : [],
      ),
      ...allowedTopologies.flatMap((term) => term.matchLabelExpressions?.map(({ key }) => key) ?? []),
    ])
    .concat(pinning);
  return [...new Set(words.map((word) => word.replace(/=.*/, "").replace(/^Aux\//, "")))].filter(Boolean).sort();
}

/** New volumes look under `Aux/topology/`, and the resource groups of existing ones under `Aux/`. */
export function labelProperties(labels: string[]): NonNullable<ConfigurationSpec["properties"]> {
  return labels.flatMap((label) =>
    (BUILT_IN_LABELS.includes(label) ? ["Aux/"] : ["Aux/", "Aux/topology/"]).map((prefix) => ({
      name: `${prefix}${label}`,
      valueFrom: { nodeFieldRef: `metadata.labels['${label}']` },
      optional: true,
    })),
  );
}

export function unaskedChanges(
  { cluster, needs, settings }: Draft,
  labels: string[] | undefined,
  volumes: PersistentVolume[] | undefined,
): Note[] {
  const warning = (message: string, remedy: string): Note => ({ severity: "warning", path: [], message, remedy });
  const note = (message: string, remedy: string): Note => ({ severity: "note", path: [], message, remedy });
  const tls = cluster.apiTLS || cluster.internalTLS;
  const pinned = (volumes ?? [])
    .filter((volume) => affinityKeys(volume).some((key) => key.startsWith(POOL_LABEL)))
    .map(({ metadata }) => metadata?.name ?? "");
  const copied = "v1 copied every node label to Aux/<label>, and Zea copies hostname, region and zone to Aux/topology/";
  return [
    needs.size > 0 &&
      warning(
        `the new pods need ${[...needs].sort().join(", ")} in namespace ${settings.namespace}`,
        "copy them there; --apply does so for Secrets and ConfigMaps",
      ),
    tls &&
      warning(
        "TLS Secrets must hold tls.crt, tls.key and ca.crt, and those from before Operator v1.8 hold Java keystores",
        "convert any such Secret first",
      ),
    labels
      ? note(
          `${copied}; StorageClasses and volumes also use ${some(labels) || "no label"}`,
          "the manifests carry those over",
        )
      : warning(copied, "give your StorageClasses with -f too, so that the labels which they use are carried over"),
    !volumes &&
      note(
        "existing PersistentVolumes keep their node affinity, whose labels cannot be seen in these files",
        "convert from the cluster, without -f, to have them checked and carried over",
      ),
    pinned.length > 0 &&
      warning(
        `the node affinity of PersistentVolume ${some(pinned)} needs a label ${POOL_LABEL}*, which present nodes keep but new or re-registered ones do not get`,
        "copy those labels to such nodes, or pods with these volumes will not run there",
      ),
    warning(
      "Zea runs its own HA controller, affinity controller and NFS server",
      "uninstall separately installed copies of the first two",
    ),
    note(
      "a volume that loses quorum now suspends its I/O instead of failing it, and LINSTOR no longer evicts offline nodes",
      "override them in spec.properties if need be",
    ),
    note(
      "each node's interface `default` becomes default-ipv4 or default-ipv6, at the same address",
      "change any PrefNic property or connection path that names it",
    ),
    !cluster.externalController &&
      note("the controller's Service becomes linstor-controller", "point monitoring and other clients at it"),
    (cluster.nodeAffinity || cluster.tolerations) &&
      note(
        "the satellites' node affinity and tolerations now apply to all of the cluster's pods, unless a podTemplate has its own",
        NO_ACTION,
      ),
    note(
      "the DRBD module loader's image is chosen for each node, and none exists for Ubuntu before 22.04, CentOS 7 or Debian 10",
      "on such nodes install DRBD on the host, and set moduleLoader: false",
    ),
    note(
      "satellites mount the host's /etc/lvm and install a shutdown guard through systemd",
      "on hosts that cannot take that, set readOnlyEtcLvm or systemd",
    ),
  ].filter((one) => typeof one === "object" && one !== null);
}
