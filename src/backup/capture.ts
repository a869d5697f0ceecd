import { randomUUID } from "node:crypto";
import { clusterKind, type LinstorCluster } from "../api/cluster.ts";
import { apiVersion } from "../api/fields.ts";
import { type Selection, StateReader } from "../cluster/reader.ts";
import type { KubePart } from "../cluster/state.ts";
import type { KubeClient } from "../kube/client.ts";
import { hasStatus } from "../kube/errors.ts";
import type { KubeObject } from "../kube/model/object.ts";
import { byName } from "../kube/model/object.ts";
import type { ConfigMap, PersistentVolume } from "../kube/model/types.generated.ts";
import { kinds, type Resource } from "../kube/resources.ts";
import { AUTO_TLS_SECRETS, LABEL, MANAGED_BY, TAKE_OVER_RECORD } from "../render/names.ts";
import { clientSecretName } from "../render/tls.ts";
import { type Clock, sleep } from "../runtime/clock.ts";
import { some } from "../runtime/model/words.ts";
import { version } from "../runtime/version.ts";
import {
  columns,
  ENCRYPTED_VOLUMES,
  isTelling,
  LOCK_NAME,
  linstorIdIn,
  ROLLBACK,
  replicatedVolumesIn,
  rowsIn,
  secretProperty,
  VOLUMES,
  volumesUnknownTo,
  withoutSecrets,
} from "./database.ts";
import { type Description, GAP, PackedObjects } from "./format.ts";
import { type Content, CUSTOM_KINDS, type Definition, DRIVERS, isTable, ofKind, placeOf, rowsOf } from "./kinds.ts";
import { type Reference, referencesIn } from "./references.ts";

export type CaptureOptions = { namespace: string; withSecrets: boolean; clock: Clock; signal?: AbortSignal };
export type Captured = { about: Description; objects: (KubeObject | PackedObjects)[] };

const ATTEMPTS = 5;
const PAUSE_MS = 400;
const CLUSTER_SCOPED: KubePart[] = [
  "storageClasses",
  "pvs",
  "clusters",
  "configurations",
  "satellites",
  "connections",
  "logicalVolumes",
  "snapshotClasses",
  "snapshotContents",
];

/** Reads the control state, all of it but the Secrets at one revision. It writes nothing. */
export async function capture(client: KubeClient, options: CaptureOptions): Promise<Captured> {
  for (let attempt = 1; ; attempt++) {
    const last = attempt === ATTEMPTS;
    try {
      // All custom resources share one etcd with their CRDs, so the revision of that list holds for every table.
      const reader = new StateReader(
        { client, namespace: options.namespace },
        { oneRevision: true, signal: options.signal },
      );
      const tables = (await reader.list("crds")).flatMap((one: KubeObject) => (isTable(one) ? one : []));
      if (!(await inTransaction(reader, tables)) || last) return await read(client, reader, tables, options);
    } catch (error) {
      if (!hasStatus(error, 410) || last) throw error;
    }
    await sleep(options.clock, PAUSE_MS, options.signal);
  }
}

/** LINSTOR writes down how to undo a transaction of several rows before it begins, and deletes that afterwards. */
async function inTransaction(reader: StateReader, tables: Definition[]): Promise<boolean> {
  const table = tables.find((one) => one.spec.names.kind === ROLLBACK);
  const entries = table ? await reader.objects(rowsOf(table)) : [];
  if (entries.some(({ metadata }) => metadata.name === LOCK_NAME))
    throw new Error("LINSTOR's database is only half restored; finish `zea backup restore` first");
  return entries.length > 0;
}

