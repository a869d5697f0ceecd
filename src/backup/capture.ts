import { randomUUID } from "node:crypto";
import { clusterKind, type LinstorCluster } from "../api/cluster.ts";
import { apiVersion } from "../api/fields.ts";
import type { KubeClient } from "../kube/client.ts";
import { hasStatus } from "../kube/errors.ts";
import type { KubeObject } from "../kube/model/object.ts";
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
import { type Description, GAP } from "./format.ts";
import { type Content, CUSTOM_KINDS, DRIVERS, isTable, ofKind, placeOf, rowsOf } from "./kinds.ts";
import { type Moment, momentOf, withoutManagers } from "./moment.ts";
import { type Reference, referencesIn } from "./references.ts";

export type CaptureOptions = { namespace: string; withSecrets: boolean; clock: Clock; signal?: AbortSignal };
export type Captured = { about: Description; objects: KubeObject[] };

const ATTEMPTS = 5;
const PAUSE_MS = 400;

/** Reads the control state, all of it but the Secrets at one revision. It writes nothing. */
export async function capture(client: KubeClient, options: CaptureOptions): Promise<Captured> {
  for (let attempt = 1; ; attempt++) {
    const last = attempt === ATTEMPTS;
    try {
      const moment = await momentOf(client, options.signal);
      if (!(await inTransaction(moment)) || last) return await read(client, moment, options);
    } catch (error) {
      if (!hasStatus(error, 410) || last) throw error;
    }
    await sleep(options.clock, PAUSE_MS, options.signal);
  }
}

/** LINSTOR writes down how to undo a transaction of several rows before it begins, and deletes that afterwards. */
async function inTransaction(moment: Moment): Promise<boolean> {
  const table = moment.definitions.find((one) => isTable(one) && one.spec.names.kind === ROLLBACK);
  const entries = table ? await moment.list(rowsOf(table)) : [];
  if (entries.some(({ metadata }) => metadata.name === LOCK_NAME))
    throw new Error("LINSTOR's database is only half restored; finish `zea backup restore` first");
  return entries.length > 0;
}

async function read(client: KubeClient, moment: Moment, options: CaptureOptions): Promise<Captured> {
  const { namespace, withSecrets, clock } = options;
  const createdAt = clock.date().toISOString();
  const tables = moment.definitions.filter(isTable);
  const rows = await listEach(moment, tables.map(rowsOf));
  const objects = await readStorage(moment);
  const [cluster] = ofKind<LinstorCluster>(objects, clusterKind.kind);

  const isManaged = ({ metadata }: KubeObject): boolean => metadata.labels?.[LABEL.managedBy] === MANAGED_BY;
  // What patches add to a pod is found here, without reading the patches.
  const workloads = await listEach(moment, [kinds.Deployment, kinds.DaemonSet], isManaged, namespace);
  const apiTLS = cluster?.spec?.apiTLS;
  const implied = apiTLS ? [{ ...cluster, spec: { secretName: clientSecretName(apiTLS) } }] : [];
  const references = referencesIn([...objects, ...workloads, ...implied], namespace);
  const named = new Set(references.filter(({ kind }) => kind === "ConfigMap").map(({ name }) => name));
  const configMaps = await moment.list(kinds.ConfigMap, undefined, namespace);
  const isNeeded = ({ metadata: { name, ownerReferences } }: KubeObject): boolean =>
    (named.has(name) || name.endsWith("image-config") || name === TAKE_OVER_RECORD) &&
    name !== "kube-root-ca.crt" &&
    !ownerReferences?.some((owner) => owner.apiVersion === apiVersion);
  // The operator issues its own certificates anew after a restore.
  const wanted = references.filter(({ kind, name }) => kind === "Secret" && !AUTO_TLS_SECRETS.includes(name));
  const secrets = withSecrets ? await readSecrets(client, wanted, options) : withoutKey(wanted, rows);
  objects.push(...configMaps.filter(isNeeded), ...secrets.found);

  const namespaces = await moment.list(kinds.Namespace);
  const used = new Set([cluster && namespace, ...objects.map(({ metadata }) => metadata.namespace)]);
  const volumes = ofKind<PersistentVolume>(objects, "PersistentVolume");
  const unknown = volumesUnknownTo(rows, objects);
  const elsewhere =
    whereElse(cluster, configMaps) ?? whyUseless(cluster, rows, replicatedVolumesIn(objects).length, unknown.length);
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
      objects.length + rows.length === 0 && "nothing of Zea's is in this cluster; check the kubeconfig and its context",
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
        databaseRows: rows.length,
        linstorVolumes: rowsIn(rows, VOLUMES).filter((row) => !columns(row).snapshot_name).length,
        localVolumes: ofKind(objects, "LogicalVolume").length,
        persistentVolumes: volumes.length,
      },
      secretsLeftOut: secrets.leftOut,
      warnings: warnings.filter((warning) => typeof warning === "string"),
      incomplete: Object.entries(gaps).flatMap(([reason, message]) => (message ? { reason, message } : [])),
    },
    objects: [
      ...namespaces.filter(({ metadata }) => used.has(metadata.name)),
      ...objects,
      ...tables.map(withoutManagers),
      ...(withSecrets ? rows : rows.flatMap((row) => withoutSecrets(row) ?? [])),
    ],
  };
}

