// The built command on a real control plane, with the real local driver and a simulated LINSTOR.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readdirSync, rmSync } from "node:fs";
import { constants, open } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { crds } from "../../src/api/crds.ts";
import { VOLUME_ANNOTATION } from "../../src/api/logical-volume.ts";
import { reclaim } from "../../src/diagnose/volumes/reclaim.ts";
import { clusterScoped, kinds } from "../../src/kube/resources.ts";
import { LinstorClient } from "../../src/linstor/client.ts";
import { output } from "../../src/runtime/subprocess.ts";
import { startSimulatedLinstor } from "../../src/sandbox/simulator/server.ts";
import { GiB, NAMESPACE, until, useLocal } from "../local/support.ts";
import { program, zea } from "../support/programs.ts";
import { describeRoot, needs } from "../support/root.ts";

const local = useLocal();
let agent;
const flags = () => [`--kubeconfig=${local.kubeconfig}`, `--namespace=${NAMESPACE}`];
const run = (...args) => zea([...args, ...flags()]);
const json = async (...args) => JSON.parse((await run(...args, "-o", "json")).stdout);
const objects = () => local.client.list(local.logicalVolumes);

beforeAll(async () => {
  await local.storageClass("local", { reclaimPolicy: "Retain" });
  [agent] = await Promise.all([local.addNode("one"), local.startController()]);
});

async function bound(claim) {
  await local.claim(claim, { node: "one" });
  const { metadata, spec } = await local.untilBound(claim);
  const read = () => local.client.get(local.logicalVolumes, metadata);
  await until(async () => !(await read()).metadata.annotations[VOLUME_ANNOTATION.provisionalFor]);
  return { claim, name: metadata.name, id: spec.csi.volumeHandle };
}
async function abandon({ claim, name }) {
  await local.deleteClaim(claim);
  await until(async () => (await local.client.get(kinds.PersistentVolume, { name })).status.phase === "Released");
  await local.client.delete(kinds.PersistentVolume, { name });
  await until(async () => !(await local.client.get(kinds.PersistentVolume, { name })));
}

test("a retained local volume is listed as an orphan, and goes only with --yes", async () => {
  const [used, left, bare] = await Promise.all(["used", "left", "bare"].map(bound));
  await Promise.all([left, bare].map(abandon));
  await local.client.delete(local.logicalVolumes, { name: bare.name });
  await until(async () => JSON.stringify(await local.client.get(kinds.Node, { name: "one" })).includes(bare.id));

  const { volumes, orphans, unseen } = await json("volumes");
  expect(unseen).toEqual([]);
  expect(volumes).toMatchObject([{ claim: "default/used", state: "Healthy", replicas: [{ node: "one" }] }]);
  const facts = { nodes: ["one"], sizeBytes: GiB, createdAt: expect.any(String) };
  expect(orphans).toMatchObject([
    { name: bare.id, remains: "Data", ...facts },
    { name: left.name, remains: "LogicalVolume", ...facts },
  ]);

  const dry = await run("volumes", "reclaim", left.name, bare.id);
  expect(dry).toMatchObject({ code: 0, stdout: expect.stringContaining(`Would destroy ${bare.id}`) });
  const mixed = await run("volumes", "reclaim", left.name, used.id, "--yes");
  expect(mixed).toMatchObject({ code: 2, stdout: expect.stringContaining(`PersistentVolume ${used.name} stands`) });
  expect(local.onDisk("one")).toHaveLength(3);

  expect(await run("volumes", "reclaim", left.name, bare.id, "--yes")).toMatchObject({ code: 0 });
  expect(local.onDisk("one")).toEqual([used.id]);
  expect((await objects()).map(({ metadata }) => metadata.name)).toEqual([used.name]);
});

test("a mistyped node is not taken for one without volumes", async () => {
  expect(await run("volumes", "--node=onne")).toMatchObject({ code: 1, stderr: expect.stringMatching(/onne.*one/) });
});

test("a missing permission is named, and a kind that is not installed is not", async () => {
  const { code, stdout } = await run("status", "--as=nobody");
  expect(code).toBe(3);
  expect(stdout).toMatch(/Could not see PersistentVolumes, .*permission is missing/s);
  expect(stdout).toContain("zea volumes -n NAMESPACE");
  expect(stdout).not.toMatch(/Healthy|VolumeSnapshotContents/);
});

