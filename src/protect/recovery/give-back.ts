/** Carries a plan out. Nothing is ever deleted or overwritten, so a run can be cut off anywhere and started again. */
import type { Connection } from "../../cluster/connection.ts";
import type { Planned } from "../../decide/recovery/plan.ts";
import { hasStatus } from "../../kube/errors.ts";
import { kinds } from "../../kube/resources.ts";
import { sleep, systemClock } from "../../runtime/clock.ts";
import { logicalVolumeFor } from "./local.ts";

export type Run = { connection: Connection; timeoutMs: number };

const CALL = { manager: "zea-recover" };
const POLL_MS = 500;

export class TimedOut extends Error {}

/** `look` says what is still awaited, or nothing. */
export async function waitFor({ timeoutMs }: Run, look: () => Promise<string | undefined>): Promise<void> {
  const deadline = systemClock.now() + timeoutMs;
  for (let awaited = await look(); awaited; awaited = await look()) {
    if (systemClock.now() >= deadline) throw new TimedOut(`not finished within --timeout: ${awaited}`);
    await sleep(systemClock, POLL_MS);
  }
}

export async function giveBack(run: Run, { found, verdict }: Planned): Promise<void> {
  if (verdict.state !== "Ready") return;
  const { client } = run.connection;
  const { namespace, name } = verdict.record.claim;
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
      const claim = await client.get(kinds.PersistentVolumeClaim, { name, namespace });
      return claim?.status?.phase === "Bound" ? undefined : "Kubernetes has not bound the claim";
    });
  }
  // Last, because with this object the node stops listing the volume.
  for (const object of logicalVolumeFor(found)) await client.create(object, CALL);
}
