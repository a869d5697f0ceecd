import { containerOf, isZfs } from "../../../../cluster/disks/backends.ts";
import { output } from "../../../../cluster/disks/devices.ts";
import { dissolveGroup, dropMissingDisks, removeStaleDevices } from "../../../../cluster/disks/replace.ts";
import { describeDisk } from "../../../../decide/disks/failures.ts";
import type { Backend, PoolReplica } from "../../../../decide/disks/refill.ts";
import type { WantedPool } from "../../../../decide/pools/pools.ts";
import { hasFailedDisk, isSilent } from "../../../../decide/volumes/replicas.ts";
import type { Context } from "../../../manager/context.ts";
import { type ConnectedSatellite, FORMAT_TIMEOUT_MS, formatRequest, siteOf, stillHolds } from "../pools/site.ts";
import type { ReplacementPlan } from "./plan.ts";

/** Makes the pool whole. The replicas that have lost their data must be held by now. It can be repeated. */
export async function applyReplacement(
  context: Context,
  target: ConnectedSatellite,
  pool: WantedPool,
  { backend, replicas }: { backend: Backend; replicas: PoolReplica[] },
  { method, format, refilled }: ReplacementPlan,
): Promise<void> {
  const { linstor, events, log, signal } = context;
  const { run } = siteOf(context, target);
  const node = target.satellite.metadata.name;
  const devices = format.map(({ name }) => name);
  const lost = replicas.filter(({ volume }) => refilled.includes(volume.name));
  if (lost.some(({ aside }) => !aside)) throw new Error("LINSTOR has not set aside the lost replicas yet");
  if (!(await stillHolds(context, target))) throw new Error("the satellite changed while its disks were checked");

  const message = `taking pool ${pool.name} onto ${format.map(describeDisk).join(", ") || "its remaining disks"}`;
  log.info({ node, pool: pool.name, method, devices, refilled }, "replacing a pool's disks");
  events.record(target.satellite, { type: "Normal", reason: "ReplacingDisk", message }, signal);
  // DRBD keeps a dead disk open until some I/O fails on it. If this fails, so does the removal of the device.
  for (const { volume } of lost.filter(({ own }) => !hasFailedDisk(own) && !isSilent(own)))
    await run(["drbdadm", "detach", "--force", volume.name]);
  if (method === "repair") {
    for (const device of devices) await output(run, ["pvcreate", ...pool.createArguments.pv, device]);
    if (devices.length > 0) await output(run, ["vgextend", containerOf(pool), ...devices]);
    return dropMissingDisks(run, pool);
  }
  if (!isZfs(pool)) await removeStaleDevices(run, pool);
  if (method === "recreate") await dissolveGroup(run, backend.members);
  const request = formatRequest(pool, [...backend.members, ...devices]);
  await linstor.client.createPhysicalStorage(node, request, { signal, timeoutMs: FORMAT_TIMEOUT_MS });
}