async function read(
  client: KubeClient,
  reader: StateReader,
  tables: Definition[],
  options: CaptureOptions,
): Promise<Captured> {
  const { namespace, withSecrets, clock } = options;
  const createdAt = clock.date().toISOString();
  const { packed, rows, rowCount } = await readDatabase(reader, tables, withSecrets);
  const objects = await readStorage(reader);
  const [cluster] = ofKind<LinstorCluster>(objects, clusterKind.kind);

  const isManaged = ({ metadata }: KubeObject): boolean => metadata.labels?.[LABEL.managedBy] === MANAGED_BY;
  // What patches add to a pod is found here, without reading the patches.
  const workloads = await listEach(reader, ["deployments", "daemonSets"], { namespace, keep: isManaged });
  const apiTLS = cluster?.spec?.apiTLS;
  const implied = apiTLS ? [{ ...cluster, spec: { secretName: clientSecretName(apiTLS) } }] : [];
  const references = referencesIn([...objects, ...workloads, ...implied], namespace);
  const named = new Set(references.filter(({ kind }) => kind === "ConfigMap").map(({ name }) => name));
  const configMaps = await listEach(reader, ["configMaps"], { namespace });
  const isNeeded = ({ metadata: { name, ownerReferences } }: KubeObject): boolean =>
    (named.has(name) || name.endsWith("image-config") || name === TAKE_OVER_RECORD) &&
    name !== "kube-root-ca.crt" &&
    !ownerReferences?.some((owner) => owner.apiVersion === apiVersion);
  // The operator issues its own certificates anew after a restore.
  const wanted = references.filter(({ kind, name }) => kind === "Secret" && !AUTO_TLS_SECRETS.includes(name));
  const secrets = withSecrets ? await readSecrets(client, wanted, options) : withoutKey(wanted, rows, rowCount);
  // A target's Secret is its team's, so it is not among the references.
  const protection = await listEach(reader, ["backupStores", "backupTargets", "schedules"]);
  objects.push(...configMaps.filter(isNeeded), ...secrets.found, ...protection);

  const namespaces = await listEach(reader, ["namespaces"]);
  const used = new Set([cluster && namespace, ...objects.map(({ metadata }) => metadata.namespace)]);
  const volumes = ofKind<PersistentVolume>(objects, "PersistentVolume");
  const unknown = volumesUnknownTo(rows, objects);
  const elsewhere =
    whereElse(cluster, configMaps) ??
    whyUseless(cluster, rowCount, replicatedVolumesIn(objects).length, unknown.length);
  const passphrase = cluster?.spec?.linstorPassphraseSecret;
  const isLocked =
    rowsIn(rows, ENCRYPTED_VOLUMES).length > 0 && !secrets.found.some(({ metadata }) => metadata.name === passphrase);
  const gaps = {
    [GAP.database]:
      elsewhere && `LINSTOR's database is not in it: ${elsewhere}. Without that, no replicated volume can be restored`,
    [GAP.passphrase]:
      passphrase &&
      isLocked &&
      `the master passphrase is not in it, and encrypted volumes are lost without that. Secret ${namespace}/${passphrase} is saved only with --recipient or --passphrase-file`,
    [GAP.everything]:
      objects.length + rowCount === 0 && "nothing of Zea's is in this cluster; check the kubeconfig and its context",
  };
  const warnings = [
    !elsewhere && unknown.length > 0 && `LINSTOR's database does not know the PersistentVolumes ${some(unknown)}`,
    cluster && workloads.length === 0 && `nothing of the LinstorCluster runs in namespace ${namespace}; check -n`,
    rowsIn(rows, ROLLBACK).length > 0 &&
      "LINSTOR was in the middle of a transaction, which it undoes when it starts on the restored database",
    ...secrets.warnings,
  ];
  return {
    about: {
      id: randomUUID(),
      createdAt,
      zeaVersion: version,
      cluster: namespaces.find(({ metadata }) => metadata.name === "kube-system")?.metadata.uid ?? "",
      namespace,
      linstor: { id: linstorIdIn(rows), version: cluster?.status?.version },
      counts: {
        databaseRows: rowCount,
        linstorVolumes: rowsIn(rows, VOLUMES).filter((row) => !columns(row).snapshot_name).length,
        localVolumes: ofKind(objects, "LogicalVolume").length,
        persistentVolumes: volumes.length,
      },
      secretsLeftOut: secrets.leftOut,
      warnings: warnings.filter((warning) => typeof warning === "string"),
      incomplete: Object.entries(gaps).flatMap(([reason, message]) => (message ? { reason, message } : [])),
    },
    objects: [...namespaces.filter(({ metadata }) => used.has(metadata.name)), ...objects, ...tables, packed],
  };
}

/** `packed` has the rows that are saved. `rows` has only those that say something about the backup. */
async function readDatabase(reader: StateReader, tables: Definition[], withSecrets: boolean) {
  const packed = new PackedObjects();
  let [rows, rowCount]: [KubeObject[], number] = [[], 0];
  const keep = (row: KubeObject): boolean => {
    delete row.metadata.managedFields;
    const saved = withSecrets ? row : withoutSecrets(row);
    if (saved) packed.add(saved);
    rowCount++;
    return isTelling(row);
  };
  for (const table of tables) rows = rows.concat(await reader.objects(rowsOf(table), { keep }));
  return { packed, rows, rowCount };
}

