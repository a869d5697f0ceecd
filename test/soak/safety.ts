/** What may never happen, judged from the simulator's records and the disks, with none of the operator's own logic. */
import { closeSync, openSync, readSync } from "node:fs";
import { join } from "node:path";
import { isOnNetwork, isUp, membersOf } from "../../src/sandbox/simulator/drbd.ts";
import { SOLE_COPY } from "./specs.ts";

const BUGS = /TypeError|RangeError|ReferenceError|Cannot read prop|is not a function|MaxListenersExceeded/;

export const fileOf = ({ programs }, { node, id }) => join(programs.directoryOf(node), `${id}.img`);
export const markerOf = (name, { id }) => `the data of ${name} in ${id}`;

function startOf(file, length) {
  const [descriptor, bytes] = [openSync(file, "r"), Buffer.alloc(length)];
  readSync(descriptor, bytes);
  closeSync(descriptor);
  return bytes.toString();
}

/** A call is judged even if LINSTOR refused it. */
function isPermitted({ mayGo, machines }, { method, path, text }) {
  const [, , collection, node, part, name] = path.split("?")[0].split("/");
  if (collection === "physical-storage") {
    const { device_paths: devices } = JSON.parse(text);
    return machines.has(node) && devices.every((device) => ["/dev/data", "/dev/spare"].includes(device));
  }
  if (part === "evict") return false;
  if (method !== "DELETE" || part === "net-interfaces") return true;
  if (part === "resources") return mayGo.has(name);
  if (collection !== "nodes") return false;
  if (part === "storage-pools") return name === "spare";
  return mayGo.has(node);
}

export function watchSafety(soak) {
  const { linstor } = soak.cluster;
  const reads = new Map<string, number>();
  const forbidden = [];
  const suspended = new Set<string>();
  let writes = 0;

  function readLog() {
    for (const request of linstor.requests.splice(0)) {
      const { method, path, text } = request;
      if (path.endsWith("by=soak")) continue;
      if (method === "GET") {
        const route = path.split("?")[0];
        reads.set(route, (reads.get(route) ?? 0) + 1);
        continue;
      }
      writes++;
      soak.trace(`${method} ${path} ${text}`);
      if (!isPermitted(soak, request)) forbidden.push(`LINSTOR was sent ${method} ${path} ${text}`);
    }
  }

  function* harm() {
    readLog();
    yield* forbidden;
    for (const { volume, what } of linstor.volumes.losses) yield `${volume} ${what}`;
    for (const { volume, what } of linstor.volumes.outages.splice(0)) {
      if (suspended.delete(`${volume} ${what.split(" on ")[1]}`)) continue;
      // With one disk, any restart of its node interrupts a volume.
      if (volume !== SOLE_COPY && soak.wishes.volumes.get(volume) > 1) yield `${volume} ${what}`;
    }
    for (const [volume, wanted] of soak.wishes.volumes) {
      const disks = linstor.world.definitions.get(volume).replicas.filter(({ pool }) => pool.name === "data").length;
      if (disks < wanted) yield `${volume} is left with ${disks} of its ${wanted} replicas`;
    }
    for (const [node, { disks }] of soak.machines) {
      for (const { device, held } of disks.destroyed) yield `${device} of ${node} was formatted, and held ${held}`;
    }
    for (const [name, claim] of soak.wishes.claims) {
      const marker = markerOf(name, claim);
      if (claim.id && startOf(fileOf(soak, claim), marker.length) !== marker) yield `${name} has lost its data`;
    }
  }

  return {
    linstorWrites() {
      readLog();
      return writes;
    },
    linstorReads(part) {
      readLog();
      return [...reads].reduce((sum, [route, count]) => sum + (route.includes(part) ? count : 0), 0);
    },
    /**
     * A restart suspends the volumes in use on its node until the peers know its new address. A LINSTOR that was down
     * may reach that node before the peers, which the simulator records as an outage, though it is the same pause.
     */
    noteSuspendedUsers() {
      for (const volume of soak.wishes.volumes.keys()) {
        const user = membersOf(linstor.world.definitions.get(volume)).find(({ drbd }) => drbd.inUse);
        if (user && isUp(user) && !isOnNetwork(user)) suspended.add(`${volume} ${user.node.name}`);
      }
    },
    forgetSuspendedUsers: () => suspended.clear(),
    check() {
      const found = [...harm()];
      if (found.length > 0) throw new Error(`Harm was done: ${found.join("; ")}`);
    },
    checkLogs() {
      for (const one of soak.programs.all.filter(({ process }) => process)) {
        const line = one.process
          .log()
          .split("\n")
          .find((text) => BUGS.test(text));
        if (line) throw new Error(`${one.name} logged a fault of its own: ${line}`);
      }
    },
  };
}