test("--watch prints a line for each new state when piped, and ends cleanly on Ctrl-C", async () => {
  const args = [program("zea"), "status", "--watch", "--interval=100ms", "-o", "json", ...flags()];
  const child = spawn(process.execPath, args);
  let text = "";
  child.stdout.on("data", (chunk) => (text += chunk));
  const reports = () =>
    text
      .split("\n")
      .slice(0, -1)
      .map((line) => JSON.parse(line));
  try {
    await until(() => reports().length > 0);
    const problems = [{ message: expect.stringContaining("never saved") }];
    expect(reports()[0]).toMatchObject({ problems, unseen: [], nodes: [{ state: "Ready" }] });
    await local.client.patch(kinds.Node, { name: "one" }, "merge", { spec: { unschedulable: true } });
    await until(() => reports().at(-1).nodes[0].state === "Cordoned");
  } finally {
    child.kill("SIGINT");
  }
  expect(await once(child, "exit")).toEqual([0, null]);
});

test("a backup ends the warning that the control state is not saved", async ({ onTestFinished }) => {
  const folder = mkdtempSync(join(tmpdir(), "zea-status-"));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  expect(await run("backup", "create", `--to=${folder}`)).toMatchObject({ code: 0 });
  expect(await json("status")).toMatchObject({ problems: [], unseen: [] });
});

describeRoot("a local orphan that is mounted", needs.mounts, () => {
  test("is refused by its node, and no consent is left behind", async () => {
    const volume = await bound("mounted");
    await abandon(volume);
    const file = readdirSync(local.directoryOf("one")).find((name) => name.includes(volume.id));
    const device = (await output("losetup", ["--find", "--show", join(local.directoryOf("one"), file)])).trim();
    // As a mount does, this holds the device exclusively.
    const held = await open(device, constants.O_RDONLY | constants.O_EXCL);
    try {
      const { outcomes } = await json("volumes", "reclaim", volume.name, "--yes");
      expect(outcomes).toMatchObject([{ result: "Refused", message: expect.stringContaining("cannot remove") }]);
    } finally {
      await held.close();
      await output("losetup", ["--detach", device]);
    }
    expect((await objects()).filter(({ metadata }) => metadata.annotations[VOLUME_ANNOTATION.reclaim])).toEqual([]);
    expect(local.onDisk("one")).toContain(volume.id);
  });
});

test("consent is taken back if the node does not answer", async () => {
  const volume = await bound("unanswered");
  await abandon(volume);
  await agent.stop();
  const { code, stdout } = await run("volumes", "reclaim", volume.name, "--yes", "--timeout=1ms");
  expect({ code, stdout }).toMatchObject({ code: 1, stdout: expect.stringContaining("did not answer") });
  const { metadata } = await local.client.get(local.logicalVolumes, volume);
  expect(metadata.annotations).not.toHaveProperty([VOLUME_ANNOTATION.reclaim]);
});

