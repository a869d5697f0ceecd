import type { LinstorCluster } from "../../api/cluster.ts";
import { configurationKind, type LinstorSatelliteConfiguration } from "../../api/configuration.ts";
import type { KubeObject } from "../../kube/model/object.ts";
import type { DaemonSet, Node } from "../../kube/model/types.generated.ts";
import { renderAll } from "../../render/all.ts";
import { COMPONENT, DEFAULT_NAMESPACE, perNodeName } from "../../render/names.ts";
import { some } from "../../runtime/model/words.ts";
import { type Inventory, namesOf } from "../common/inventory.ts";
import { settingsFor } from "./draft.ts";

/**
 * v1's satellites were on the hosts' network, and DRBD goes on using those addresses in the kernel. It goes by the
 * rendered pods, since a field, a template or a patch may each decide that.
 */
export function networkObstacles(
  before: Inventory,
  cluster: LinstorCluster,
  manifests: KubeObject[],
  nodes: Node[],
): string[] {
  const configurations = manifests.filter(({ kind }) => kind === configurationKind.kind);
  const inputs = { clusters: [cluster], configurations: configurations as LinstorSatelliteConfiguration[], nodes };
  const offHost = (renderAll(inputs, settingsFor(DEFAULT_NAMESPACE)).objects as (KubeObject & DaemonSet)[])
    .filter(({ kind, spec }) => kind === "DaemonSet" && !spec?.template.spec?.hostNetwork)
    .map(({ metadata }) => metadata.name);
  const moved = namesOf(before, "node").filter((name) => offHost.includes(perNodeName(COMPONENT.satellite, name)));
  if (moved.length === 0) return [];
  return [
    `the satellites of ${some(moved)} would leave the host's network, where DRBD replicates; keep hostNetwork: true in the manifests, and change it afterwards`,
  ];
}
