/** Pods with several new claims. The scheduler, controller and nodes are real, on file classes. */
import { rmSync, truncateSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterEach, beforeAll, expect, test } from "vitest";
import { kinds } from "../../src/kube/resources.ts";
import { shortcuts } from "./controller-support.ts";
import { GiB, until, useLocal } from "./support.ts";

const SELECTED = "volume.kubernetes.io/selected-node";
const local = useLocal({ scheduler: true });
const { read, remove, nodeOf, bound, release } = shortcuts(local);
const CLAIMS = ["data", "log"];

let small;

beforeAll(async () => {
  [small] = await Promise.all([
    local.addNode("small", [local.fileClass("small", "files", 10)]),
    local.addNode("large", [local.fileClass("large", "files", 14)]),
    local.startController({ args: ["--leader-election=false"] }),
    local.storageClass("local"),
  ]);
  await until(async () => (await local.get("csistoragecapacities", "-A")).items.length === 2);
});

afterEach(async () => {
  await remove(kinds.Pod, "db");
  const { items } = await local.get("pvc");
  await Promise.all(items.map(({ metadata }) => release(metadata.name)));
  await expect.poll(() => [...local.onDisk("small"), ...local.onDisk("large")]).toEqual([]);
});

/** It prefers the small node, which makes the scheduler's choice repeatable. */
async function start(options = {}) {
  for (const name of CLAIMS) await local.claim(name, { size: "6Gi", ...options[name] });
  const preference = { matchFields: [{ key: "metadata.name", operator: "In", values: ["small"] }] };
  await local.client.create({
    apiVersion: "v1",
    kind: "Pod",
    metadata: { name: "db", namespace: "default" },
    spec: {
      affinity: { nodeAffinity: { preferredDuringSchedulingIgnoredDuringExecution: [{ weight: 100, preference }] } },
      containers: [{ name: "app", image: "app" }],
      volumes: CLAIMS.map((claimName) => ({ name: claimName, persistentVolumeClaim: { claimName } })),
    },
  });
}

async function expectAllOn(node) {
  for (const name of CLAIMS) expect(nodeOf(await local.untilBound(name))).toBe(node);
  expect(await until(async () => (await read(kinds.Pod, "db")).spec.nodeName)).toBe(node);
}

test("claims that fit the preferred node only one by one both go to the node that has room", async () => {
  await start();
  await expectAllOn("large");
  expect(local.onDisk("small")).toEqual([]);
});

test("with room nowhere, none is made, the claims say why, and they follow freed space", async () => {
  await bound("filler", { node: "large", size: "10Gi" });
  await start();
  await expect
    .poll(() => local.eventsOn("log"))
    .toMatch(/ProvisioningFailed: .*data.*log of pod db together.*12Gi is needed/);
  expect(await local.client.list(local.logicalVolumes)).toHaveLength(1);
  await release("filler");
  await expectAllOn("large");
});

test("claims that were held back for a pod are not bound one by one when it goes", async () => {
  await start({ data: { size: "8Gi" }, log: { size: "8Gi" } });
  await expect.poll(() => local.eventsOn("log")).toMatch(/ProvisioningFailed: .*16Gi is needed/);
  await remove(kinds.Pod, "db");
  await local.deleteClaim("data");
  await local.client.patch(kinds.PersistentVolumeClaim, { name: "log", namespace: "default" }, "merge", {
    metadata: { labels: { look: "again" } },
  });
  await until(async () => !(await local.readClaim("log")).metadata.annotations[SELECTED]);
  expect(await local.client.list(local.logicalVolumes)).toEqual([]);
});

test("a new claim goes where its pod's clone has to be", async () => {
  await bound("source", { node: "large" });
  await start({
    data: { size: "1Gi" },
    log: { size: "1Gi", dataSource: { kind: "PersistentVolumeClaim", name: "source" } },
  });
  await expectAllOn("large");
});

test("if the node itself refuses one volume, the other is taken back before any claim is bound", async () => {
  // It takes up space after the controller has judged the node.
  const stray = join(local.directoryOf("small"), "00000000-0000-4000-8000-000000000001.img");
  process.kill(small.pid, "SIGSTOP");
  try {
    await start({ data: { size: "3Gi" }, log: { size: "3Gi" } });
    await until(async () => (await local.client.list(local.logicalVolumes)).length === 2);
    writeFileSync(stray, "");
    truncateSync(stray, 5 * GiB);
  } finally {
    process.kill(small.pid, "SIGCONT");
  }
  await expectAllOn("large");
  rmSync(stray);
  expect(local.onDisk("small")).toEqual([]);
});
