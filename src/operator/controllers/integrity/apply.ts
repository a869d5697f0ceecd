import { INTEGRITY_RECORD, type IntegrityRecord, recordOf } from "../../../api/integrity.ts";
import { isListed, output, type Run } from "../../../cluster/disks/devices.ts";
import { switchDemotion } from "../../../decide/integrity/demotion.ts";
import { faultOf, type Pass } from "../../../decide/integrity/jobs.ts";
import type { Snapshot, View } from "../../../decide/integrity/view.ts";
import { lvNameOf } from "../../../decide/recovery/layout.ts";
import { unlessAbsent } from "../../../kube/client.ts";
import type { Happening } from "../../../kube/events.ts";
import type { PersistentVolume } from "../../../kube/model/types.generated.ts";
import { kinds, type Stored } from "../../../kube/resources.ts";
import { POOL_BACKEND } from "../../../linstor/model/properties.ts";
import type { Context } from "../../manager/context.ts";
import { patchMetadata } from "../../manager/requests.ts";

export async function carryOut(context: Context, runOn: (node: string) => Run, view: View, pass: Pass): Promise<void> {
  const { snapshot, commands = [] } = pass;
  if (snapshot) await takeSnapshot(context, runOn(snapshot.node), view.resource, snapshot);
  for (const { node, args } of commands) {
    context.log[args[0] === "verify" ? "debug" : "info"]({ node, args }, "running drbdsetup");
    await output(runOn(node), ["drbdsetup", ...args.map(String)]);
  }
}

/** It can be repeated, and throws unless the snapshot is there. */
async function takeSnapshot(context: Context, run: Run, resource: string, snapshot: Snapshot): Promise<void> {
  const { linstor, signal } = context;
  const { node, name, pool, kind, volumes } = snapshot;
  const pools = await linstor.client.listPools(node, { cached: true, signal });
  const backend = pools.find((one) => one.storage_pool_name === pool)?.props[POOL_BACKEND];
  if (!backend) throw new Error(`LINSTOR has no pool ${pool} on ${node}`);
  const [group] = backend.split("/");
  for (const origin of volumes.map((volume) => lvNameOf(resource, volume))) {
    if (kind === "ZFS") {
      const target = `${backend}/${origin}@${name}`;
      if (!(await isListed(run, "snapshots", target))) await output(run, ["zfs", "snapshot", target]);
    } else if (!(await isListed(run, "volumes", `${group}/${origin}_${name}`))) {
      await output(run, ["lvcreate", "--snapshot", "--name", `${origin}_${name}`, `${group}/${origin}`]);
    }
  }
}

export async function setDemotion({ linstor, signal }: Context, resource: string, isOff: boolean): Promise<void> {
  const [definition] = await linstor.client.listResourceDefinitions({ names: [resource], signal });
  const change = definition && switchDemotion(definition.props, isOff);
  if (change) await linstor.client.modifyResourceDefinition(definition.name, change, { signal });
}

/** Writes the record if it has changed, and tells the volume's claim what is new. Gives the volume as it then is. */
export async function writeRecord(
  { client, events, log, signal }: Context,
  volume: Stored<PersistentVolume>,
  record: IntegrityRecord,
): Promise<Stored<PersistentVolume> | undefined> {
  const { name, uid } = volume.metadata;
  const textOf = (json: string): string => JSON.stringify(recordOf({ ...volume, metadata: withRecord(json) }));
  const withRecord = (json: string) => ({ name, uid, annotations: { [INTEGRITY_RECORD]: json } });
  // Through the schema, so that the order of keys is always the same.
  const [before, json] = [recordOf(volume), textOf(JSON.stringify(record))];
  if (json === JSON.stringify(before)) return volume;
  const stored = await unlessAbsent(
    patchMetadata({ client, signal }, kinds.PersistentVolume, { name }, withRecord(json)),
  );

  const { claimRef } = volume.spec ?? {};
  const about = claimRef?.name
    ? { apiVersion: "v1", kind: "PersistentVolumeClaim", metadata: { ...claimRef, name: claimRef.name } }
    : volume;
  for (const happening of news(before, record)) {
    log[happening.type === "Warning" ? "warn" : "info"]({ volume: name, reason: happening.reason }, happening.message);
    events.record(about, happening, signal);
  }
  return stored;
}

function news(before: IntegrityRecord, after: IntegrityRecord): Happening[] {
  const [old, fault, { outcome }] = [faultOf(before), faultOf(after), after];
  const found: Happening[] = [];
  const wasVerified = after.verified?.at !== before.verified?.at;
  if (fault && (wasVerified || fault.detail !== old?.detail))
    found.push({ type: "Warning", reason: fault.reason, message: fault.detail });
  else if (wasVerified) found.push({ type: "Normal", reason: "Verified", message: "the replicas are identical" });
  if (outcome && outcome.request !== before.outcome?.request && !wasVerified) {
    const [type, reason] = outcome.refused
      ? (["Warning", "RequestRefused"] as const)
      : (["Normal", "SplitBrainResolved"] as const);
    found.push({ type, reason, message: outcome.message });
  }
  return found;
}
