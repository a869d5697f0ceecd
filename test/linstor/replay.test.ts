import { request } from "node:http";
import { text } from "node:stream/consumers";
import { expect, onTestFinished, test } from "vitest";
import { parseJson } from "../../src/linstor/answers.ts";
import { Code, returnCodeSchema } from "../../src/linstor/model/return-codes.ts";
import { Machine } from "../../src/sandbox/simulator/machine.ts";
import { REAL_WAITS, startSimulatedLinstor } from "../../src/sandbox/simulator/server.ts";
import { manualClock } from "../kube/support.ts";
import { until } from "../support/until.ts";
import { recording } from "./recordings.ts";
import { perform, recordedMachine } from "./replay-steps.ts";

/** Lines that are not replayed. Recording 15 is in tls.test.ts. */
const OUT_OF_SCOPE = {
  "01:3": "the controller's configuration file",
  "01:13": "storage pool definitions as objects of their own",
  "01:14": "Prometheus metrics",
  "01:77": "error reports",
  "08:7": "volume groups of a resource group",
  "08:9": "the size query of the placement engine",
  "09:36": "the event stream",
  "10:18": "the event stream",
};

/** Fields that are not compared. */
const UNCOMPARED = new RegExp(
  [
    // They differ from run to run.
    "uuid|\\w+_timestamp|git_hash|build_time|Cluster/LocalID",
    // The controller's own listeners.
    "NetCom/.*|default\\w+(Connector|ConSvc)",
    // Reasons in the words of the machine's tools, and traits that follow from the provider kind.
    "unsupported_\\w+|static_traits",
    // The layers below a volume, and the copies of properties that a snapshot keeps.
    "layer_data\\w*|children|storage|device_path|allocated_size_kib|(snapshot|resource)_definition_props|snapshots",
    // DRBD's ports, numbers and scores.
    "drbd_\\w+|node_id|tcp_ports|peer_slots|al_\\w+|promotion_score|may_promote",
  ]
    .map((names) => `^(${names})$`)
    .join("|"),
);

/** Fields that are not compared on one line. */
const UNCOMPARED_ON = {
  // The real controller remembers the satellite's tools after its last interface is deleted.
  "05:30": "storage_providers",
  // The file system was in use by others, and moved by 32 KiB.
  "06:11": "free_capacity",
  // The real controller had no state for this replica, although its node still read ONLINE.
  "09:19": "state",
  // LINSTOR's note that DRBD's metadata has been written.
  "10:7": "flags",
  "12:12": "flags",
};

/** What the recorder did or had without noting it: satellites left running, and polls until a reconnect. */
const bothRunning = ["start satellite node-a on 127.0.26.1:3366", "start satellite node-b on 127.0.26.2:3366"];
const UNNOTED = {
  "04:1": bothRunning,
  "07:1": bothRunning,
  "09:40": ["wait 10 s"],
  "10:19": ["start satellite node-b on 127.0.26.2:3366"],
  "11:1": ["wait 10 s"],
  "14:12": ["wait 10 s"],
};

function comparable(value, line) {
  // The stand-in let a disk be filled from all its peers at once. DRBD pauses all but one.
  if (value === "PausedSyncS" || value === "PausedSyncT") return value.endsWith("S") ? "SyncSource" : "SyncTarget";
  if (Array.isArray(value))
    return value
      .filter((item) => !isVolumeProgress(item) && !isRunningCommentary(item, line))
      .map((item) => comparable(item, line));
  if (typeof value !== "object" || value === null) return value;
  // All 64 bits are compared; the wording is the simulator's own.
  if ("ret_code" in value) return BigInt.asUintN(64, BigInt(value.ret_code)).toString(16);
  // The flags of the DRBD layer, unlike those of a replica, are LINSTOR's own bookkeeping.
  const kept = Object.entries("node_id" in value ? { connections: value.connections } : value).filter(
    ([key, item]) =>
      item !== undefined && !UNCOMPARED.test(key) && !isBookkeeping(key, line.path) && key !== UNCOMPARED_ON[line.id],
  );
  return Object.fromEntries(
    kept.map(([key, item]) => [
      key,
      key === "storage_providers"
        ? item.filter((kind) => !/SPDK|EBS/.test(kind))
        : key === "done_percentage"
          ? item.toFixed(2)
          : comparable(item, line),
    ]),
  );
}

/** Satellites' notes on each volume that they touched. */
const isVolumeProgress = (entry) => /^(\(node-.\) (Volume number|Snapshot)|Volume with number)/.test(entry?.message);

/** With DRBD, an answer tells of each step on each node. Only errors, and warnings that a caller acts on, are compared. */
function isRunningCommentary(entry, { id }) {
  if (!hasDrbd(id) || entry?.ret_code === undefined) return false;
  const { severity, code } = returnCodeSchema.parse(entry);
  return severity !== "error" && ![Code.evicted, Code.notEvacuating, Code.nothingToDelete].includes(code);
}

