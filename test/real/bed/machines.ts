// The nodes' power switches, cables and disks.
import { mkdir, rm, truncate, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { output } from "../../../src/runtime/subprocess.ts";
import { type Daemon, startDaemon } from "../../../src/sandbox/daemon.ts";
import { until } from "../../../src/sandbox/until.ts";
import { systemPath } from "../../support/needs.mjs";
import { addressesOf } from "../addresses.ts";
import { machineAt } from "../node/machine.ts";
import { type Cut, setCuts, wire } from "./network.ts";

/** Sizes in MiB. The first holds /var/lib, and a guest sees the others under these names. */
const DISKS = { system: 2048, vdb: 2048, vdc: 64, vdd: 64 };

export function createMachines(plan) {
  const wired = new Set<string>();
  const running = new Map<string, Daemon>();
  let cuts: Cut[] = [];
  let lossPercent = 0;
  const diskOf = (node: string, disk: string) => join(plan.folder, "disk", `${node}-${disk}`);
  const applyCuts = () =>
    setCuts([...cuts, ...[...wired].flatMap((node) => (running.has(node) ? [] : { node }))], lossPercent);

  /** Only while the node is off. */
  async function replaceDisks(node: string) {
    for (const [disk, size] of Object.entries(DISKS)) {
      await rm(diskOf(node, disk), { force: true });
      await writeFile(diskOf(node, disk), "");
      await truncate(diskOf(node, disk), size * 2 ** 20);
    }
    await output("mkfs.ext4", ["-q", diskOf(node, "system")]);
  }

  return {
    replaceDisks,
    poweredNodes: () => [...running.keys()].sort(),
    async powerOn(name: string) {
      if (running.has(name)) return;
      const folder = join(plan.folder, name);
      if (!wired.has(name)) {
        wired.add(name);
        await Promise.all([mkdir(folder), wire(name), replaceDisks(name)]);
      }
      const own = { ...plan, name, folder, disks: Object.keys(DISKS).map((disk) => diskOf(name, disk)) };
      await writeFile(join(folder, "plan.json"), JSON.stringify(own), { mode: 0o600 });
      const node = await startDaemon({
        name: "node",
        folder,
        file: "nsenter",
        args: [
          `--net=/run/netns/${name}`,
          ..."unshare --mount --pid --fork --mount-proc --kill-child".split(" "),
          ...[process.execPath, join(plan.folder, "node.mjs"), "plan.json"],
        ],
        env: { PATH: systemPath },
      });
      running.set(name, node);
      await applyCuts();
      const guest = machineAt(addressesOf(name).guest);
      await until(() => guest.fs(["existsSync", "/"]), { what: name, signal: node.crashed, timeoutMs: 300_000 });
    },
    /** Gives the time of death. The node falls silent first, so that no closing socket tells its peers. */
    async powerOff(name: string) {
      const node = running.get(name);
      running.delete(name);
      await applyCuts();
      const at = Date.now();
      await node?.stop();
      // Its guest has let go of the disks once the tap has no carrier.
      await until(async () => (await output("ip", ["-netns", name, "link", "show", "tap0"])).includes("NO-CARRIER"));
      return at;
    },
    async cut(cut: Cut) {
      cuts.push(cut);
      await applyCuts();
      return Date.now();
    },
    /** Cuts for a moment. Gives for how long, at most. */
    async stall(cut: Cut, ms: number) {
      await this.cut(cut);
      const from = Date.now();
      await sleep(ms);
      cuts = cuts.filter((one) => one !== cut);
      await applyCuts();
      return Date.now() - from;
    },
    /** Drops this share of all packets between nodes, and to and from the control plane. */
    async losePackets(percent: number) {
      lossPercent = percent;
      await applyCuts();
    },
    async heal() {
      cuts = [];
      lossPercent = 0;
      await applyCuts();
    },
    /** Runs a command as root in the guest, through any cut, and gives its standard output. */
    onNode: (name: string, ...command: string[]) => machineAt(addressesOf(name).guest).output(command),
  };
}
