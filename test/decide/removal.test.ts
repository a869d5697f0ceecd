import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { aheadOf, intentOf, keyFor } from "../../src/decide/removal/intent.ts";
import { judgeRemoval } from "../../src/decide/removal/step.ts";
import { evacuationAnnotations, judgeWorkload } from "../../src/decide/removal/workloads.ts";
import { labelKeyProblem } from "../../src/kube/model/labels.ts";
import { LinstorClient } from "../../src/linstor/client.ts";
import { snapshotSchema } from "../../src/linstor/model/objects.ts";
import { readNode } from "../../src/operator/controllers/removal/linstor.ts";
import { startSimulatedLinstor } from "../../src/sandbox/simulator/server.ts";
import { nodeAt } from "../linstor/fixtures.ts";
import { sized } from "../support/size.ts";

const NODES = [1, 2, 3, 4, 5, 6].map((n) => `node-${n}`);

/** Runs `use` on a simulated LINSTOR of six nodes, whose DRBD notes every loss and every outage. */
async function withLinstor(use) {
  const machines = NODES.map((hostname, index) => ({ hostname, addresses: [`127.1.0.${index + 1}`] }));
  const linstor = await startSimulatedLinstor({ machines });
  const client = new LinstorClient({ urls: linstor.url, qps: 0 });
  const judge = async (name, action, more = {}) => {
    const contents = await readNode(client, name, {});
    return (
      contents && judgeRemoval({ ...contents, action, out: new Set(), attached: new Set(), stopped: false, ...more })
    );
  };
  try {
    for (const { hostname, addresses } of machines) {
      await client.createNode(nodeAt(hostname, addresses[0]));
      const props = { "StorDriver/StorPoolName": "/pool" };
      await client.createPool(hostname, { storage_pool_name: "pool", provider_kind: "FILE_THIN", props });
    }
    await use({ linstor, client, judge, volumes: linstor.volumes });
  } finally {
    client.close();
    await linstor.close();
  }
}

const db = { name: "db", replicas: ["node-1", "node-2"], tieBreaker: "node-3" };
const pair = { name: "db", replicas: ["node-1", "node-2"], props: { "DrbdOptions/Resource/quorum": "majority" } };
const solo = { name: "db", replicas: ["node-1"] };

test.each([
  [["node-1", "node-2"], expect.stringContaining("db has no data here, but loses its tie-breaker. It then stops")],
  [["node-1", "node-2", "node-4"], "db has no data here"],
])("giving up a diskless node beside disks on %j", (replicas, message) =>
  withLinstor(async ({ linstor, volumes, judge }) => {
    volumes.add({ ...db, replicas });
    linstor.machine("node-3").die();
    expect((await judge("node-3", "Lost")).remaining).toMatchObject([{ message }]);
  }),
);

describe("an evacuation beside two disks and a tie-breaker", () => {
  const close = (client, names) =>
    Promise.all(names.map((name) => client.modifyNode(name, { override_props: { AutoplaceTarget: "false" } })));

  test.each(["node-1", "node-3"])("of %s waits until another node can give the third vote", (name) =>
    withLinstor(async ({ client, volumes, judge }) => {
      volumes.add(db);
      await close(client, ["node-4", "node-5", "node-6"]);
      expect(await judge(name, "Evacuate")).toMatchObject({
        step: "wait",
        remaining: [{ reason: "NoTieBreaker", message: expect.stringContaining("auto-add-quorum-tiebreaker false") }],
      });
      await client.modifyNode("node-6", { delete_props: ["AutoplaceTarget"] });
      expect((await judge(name, "Evacuate")).step).toBe("evacuate");
    }),
  );

  test("goes ahead, and says what is lost, if the volume is to have no tie-breaker", () =>
    withLinstor(async ({ volumes, judge }) => {
      volumes.add({ ...db, props: { "DrbdOptions/auto-add-quorum-tiebreaker": "false" } });
      expect(await judge("node-3", "Evacuate")).toMatchObject({
        step: "evacuate",
        remaining: [{ message: expect.stringContaining("loses its tie-breaker") }],
      });
    }));

  test.each([
    [{ replicas_on_different: ["Aux/zone"] }, "a", "wait"],
    [{ replicas_on_different: ["Aux/zone"] }, "c", "evacuate"],
    [{ replicas_on_different: ["Aux/zone=d"] }, "d", "wait"],
    [{ x_replicas_on_different_map: { "Aux/zone": 2 } }, "b", "wait"],
    [{ replicas_on_same: ["Aux/zone=a"] }, "c", "wait"],
    [{ replicas_on_same: ["Aux/zone"] }, "c", "wait"],
  ])("with the rule %j and free nodes in zone %s: %s", (tieBreakerRules, zone, step) =>
    withLinstor(async ({ client, volumes, judge }) => {
      volumes.add(db);
      for (const [index, name] of NODES.entries())
        await client.modifyNode(name, { override_props: { "Aux/zone": "abc"[index] ?? zone } });
      const resources = (await client.viewReplicas()).map((one) => ({ ...one, tieBreakerRules }));
      expect((await judge("node-3", "Evacuate", { resources })).step).toBe(step);
    }),
  );
});

