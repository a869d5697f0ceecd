import { EventEmitter, once } from "node:events";
import { LOCAL_DRIVER, localNames } from "../src/api/local-names.ts";
import { bytesOf } from "../src/api/logical-volume.ts";
import { tokenAccess } from "../src/kube/access.ts";
import { KubeClient } from "../src/kube/client.ts";
import type { CSIStorageCapacity } from "../src/kube/model/types.generated.ts";
import { kinds, namespaced } from "../src/kube/resources.ts";
import { logicalVolumes } from "../src/local/protocol.ts";
import { createLogger } from "../src/runtime/log.ts";
import { groupBy } from "../src/runtime/model/group.ts";
import { follow } from "../src/sandbox/context.ts";
import { startControlPlane } from "../src/sandbox/control-plane.ts";
import type { Daemon } from "../src/sandbox/daemon.ts";
import { type DriverSetting, installDriver } from "../src/sandbox/machine/driver.ts";
import { runNodes } from "../src/sandbox/nodes/nodes.ts";
import { reapOnDeath } from "../src/sandbox/reaper.ts";
import { DEFAULT_RATES } from "../src/sandbox/sandbox.ts";
import { lvmLacks, privateGroup } from "../test/support/lvm.ts";
import { type Bench, secondsFor } from "./suite.ts";

export const GROUP_GIB = 200;

/** A node, and the volume group that is the only one its LVM can see. */
export type Machine = { name: string; group: Awaited<ReturnType<typeof privateGroup>>; config: object };
export type Programs = { nodes: Daemon[]; controllers: Daemon[]; users: string[] };
/** Installs and starts a driver, and hands whatever has to be stopped to `onStop`. */
export type Contender = (
  setting: DriverSetting,
  machines: Machine[],
  onStop: (stop: () => unknown) => void,
) => Promise<Programs>;

export type LocalBed = Awaited<ReturnType<typeof startLocalBed>>;

export const numbered = (prefix: string, count: number): string[] =>
  Array.from({ length: count }, (_, n) => `${prefix}${n}`);

export const zea: Contender = async (setting, machines, onStop) => {
  const driver = await installDriver(setting);
  onStop(driver.stop);
  const nodes = [];
  for (const { name, group, config } of machines) {
    const env = { LVM_SYSTEM_DIR: group.systemDir };
    nodes.push(await driver.startNode(name, config, { args: ["--lvm-mode=image"], env }));
  }
  const users = Object.values(driver.accounts).map(({ user }) => user);
  return { nodes, controllers: [await driver.startController()], users };
};

/** `rates: "default"` holds the controller manager to the request rate that it has in an ordinary cluster. */
export type BedOptions = { contender: Contender; nodes: number; rates: "default" | "raised" };

export async function onLocalBed<T>(bench: Bench, options: BedOptions, use: (bed: LocalBed) => Promise<T>): Promise<T> {
  if (lvmLacks) throw new Error(`this suite needs ${lvmLacks}`);
  const stops: (() => unknown)[] = [];
  try {
    const bed = await startLocalBed(bench, options, (stop) => void stops.push(stop));
    await bed.until(() => bed.freeGiB() === GROUP_GIB * options.nodes);
    return await use(bed);
  } finally {
    for (const stop of stops.reverse()) await stop();
  }
}

