// Carries a plan out. Every step only creates, so a run can be cut off anywhere and started again.
import type { KubeClient } from "../kube/client.ts";
import { hasStatus } from "../kube/errors.ts";
import type { KubeObject } from "../kube/model/object.ts";
import type { PersistentVolume } from "../kube/model/types.generated.ts";
import { kinds, pathOf, type Resource } from "../kube/resources.ts";
import { eachAtOnce } from "../runtime/at-once.ts";
import { type Clock, sleep } from "../runtime/clock.ts";
import { messageOf } from "../runtime/errors.ts";
import { counted } from "../runtime/model/words.ts";
import { LOCK_NAME, lockFor, RESTORED_FROM, ROLLBACK } from "./database.ts";
import { CONTENT, type Content, type Definition, labelOf, placeOf, resourceFor, rowsOf } from "./kinds.ts";
import { hasRows, type Plan } from "./plan.ts";
import { POLICY } from "./prepare.ts";

export type Run = { client: KubeClient; clock: Clock; signal?: AbortSignal | undefined; doing(text: string): void };

const MANAGER = "zea-restore";
const PACE = { width: 16, afterFailure: "stop" } as const;
const POLL_MS = 250;
const SERVED_MS = 120_000;

export async function restore(run: Run, plan: Plan): Promise<void> {
  if (plan.obstacles.length > 0) throw new Error(plan.obstacles.join("\n"));
  await createInOrder(run, plan, plan.first);
  if (plan.database === "restore" || plan.database === "resume") await restoreDatabase(run, plan);
  await createInOrder(run, plan, plan.rest);
}

async function create({ client, signal }: Run, resource: Resource, object: KubeObject): Promise<void> {
  const path = pathOf(resource, { namespace: object.metadata.namespace });
  // A field that this cluster's schema lacks must not be dropped in silence from a row.
  const query = { fieldManager: MANAGER, fieldValidation: resourceFor(object) ? undefined : "Strict" };
  await client.send({ method: "POST", path, query, body: object, signal }).catch((error: unknown) => {
    if (hasStatus(error, 409) && error.reason === "AlreadyExists") return;
    signal?.throwIfAborted();
    throw new Error(`cannot create ${labelOf(object)}: ${messageOf(error)}`);
  });
}

async function createInOrder(run: Run, plan: Plan, objects: KubeObject[]): Promise<void> {
  const missing = objects.filter((object) => !plan.existing.has(object));
  for (const kind of new Set(objects.map((object) => object.kind))) {
    const batch = missing.filter((object) => object.kind === kind);
    if (batch.length > 0) run.doing(`creating ${batch.length} of kind ${kind}`);
    await eachAtOnce(batch, PACE, (object) => create(run, resourceFor(object) as Resource, object));
  }
}

async function restoreDatabase(run: Run, plan: Plan): Promise<void> {
  const { client, signal } = run;
  const byKind = new Map(plan.tables.map((table) => [table.spec.names.kind, rowsOf(table)]));
  const rollback = plan.tables.find(({ spec }) => spec.names.kind === ROLLBACK);
  if (!rollback || plan.rows.some(({ kind, apiVersion }) => byKind.get(kind)?.apiVersion !== apiVersion))
    throw new Error("the backup lacks a CRD of LINSTOR's database; use another backup");
  const locks = rowsOf(rollback);
  const unlock = (): Promise<unknown> => client.delete(locks, { name: LOCK_NAME }, { signal });
  const checkLock = async (): Promise<void> => {
    const lock = await client.get(locks, { name: LOCK_NAME }, { signal });
    if (lock?.metadata.annotations?.[RESTORED_FROM] !== plan.backupId)
      throw new Error("another restore or a LINSTOR controller is writing to the database; stop it");
  };

  run.doing(`creating LINSTOR's ${counted(plan.tables.length, "CRD")}`);
  await define(run, [rollback]);
  await create(run, locks, lockFor(plan.backupId));
  await checkLock();
  // A controller may have started since the plan was made. From here on none can.
  if (plan.database === "restore" && (await hasRows(client, plan.tables, signal))) {
    await unlock();
    throw new Error("a LINSTOR database has appeared meanwhile, and a restore never overwrites one");
  }
  await define(run, plan.tables);
  run.doing(`writing ${counted(plan.rows.length, "row")} of LINSTOR's database`);
  await eachAtOnce(plan.rows, PACE, (row) => create(run, byKind.get(row.kind) as Resource, row));
  await checkLock();
  await unlock();
}

