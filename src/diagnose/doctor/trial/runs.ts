/** A run holds a Lease while it is alive. Later runs use that to tell leftovers from objects in use. */

import { randomBytes } from "node:crypto";
import { SNAPSHOT_CONTENTS } from "../../../cluster/kinds.ts";
import { provisionedFor } from "../../../decide/volumes/local.ts";
import type { KubeClient } from "../../../kube/client.ts";
import type { Named } from "../../../kube/model/object.ts";
import type { Lease } from "../../../kube/model/types.generated.ts";
import { kinds } from "../../../kube/resources.ts";
import { metadataOf, type Owner, runName, runOf, SELECTOR, takenFor } from "./objects.ts";
import { everything, listLabelled, ownedBy } from "./removal.ts";
import { poll } from "./wait.ts";

export const LEASE_SECONDS = 30;
const RENEW_MS = 3000;

export type Run = Owner & {
  /** The API server's time at the last renewal. */
  now(): number;
  end(): Promise<void>;
};

/** By the API server's clock, which stamps each write, so that the clocks of two users' machines need not agree. */
function writtenAt({ metadata }: Named): number {
  const times = [metadata.creationTimestamp, ...(metadata.managedFields ?? []).map(({ time }) => time)];
  return Math.max(...times.map((time) => Date.parse(time ?? "") || 0));
}

export async function beginRun(client: KubeClient, namespace: string): Promise<Run> {
  const owner = { namespace, name: runName(randomBytes(5)) };
  const renewal = () => ({ renewTime: new Date().toISOString().replace("Z", "000Z") });
  const { apiVersion, kind } = kinds.Lease;
  const spec = { holderIdentity: owner.name, leaseDurationSeconds: LEASE_SECONDS, ...renewal() };
  let lease: Named = await client.create({ apiVersion, kind, metadata: metadataOf(owner), spec });
  const renew = async (): Promise<void> => {
    lease = await client.patch(kinds.Lease, owner, "merge", { spec: renewal() }, { timeoutMs: LEASE_SECONDS * 1000 });
  };
  // If renewals keep failing, another run may remove this one's objects, and the step that misses them says so.
  const timer = setInterval(() => renew().catch(() => {}), RENEW_MS);
  return {
    ...owner,
    now: () => writtenAt(lease),
    async end() {
      clearInterval(timer);
      await client.delete(kinds.Lease, owner);
    },
  };
}

export type OtherRun = Owner & { objects: Named[] };

/** Includes runs of which only a volume is left, such as one that was provisioned after its claim was deleted. */
export async function findRuns(client: KubeClient, withSnapshots: boolean, signal: AbortSignal): Promise<OtherRun[]> {
  const [labelled, leases, volumes, contents] = await Promise.all([
    listLabelled(client, undefined, withSnapshots, signal),
    client.list(kinds.Lease, { labelSelector: SELECTOR }, { signal }),
    client.list(kinds.PersistentVolume, {}, { signal }),
    withSnapshots ? client.list(SNAPSHOT_CONTENTS, {}, { signal }) : [],
  ]);
  const refs = [
    ...[...everything(labelled), ...leases].map(({ metadata }) => metadata),
    ...volumes.map(provisionedFor),
    ...contents.map(takenFor),
  ];
  const runs = new Map(refs.flatMap((ref) => runOf(ref) ?? []).map((run) => [`${run.namespace}/${run.name}`, run]));
  const found = { ...labelled, volumes, contents };
  return [...runs.values()].map((run) => ({ ...run, objects: everything(ownedBy(run, found)) }));
}

type HeldLease = (Named & Lease) | undefined;

/** Compares two reads of a run's Lease. Undefined while it is too early to say. */
export function stateOf(first: HeldLease, latest: HeldLease, now: number): "running" | "ended" | undefined {
  if (!latest) return "ended";
  if (latest.spec?.renewTime !== first?.spec?.renewTime) return "running";
  return now - writtenAt(latest) > (latest.spec?.leaseDurationSeconds ?? LEASE_SECONDS) * 1000 ? "ended" : undefined;
}

/** Waits until the other run renews its Lease, or that runs out. */
export async function hasEnded(client: KubeClient, other: Owner, own: Run, signal: AbortSignal): Promise<boolean> {
  const read = () => client.get(kinds.Lease, { name: other.name, namespace: other.namespace }, { signal });
  const first = await read();
  const look = async () => {
    const now = own.now();
    return stateOf(first, await read(), now);
  };
  return (await poll(look, signal)) === "ended";
}
