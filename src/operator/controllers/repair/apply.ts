import type { VolumePlan } from "../../../decide/repair/plan.ts";
import type { CallOptions, LinstorClient } from "../../../linstor/client.ts";
import { SET_ASIDE } from "../../../linstor/model/replica-record.ts";

type Calls = Pick<
  LinstorClient,
  "modifyResourceDefinition" | "modifyResource" | "addDisk" | "addDiskless" | "removeDisk" | "deleteResource"
>;

/** `isAttached` says whether Kubernetes has the volume attached to a node, where a pod may open it at any moment. */
export async function applyPlan(
  client: Calls,
  { survey, record, step }: VolumePlan,
  isAttached: (node: string) => Promise<boolean>,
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
      return client.removeDisk(name, step.node, call);
    case "remove": {
      const isRunning = replicas.some(({ node, diskful, peers }) => node === step.node && diskful && peers.size > 0);
      if (isRunning && (await isAttached(step.node))) return client.removeDisk(name, step.node, call);
      return client.deleteResource(name, step.node, call);
    }
    default:
      return undefined;
  }
}
