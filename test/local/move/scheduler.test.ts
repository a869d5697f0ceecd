/** Moves under the real kube-scheduler and StatefulSet controller. The kubelets are simulated, and mount nothing. */
import { randomBytes } from "node:crypto";
import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import { MOVE_FROM, MOVE_TO, MOVING } from "../../../src/api/local-move.ts";
import { homeOf } from "../../../src/api/local-names.ts";
import { conditionOf } from "../../../src/kube/model/conditions.ts";
import { kinds } from "../../../src/kube/resources.ts";
import { whyPodsDoNotFit } from "../../../src/local/move/controller/fit.ts";
import { follow } from "../../../src/sandbox/context.ts";
import { runPods } from "../../../src/sandbox/nodes/pods.ts";
import { detachLoopsUnder, reapOnDeath } from "../../../src/sandbox/reaper.ts";
import { closeGates } from "../../support/move-gates.ts";
import { zea } from "../../support/programs.ts";
import { describeRoot, needs } from "../../support/root.ts";
import { shortcuts } from "../controller-support.ts";
import { until, useLocal } from "../support.ts";
import { FIT_CASES, podOf, ZONES } from "./fit-cases.ts";

const { PersistentVolume: PV, PersistentVolumeClaim: PVC, Pod, Node } = kinds;
const SIZE = 2 ** 24;
const patiently = { timeoutMs: 120_000 };
const cpu = (amount) => ({ containers: [{ name: "app", image: "app", resources: { requests: { cpu: amount } } }] });