test("a node is not deleted as dead while a peer has yet to report its connections", () =>
  withLinstor(async ({ linstor, client, volumes, judge }) => {
    volumes.add(db);
    linstor.machine("node-1").die();
    const resources = await client.viewReplicas();
    expect((await judge("node-1", "Delete", { resources })).step).toBe("unregister");
    resources.find(({ node_name }) => node_name === "node-2").layer_object.drbd.connections = undefined;
    expect(await judge("node-1", "Delete", { resources })).toMatchObject({ step: "wait", reason: "NodeOffline" });
  }));

describe("the verdict on node-1", () => {
  const setState =
    (node, state) =>
    ({ volumes }) =>
      volumes.setState("db", node, state);
  const use =
    (node) =>
    ({ volumes }) =>
      volumes.use("db", node);
  const machine =
    (node, what) =>
    ({ linstor }) =>
      linstor.machine(node)[what]();
  const nothing = () => {};
  const diesAhead = ({ volumes, linstor }) => [volumes.isolate("node-2"), linstor.machine("node-1").die()];

  test.each([
    ["healthy", "Evacuate", db, nothing, "evacuate", "Pending"],
    ["its disk has failed", "Evacuate", db, setState("node-1", "Failed"), "evacuate", "Pending"],
    ["its only disk has failed", "Evacuate", solo, setState("node-1", "Failed"), "wait", "Degraded"],
    ["its only disk is outdated", "Evacuate", solo, setState("node-1", "Outdated"), "wait", "Degraded"],
    ["a peer resyncs", "Evacuate", db, setState("node-2", "Inconsistent"), "wait", "Syncing"],
    ["a peer is silent", "Evacuate", db, machine("node-2", "kill"), "wait", "Degraded"],
    ["it is silent", "Evacuate", db, machine("node-1", "kill"), "wait", "Degraded"],
    ["healthy", "Delete", db, nothing, "unregister", "Redundant"],
    ["it is in use", "Delete", db, use("node-1"), "wait", "InUse"],
    ["the tie-breaker is dead", "Delete", db, machine("node-3", "die"), "wait", "Quorum"],
    ["a peer resyncs", "Delete", db, setState("node-2", "Inconsistent"), "wait", "LastGoodCopy"],
    ["it has the only copy", "Delete", solo, nothing, "wait", "OnlyCopy"],
    ["only its satellite is dead", "Delete", db, machine("node-1", "kill"), "wait", "Redundant"],
    ["only its satellite is dead", "Lost", db, machine("node-1", "kill"), "refuse", "Redundant"],
    ["it is dead", "Lost", db, machine("node-1", "die"), "unregister", "Redundant"],
    ["it has a vote that is needed", "Delete", pair, nothing, "wait", "TooFewVoters"],
    [
      "its disk has failed, and its vote goes with it",
      "Evacuate",
      pair,
      setState("node-1", "Failed"),
      "evacuate",
      "Pending",
    ],
    ["it wrote on alone and died", "Lost", db, diesAhead, "wait", "UnprovenCopy"],
  ])("%s, %s", (_, action, volume, trouble, step, reason) =>
    withLinstor(async (stage) => {
      stage.volumes.add(volume);
      trouble(stage);
      expect(await stage.judge("node-1", action)).toMatchObject({ step, remaining: [{ name: "db", reason }] });
    }),
  );

  test("a confirmation fits one node and one set of losses, snapshots included", () =>
    withLinstor(async ({ volumes, judge }) => {
      volumes.add(solo);
      volumes.add({ name: "other", replicas: ["node-2"] });
      const { confirmation } = await judge("node-1", "Delete");
      expect((await judge("node-1", "Delete", { confirmation })).step).toBe("unregister");
      for (const wrong of ["node-1", "true", ""])
        expect((await judge("node-1", "Delete", { confirmation: wrong })).step).toBe("wait");
      expect((await judge("node-2", "Delete", { confirmation })).step).toBe("wait");
      volumes.snapshot("db", "monday");
      expect(await judge("node-1", "Delete", { confirmation })).toMatchObject({
        step: "wait",
        message: expect.stringContaining("db/monday"),
      });
    }));

  test.each([
    [{ "BackupShipping/Source/s3/ShippingStatus": "Uploading Metadata" }, [], "wait"],
    [{ "BackupShipping/Target/ShippingStatus": "Prepare Abort" }, [], "wait"],
    [{}, ["SHIPPING"], "wait"],
    [{ "BackupShipping/Source/s3/ShippingStatus": "Success" }, [], "evacuate"],
  ])("a snapshot with %j and the flags %j: %s", (snapshot_definition_props, flags, step) =>
    withLinstor(async ({ judge }) => {
      const snapshot = { name: "monday", resource_name: "db", nodes: ["node-1"], flags, snapshot_definition_props };
      expect((await judge("node-1", "Evacuate", { snapshots: [snapshotSchema.parse(snapshot)] })).step).toBe(step);
    }),
  );

  test("a copy that is being evacuated is not one to count on", () =>
    withLinstor(async ({ volumes, client, judge }) => {
      volumes.add(db);
      volumes.holdResyncs();
      await client.evacuateNode("node-2");
      expect((await judge("node-1", "Delete")).reason).toBe("ConfirmationRequired");
    }));
});