/** It passes over a kind that has no CRD. One whose CRD does not serve it is an error, as its objects would be missing. */
async function listEach(
  reader: StateReader,
  parts: KubePart[],
  selection: Selection<KubeObject> = {},
): Promise<KubeObject[]> {
  const defined = new Set(reader.state.crds?.map(({ metadata }) => metadata.name));
  const only = ({ kind, plural, apiVersion }: Resource<unknown>): boolean =>
    !CUSTOM_KINDS.some((one) => one.kind === kind) || defined.has(`${plural}.${apiVersion.split("/")[0]}`);
  const lists: KubeObject[][] = [];
  for (const part of parts) lists.push((await reader.list(part, { ...selection, only })).sort(byName));
  const [absent] = reader.state.absent;
  if (absent) throw new Error(`the API server has a CRD for ${absent}, but does not serve version v1 of it`);
  return lists.flat();
}

/** Zea's own resources, and the classes, volumes and snapshots of its drivers. */
async function readStorage(reader: StateReader): Promise<KubeObject[]> {
  const isOurs = (object: KubeObject): boolean => {
    const spec = object.spec as { driver?: string; csi?: { driver: string } } | undefined;
    const driver = object.provisioner ?? object.driver ?? spec?.driver ?? spec?.csi?.driver;
    return object.apiVersion === apiVersion || object.kind === "LogicalVolume" || DRIVERS.includes(driver);
  };
  const objects = await listEach(reader, CLUSTER_SCOPED, { keep: isOurs });
  const holders = new Set([
    ...ofKind<PersistentVolume>(objects, "PersistentVolume").map(({ spec }) => spec?.claimRef?.uid),
    ...ofKind<Content>(objects, "VolumeSnapshotContent").map(({ spec }) => spec.volumeSnapshotRef.uid),
  ]);
  const keep = ({ metadata }: KubeObject): boolean => holders.has(metadata.uid);
  return [...objects, ...(await listEach(reader, ["claims", "snapshots"], { keep }))];
}

type Secrets = { found: KubeObject[]; leftOut: string[]; warnings: string[] };

async function readSecrets(client: KubeClient, wanted: Reference[], { signal }: CaptureOptions): Promise<Secrets> {
  const secrets: Secrets = { found: [], leftOut: [], warnings: [] };
  for (const reference of wanted) {
    const secret = await client.get(kinds.Secret as Resource, reference, { signal }).catch((error: unknown) => {
      if (!hasStatus(error, 403)) throw error;
      return "may not be read by this account";
    });
    if (typeof secret !== "object") {
      secrets.leftOut.push(placeOf(reference));
      secrets.warnings.push(`Secret ${placeOf(reference)} is left out: it ${secret ?? "does not exist"}`);
    }
    // cert-manager would keep a restored certificate, although its issuer may have a new CA by then.
    else if (!secret.metadata.annotations?.["cert-manager.io/certificate-name"])
      secrets.found.push({ ...secret, metadata: { ...secret.metadata, managedFields: undefined } });
  }
  return secrets;
}

function withoutKey(wanted: Reference[], rows: KubeObject[], rowCount: number): Secrets {
  const leftOut = wanted.map(placeOf);
  const properties = rows.flatMap((row) => secretProperty(row) ?? []);
  const missing = [
    ...leftOut.map((name) => `Secret ${name}`),
    ...properties.map((name) => `the property ${name}`),
    ...(rowCount > 0 ? ["DRBD's shared secrets, which a restore makes anew"] : []),
  ];
  const what = missing.length > 0 ? `: ${some(missing, "; ", 20)}` : "";
  const warning = `no key was given, so the backup is not encrypted and secrets are left out${what}. Give --recipient or --passphrase-file`;
  return { found: [], leftOut, warnings: [warning] };
}

/** A controller that has lost its database makes a new one, which is of no use to the old volumes. */
function whyUseless(
  cluster: object | undefined,
  rowCount: number,
  volumes: number,
  unknown: number,
): string | undefined {
  if (rowCount === 0) return cluster || volumes > 0 ? "none is in this cluster" : undefined;
  return volumes > 0 && unknown === volumes ? "the one in this cluster knows none of the PersistentVolumes" : undefined;
}

/** Rows that an earlier set-up left in the cluster prove nothing, so this goes by the configuration. */
function whereElse(cluster: LinstorCluster | undefined, configMaps: KubeObject[]): string | undefined {
  if (cluster?.spec?.externalController) return "it is with the external controller";
  const config = ofKind<ConfigMap>(configMaps, "ConfigMap").find(
    ({ metadata }) => metadata.name === "linstor-controller-config",
  );
  // Only the scheme is shown, since the rest may hold a password.
  const scheme = /^[ \t]*connection_url\s*=\s*["']((?:jdbc:)?\w+)/m.exec(config?.data?.["linstor.toml"] ?? "")?.[1];
  return scheme && scheme !== "k8s" ? `the controller keeps it in ${scheme}` : undefined;
}