describeRoot(
  "a move and the scheduler",
  needs.mounts,
  () => {
    const local = useLocal({ scheduler: true });
    const { read, patch, remove, bound } = shortcuts(local);
    const programs = {};
    const start = async (name) =>
      (programs[name] = await (name === "controller"
        ? local.startController({ args: ["--leader-election=false"] })
        : local.addNode(name)));
    const run = (...args) => zea([...args, `--kubeconfig=${local.kubeconfig}`]);
    const fileOf = (pv) => join(local.directoryOf(homeOf(pv)), `${pv.spec.csi.volumeHandle}.img`);
    const ask = (name) => patch(PVC, name, { metadata: { annotations: { [MOVE_FROM]: "a", [MOVE_TO]: "b" } } });
    const says = (name, pattern) =>
      until(async () => pattern.test(JSON.stringify(conditionOf(await local.readClaim(name), MOVING))), {
        ...patiently,
        what: `${name} to say ${pattern}`,
      });
    const isOn = (name, node) =>
      until(async () => (await read(Pod, `${name}-0`))?.spec.nodeName === node, {
        ...patiently,
        what: `${name} on ${node}`,
      });
    const fill = (nodeName) => local.client.create(podOf(`filler-${nodeName}`, "filler", { ...cpu(64), nodeName }));
    const cordon = (name, unschedulable) => local.client.patch(Node, { name }, "merge", { spec: { unschedulable } });
    const started = new Set();
    let spare;

    /** A StatefulSet whose pod runs on a. Its later pods stay Pending, as they would at a fence. */
    async function startSet(name, claims = [name], spec = {}) {
      const pvs = [];
      for (const claim of claims) pvs.push(await bound(claim, { size: String(SIZE), volumeMode: "Block" }));
      for (const pv of pvs) writeFileSync(fileOf(pv), randomBytes(SIZE / 2), { flag: "r+" });
      const volumes = claims.map((claimName) => ({ name: claimName, persistentVolumeClaim: { claimName } }));
      const labels = { app: name };
      await local.client.create({
        apiVersion: "apps/v1",
        kind: "StatefulSet",
        metadata: { name, namespace: "default" },
        spec: {
          selector: { matchLabels: labels },
          template: { metadata: { labels }, spec: { ...cpu(1), volumes, ...spec } },
        },
      });
      await until(async () => (await read(Pod, `${name}-0`))?.status.phase === "Running");
      started.add(name);
      return pvs;
    }
    async function dropSet(name) {
      await local.kubectl("delete", "statefulset", name, "--cascade=foreground");
    }

    beforeAll(async () => {
      spare = reapOnDeath({ loopsUnder: local.folder });
      await local.storageClass("local");
      await local.kubectl("create", "namespace", "other");
      await local.nodes.add(...Object.entries(ZONES).map(([name, zone]) => ({ name, labels: { zone } })));
      const kubelets = runPods(local.context, await follow(local.context, Pod), local.nodes, new Map());
      kubelets.hold(({ metadata }) => started.has(metadata.labels?.app));
      await Promise.all(["a", "b", "c", "controller"].map(start));
    });
    afterAll(async () => {
      await Promise.all(Object.values(programs).map((one) => one.stop("SIGKILL")));
      await detachLoopsUnder(local.folder);
      spare();
    });

    test.each(FIT_CASES)("the scheduler agrees with the check: %s", async (_, spec, others, refusal) => {
      // As a volume does, this rules out the other nodes without changing what a spread counts.
      await Promise.all(["a", "c"].map((name) => cordon(name, true)));
      const made = await Promise.all(others.map((pod) => local.client.create(pod)));
      try {
        await until(async () =>
          (await Promise.all(made.map(({ metadata }) => local.client.get(Pod, metadata)))).every(
            ({ status }) => status.phase === "Running",
          ),
        );
        const nodes = await local.client.list(Node);
        const db = await local.client.create(podOf("db", "db", spec));
        const site = { node: nodes[1], nodes, others: [...made] };
        made.push(db);
        expect(whyPodsDoNotFit([db], site)).toEqual(refusal && expect.stringContaining(refusal));
        // A refusal may be for a pod of the case before, which the scheduler has not yet seen go.
        const verdict = await until(async () => {
          const { status } = conditionOf(await read(Pod, "db"), "PodScheduled") ?? {};
          return (refusal || status === "True") && status;
        });
        expect(verdict).toBe(refusal ? "False" : "True");
      } finally {
        for (const { metadata } of made) await local.client.delete(Pod, metadata, { gracePeriodSeconds: 0 });
      }
    });

    test("the node that is chosen has room for the pod, and a pod that names its node stays", async () => {
      await Promise.all(["a", "c"].map((name) => cordon(name, false)));
      await Promise.all([startSet("free"), startSet("tied", ["tied"], { nodeName: "a" }), fill("b")]);
      expect((await run("volumes", "move", "tied", "--yes")).stderr).toContain("has the nodeName a");
      expect((await run("volumes", "move", "free", "--to=b", "--yes")).stderr).toContain("too little free cpu");
      expect((await run("volumes", "move", "free", "--yes")).stdout).toContain("It has moved from a to c.");
      await isOn("free", "c");
      await Promise.all([dropSet("free"), dropSet("tied"), remove(Pod, "filler-b")]);
    });

    test("if the room is taken during the stop, both of a pod's volumes go back, though all is killed", async () => {
      const pvs = await startSet("pair", ["data", "log"]);
      const contents = pvs.map((pv) => readFileSync(fileOf(pv)));
      const gates = await closeGates(local.client, pvs[0], ["sealed", "returning"]);
      await Promise.all(["data", "log"].map(ask));
      await gates.reached("sealed");
      await says("log", /SchedulingPods/);
      await fill("b");
      await gates.open("sealed");
      await gates.reached("returning");
      await Promise.all(Object.values(programs).map((one) => one.stop("SIGKILL")));
      await gates.open("returning");
      await Promise.all(Object.keys(programs).map(start));

      for (const [index, name] of ["data", "log"].entries()) {
        await says(name, /PodNotScheduled.*It is back on a.*Insufficient cpu/);
        const pv = await read(PV, pvs[index].metadata.name);
        expect(pv.spec).toEqual(pvs[index].spec);
        expect(readFileSync(fileOf(pv)).equals(contents[index])).toBe(true);
      }
      await isOn("pair", "a");
      await expect.poll(() => readdirSync(join(local.folderOf("a"), "fenced-v1"))).toEqual([]);
      expect((await run("status")).stdout).toContain("zea volumes move default/data");
      const watched = await run("volumes", "move", "data");
      expect([watched.code, watched.stdout + watched.stderr]).toEqual([
        1,
        expect.stringMatching(/was given up.*default\/log: It is back on a.*--cancel/s),
      ]);
      expect((await run("volumes", "move", "data", "--to=c", "--dry-run")).stderr).toContain("Use --cancel");
      expect(await gates.look()).toEqual(expect.objectContaining({ from: {}, to: {} }));
      expect((await run("volumes", "move", "data", "--cancel", "--yes")).code).toBe(0);
      await expect.poll(() => local.onDisk("b")).toEqual([]);
      await Promise.all([dropSet("pair"), remove(Pod, "filler-b")]);
    });

    test("if the old node is cordoned as well, the first node that fits gets the pod", async () => {
      const [pv] = await startSet("drained");
      const gates = await closeGates(local.client, pv, ["sealed"]);
      await cordon("a", true);
      await ask("drained");
      await gates.reached("sealed");
      await fill("b");
      await gates.open("sealed");
      await says("drained", /PodNotScheduled.*Insufficient cpu.*node a is cordoned/);
      await remove(Pod, "filler-b");
      await says("drained", /"Moved"/);
      await isOn("drained", "b");
    });
  },
  ["ZEA_TEST_LONG"],
);
