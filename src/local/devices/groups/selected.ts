/** A volume group that Zea makes itself, from the disks that its class selects. */

import { mkdir, readFile, rename, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import * as z from "zod";
import type { DiskSelector } from "../../../api/disks.ts";
import type { DeviceClass, GroupClass } from "../../../api/lvmd/config.ts";
import { extendThinPool, listPhysicalVolumes } from "../../../cluster/disks/backends.ts";
import { isListed, output, type Run } from "../../../cluster/disks/devices.ts";
import { listDisks, surveyDisks } from "../../../cluster/disks/inventory.ts";
import { SATELLITES } from "../../../cluster/kinds.ts";
import { describeFailure, identify, missingFrom } from "../../../decide/disks/failures.ts";
import { selectDisks } from "../../../decide/disks/judge.ts";
import { classUser, LOOK_AGAIN, lookOf, usersOf } from "../../../decide/disks/users.ts";
import type { KubeClient } from "../../../kube/client.ts";
import type { Node } from "../../../kube/model/types.generated.ts";
import { kinds } from "../../../kube/resources.ts";
import type { Lvm } from "../../../lvm/command.ts";
import { messageOf } from "../../../runtime/errors.ts";
import type { Logger } from "../../../runtime/log.ts";
import { run } from "../../../runtime/subprocess.ts";
import type { StorageStatus } from "../manager.ts";
import type { Store } from "../store.ts";

/** Only the cluster knows which disks are PersistentVolumes. */
export type NodeInCluster = { client: Pick<KubeClient, "get" | "list">; name: string };

export type Selecting = {
  cluster: NodeInCluster | undefined;
  classes: DeviceClass[];
  stateDirectory: string;
  run: Run;
  log: Logger;
};

const recordSchema = z.object({
  version: z.literal(1),
  /** From `lookOf`, if the selector found nothing. */
  look: z.string().optional(),
  /** The disks that are being put into the group. */
  adding: z.array(z.string()).optional(),
  /** Those of the group. Once there are any, it is never made anew: its volumes would seem to be gone. */
  disks: z
    .array(z.object({ name: z.string(), serial: z.string().optional(), model: z.string().optional() }))
    .optional(),
});
type GroupRecord = z.output<typeof recordSchema>;

const TIMEOUT_MS = 120_000;

export function runnerOf(lvm: Lvm, env: NodeJS.ProcessEnv): Run {
  return async ([program = "", ...args]) => {
    const signal = AbortSignal.timeout(TIMEOUT_MS);
    if (/^(pv|vg|lv)/.test(program)) return { code: 0, stdout: await lvm(program, args, signal), stderr: "" };
    const result = await run(program, args, { env: { ...env, LC_ALL: "C" }, signal });
    return { ...result, code: result.code ?? -1 };
  };
}

/** Makes or grows the group after each reading of `group`, and names its disks in the class's problem. */
export function withSelectedDisks(
  group: Required<Store>,
  entry: GroupClass,
  selector: DiskSelector,
  context: Selecting,
): Store {
  const maker = new GroupMaker(entry, selector, context);
  let problem: string | undefined = "its disks are being looked at";
  let isBusy = false;
  async function reconcile(): Promise<void> {
    isBusy = true;
    const found = await maker.reconcile(group).catch(messageOf);
    if (found && found !== problem) context.log.warn({ deviceClass: entry.name }, found);
    [problem, isBusy] = [found, false];
  }
  return {
    async read() {
      await group.read();
      // Not awaited: it may wait for the API server or a disk, and mounts must not.
      if (!isBusy) void reconcile();
    },
    status(): StorageStatus {
      const status = group.status();
      return { ...status, classes: status.classes.map((one) => (one.problem && problem ? { ...one, problem } : one)) };
    },
    create: (...args) => group.create(...args),
    grow: (...args) => group.grow(...args),
    remove: (id) => group.remove(id),
    device: (id) => group.device(id),
    setRecord: (...args) => group.setRecord(...args),
  };
}

class GroupMaker {
  readonly #entry: GroupClass;
  readonly #selector: DiskSelector;
  readonly #context: Selecting;
  readonly #file: string;
  /** What the last complete pass began with. While that stays, a pass asks neither LVM nor the cluster for more. */
  #seen: { key: string; problem: string | undefined } | undefined;

  constructor(entry: GroupClass, selector: DiskSelector, context: Selecting) {
    this.#entry = entry;
    this.#selector = selector;
    this.#context = context;
    this.#file = join(context.stateDirectory, "groups", `${entry.group}.json`);
  }

  /** Gives the problem, if there is one. */
  async reconcile(store: Store): Promise<string | undefined> {
    const { run } = this.#context;
    const { problem: broken, classes } = store.status();
    if (broken) return undefined;
    const record = await this.#load();
    const node = record.disks ? undefined : await this.#node();
    const sizes = classes.map(({ groupSizeBytes, readable }) => [groupSizeBytes, readable]);
    const key = JSON.stringify([record, sizes, await listDisks(run), node && lookOf(this.#selector, node)]);
    if (key !== this.#seen?.key) {
      this.#seen = { key, problem: await this.#mend(record, node) };
      await store.read();
    }
    return this.#seen.problem;
  }

  async #mend(record: GroupRecord, known: Node | undefined): Promise<string | undefined> {
    const { run, log, classes, cluster } = this.#context;
    const { name, group, pool } = this.#entry;
    const membersOf = async (): Promise<string[]> =>
      (await listPhysicalVolumes(run)).flatMap(([path = "", owner]) => (owner === group ? [path] : []));
    const members = await membersOf();
    if (members.some((path) => !path.startsWith("/")) || (members.length === 0 && record.disks)) {
      const missing = missingFrom(identify(members, await listDisks(run)), record.disks ?? []);
      const failure = describeFailure(missing.map((disk) => ({ ...disk, pool: name, state: "Missing" })));
      const giveUp = members.length > 0 ? "run vgreduce --removemissing" : `delete ${this.#file}`;
      return `${failure ?? "a disk is missing"}; bring it back or, to give up its volumes, ${giveUp} on the node`;
    }

    let { adding = [] } = record;
    if (members.length === 0 || this.#selector.addNewDisks) {
      const node = known ?? (await this.#node());
      if (!node || !cluster) return "only `zea local-node --embed-lvmd` selects disks; create the group with vgcreate";
      const look = lookOf(this.#selector, node);
      const nothing = `its selector took no disk of this node; ${LOOK_AGAIN}`;
      if (record.look === look && !this.#selector.addNewDisks) return nothing;
      const satellite = await cluster.client.get(SATELLITES, { name: cluster.name });
      const survey = await surveyDisks(run, cluster.client, node, usersOf(satellite?.spec?.storagePools, classes));
      const { devices, refusal, final } = selectDisks(classUser(name), survey);
      if (refusal && !final) throw new Error(refusal);
      if (devices.length > 0) {
        adding = [...(members.length > 0 ? adding : []), ...devices];
        await this.#save({ ...record, adding });
        log.info({ deviceClass: name, group, devices }, "formatting blank disks");
        // Without --yes, LVM too refuses a disk that has a signature.
        await output(run, [members.length > 0 ? "vgextend" : "vgcreate", group, ...devices]);
      } else if (members.length === 0) {
        await this.#save({ version: 1, look });
        return nothing;
      }
    }

    const [now, disks] = [await membersOf(), await listDisks(run)];
    const added = now.filter((path) => identify([path], disks).some((disk) => adding.includes(disk.name)));
    if (pool && added.length > 0) {
      const backend = `${group}/${pool.name}`;
      if (await isListed(run, "volumes", backend)) await extendThinPool(run, { backend }, added);
      else
        await output(run, ["lvcreate", "--type=thin-pool", "--extents=100%FREE", "--name", pool.name, group, ...added]);
    }
    await this.#save({ version: 1, disks: identify(now, disks) });
    return undefined;
  }

  async #node(): Promise<Node | undefined> {
    const { cluster } = this.#context;
    const node = await cluster?.client.get(kinds.Node, { name: cluster.name });
    if (cluster && !node) throw new Error(`Node ${cluster.name} does not exist`);
    return node;
  }

  /** A file that cannot be read is an error, since it may say that the group has had volumes. */
  async #load(): Promise<GroupRecord> {
    try {
      return recordSchema.parse(JSON.parse(await readFile(this.#file, "utf8")));
    } catch (error) {
      if ((error as NodeJS.ErrnoException).code === "ENOENT") return { version: 1 };
      throw new Error(`${this.#file} cannot be read, so no disk is selected; delete it if it is damaged`, {
        cause: error,
      });
    }
  }

  async #save(record: GroupRecord): Promise<void> {
    await mkdir(dirname(this.#file), { recursive: true });
    await writeFile(`${this.#file}.new`, JSON.stringify(record), { flush: true });
    await rename(`${this.#file}.new`, this.#file);
  }
}