test("over random layouts no removal takes a last good copy or breaks quorum, and every one ends", async () => {
  const volume = fc.record({
    order: fc.shuffledSubarray(NODES, { minLength: NODES.length }),
    copies: fc.integer({ min: 1, max: 3 }),
    behind: fc.boolean(),
  });
  const leavers = fc.uniqueArray(fc.tuple(fc.constantFrom(...NODES), fc.constantFrom("Evacuate", "Delete")), {
    minLength: 1,
    maxLength: 3,
    selector: ([name]) => name,
  });
  const turns = fc.array(fc.nat(4), { minLength: 12, maxLength: 20 });
  const steps = { evacuate: 0, unregister: 0, wait: 0 };

  const property = fc.asyncProperty(
    fc.array(volume, { minLength: 1, maxLength: 5 }),
    leavers,
    turns,
    (layout, leaving, order) =>
      withLinstor(async ({ linstor, client, volumes, judge }) => {
        volumes.holdResyncs();
        for (const [index, { order, copies, behind }] of layout.entries()) {
          volumes.add({
            name: `vol-${index}`,
            replicas: order.slice(0, copies),
            tieBreaker: copies === 2 ? order[2] : undefined,
          });
          if (behind && copies > 1)
            for (const state of ["Outdated", undefined]) volumes.setState(`vol-${index}`, order[0], state);
        }
        for (const [name] of leaving) await client.modifyNode(name, { override_props: { AutoplaceTarget: "false" } });
        const stopped = new Set();
        const pass = async ([name, action]) => {
          const out = new Set([...stopped].filter((other) => other !== name));
          const verdict = await judge(name, action, { out, stopped: stopped.has(name) });
          if (!verdict) return undefined;
          steps[verdict.step]++;
          if (verdict.step === "evacuate") await client.evacuateNode(name);
          if (verdict.step !== "unregister") {
            if (stopped.delete(name))
              linstor.machine(name).start({ addresses: [`127.1.0.${NODES.indexOf(name) + 1}`] });
          } else if (stopped.delete(name)) await client.loseNode(name);
          else {
            stopped.add(name);
            linstor.machine(name).die();
          }
          return verdict;
        };

        for (const turn of order) {
          if (turn < 4) await pass(leaving[turn % leaving.length]);
          else {
            volumes.finishResyncs();
            volumes.holdResyncs();
          }
        }
        volumes.finishResyncs();
        for (let round = 0; round < 3 * leaving.length; round++) for (const one of leaving) await pass(one);

        expect([volumes.losses, volumes.outages]).toEqual([[], []]);
        // All that may be left is a node with a volume's only copy, or with a vote that it needs since its tie-breaker
        // was given up. Both wait for a person.
        for (const one of leaving) {
          const verdict = await pass(one);
          if (verdict)
            expect(`${verdict.reason}: ${verdict.message}`).toMatch(
              /^ConfirmationRequired: .*only copy|^TooFewVoters: .*no tie-breaker/,
            );
        }
        for (const [index, { copies }] of layout.entries()) {
          const disks = Object.values(volumes.describe(`vol-${index}`)).filter((state) => state === "UpToDate").length;
          expect(disks).toBeLessThanOrEqual(copies);
          expect(disks).toBeGreaterThanOrEqual(leaving.every(([, action]) => action === "Evacuate") ? copies : 1);
        }
      }),
  );
  await fc.assert(property, { seed: 5, numRuns: sized(15, 40), endOnFailure: true });
  expect(Math.min(...Object.values(steps))).toBeGreaterThan(sized(7, 20));
});

