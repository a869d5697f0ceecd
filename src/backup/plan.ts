// What a restore would do to this cluster, and what stands in its way. It only reads.
import { clusterKind } from "../api/cluster.ts";
import { type LogicalVolume, volumeIdOf } from "../api/logical-volume.ts";
import { hasFinished, isReady } from "../decide/pods.ts";
import { type KubeClient, unlessAbsent } from "../kube/client.ts";
import type { KubeObject } from "../kube/model/object.ts";
import type { PersistentVolume, PersistentVolumeClaim, Pod } from "../kube/model/types.generated.ts";
import { kinds, type Resource } from "../kube/resources.ts";
import { COMPONENT, LABEL, OPERATOR_ACCOUNT, TAKE_OVER_RECORD } from "../render/names.ts";
import { some } from "../runtime/model/words.ts";
import {
  LOCK_NAME,
  RESTORED_FROM,
  ROLLBACK,
  replicatedVolumesIn,
  VERSION,
  VOLUMES,
  volumesUnknownTo,
} from "./database.ts";
import { type Backup, GAP, gapsOf } from "./format.ts";
import { type Content, type Definition, isTable, labelOf, placeOf, resourceFor, rowsOf } from "./kinds.ts";
import { type ObjectsToRestore, objectsToRestore } from "./prepare.ts";

export type Plan = ObjectsToRestore & {
  backupId: string;
  /** `done`: an earlier run of this restore finished it. `none`: it is not in the backup, or is skipped. */
  database: "restore" | "resume" | "done" | "none";
  /** Those of `first` and `rest` that the cluster has already. They stay as they are. */
  existing: Set<KubeObject>;
  /** With any of these, nothing is written. */
  obstacles: string[];
  /** PersistentVolumes that LINSTOR will not know. Undefined if its database is outside Kubernetes, and so not seen. */
  unknownVolumes: string[] | undefined;
  /** Those that are in use, and neither in the backup nor in the cluster. */
  absentSecrets: string[];
};

export type PlanOptions = { skipDatabase?: boolean | undefined; signal?: AbortSignal | undefined };

const GUIDE = "docs/repair/restore-a-backup.md";

export async function planRestore(client: KubeClient, backup: Backup, options: PlanOptions = {}): Promise<Plan> {
  const revived = objectsToRestore(backup);
  const plan: Plan = {
    ...revived,
    backupId: backup.header.id,
    database: "none",
    existing: new Set(),
    obstacles: [],
    unknownVolumes: [],
    absentSecrets: [],
  };
  const lacksDatabase = gapsOf(backup.header).some(({ reason }) => reason === GAP.database);
  if (options.skipDatabase) plan.unknownVolumes = await unknownToCluster(client, backup, lacksDatabase, options);
  else if (lacksDatabase) {
    plan.obstacles.push(
      "LINSTOR's database is not in this backup, so replicated volumes would be missing. Choose another, or restore the database with its own tools and add --skip-database",
    );
  } else {
    plan.unknownVolumes = volumesUnknownTo(plan.rows, backup.objects);
    if (plan.rows.length > 0) await surveyDatabase(client, plan, options);
  }
  if (plan.unknownVolumes?.length)
    plan.notes.push(`LINSTOR's database does not know these PersistentVolumes: ${some(plan.unknownVolumes, ", ", 20)}`);
  await surveyObjects(client, plan, options);
  // The operator reads this record only when it starts, and without it would upgrade LINSTOR unasked.
  if (plan.first.some((one) => one.metadata.name === TAKE_OVER_RECORD && !plan.existing.has(one))) {
    for (const { metadata } of await podsOf(client, OPERATOR_ACCOUNT, options.signal))
      plan.obstacles.push(
        `the operator ${placeOf(metadata)} runs, and would miss which images this cluster is to keep; scale it to 0 until the restore is done`,
      );
  }

  const absent = plan.absentSecrets;
  for (const place of backup.header.secretsLeftOut) {
    const [namespace, name = ""] = place.split("/");
    if (!(await client.get(kinds.Secret, { name, namespace }, { signal: options.signal }))) absent.push(place);
  }
  if (absent.length > 0)
    plan.notes.push(
      `these Secrets are not in the backup; create them with their old content: ${some(absent, ", ", 20)}`,
    );
  const { version } = backup.header.linstor;
  if (version && plan.database !== "none")
    plan.notes.push(
      `LINSTOR ${version} wrote this database. An older one must not run on it, and a newer one migrates it`,
    );
  return plan;
}

async function tablesIn(client: KubeClient, signal?: AbortSignal): Promise<Definition[]> {
  return ((await client.list(kinds.CustomResourceDefinition, {}, { signal })) as KubeObject[]).filter(isTable);
}

async function unknownToCluster(
  client: KubeClient,
  { objects }: Backup,
  isElsewhere: boolean,
  { signal }: PlanOptions,
): Promise<string[] | undefined> {
  if (isElsewhere) return replicatedVolumesIn(objects).length > 0 ? undefined : [];
  const table = (await tablesIn(client, signal)).find(({ spec }) => spec.names.kind === VOLUMES);
  return volumesUnknownTo(table ? await client.list(rowsOf(table), {}, { signal }) : [], objects);
}

