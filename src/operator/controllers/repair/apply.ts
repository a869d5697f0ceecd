import { output, type Run } from "../../../cluster/disks/devices.ts";
import type { VolumePlan } from "../../../decide/repair/plan.ts";
import type { CallOptions, LinstorClient } from "../../../linstor/client.ts";
import { HAD_DISK, RECONNECTED, SET_ASIDE } from "../../../linstor/model/replica-record.ts";

type Calls = Pick<
  LinstorClient,
  "modifyResourceDefinition" | "modifyResource" | "addDisk" | "addDiskless" | "removeDisk" | "deleteResource"
>;

type Nodes = {
  /** Whether Kubernetes has the volume attached to a node, where a pod may open it at any moment. */
  isAttached(node: string): Promise<boolean>;
  runOn(node: string): Run;
};

/** DRBD dials every 10 s. */
const CONNECT_WITHIN = ["wfc", "degr-wfc", "outdated-wfc"].map((kind) => `--${kind}-timeout=30`);

export const markFormerDisk = (client: Calls, name: string, node: string, call: CallOptions): Promise<unknown> =>
  client.modifyResource(name, node, { override_props: { [HAD_DISK]: "true" } }, call);

export async function applyPlan(
  client: Calls,
  { survey, record, step }: VolumePlan,
  { isAttached, runOn }: Nodes,
  call: CallOptions,
): Promise<unknown> {
  const { name, replicas } = survey.volume;
  if (record) await client.modifyResourceDefinition(name, record, call);
  switch (step?.act) {
    case "addDisk":
      return client.addDisk(name, step.node, step.pool, call);
    case "addDiskless":
      return client.addDiskless(name, step.node, call);
    case "setAside":
      return client.modifyResource(name, step.node, { override_props: SET_ASIDE }, call);
    case "refill":
      return client.modifyResource(name, step.node, { delete_props: Object.keys(SET_ASIDE) }, call);
    case "removeDisk":
    case "remove": {
      const isRunning = replicas.some(({ node, diskful, peers }) => node === step.node && diskful && peers.size > 0);
      // Also before a deletion, since LINSTOR may keep the replica as a tie-breaker.
      if (isRunning) await markFormerDisk(client, name, step.node, call);
      const stays = step.act === "removeDisk" || (isRunning && (await isAttached(step.node)));
      return stays ? client.removeDisk(name, step.node, call) : client.deleteResource(name, step.node, call);
    }
    case "reconnect":
      // One disk at a time, so that a pod that reads here is never without data.
      for (const { node, drbdId } of survey.disks) {
        if (drbdId === undefined) throw new Error(`LINSTOR gives no DRBD node id for ${node}`);
        for (const verb of [["disconnect"], ["connect"], ["wait-connect-connection", ...CONNECT_WITHIN]])
          await output(runOn(step.node), ["drbdsetup", ...verb, "--", name, `${drbdId}`]);
      }
      return client.modifyResource(name, step.node, { override_props: { [HAD_DISK]: RECONNECTED } }, call);
    default:
      return undefined;
  }
}
