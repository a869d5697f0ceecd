/** What the soak's administrator wants, and the objects that say so. */

import { configuration, onNode, storageCluster } from "../operator/support.ts";
import { piraeus } from "../support/cluster.ts";

/** They run the local driver and the fail-over agent, and stay to the end. */
export const LOCAL_NODES = ["node-1", "node-2"];
export const CLASS_GIB = 10;
export const SELECTED = { storage: "yes" };
export const ZONE = "topology.kubernetes.io/zone";
export const PROTOCOL = "DrbdOptions/Net/protocol";
/** It holds a volume's only copy under the policy `Delete`. */
export const SOLE_COPY_NODE = "node-1";
export const SOLE_COPY = "pvc-sole";
export const CLAIM_STEP = 8 * 2 ** 20;

export function firstWishes() {
  return {
    /** The zone of each node that is to be in LINSTOR. */
    nodes: new Map<string, string | undefined>(),
    /** How many disks each replicated volume has at least. */
    volumes: new Map<string, number>(),
    claims: new Map<string, { node: string; steps: number; id?: string }>(),
    nodeProperties: { "Aux/soak-0": "0" },
    controllerProperties: { "Aux/soak-0": "0" },
    protocol: "B",
    sparePool: false,
    poolOnUsedDisk: false,
    template: "0",
    patchRelease: 3,
    forcedRelease: 3,
  };
}

const listed = (properties) => Object.entries(properties).map(([name, value]) => ({ name, value }));
const poolOn = (name, device, backend) => ({ name, [backend]: {}, source: { hostDevices: [device] } });

export function objectsFor(wishes) {
  const evacuationStrategy = { attachedVolumeReattachTimeout: "0", unattachedVolumeAttachTimeout: "0" };
  return [
    configuration("all", {
      deletionPolicy: "Evacuate",
      evacuationStrategy,
      properties: listed(wishes.nodeProperties),
      podTemplate: { metadata: { labels: { template: wishes.template } } },
      storagePools: [
        poolOn("data", "/dev/data", "lvmThinPool"),
        ...(wishes.sparePool ? [poolOn("spare", "/dev/spare", "lvmPool")] : []),
        // LINSTOR makes a zpool by force, so only the operator stands between this and the data.
        ...(wishes.poolOnUsedDisk ? [poolOn("mistake", "/dev/used", "zfsPool")] : []),
      ],
    }),
    configuration("delete", { nodeSelector: onNode(SOLE_COPY_NODE), deletionPolicy: "Delete" }),
    configuration("retain", { nodeSelector: onNode("node-2"), deletionPolicy: "Retain" }),
    piraeus("LinstorNodeConnection", "all", { properties: listed({ [PROTOCOL]: wishes.protocol }) }),
    storageCluster({
      nodeSelector: SELECTED,
      properties: listed(wishes.controllerProperties),
      imageSource: { tag: `v1.35.${wishes.patchRelease}` },
      rollout: { forceUpgradeTo: `v1.35.${wishes.forcedRelease}` },
      nfsServer: { enabled: false },
    }),
  ];
}
