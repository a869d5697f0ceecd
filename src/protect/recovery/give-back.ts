/** Carries a plan out. Nothing is ever deleted or overwritten, so a run can be cut off anywhere and started again. */
import type { Connection } from "../../cluster/connection.ts";
import { inSatellites } from "../../cluster/satellites.ts";
import type { Planned } from "../../decide/recovery/plan.ts";
import type { FoundReplicated } from "../../decide/recovery/replicated.ts";
import { hasStatus } from "../../kube/errors.ts";
import { kinds } from "../../kube/resources.ts";
import { sleep, systemClock } from "../../runtime/clock.ts";
import { adopt, type Look } from "./adopt.ts";
import { logicalVolumeFor } from "./local.ts";

export type Run = { connection: Connection; timeoutMs: number; warn(text: string): void };

const CALL = { manager: "zea-recover" };
const POLL_MS = 1_000;

export class TimedOut extends Error {}

async function waitFor({ timeoutMs }: Run, look: Look): Promise<void> {
  const deadline = systemClock.now() + timeoutMs;
  for (let awaited = await look(); awaited; awaited = await look()) {
    if (systemClock.now() >= deadline) throw new TimedOut(`not finished within --timeout: ${awaited}`);
    await sleep(systemClock, POLL_MS);
  }
}

export async function giveBack(run: Run, { found, verdict }: Planned<FoundReplicated>): Promise<void> {
  if (verdict.state !== "Ready") return;
  const { connection, warn } = run;
  const { client } = connection;
  const { layout, claim } = verdict.record;
  const { namespace, name } = claim;
  if (layout && found.kind === "replicated" && found.isUnknown) {
    const runOn = inSatellites(client, await client.list(kinds.Pod, { namespace: connection.namespace }));
    const tools = { runOn, warn, waitFor: (look: Look) => waitFor(run, look) };
    await connection.linstor((linstor) => adopt({ ...tools, linstor }, layout, found.adoption));
  }
  if (verdict.create.length > 0) {
    if (!(await client.get(kinds.Namespace, { name: namespace }))) {
      await client
        .create({ apiVersion: "v1", kind: "Namespace", metadata: { name: namespace } }, CALL)
        .catch((error: unknown) => hasStatus(error, 409) || Promise.reject(error));
    }
    // What would be refused is found out before half of it is there.
    for (const object of verdict.create) await client.create(object, { ...CALL, dryRun: true });
    for (const object of verdict.create) await client.create(object, CALL);
    await waitFor(run, async () => {
      const now = await client.get(kinds.PersistentVolumeClaim, { name, namespace });
      return now?.status?.phase === "Bound" ? undefined : "Kubernetes has not bound the claim";
    });
  }
  // Last, because with this object the node stops listing the volume.
  for (const object of logicalVolumeFor(found)) await client.create(object, CALL);
}
