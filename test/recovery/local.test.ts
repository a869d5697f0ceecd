// The real programs on real lvm2 and real files. One cluster is lost, and another gets its disks.
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { decodeRecord } from "../../src/cluster/records.ts";
import { kinds } from "../../src/kube/resources.ts";
import { recordInTags } from "../../src/lvm/record-tags.ts";
import { run } from "../../src/runtime/subprocess.ts";
import { startLocal } from "../local/support.ts";
import { lvmLacks, privateGroup } from "../support/lvm.ts";
import { program } from "../support/programs.ts";

describe.skipIf(lvmLacks)("local volumes, after their cluster is lost", () => {
  let local;
  let group;
  let directory;
  let programs;
  const before = {};
  const idOf = (name) => before[name].spec.csi.volumeHandle;
  const image = (name) => join(directory, `${idOf(name)}.img`);
  const sequence = () => group.lvm("vgs", "--noheadings", "-o", "vg_seqno", group.name);

  async function start(node) {
    const classes = [
      { name: "files", type: "file", default: true, "spare-gb": 0, file: { directory, "size-gb": 1 } },
      { name: "thick", "volume-group": group.name, "spare-gb": 0 },
    ];
    const options = { args: ["--lvm-mode=image"], env: { LVM_SYSTEM_DIR: group.systemDir } };
    programs = await Promise.all([local.startController(), local.addNode(node, classes, options)]);
  }

  async function recordOnDisk(name) {
    const file = join(directory, "records", idOf(name));
    if (existsSync(image(name))) return decodeRecord(existsSync(file) ? readFileSync(file, "utf8") : undefined);
    const tags = await group.lvm("lvs", "--noheadings", "-o", "lv_tags", `${group.name}/${idOf(name)}`);
    return decodeRecord(recordInTags(tags.trim().split(",")));
  }

  const zea = (args, input = "") =>
    run(process.execPath, [program("zea"), "recover", ...args], { env: { KUBECONFIG: local.kubeconfig }, input });
  async function states(...args) {
    const { stdout, code } = await zea([...args, "--output=json"]);
    const pairs = JSON.parse(stdout).volumes.map(({ claim, reason, state }) => [claim, reason ?? state]);
    return { code, ...Object.fromEntries(pairs) };
  }

  beforeAll(async () => {
    [local, group, directory] = await Promise.all([startLocal(), privateGroup(), mkdtemp(join(tmpdir(), "zea-disk-"))]);
    await start("node-1");
    const parameters = { "topolvm.io/device-class": "thick", "csi.storage.k8s.io/fstype": "ext4" };
    await local.storageClass("lvm", { parameters, mountOptions: ["noatime"] });
    await local.storageClass("local");
    await local.storageClass("kept", { reclaimPolicy: "Retain" });
    const claims = { db: { storageClassName: "lvm" }, raw: { volumeMode: "Block" }, old: { storageClassName: "kept" } };
    for (const [name, spec] of Object.entries({ ...claims, taken: {} })) {
      await local.claim(name, { node: "node-1", size: "32Mi", ...spec });
      before[name] = await local.untilBound(name);
    }
    writeFileSync(image("raw"), "precious", { flag: "r+" });
  });
  afterAll(() => Promise.all([local?.stop(), group?.close(), rm(directory, { recursive: true, force: true })]));

  test("the record follows the claim", async () => {
    const target = { name: "db", namespace: "default" };
    await local.client.patch(kinds.PersistentVolumeClaim, target, "merge", { metadata: { labels: { app: "shop" } } });
    await local.deleteClaim("old");
    await expect.poll(() => recordOnDisk("db")).toMatchObject({ claim: { ...target, labels: { app: "shop" } } });
    await expect.poll(() => recordOnDisk("old")).toMatchObject({ unclaimed: "Released" });
    await expect.poll(() => recordOnDisk("taken")).toMatchObject({ name: before.taken.metadata.name });
  });

  test("a volume from before there were records gets one, and a restart rewrites no other", async () => {
    await Promise.all(programs.map((one) => one.stop()));
    const metadata = { annotations: { "zea.piraeus.io/record": null } };
    await local.client.patch(local.logicalVolumes, before.raw.metadata, "merge", { metadata });
    await rm(join(directory, "records", idOf("raw")), { force: true });
    const version = async () =>
      (await local.client.get(local.logicalVolumes, before.db.metadata)).metadata.resourceVersion;
    const earlier = [await sequence(), await version()];
    await start("node-1");
    await expect.poll(() => recordOnDisk("raw")).toMatchObject({ volumeMode: "Block" });
    expect([await sequence(), await version()]).toEqual(earlier);
    expect(await states("--dry-run")).toEqual({ code: 0 });
  });

  test("a new cluster lists them on a node of another name, and changes nothing unasked", async () => {
    await local.stop();
    const earlier = await sequence();
    local = await startLocal();
    await start("renamed");
    await local.claim("taken", { storageClassName: "other" });
    expect(await states("--dry-run")).toEqual({
      code: 2,
      "default/db": "Ready",
      "default/old": "Released",
      "default/raw": "Ready",
      "default/taken": "ClaimTaken",
    });
    const { code, stdout, stderr } = await zea([], "no\n");
    expect(stdout).toMatch(/default\/db +pvc-\S+ +local +lvm +32Mi +renamed +Ready/);
    expect([code, stderr]).toEqual([2, expect.stringContaining("Nothing was changed")]);
    expect(await states("--dry-run", "--without-node=renamed")).toEqual({ code: 0 });
    expect(await local.client.list(kinds.PersistentVolume)).toEqual([]);
    expect(await sequence()).toBe(earlier);
  });

  test("a run that fails halfway is finished by the next", async () => {
    // It may create everything but LogicalVolumes.
    const rules = [
      { apiGroups: ["*"], resources: ["*"], verbs: ["get", "list"] },
      { apiGroups: [""], resources: ["*"], verbs: ["create"] },
    ];
    const [apiVersion, metadata] = ["rbac.authorization.k8s.io/v1", { name: "half" }];
    await local.client.create({ apiVersion, kind: "ClusterRole", metadata, rules });
    await local.kubectl("create", "clusterrolebinding", "half", "--clusterrole=half", "--user=half");
    await expect.poll(() => states("--dry-run", "--as=half").catch(() => ({}))).toMatchObject({ code: 2 });
    expect(await states("--yes", "--as=half")).toMatchObject({ code: 1, "default/db": "Failed" });

    await local.deleteClaim("taken");
    await expect.poll(() => local.readClaim("taken")).toBeUndefined();
    expect(await zea([], "yes\n")).toMatchObject({ code: 0, stdout: expect.stringContaining("Gave back 3 volumes") });
    await expect.poll(() => states("--yes")).toEqual({ code: 0, "default/old": "Released" });
  });

  test("the claims are as they were, with their data", async () => {
    for (const name of ["db", "raw", "taken"]) {
      const { claimRef: _, nodeAffinity: __, csi, ...spec } = before[name].spec;
      const pv = await local.untilBound(name);
      expect(pv.spec).toMatchObject({ ...spec, csi: { driver: csi.driver, volumeHandle: csi.volumeHandle } });
      expect(pv.spec.csi.fsType).toBe(csi.fsType);
      expect(pv.spec.nodeAffinity.required.nodeSelectorTerms[0].matchExpressions[0].values).toEqual(["renamed"]);
      const status = async () => (await local.client.get(local.logicalVolumes, pv.metadata)).status;
      await expect.poll(status).toMatchObject({ volumeID: idOf(name), currentSize: "32Mi" });
    }
    expect((await local.readClaim("db")).metadata.labels).toEqual({ app: "shop" });
    expect(readFileSync(image("raw")).subarray(0, 8).toString()).toBe("precious");
  });

  test("a released one comes back by name, and a deleted claim takes its record along", async () => {
    expect(await states("--yes", before.old.metadata.name)).toEqual({ code: 0, "default/old": "Recovered" });
    await expect.poll(() => recordOnDisk("old")).not.toHaveProperty("unclaimed");
    await local.deleteClaim("raw");
    await expect.poll(() => [image("raw"), join(directory, "records", idOf("raw"))].some(existsSync)).toBe(false);
  });
});
