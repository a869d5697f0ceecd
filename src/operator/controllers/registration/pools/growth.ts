import { extendThinPool, initialise, isZfs, join, newPhysicalVolumeUuid } from "../../../../cluster/disks/backends.ts";
import type { Run } from "../../../../cluster/disks/devices.ts";
import { SCAN_DEVICES } from "../../../../decide/disks/users.ts";
import { unmet } from "../../../../decide/findings.ts";
import { type DeviceRecords, noteLeftOut, readRecords, writeRecords } from "../../../../decide/pools/growth.ts";
import type { WantedPool } from "../../../../decide/pools/pools.ts";
import type { ConditionResult } from "../../../../kube/model/conditions.ts";
import type { Node, Pod } from "../../../../kube/model/types.generated.ts";
import type { Properties } from "../../../../linstor/model/objects.ts";
import type { PropertyChange } from "../../../../linstor/model/requests.ts";
import { digestOf } from "../../../../render/names.ts";
import { planPoolGrowth } from "./plan.ts";

/** Changes whenever a disk may have been plugged in. Asking at intervals would cost execs in a quiet cluster. */
export function scanOf(node: Node | undefined, pod: Pod): string {
  const marks = [node?.status?.nodeInfo?.bootID, node?.metadata?.annotations?.[SCAN_DEVICES], pod.metadata?.uid];
  return digestOf(JSON.stringify(marks));
}

/** The node and the pool's entry in LINSTOR. */
export type GrowthTarget = {
  run: Run;
  scan: string;
  modify(change: PropertyChange): Promise<unknown>;
  /** Whether the pod and the spec are still those that the probes were for. */
  unchanged(): boolean;
  announce(devices: string[]): void;
};

/** Adds the devices that were appended to a pool's list. A result with status True is only a note. */
export async function growPool(
  target: GrowthTarget,
  pool: WantedPool,
  props: Properties,
): Promise<ConditionResult | undefined> {
  let stored = writeRecords(readRecords(props));
  const record = async (records: DeviceRecords): Promise<void> => {
    const wanted = writeRecords(records);
    const overrides = Object.entries(wanted).filter(([key, value]) => stored[key] !== value);
    const delete_props = Object.keys(stored).filter((key) => !(key in wanted));
    if (overrides.length + delete_props.length > 0)
      await target.modify({ override_props: Object.fromEntries(overrides), delete_props });
    stored = wanted;
  };

  const { records, additions, blank, refusal } = await planPoolGrowth(target.run, pool, props, target.scan);
  if (additions.length > 0) {
    const uuids = new Map<string, string>();
    // `zpool add` is one step, so there is nothing to resume.
    for (const path of isZfs(pool) ? [] : blank) {
      const begun = records.get(path);
      const uuid = begun?.state === "adding" ? begun.uuid : newPhysicalVolumeUuid();
      records.set(path, { state: "adding", uuid });
      uuids.set(path, uuid);
    }
    await record(records);
    if (!target.unchanged()) return unmet("Waiting", "the satellite changed while its devices were checked");
    if (blank.length > 0) target.announce(blank);
    for (const [path, uuid] of uuids) await initialise(target.run, pool, path, uuid);
    const joining = additions.flatMap(({ path, next }) => (next === "initialise" || next === "join" ? [path] : []));
    if (joining.length > 0) await join(target.run, pool, joining);
    const all = additions.map(({ path }) => path);
    if (pool.provider === "LVM_THIN") await extendThinPool(target.run, pool, all);
    for (const path of all) records.set(path, { state: "member" });
  }
  // A changed property is also what makes LINSTOR read the size of a thick pool again.
  await record(records);
  return refusal ?? noteLeftOut(records);
}
