/** The operator's way to the disks of one node. */
import { judgeConnection } from "../../../../decide/nodes/registration.ts";
import { podAddresses } from "../../../../decide/pods.ts";
import type { WantedPool } from "../../../../decide/pools/pools.ts";
import type { Pod } from "../../../../kube/model/types.generated.ts";
import type { Stored } from "../../../../kube/resources.ts";
import { sameAddress, sameName } from "../../../../linstor/model/address.ts";
import type { LinstorNode } from "../../../../linstor/model/objects.ts";
import type { PhysicalStorageRequest } from "../../../../linstor/model/requests.ts";
import type { Context, Satellite } from "../../../manager/context.ts";
import { runInSatellite } from "../../../manager/requests.ts";
import { scanOf } from "./growth.ts";
import type { Site } from "./selector.ts";

/** A connected satellite. `podIsCurrent` is false while its pod waits to be replaced. */
export type ConnectedSatellite = { satellite: Satellite; pod: Stored<Pod>; podIsCurrent: boolean };

// `pvcreate` and `lvcreate` on large disks take their time.
export const FORMAT_TIMEOUT_MS = 5 * 60_000;

export function siteOf(context: Context, { satellite, pod }: ConnectedSatellite): Site {
  const { client, caches, linstor } = context;
  const { name } = satellite.metadata;
  const node = caches.nodes.get(name) ?? { metadata: { name } };
  return {
    run(command) {
      const slow = /^(pvcreate|vgextend|vgreduce|lvextend)$/.test(command[0] ?? "") || command[1] === "add";
      return runInSatellite(context, pod, command, slow ? FORMAT_TIMEOUT_MS : undefined);
    },
    client,
    node,
    satellite,
    props: linstor.node(name)?.node.props ?? {},
    scan: scanOf(node, pod),
  };
}

/** Whether the pod and the spec are still those that the probes were for. */
export function isUnchanged({ caches }: Context, { satellite, pod }: ConnectedSatellite): boolean {
  const now = caches.satellites.get(satellite.metadata.name)?.metadata;
  return (
    caches.pods.get(pod.metadata.name)?.metadata.uid === pod.metadata.uid &&
    now?.uid === satellite.metadata.uid &&
    now.generation === satellite.metadata.generation
  );
}

export function hasAddressOf({ net_interfaces }: LinstorNode, pod: Pod): boolean {
  return net_interfaces.some(({ address }) => podAddresses(pod).some((own) => sameAddress(own, address)));
}

/** The probes ran in one pod, and LINSTOR will format on whichever machine it is connected to: they must be one. */
export async function stillHolds(context: Context, target: ConnectedSatellite, newPool = ""): Promise<boolean> {
  const { pod, satellite } = target;
  const state = await context.linstor.reread(satellite.metadata.name);
  return (
    state !== undefined &&
    judgeConnection(state.node, [satellite.metadata.name, pod.metadata.name]).status === "True" &&
    hasAddressOf(state.node, pod) &&
    !state.pools.some(({ storage_pool_name }) => sameName(storage_pool_name, newPool)) &&
    isUnchanged(context, target)
  );
}

export function formatRequest(
  { provider, backend, createArguments }: WantedPool,
  devices: string[],
): PhysicalStorageRequest {
  const given = Object.entries(createArguments).filter(([, list]) => list.length > 0);
  return {
    provider_kind: provider,
    pool_name: backend,
    device_paths: devices,
    ...Object.fromEntries(given.map(([tool, list]) => [`${tool}_create_arguments`, list])),
  };
}
