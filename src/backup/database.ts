// What a backup has to know about the rows of LINSTOR's database.

import { randomBytes } from "node:crypto";
import { isRecord, type KubeObject } from "../kube/model/object.ts";
import type { PersistentVolume } from "../kube/model/types.generated.ts";
import { resourceOfHandle } from "../linstor/model/handle.ts";
import { LOCAL_ID } from "../linstor/model/properties.ts";
import { CSI_DRIVER, DATABASE_GROUP } from "../render/names.ts";
import { isRow, ofKind } from "./kinds.ts";

/** On the version row and the lock: the id of the backup that the database came from. */
export const RESTORED_FROM = "zea.piraeus.io/restored-from";
export const LOCK_NAME = "zea-restore";
export const ROLLBACK = "Rollback";
export const VERSION = "LinstorVersion";
export const VOLUMES = "VolumeDefinitions";
export const ENCRYPTED_VOLUMES = "LayerLuksVolumes";

const DRBD_DEFINITION = "LayerDrbdResourceDefinitions";
const LEFT_OUT = "left out of the backup";
const PLAIN_SECRET = /(?:passwd|password|secret|token)$/i;
// The key stores' password is this in every installation, and the controller needs the properties to start.
const STOCK_PASSWORD = "linstor";

export function columns({ spec }: KubeObject): Record<string, unknown> {
  return isRecord(spec) ? spec : {};
}

export function rowsIn(objects: readonly KubeObject[], kind: string): KubeObject[] {
  return objects.filter((object) => object.kind === kind && isRow(object));
}

function holdsLinstorId(row: KubeObject): boolean {
  const { props_instance, prop_key } = columns(row);
  return props_instance === "/CTRL" && prop_key === LOCAL_ID;
}

/** Whether a backup's description depends on this row. */
export function isTelling(row: KubeObject): boolean {
  return [VOLUMES, ENCRYPTED_VOLUMES, ROLLBACK].includes(row.kind) || holdsLinstorId(row) || !!secretProperty(row);
}

export function linstorIdIn(objects: readonly KubeObject[]): string | undefined {
  const row = rowsIn(objects, "PropsContainers").find(holdsLinstorId);
  return row && String(columns(row).prop_value);
}

/** The PersistentVolumes that need LINSTOR. One that is on its way out may have left LINSTOR already. */
export function replicatedVolumesIn(objects: readonly KubeObject[]): (KubeObject & PersistentVolume)[] {
  return ofKind<PersistentVolume>(objects, "PersistentVolume").filter(({ metadata, spec, status }) => {
    const released = status?.phase === "Released" && spec?.persistentVolumeReclaimPolicy === "Delete";
    return spec?.csi?.driver === CSI_DRIVER && !released && !metadata.deletionTimestamp;
  });
}

/** The names of the replicated volumes among `objects` that a database with these rows does not know. */
export function volumesUnknownTo(rows: readonly KubeObject[], objects: readonly KubeObject[]): string[] {
  const volumes = rowsIn(rows, VOLUMES).map(columns);
  const known = new Set(volumes.flatMap((one) => (one.snapshot_name ? [] : String(one.resource_name).toLowerCase())));
  return replicatedVolumesIn(objects)
    .filter(({ spec }) => !known.has(resourceOfHandle(spec?.csi?.volumeHandle ?? "").toLowerCase()))
    .map(({ metadata }) => metadata.name);
}

/**
 * A controller's first act is to undo the transactions in the rollback table. It cannot read this entry, so it exits
 * with the text in its error report, wherever it runs and whoever started it.
 */
export function lockFor(backupId: string): KubeObject {
  const why = "zea backup restore has not finished; run it again";
  return {
    apiVersion: `${DATABASE_GROUP}/v1`,
    kind: ROLLBACK,
    metadata: { name: LOCK_NAME, annotations: { [RESTORED_FROM]: backupId } },
    spec: { rollback_map: { ZEA_RESTORE: why }, delete_map: { ZEA_RESTORE: [LOCK_NAME] } },
  };
}

/** The name of the property in this row, if that is a secret which LINSTOR keeps as plain text. */
export function secretProperty(row: KubeObject): string | undefined {
  const { prop_key: key, prop_value: value, props_instance: owner } = columns(row);
  return typeof key === "string" && PLAIN_SECRET.test(key) && value !== STOCK_PASSWORD
    ? `${key} of ${owner}`
    : undefined;
}

/** What LINSTOR has itself encrypted under the master passphrase stays: without it, encrypted volumes are lost. */
export function withoutSecrets(row: KubeObject): KubeObject | undefined {
  if (secretProperty(row)) return undefined;
  if (row.kind === DRBD_DEFINITION && columns(row).secret)
    return { ...row, spec: { ...columns(row), secret: LEFT_OUT } };
  return withUndoneRows(row, withoutSecrets);
}

/** DRBD's peers only have to agree on their secret, and LINSTOR hands it to all of them. */
export function withNewSecrets(row: KubeObject): KubeObject {
  if (row.kind !== DRBD_DEFINITION || columns(row).secret !== LEFT_OUT) return withUndoneRows(row, withNewSecrets);
  return { ...row, spec: { ...columns(row), secret: randomBytes(15).toString("base64") } };
}

/** A rollback entry holds copies of whole rows, by table and key. */
function withUndoneRows(row: KubeObject, change: (row: KubeObject) => KubeObject | undefined): KubeObject {
  if (row.kind !== ROLLBACK || !columns(row).rollback_map) return row;
  const tables = Object.entries(columns(row).rollback_map as Record<string, Record<string, KubeObject>>);
  const changed = tables.map(([table, rows]) => [
    table,
    Object.fromEntries(
      Object.entries(rows)
        .map(([key, copy]) => [key, change(copy)])
        .filter(([, copy]) => copy),
    ),
  ]);
  return { ...row, spec: { ...columns(row), rollback_map: Object.fromEntries(changed) } };
}