describe("intent", () => {
  const calm = {
    request: undefined,
    policy: "Evacuate",
    satelliteDeleted: false,
    unwanted: false,
    machineDeleted: false,
  };
  const everything = { satelliteDeleted: true, unwanted: true, machineDeleted: true };

  test.each([
    [{}, undefined],
    [{ ...everything, policy: "Retain" }, undefined],
    [{ ...everything, policy: undefined }, undefined],
    [{ ...everything, request: "keep" }, undefined],
    [{ ...everything, request: "restore" }, undefined],
    [{ machineDeleted: true, policy: "Delete" }, undefined],
    [{ machineDeleted: true }, { action: "Evacuate", cause: "MachineDeleted" }],
    [
      { unwanted: true, policy: "Delete", request: "evacuate" },
      { action: "Evacuate", cause: "Requested" },
    ],
  ])("%j gives %j", (change, intent) => expect(intentOf({ ...calm, ...change })).toEqual(intent));

  test("the longest names of nodes give valid and distinct annotation keys", () => {
    const keys = ["a", "b"].map((end) => keyFor("removal.zea.piraeus.io", `${"n".repeat(252)}${end}`));
    expect([keys.map(labelKeyProblem), new Set(keys).size]).toEqual([[undefined, undefined], 2]);
  });

  test("evacuations go in the order in which they were asked for, and a blocked one holds no place", () => {
    const turn = (node, phase, since) => ({ node, phase, since });
    const others = [
      turn("a", "Evacuating", "3"),
      turn("b", "Waiting", "1"),
      turn("c", "Waiting", "4"),
      turn("d", "Blocked", "0"),
    ];
    const ahead = (phase, limit) => aheadOf(turn("x", phase, "2"), others, limit);
    expect([ahead("Waiting", 2), ahead("Waiting", 3), ahead("Waiting", 0), ahead("Preparing", 1)]).toEqual([
      ["a", "b"],
      [],
      [],
      [],
    ]);
  });
});

describe("a PersistentVolume", () => {
  const DRIVER = "linstor.csi.linbit.com";
  const marks = evacuationAnnotations("node-1");
  const at = (minutes) => Date.UTC(2030, 0, 1, 0, minutes);
  const stamp = (minutes) => new Date(at(minutes)).toISOString();
  const step = (annotations, more = {}, spec = {}) =>
    judgeWorkload({
      node: "node-1",
      volume: { metadata: { name: "pv", annotations }, spec },
      attachments: [],
      properties: {},
      otherNodes: [{ metadata: { name: "node-2", labels: { host: "node-2" } } }],
      released: true,
      hasAffinityController: true,
      beganMs: at(0),
      nowMs: at(10),
      ...more,
    });

  test("waits for the time-out that fits how it was found", () => {
    const strategy = { attachedVolumeReattachTimeout: "20m", unattachedVolumeAttachTimeout: "1m" };
    const waits = (attached) =>
      step({ [marks.wasAttached]: attached, [marks.since]: stamp(0) }, { strategy }).wait?.reason;
    expect([waits("true"), waits("false")]).toEqual(["AwaitingReattach", undefined]);
  });

  test("that is tied to the node holds the drain until it may be used elsewhere", () => {
    const volumeAttributes = { [`${DRIVER}/uses-volume-context`]: "true", [`${DRIVER}/remote-access-policy`]: "false" };
    const on = (...values) => ({
      csi: { volumeAttributes },
      nodeAffinity: {
        required: { nodeSelectorTerms: [{ matchExpressions: [{ key: "host", operator: "In", values }] }] },
      },
    });
    expect(step({}, {}, on("node-1"))).toMatchObject({
      annotate: { [marks.override]: "true" },
      wait: { holdsDrain: true },
    });
    expect(step({}, {}, on("node-1", "node-2")).annotate).not.toHaveProperty([marks.override]);
  });

  test("is deleted only by its own annotation, after a notice from this very removal", () => {
    const own = { [`${DRIVER}/evacuation-action`]: "Delete" };
    const due = (minutes) => ({ [marks.deleteAfter]: stamp(minutes) });
    expect(step({ ...own, ...due(5) }).delete).toBe(true);
    const spared = [
      step(own, { strategy: { volumeDeletionNotice: "0" } }),
      step({ ...own, ...due(11) }),
      step({ ...own, ...due(-1) }),
      step({ ...own, [marks.deleteAfter]: "soon" }),
      step(due(5), { properties: { [`Aux/${DRIVER}/evacuation-action`]: "Delete" } }),
    ];
    expect(spared.filter((one) => one.delete)).toEqual([]);
  });
});