async function define(run: Run, tables: Definition[]): Promise<void> {
  const { client, clock, signal } = run;
  await eachAtOnce(tables, PACE, (table) => create(run, kinds.CustomResourceDefinition, table));
  const began = clock.now();
  for (const table of tables) {
    while (!(await client.serves(rowsOf(table), { signal }))) {
      if (clock.now() - began > SERVED_MS) throw new Error(`the API server does not serve ${labelOf(table)}`);
      await sleep(clock, POLL_MS, signal);
    }
  }
}

type Binding = {
  resource: Resource;
  field: string;
  holder(object: KubeObject): { name?: string; namespace?: string; uid?: string } | undefined;
  isBound(object: KubeObject): boolean;
};

const BINDINGS: Binding[] = [
  {
    resource: kinds.PersistentVolume as Resource,
    field: "persistentVolumeReclaimPolicy",
    holder: (volume) => (volume as PersistentVolume).spec?.claimRef,
    isBound: (volume) => (volume as PersistentVolume).status?.phase === "Bound",
  },
  {
    resource: CONTENT,
    field: "deletionPolicy",
    holder: (content) => (content as Content).spec.volumeSnapshotRef,
    isBound: (content) => Boolean((content as Content).spec.volumeSnapshotRef.uid),
  },
];

/** Gives each volume and snapshot its policy back once it is bound. The result is those that were not, in time. */
export async function restorePolicies(run: Run, plan: Plan, timeoutMs: number): Promise<string[]> {
  const began = run.clock.now();
  for (;;) {
    const waiting: string[] = [];
    for (const binding of BINDINGS) waiting.push(...(await restorePoliciesOnce(run, plan, binding)));
    if (waiting.length === 0 || run.clock.now() - began >= timeoutMs) return waiting;
    run.doing(`waiting for Kubernetes to bind ${waiting.length} of the volumes and snapshots`);
    await sleep(run.clock, 4 * POLL_MS, run.signal);
  }
}

async function restorePoliciesOnce({ client, signal }: Run, plan: Plan, binding: Binding): Promise<string[]> {
  const { resource, field, holder, isBound } = binding;
  const claimed = plan.rest.filter((one) => one.kind === resource.kind && holder(one) && !holder(one)?.uid);
  const created = new Set(plan.rest.map(({ metadata }) => placeOf(metadata)));
  const expected = claimed.filter((one) => created.has(placeOf(holder(one))));
  if (expected.length === 0) return [];
  const live = new Map((await client.list(resource, {}, { signal })).map((one) => [one.metadata.name, one]));
  const waiting: string[] = [];
  await eachAtOnce(expected, PACE, async (saved) => {
    const { name } = saved.metadata;
    const now = live.get(name);
    const place = placeOf(holder(saved));
    if (!now || !isBound(now) || placeOf(holder(now)) !== place) {
      const stale = now && holder(now)?.uid ? ", as it names an earlier claim; remove spec.claimRef.uid from it" : "";
      return waiting.push(`${labelOf(saved)} is not bound to ${place}${stale}`);
    }
    const policy = now.metadata.annotations?.[POLICY];
    if (policy === undefined) return;
    // The patch names the resourceVersion, so that a volume which has been released since the list is never set to Delete.
    const { resourceVersion } = now.metadata;
    const change = { metadata: { resourceVersion, annotations: { [POLICY]: null } }, spec: { [field]: policy } };
    return client.patch(resource, { name }, "merge", change, { manager: MANAGER, signal }).catch((error: unknown) => {
      if (!hasStatus(error, 409)) throw error;
      waiting.push(`${labelOf(saved)} keeps changing`);
    });
  });
  return waiting.sort();
}