async function surveyDatabase(client: KubeClient, plan: Plan, { signal }: PlanOptions): Promise<void> {
  const present = await tablesIn(client, signal);
  const originOf = async (kind: string, name: string): Promise<string | undefined> => {
    const table = present.find(({ spec }) => spec.names.kind === kind);
    return table && (await client.get(rowsOf(table), { name }, { signal }))?.metadata.annotations?.[RESTORED_FROM];
  };
  const lock = await originOf(ROLLBACK, LOCK_NAME);
  if (lock === undefined && (await originOf(VERSION, "version")) === plan.backupId) {
    plan.database = "done";
    return;
  }
  plan.database = lock === undefined ? "restore" : "resume";
  if (lock !== undefined && lock !== plan.backupId)
    plan.obstacles.push(`the restore of another backup, ${lock}, is half done; finish that one, or see ${GUIDE}`);
  else if (lock === undefined && (await hasRows(client, present, signal)))
    plan.obstacles.push(
      `this cluster has a LINSTOR database, and a restore never overwrites one. Add --skip-database to restore the rest, or see ${GUIDE}`,
    );
  else {
    const expected = new Map(plan.tables.map((table) => [table.metadata.name, rowsOf(table).apiVersion]));
    const unfit = present.filter(
      (table) => table.metadata.deletionTimestamp || expected.get(table.metadata.name) !== rowsOf(table).apiVersion,
    );
    if (unfit.length > 0)
      plan.obstacles.push(
        `these CRDs are of another LINSTOR version, or are being deleted, and have to go first: ${some(unfit.map(({ metadata }) => metadata.name))}`,
      );
  }

  // The lock stops a controller that starts, but not one that runs already.
  const pods = await podsOf(client, COMPONENT.controller, signal);
  const controllers = lock === undefined ? pods : pods.filter(isReady);
  for (const { metadata } of controllers)
    plan.obstacles.push(`the LINSTOR controller ${placeOf(metadata)} runs; stop it first, as ${GUIDE} shows`);
}

async function podsOf(client: KubeClient, component: string, signal?: AbortSignal): Promise<Pod[]> {
  const pods = await client.list(kinds.Pod, { labelSelector: `${LABEL.component}=${component}` }, { signal });
  return pods.filter((pod) => !hasFinished(pod));
}

/** Whether any of the tables holds a row, the lock aside. */
export async function hasRows(client: KubeClient, tables: Definition[], signal?: AbortSignal): Promise<boolean> {
  for (const table of tables) {
    const page = await unlessAbsent(client.pages(rowsOf(table), {}, { signal }).next());
    if (page && !page.done && page.value.items.some(({ metadata }) => metadata.name !== LOCK_NAME)) return true;
  }
  return false;
}

async function surveyObjects(client: KubeClient, plan: Plan, { signal }: PlanOptions): Promise<void> {
  const lists = new Map<Resource, Map<string, KubeObject> | undefined>();
  const find = async (resource: Resource, { metadata }: KubeObject): Promise<KubeObject | undefined> => {
    // There may be thousands of volumes, but other people's Secrets are not to be read.
    if (resource.kind === "Secret" || resource.kind === "ConfigMap") return client.get(resource, metadata, { signal });
    if (!lists.has(resource)) {
      const all = await unlessAbsent(client.list(resource, {}, { signal }));
      lists.set(resource, all && new Map(all.map((one) => [placeOf(one.metadata), one])));
      if (!all)
        plan.obstacles.push(`the cluster has no CRD for ${resource.kind} of ${resource.apiVersion}; install it first`);
    }
    return lists.get(resource)?.get(placeOf(metadata));
  };
  for (const object of [...plan.first, ...plan.rest]) {
    const live = await find(resourceFor(object) as Resource, object);
    if (!live) continue;
    plan.existing.add(object);
    const clash = live.metadata.deletionTimestamp ? "is being deleted; wait until it is gone" : clashOf(object, live);
    if (clash) plan.obstacles.push(`${labelOf(object)} ${clash}`);
    else if (object.kind === "Secret" && JSON.stringify(object.data) !== JSON.stringify(live.data))
      plan.notes.push(
        `${labelOf(object)} exists with other content, and stays so. LINSTOR does not start with another passphrase`,
      );
  }

  const ours = plan.rest.find(({ kind }) => kind === clusterKind.kind);
  const [other] = (ours && lists.get(resourceFor(ours) as Resource)?.values()) ?? [];
  if (ours && other && !plan.existing.has(ours)) {
    plan.existing.add(ours);
    plan.notes.push(`${labelOf(ours)} is not restored, because there is ${labelOf(other)}, and there can be only one`);
  }
}

/** Why an object that has the name of a saved one cannot stand in for it. */
function clashOf(saved: KubeObject, live: KubeObject): string | undefined {
  if (saved.kind === "PersistentVolumeClaim") {
    const [wanted, bound] = [saved, live].map((claim) => (claim as PersistentVolumeClaim).spec?.volumeName);
    if (wanted === bound) return undefined;
    const state = bound ? `has the volume ${bound}` : "has no volume";
    return `exists and ${state}, not ${wanted}. If it was made after the loss, stop its workload and delete it`;
  }
  const handleOf = (object: KubeObject): string | undefined => {
    if (object.kind === "PersistentVolume") return (object as PersistentVolume).spec?.csi?.volumeHandle;
    if (object.kind === "LogicalVolume") return volumeIdOf(object as KubeObject & LogicalVolume);
    if (object.kind !== "VolumeSnapshotContent") return undefined;
    return (object as Content).status?.snapshotHandle ?? (object as Content).spec.source.snapshotHandle;
  };
  return handleOf(saved) === handleOf(live)
    ? undefined
    : "exists, and stands for other data; restore into a cluster without it";
}
