/** Whether pods can mount ReadWriteMany volumes. It goes by the pods that run, which may differ from their templates. */

import type { ClusterState } from "../../cluster/state.ts";
import { isTrue } from "../../kube/model/conditions.ts";
import { brief } from "../../reasons/catalogue.ts";
import { admitsEverybody, FIREWALL_LABEL, NFS_FIREWALL } from "../../render/components/nfs-firewall.ts";
import { COMPONENT, CSI_DRIVER } from "../../render/names.ts";
import { shellWord, some } from "../../runtime/model/words.ts";
import { componentOf } from "../controllers.ts";
import type { Problem } from "./problem.ts";

type Observed = ClusterState<"clusters" | "ownPods" | "pvs" | "daemonSets">;

function hasNfsVolumes({ pvs = [] }: ClusterState<"pvs">): boolean {
  return pvs.some(
    ({ spec }) =>
      spec?.csi?.driver === CSI_DRIVER && spec.volumeMode !== "Block" && spec.accessModes?.includes("ReadWriteMany"),
  );
}

/** A firewall that is not ready keeps the cluster from being Ready, even if no volume needs it. */
export function concernsFirewall(state: ClusterState<"clusters" | "pvs">): boolean {
  return hasNfsVolumes(state) || (state.clusters ?? []).some((cluster) => !isTrue(cluster, "Ready"));
}

export function nfsProblems(observed: Observed): Problem[] {
  const { clusters: [cluster] = [], ownPods: pods = [], daemonSets = [], namespace } = observed;
  if (!cluster || admitsEverybody(cluster.spec ?? {})) return [];
  const podsOf = (component: string) => pods.filter((pod) => componentOf(pod) === component);
  const hasFirewall = (pod: (typeof pods)[number]["spec"]): boolean | undefined =>
    pod?.initContainers?.some(({ name }) => name === NFS_FIREWALL);
  const servers = podsOf(COMPONENT.nfsServer);
  const unguarded = [
    ...podsOf(COMPONENT.csiNode).filter(({ metadata }) => !metadata.labels?.[FIREWALL_LABEL]),
    ...servers.filter(({ spec }) => !hasFirewall(spec)),
  ];
  const notReady = [...podsOf(COMPONENT.csiNode), ...servers]
    .filter(({ status }) =>
      status?.initContainerStatuses?.some(
        ({ name, ready, state }) => name === NFS_FIREWALL && state?.running && !ready,
      ),
    )
    .map(
      ({ metadata: { name }, spec }): Problem => ({
        severity: "warning",
        kind: "Pod",
        name,
        ...brief("NfsFirewallNotReady", { node: spec?.nodeName ?? "" }),
        command: `kubectl -n ${shellWord(namespace)} logs ${shellWord(name)} -c ${NFS_FIREWALL}`,
      }),
    );
  if (!hasNfsVolumes(observed) || servers.length === 0 || unguarded.length === 0) return notReady;

  const problem = (detail: string, command: string): Problem[] => [
    ...notReady,
    {
      severity: "warning",
      kind: "ReadWriteMany",
      name: "volumes",
      ...brief("NfsUnprotected", { detail }),
      command,
    },
  ];
  const describe = `kubectl describe linstorcluster ${shellWord(cluster.metadata.name)}`;
  if (isTrue(cluster, "ImagesHeld")) return problem("until spec.takeOver.upgradeImages is set", describe);
  const template = daemonSets.find(({ metadata }) => metadata.name === COMPONENT.nfsServer)?.spec?.template.spec;
  if (template && !hasFirewall(template))
    return problem(
      `because the NFS server has no container ${NFS_FIREWALL}; remove the patch that causes this, or upgrade the operator`,
      describe,
    );
  const names = unguarded.map(({ metadata, spec }) => `${metadata.name} on ${spec?.nodeName ?? "no node"}`);
  return problem(
    `until the pods from before the firewall are gone: ${some(names, ", ", 3)}`,
    `kubectl -n ${shellWord(namespace)} describe pod ${shellWord(unguarded[0]?.metadata.name ?? "")}`,
  );
}
