/** What replacing a pool's disks would do. It only reads, and `zea node replace-disk` shows the same plan. */
import { probeDevice } from "../../../../cluster/disks/devices.ts";
import { surveyDisks } from "../../../../cluster/disks/inventory.ts";
import { type DiskName, nameOf } from "../../../../decide/disks/failures.ts";
import { isCalled, judgeDisk, selectDisks } from "../../../../decide/disks/judge.ts";
import { type Backend, type PoolReplica, replicasIn } from "../../../../decide/disks/refill.ts";
import { judgeReplacement, type Replacement } from "../../../../decide/disks/replacement.ts";
import { poolUser, usersOf } from "../../../../decide/disks/users.ts";
import { type Device, judgeDevices, type WantedPool } from "../../../../decide/pools/pools.ts";
import type { CallOptions, LinstorClient } from "../../../../linstor/client.ts";
import { sameName } from "../../../../linstor/model/address.ts";
import type { Site } from "../pools/selector.ts";

export async function readReplicas(
  linstor: LinstorClient,
  node: string,
  pool: string,
  call: CallOptions,
): Promise<PoolReplica[]> {
  const resources = (await linstor.viewResources({ ...call, nodes: [node] })).map(({ name }) => name);
  const replicas = await linstor.viewReplicas({ ...call, resources });
  const others = replicas.filter(({ node_name, flags }) => !sameName(node_name, node) && !flags.includes("DISKLESS"));
  const nodes = [...new Set(others.map(({ node_name }) => node_name))];
  return replicasIn(replicas, node, pool, nodes.length > 0 ? await linstor.viewPools({ ...call, nodes }) : []);
}

export type Wish = {
  /** Without it, the blank disks that the pool's source names or selects. */
  devices?: string[] | undefined;
  /** Its disks that an interrupted attempt has erased. */
  survivors?: string[] | undefined;
  /** Set if nobody has asked. These are the disks that the pool had, and none of them may still hold data. */
  former?: string[] | undefined;
};

/** `format` are the blank disks to be formatted, and `keep` those that the pool still has. */
export type ReplacementPlan = Replacement & { format: DiskName[]; keep: DiskName[] };

/** A string is a refusal. */
export async function planReplacement(
  site: Pick<Site, "run" | "client" | "node" | "satellite">,
  linstor: LinstorClient,
  pool: WantedPool,
  { backend, replicas }: { backend: Backend; replicas: PoolReplica[] },
  { devices, survivors = [], former }: Wish,
): Promise<ReplacementPlan | string> {
  const { run, client, satellite } = site;
  const node = satellite.metadata.name;
  const snapshots = await linstor.viewSnapshots({ nodes: [node] });
  const replacement = judgeReplacement(pool, { node, backend, replicas, snapshots });
  if (typeof replacement === "string") return replacement;
  const survey = await surveyDisks(run, client, site.node, usersOf(satellite.spec?.storagePools));
  const keep = backend.members.map((member) => nameOf(member, survey.disks));
  if (replacement.method === "reattach") return { ...replacement, format: [], keep };

  const old = survey.disks.find((disk) => disk.signs?.length && former?.some((name) => isCalled(disk, name)));
  if (old) return `${old.path} was one of its disks, and still holds data; bring the pool back on the node`;
  const selection = !devices && pool.selector ? selectDisks(poolUser(pool.name), survey) : undefined;
  if (selection?.refusal && !selection.final) return selection.refusal;
  const probe = async (paths: string[]): Promise<Device[]> => {
    const found = [];
    for (const path of new Set(paths)) found.push(await probeDevice(run, path));
    return found;
  };
  const kernelNameOf = (device: Device): string | false => device.found === "device" && device.kernelName;
  const members = (await probe(backend.members)).map(kernelNameOf);
  const fresh = (await probe([...(devices ?? selection?.devices ?? pool.devices), ...survivors])).filter(
    (device) => !members.includes(kernelNameOf(device)),
  );
  const absent = fresh.find(({ path, found }) => found === "nothing" && devices?.includes(path));
  if (absent) return `there is no block device ${absent.path} on this node; \`zea node disks ${node}\` lists them`;
  // The pool's own list still names the disk that has gone.
  const optionalDevices = !devices && (!former || pool.optionalDevices);
  if (!fresh.some(kernelNameOf) && (optionalDevices || fresh.length === 0)) {
    if (members.length > 0) return { ...replacement, format: [], keep };
    return "its source has no blank disk on this node; put one in, or name one with --device";
  }
  const verdict = judgeDevices({ ...pool, devices: fresh.map(({ path }) => path), optionalDevices }, fresh);
  if (verdict.act === "refuse") return verdict.why;

  const format: DiskName[] = [];
  for (const device of fresh.filter(({ path }) => verdict.devices.includes(path))) {
    const disk = survey.disks.find(({ path }) => path === kernelNameOf(device));
    const volume = survey.volumes.find(({ id }) => id === kernelNameOf(device));
    if (volume) return `${device.path} cannot be used: it is PersistentVolume ${volume.name}`;
    const { reason, why, user } = disk ? judgeDisk(disk, survey) : {};
    if (reason === "PersistentVolume" || (reason === "Listed" && user !== poolUser(pool.name)))
      return `${device.path} cannot be used: ${why}`;
    format.push(nameOf(disk?.path ?? device.path, survey.disks));
  }
  return { ...replacement, format, keep };
}
