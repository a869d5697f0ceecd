import { renameSync, writeFileSync } from "node:fs";
import { delimiter, join } from "node:path";
import { parseEvent } from "../src/drbd/model/events.ts";
import type { ControlPlane } from "../src/sandbox/control-plane.ts";
import { type Daemon, startDaemon } from "../src/sandbox/daemon.ts";
import { freePort, loopback } from "../src/sandbox/loopback.ts";
import { until } from "../src/sandbox/until.ts";
import type { SimulatedDrbdsetup } from "../src/sandbox/volumes/drbdsetup.ts";
import { Dump } from "../src/sandbox/volumes/dump.ts";
import type { startBed } from "../test/failover/bed.ts";
import { peerPath } from "./suite.ts";

type Bed = Awaited<ReturnType<typeof startBed>>;

/** One node's DRBD, and the agent that watches it. */
export type Host = {
  drbdsetup: SimulatedDrbdsetup;
  /** Has DRBD report these lines of `events2`. */
  print(lines: string[]): void;
  /** Returns once the agent is at work. */
  startAgent(): Promise<Daemon>;
};

/** Prepares a control plane for one make of agent. The result gives a node's host. */
export type Agents = (plane: ControlPlane, bed: Bed, signal: AbortSignal) => Promise<(node: string) => Host>;

const zeaAgents: Agents = async (_plane, bed) => (node) => {
  const drbdsetup = bed.drbdsetup(node);
  return { drbdsetup, print: (lines) => drbdsetup.print(lines), startAgent: () => bed.startAgent(node, drbdsetup) };
};

/** Zea's, and then Piraeus's if the setting gives it. */
export function agentsToMeasure(): Agents[] {
  const file = peerPath("ZEA_BENCH_HA_CONTROLLER");
  return file ? [zeaAgents, piraeusAgents(file)] : [zeaAgents];
}

function piraeusAgents(file: string): Agents {
  return async (plane, bed, signal) => {
    // An account of its own, since the API server queues an administrator's requests differently.
    const name = "piraeus-ha-controller";
    await plane.kubectl(["create", "serviceaccount", name]);
    const binding = ["clusterrolebinding", name, "--clusterrole=cluster-admin", `--serviceaccount=default:${name}`];
    await plane.kubectl(["create", ...binding]);
    const { kubeconfig } = await plane.account("default", name);

    return (node) => {
      const drbdsetup = bed.drbdsetup(node);
      const status = join(drbdsetup.folder, "status.json");
      writeFileSync(join(drbdsetup.folder, "before"), '[ "$1 $2" = "status --json" ] && exec cat status.json\n');
      const dump = new Dump();
      function print(lines: string[]): void {
        for (const line of lines) dump.add(line);
        writeFileSync(`${status}.new`, JSON.stringify(statusOf(dump)));
        renameSync(`${status}.new`, status);
      }

      async function startAgent(): Promise<Daemon> {
        const address = `${loopback}:${await freePort()}`;
        const daemon = await startDaemon({
          name: `${name}-${node}`,
          file,
          folder: plane.folder,
          env: { NODE_NAME: node, PATH: [drbdsetup.folder, "/usr/bin", "/bin"].join(delimiter) },
          args: [`--kubeconfig=${kubeconfig}`, `--health-bind-address=${address}`],
        });
        signal.addEventListener("abort", () => daemon.stop());
        const waiting = { signal: daemon.crashed, intervalMs: 200 };
        await until(async () => (await fetch(`http://${address}/healthz`)).ok, { ...waiting, what: name });
        const what = `${name} to run drbdsetup, which it does only if it finds /proc/drbd`;
        await until(() => drbdsetup.commands().length > 0, { ...waiting, what });
        return daemon;
      }
      return { drbdsetup, print, startAgent };
    };
  };
}

/** The fields of `drbdsetup status --json` that Piraeus's agent reads. */
function statusOf(dump: Dump): object[] {
  const events = dump.lines().flatMap((line) => parseEvent(line) ?? []);
  const all = (object: string) => events.filter((event) => event.object === object).map(({ fields }) => fields);
  const [devices, connections] = [all("device"), all("connection")];
  return all("resource").map((resource) => {
    const isOwn = (fields: ReadonlyMap<string, string>): boolean => fields.get("name") === resource.get("name");
    return {
      name: resource.get("name"),
      role: resource.get("role"),
      suspended: resource.get("suspended") !== "no",
      "force-io-failures": resource.get("force-io-failures") === "yes",
      devices: devices.filter(isOwn).map((device) => ({ quorum: device.get("quorum") === "yes" })),
      connections: connections.filter(isOwn).map((connection) => ({
        name: connection.get("conn-name"),
        "connection-state": connection.get("connection"),
        "peer-role": connection.get("role"),
      })),
    };
  });
}