describe("with a simulated LINSTOR", () => {
  const name = "pvc-11111111-2222-3333-4444-555555555555";
  const pv = (name) => ({
    apiVersion: "v1",
    kind: "PersistentVolume",
    metadata: { name },
    spec: {
      accessModes: ["ReadWriteOnce"],
      capacity: { storage: "1Gi" },
      persistentVolumeReclaimPolicy: "Retain",
      claimRef: { namespace: "default", name: "replicated" },
      csi: { driver: "linstor.csi.linbit.com", volumeHandle: name },
    },
  });
  let linstor, client;
  const recordId = (linstorID) =>
    local.client.patch(
      clusterScoped("piraeus.io/v1", "LinstorCluster"),
      { name: "main" },
      "merge",
      { status: { linstorID } },
      { subresource: "status" },
    );
  const url = () => `--linstor-url=${linstor.url}`;

  beforeAll(async () => {
    linstor = await startSimulatedLinstor();
    client = new LinstorClient({ urls: linstor.url });
    for (const [index, hostname] of ["one", "two"].entries()) {
      const address = `10.0.0.${index + 1}`;
      linstor.add({ hostname }).start({ addresses: [address] });
      const net_interfaces = [{ name: "default", address, satellite_port: 3366, satellite_encryption_type: "Plain" }];
      await client.createNode({ name: hostname, net_interfaces });
      const props = { "StorDriver/StorPoolName": "/pool" };
      await client.createPool(hostname, { storage_pool_name: "pool", provider_kind: "FILE_THIN", props });
    }
    for (const crd of crds()) await local.client.create(crd);
    const cluster = { apiVersion: "piraeus.io/v1", kind: "LinstorCluster", metadata: { name: "main" }, spec: {} };
    await until(() => local.client.create(cluster));
    await until(() => local.client.list(clusterScoped("piraeus.io/v1", "LinstorSatellite")));
    await recordId((await client.controllerProperties())["Cluster/LocalID"]);
  });
  afterAll(async () => {
    client.close();
    await linstor.close();
  });

  test("a retained replicated volume is listed as an orphan, and goes only with --yes and when closed", async () => {
    linstor.volumes.add({ name, replicas: ["one", "two"], inUse: "two" });
    await local.client.create(pv(name));
    await local.claim("replicated", { storageClassName: "", volumeName: name });
    await local.untilBound("replicated");
    await abandon({ claim: "replicated", name });

    const { orphans } = await json("volumes", "--orphans", "--node=two", url());
    expect(orphans).toMatchObject([{ name, nodes: ["one", "two"], sizeBytes: GiB, refusal: "it is in use on two" }]);
    expect(await run("volumes", "reclaim", name, "--yes", url())).toMatchObject({ code: 2 });
    linstor.volumes.use(name, undefined);
    expect(await run("volumes", "reclaim", name, url())).toMatchObject({ code: 0 });
    expect(linstor.writes.filter(({ method }) => method === "DELETE")).toEqual([]);
    expect(await run("volumes", "reclaim", name, "--yes", url())).toMatchObject({ code: 0 });
    expect(await client.listResourceDefinitions()).toEqual([]);
  });

  test("another cluster's LINSTOR is refused, however alike, and so is one that cannot be identified", async () => {
    const { "Cluster/LocalID": id } = await client.controllerProperties();
    linstor.volumes.add({ name, replicas: ["one", "two"] });
    for (const [recorded, why] of [
      ["another", /is not this\s+cluster's/],
      [null, /status.linstorID/],
    ]) {
      await recordId(recorded);
      expect(await run("volumes", "reclaim", name, "--yes", url())).toMatchObject({
        code: 2,
        stdout: expect.stringMatching(why),
      });
      expect(await run("node", "lost", "two", "--yes", url())).toMatchObject({
        code: 1,
        stderr: expect.stringMatching(why),
      });
    }
    expect(await client.listResourceDefinitions()).toHaveLength(1);
    await recordId(id);
    expect(await run("volumes", "reclaim", name, "--yes", url())).toMatchObject({ code: 0 });
  });

  test("the view that fails as a satellite goes silent is asked for again", async () => {
    linstor.inject({ effect: "error", path: "/view/resources", times: 1 });
    expect(await json("volumes", url())).toMatchObject({ unseen: [] });
  });

  test("a PersistentVolume that appears after the first check saves the data", async () => {
    linstor.volumes.add({ name, replicas: ["one", "two"] });
    const list = local.client.list.bind(local.client);
    let looks = 0;
    const kube = Object.assign(
      local.client.guarded(() => {}),
      {
        async list(resource, ...rest) {
          if (resource === kinds.PersistentVolume && ++looks === 2) await local.client.create(pv(name));
          return list(resource, ...rest);
        },
      },
    );
    const source = { client: kube, namespace: NAMESPACE, cluster: async () => ({}), linstor: (use) => use(client) };
    const { outcomes } = await reclaim(source, [name], { confirmed: true, waitMs: 0, signal: local.context.signal });
    expect(outcomes).toMatchObject([{ result: "Refused", message: `PersistentVolume ${name} stands for it` }]);
    expect(await client.listResourceDefinitions()).toHaveLength(1);
  });

  test("with LINSTOR down, the rest is shown and no volume passes for healthy or missing", async () => {
    await linstor.down();
    const report = await json("status", url());
    expect(report.volumes.states).toEqual({ Healthy: 1, Unknown: 1 });
    expect(report.nodes[0].pools).toMatchObject([{ name: "files", totalBytes: 10 * GiB }]);
    expect(report.unseen.map(({ part }) => part)).toContain("resources");
  });
});