async function startLocalBed({ binaries, dist }: Bench, options: BedOptions, onStop: (stop: () => unknown) => void) {
  const machines: Machine[] = [];
  for (const name of numbered("node-", options.nodes)) {
    const group = await privateGroup({ disksMib: [GROUP_GIB * 1024] });
    onStop(reapOnDeath({ loopsUnder: group.folder }));
    onStop(reapOnDeath({ folder: group.folder }));
    onStop(group.close);
    const config = { "device-classes": [{ name: "ssd", "volume-group": group.name, default: true, "spare-gb": 0 }] };
    machines.push({ name, group, config });
  }
  const controllerManager = options.rates === "raised" || DEFAULT_RATES.controllerManager;
  const etcd = { "unsafe-no-fsync": false };
  const plane = await startControlPlane({ binaries, audit: "reads too", controllerManager, etcd });
  onStop(plane.stop);
  const client = new KubeClient(tokenAccess(plane.url, plane.ca, plane.token));
  onStop(() => client.close());
  const running = new AbortController();
  onStop(() => running.abort());
  const context = { client, log: createLogger("error"), signal: running.signal };

  await (await runNodes(context, { kubeletPort: 1, heartbeats: true })).add(...machines.map(({ name }) => ({ name })));
  await client.create({
    apiVersion: kinds.StorageClass.apiVersion,
    kind: kinds.StorageClass.kind,
    metadata: { name: "local" },
    provisioner: LOCAL_DRIVER,
    volumeBindingMode: "WaitForFirstConsumer",
  });
  const programs = await options.contender({ ...context, plane, namespace: "storage", dist }, machines, onStop);
  const crashes = [plane, ...programs.nodes, ...programs.controllers].map(({ crashed }) => crashed);

  const claims = await follow(context, kinds.PersistentVolumeClaim, { namespace: "default" });
  const volumes = await follow(context, kinds.PersistentVolume);
  const objects = await follow(context, logicalVolumes(localNames(LOCAL_DRIVER)));
  const capacities = await follow(context, namespaced<CSIStorageCapacity>("storage.k8s.io/v1", "CSIStorageCapacity"));
  const changes = new EventEmitter();
  for (const informer of [claims, volumes, objects, capacities]) informer.onChange(() => changes.emit("change"));

  return {
    ...programs,
    claims,
    volumes,
    objects,
    freeGiB: (): number => capacities.list().reduce((sum, { capacity }) => sum + bytesOf(capacity), 0) / 2 ** 30,
    /** Looks after each watch event, so no polling interval is in the figures. */
    async until(condition: () => boolean): Promise<void> {
      const signal = AbortSignal.any([AbortSignal.timeout(300_000), ...crashes]);
      while (!condition()) await once(changes, "change", { signal });
    },
    /** The claims' numbers spread them over the nodes. */
    createClaim: (name: string, number: number) =>
      client.create({
        apiVersion: "v1",
        kind: "PersistentVolumeClaim",
        metadata: {
          name,
          namespace: "default",
          annotations: { "volume.kubernetes.io/selected-node": `node-${number % machines.length}` },
        },
        spec: {
          storageClassName: "local",
          accessModes: ["ReadWriteOnce"],
          resources: { requests: { storage: "1Gi" } },
        },
      }),
    deleteClaim: (name: string) => client.delete(kinds.PersistentVolumeClaim, { name, namespace: "default" }),
    /** Fails unless LVM itself holds this many volumes. */
    async expectOnDisk(count: number): Promise<void> {
      const found = (await Promise.all(machines.map(({ group }) => group.volumes()))).flatMap(Object.keys).length;
      if (found !== count) throw new Error(`LVM holds ${found} volumes, not ${count}`);
    },
    /** The floor: the seconds for nothing but plain commands, in a row in each group. */
    async lvmAlone(count: number): Promise<{ create: number; remove: number }> {
      const each = (args: (group: string, name: string) => string[]): Promise<number> =>
        secondsFor(() =>
          Promise.all(
            machines.map(async ({ group }) => {
              for (const name of numbered("floor", count / machines.length)) await group.lvm(...args(group.name, name));
            }),
          ),
        );
      return {
        create: await each((group, name) => ["lvcreate", "-n", name, "-L", "1g", "-y", group]),
        remove: await each((group, name) => ["lvremove", "-f", `${group}/${name}`]),
      };
    },
    /** Of all the driver's programs so far, by the audit log, leases aside. */
    async requests(): Promise<{ all: number; writes: number; byKind: string }> {
      const logged = await Promise.all(programs.users.map((user) => plane.writesBy(user)));
      const counted = logged.flat().filter(({ resource }) => resource !== "leases");
      const kinds = [...groupBy(counted, ({ verb, resource }) => `${verb} ${resource}`)];
      const byKind = kinds.map(([kind, all]) => `${all.length} ${kind}`).join(", ");
      return {
        byKind,
        all: counted.length,
        writes: counted.filter(({ verb }) => !/^(get|list|watch)$/.test(verb)).length,
      };
    },
  };
}