const hasDrbd = (id) => /^1[012]/.test(id);

/** Properties that LINSTOR itself puts on definitions and snapshots. */
const isBookkeeping = (key, path) =>
  (key === "props" && /\/resource-definitions(\?|$)|snapshots/.test(path)) ||
  (key === "volume_definitions" && /snapshots/.test(path));

async function setStage(freeKib, drbd) {
  const clock = manualClock();
  const machines = ["node-a", "node-b", "node-c", "node-d"].map(
    (name) => new Machine(recordedMachine(name, freeKib, drbd)),
  );
  const stage = {
    clock,
    simulator: undefined,
    async newDatabase() {
      await stage.simulator?.close();
      stage.simulator = await startSimulatedLinstor({ clock, machines, waits: { ...REAL_WAITS, unreachableMs: 0 } });
      stage.simulator.world.hasKeyStore = false;
    },
    send: ({ method, path, body, headers = { "content-type": "application/json" } }) =>
      new Promise((resolve, reject) => {
        request(stage.simulator.url + path, { method, headers, agent: false }, async (response) =>
          resolve({ status: response.statusCode, response: await text(response) }),
        )
          .on("error", reject)
          .end(typeof body === "string" ? body : JSON.stringify(body));
      }),
  };
  await stage.newDatabase();
  onTestFinished(() => stage.simulator.close());
  return stage;
}

function expectAsRecorded(line, answer) {
  if (line.truncated_from) {
    // Only the start of these lists of one node was kept.
    const names = parseJson(answer.response).map(({ name }) => name);
    expect.soft([answer.status, names], line.id).toEqual([line.status, [/"name":"(.+?)"/.exec(line.response)[1]]]);
    return;
  }
  const shape = ({ status, response }) => ({ status, body: comparable(parseJson(response), line) });
  expect.soft(shape(answer), `${line.id} ${line.method} ${line.path}`).toEqual(shape(line));
}

/** The recorder polled this node: its first state must hold before time passes, and its last after. */
async function followPolling(stage, line) {
  const [, first, later] = /while polling: (\w+) at [\d.]+ s(.*)/.exec(line.note ?? "") ?? [];
  if (!first) return;
  // The real controller takes a moment to see a closed connection.
  if (line.id !== "09:1") {
    expect.soft(parseJson((await stage.send(line)).response).connection_status, `${line.id} at first`).toBe(first);
  }
  if (later) stage.clock.advanceAtOnce(REAL_WAITS.retryMs);
}

/** Requests sent together to a controller with a frozen satellite: the quick ones are answered before time passes. */
async function replayTogether(stage, lines) {
  const before = stage.simulator.requestCount;
  const answers = lines.map((line) => stage.send(line));
  await Promise.all(answers.filter((_, index) => lines[index].ms < 5_000));
  await until(() => stage.simulator.requestCount === before + lines.length);
  const held = stage.simulator.requests.filter(({ status }) => status === undefined);
  expect(held).toHaveLength(lines.filter(({ ms }) => ms >= 5_000).length);
  return async () => {
    for (const [index, line] of lines.entries()) expectAsRecorded(line, await answers[index]);
  };
}

test.each([
  ["the controller and its errors", ["01"], 73],
  ["nodes", ["03"], 55],
  ["node properties, interfaces and connections", ["04", "05"], 96],
  ["storage pools", ["06"], 80],
  ["physical storage", ["07"], 46],
  ["resources, and satellites that are killed or frozen", ["08", "09"], 77],
  ["DRBD replicas, and evacuations that run, stall or are cancelled", ["10", "11"], 50],
  ["nodes that are deleted, lost, evicted and restored", ["12"], 22],
  ["reused addresses", ["14"], 24],
])("the simulator answers as the real LINSTOR did: %s", async (_, numbers, count) => {
  const withVolumes = numbers.includes("08");
  const stage = await setStage(withVolumes ? 8_231_872 : 8_231_888, hasDrbd(numbers[0]));
  if (withVolumes) stage.simulator.machine("node-a").disks.addDevice({ path: "/dev/loop8", sizeKib: 2 * 2 ** 20 });
  const lines = numbers.flatMap(recording).filter(({ id }) => !OUT_OF_SCOPE[id]);
  expect(lines).toHaveLength(count);
  const together = lines.filter(({ note }) => note?.includes("in parallel"));

  for (const line of lines.filter((one) => !together.includes(one))) {
    const steps = [...(UNNOTED[line.id] ?? []), ...(line.before ?? [])];
    // Here the recorder started the satellite, and then waited for it to be ONLINE.
    if (line.id === "10:15") steps.splice(1, 0, "wait 10 s");
    for (const step of steps) await perform(stage, step);
    const checkTogether = steps.some((step) => step.startsWith("freeze")) && (await replayTogether(stage, together));
    await followPolling(stage, line);
    expectAsRecorded(line, await stage.send(line));
    if (checkTogether) await checkTogether();
  }
});