async function listEach(
  moment: Moment,
  resources: readonly Resource<unknown>[],
  keep?: (object: KubeObject) => boolean,
  namespace?: string,
): Promise<KubeObject[]> {
  const lists: KubeObject[][] = [];
  for (const resource of resources) lists.push(await moment.list(resource, keep, namespace));
  return lists.flat();
}

/** Zea's own resources, and the classes, volumes and snapshots of its drivers. */
async function readStorage(moment: Moment): Promise<KubeObject[]> {
  const defined = new Set(moment.definitions.map(({ metadata }) => metadata.name));
  const custom = CUSTOM_KINDS.filter((one) => defined.has(`${one.plural}.${one.apiVersion.split("/")[0]}`));
  const isOurs = (object: KubeObject): boolean => {
    const spec = object.spec as { driver?: string; csi?: { driver: string } } | undefined;
    const driver = object.provisioner ?? object.driver ?? spec?.driver ?? spec?.csi?.driver;
    return object.apiVersion === apiVersion || object.kind === "LogicalVolume" || DRIVERS.includes(driver);
  };
  const global = [kinds.StorageClass, kinds.PersistentVolume, ...custom.filter(({ namespaced }) => !namespaced)];
  const objects = await listEach(moment, global, isOurs);
  const holders = new Set([
    ...ofKind<PersistentVolume>(objects, "PersistentVolume").map(({ spec }) => spec?.claimRef?.uid),
    ...ofKind<Content>(objects, "VolumeSnapshotContent").map(({ spec }) => spec.volumeSnapshotRef.uid),
  ]);
  const local = [kinds.PersistentVolumeClaim, ...custom.filter(({ namespaced }) => namespaced)];
  return [...objects, ...(await listEach(moment, local, ({ metadata }) => holders.has(metadata.uid)))];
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
      secrets.found.push(withoutManagers(secret));
  }
  return secrets;
}

function withoutKey(wanted: Reference[], rows: KubeObject[]): Secrets {
  const leftOut = wanted.map(placeOf);
  const properties = rows.flatMap((row) => secretProperty(row) ?? []);
  const missing = [
    ...leftOut.map((name) => `Secret ${name}`),
    ...properties.map((name) => `the property ${name}`),
    ...(rows.length > 0 ? ["DRBD's shared secrets, which a restore makes anew"] : []),
  ];
  const what = missing.length > 0 ? `: ${some(missing, "; ", 20)}` : "";
  const warning = `no key was given, so the backup is not encrypted and secrets are left out${what}. Give --recipient or --passphrase-file`;
  return { found: [], leftOut, warnings: [warning] };
}

/** A controller that has lost its database makes a new one, which is of no use to the old volumes. */
function whyUseless(
  cluster: object | undefined,
  rows: KubeObject[],
  volumes: number,
  unknown: number,
): string | undefined {
  if (rows.length === 0) return cluster || volumes > 0 ? "none is in this cluster" : undefined;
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
