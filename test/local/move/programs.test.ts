/** Real control plane, controller, nodes and loop devices. No kubelet runs: the tests play the pods. */
import { createHash, randomBytes } from "node:crypto";
import { constants, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { open } from "node:fs/promises";
import { join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import { localNodePolicy } from "../../../scripts/install/node-policies.ts";
import { MOVE_FROM, MOVE_RECORD, MOVE_TO, MOVING } from "../../../src/api/local-move.ts";
import { homeOf } from "../../../src/api/local-names.ts";
import { decodeRecord } from "../../../src/cluster/records.ts";
import { dial } from "../../../src/csi/client.ts";
import { Node } from "../../../src/csi/csi.generated.ts";
import { conditionOf } from "../../../src/kube/model/conditions.ts";
import { kinds, namespaced } from "../../../src/kube/resources.ts";
import { output } from "../../../src/runtime/subprocess.ts";
import { SYSTEM_PATH } from "../../../src/sandbox/machine/driver.ts";
import { detachLoopsUnder, reapOnDeath } from "../../../src/sandbox/reaper.ts";
import { closeGates, STAGES } from "../../support/move-gates.ts";
import { zea } from "../../support/programs.ts";
import { describeRoot, needs } from "../../support/root.ts";
import { shortcuts } from "../controller-support.ts";
import { until, useLocal } from "../support.ts";

const { PersistentVolume: PV, PersistentVolumeClaim: PVC, Pod } = kinds;
const SIZE = 2 ** 24;
const sha = (data) => createHash("sha256").update(data).digest("hex");
const long = test.runIf(process.env.ZEA_TEST_LONG);

describeRoot("moving a local volume", needs.mounts, () => {
  const local = useLocal();
  const { read, patch, remove, bound, pod } = shortcuts(local);
  const programs = {};
  const start = async (name) =>
    (programs[name] = await (name === "controller"
      ? local.startController({ args: ["--leader-election=false"] })
      : local.addNode(name)));
  const kill = (name) => programs[name].stop("SIGKILL");
  const run = (...args) => zea([...args, `--kubeconfig=${local.kubeconfig}`]);
  const fileOf = (pv) => join(local.directoryOf(homeOf(pv)), `${pv.spec.csi.volumeHandle}.img`);
  const recordOf = (pv) =>
    decodeRecord(readFileSync(join(local.directoryOf(homeOf(pv)), "records", pv.spec.csi.volumeHandle), "utf8"));
  const ask = (name, from, to) => patch(PVC, name, { metadata: { annotations: { [MOVE_FROM]: from, [MOVE_TO]: to } } });
  const moving = async (name) => conditionOf(await local.readClaim(name), MOVING);
  const says = (name, reason) =>
    until(async () => (await moving(name))?.reason === reason && moving(name), { what: `${name} to say ${reason}` });
  let owner, spare;

  /** A raw volume on node a, with random bytes in it. */
  async function filled(name) {
    const pv = await bound(name, { size: String(SIZE), volumeMode: "Block" });
    writeFileSync(fileOf(pv), randomBytes(SIZE / 2), { flag: "r+" });
    return pv;
  }

  /** A running pod that holds the device and writes to it, until it is evicted. It gives the content that it left. */
  async function startWriter(name, pv, { claims = [name], bare = false, comesBack = true } = {}) {
    const volumes = claims.map((claimName, n) => ({
      name: n ? `v${n}` : "data",
      persistentVolumeClaim: { claimName },
    }));
    await pod(name, name, { volumes });
    const binding = { apiVersion: "v1", kind: "Binding", metadata: { name }, target: { name: "a" } };
    await local.client.send({ method: "POST", path: `/api/v1/namespaces/default/pods/${name}/binding`, body: binding });
    const ownerReferences = [{ apiVersion: "v1", kind: "ConfigMap", name: "owner", uid: owner, controller: true }];
    await patch(Pod, name, { metadata: { labels: { app: name }, ownerReferences: bare ? [] : ownerReferences } });
    await patch(Pod, name, { status: { phase: "Running", conditions: [{ type: "Ready", status: "True" }] } }, "status");
    const attach = ["--find", "--show", "--nooverlap", fileOf(pv)];
    const device = (await output("losetup", attach, { env: { PATH: SYSTEM_PATH } })).trim();
    const content = readFileSync(fileOf(pv));
    const handle = await open(device, constants.O_RDWR | constants.O_EXCL);
    const write = async (n) => {
      const [at, data] = [((n * 7919) % (SIZE / 512)) * 512, randomBytes(512)];
      data.copy(content, at);
      await handle.write(data, 0, 512, at);
    };
    const writer = { hasStopped: false };
    const left = (async () => {
      let [n, wasEvicted] = [0, false];
      const isEvicted = async () => {
        await write(n++);
        await handle.sync();
        const now = await read(Pod, name);
        wasEvicted = now?.metadata.deletionTimestamp !== undefined;
        return !now || wasEvicted;
      };
      await until(isEvicted, { timeoutMs: 280_000, intervalMs: 100 });
      // As a database does when it shuts down.
      await write(n);
      await handle.close();
      await remove(Pod, name);
      if (wasEvicted && comesBack) await pod(`${name}-again`, name, { nodeName: "b" });
      writer.hasStopped = true;
      return sha(content);
    })();
    left.catch(() => {});
    return Object.assign(writer, { left });
  }

  async function expectMoved(name, before, content, to = "b") {
    await says(name, "Moved");
    await remove(Pod, `${name}-again`);
    const [claim, pv] = [await local.readClaim(name), await read(PV, before.metadata.name)];
    expect([claim.metadata.uid, claim.status.phase, homeOf(pv)]).toEqual([before.spec.claimRef.uid, "Bound", to]);
    expect(sha(readFileSync(fileOf(pv)))).toBe(content);
    expect(local.onDisk(homeOf(before))).not.toContain(before.spec.csi.volumeHandle);
    await expect
      .poll(() => local.client.list(local.logicalVolumes, { labelSelector: "zea.piraeus.io/moving" }))
      .toEqual([]);
    await expect.poll(() => readdirSync(join(local.folderOf(homeOf(before)), "fenced-v1"))).toEqual([]);
    const { volumeHandle: handle } = pv.spec.csi;
    await expect.poll(() => recordOf(pv)).toMatchObject({ name: pv.metadata.name, handle, claim: { name } });
    expect(recordOf(pv).unclaimed).toBeUndefined();
    return pv;
  }

  async function publishRefusal(pv) {
    const { spec } = pv;
    const csi = dial(programs[homeOf(pv)].socket, Node);
    // The path cannot be made, so nothing is mounted if the volume is not fenced.
    const targetPath = join(local.folderOf("a"), "lvmd.yaml/target");
    const volumeCapability = { accessType: { case: "block", value: {} }, accessMode: { mode: 1 } };
    const error = await csi
      .nodePublishVolume({ volumeId: spec.csi.volumeHandle, targetPath, volumeCapability })
      .catch((e) => e);
    csi.close();
    return error.message;
  }

  beforeAll(async () => {
    spare = reapOnDeath({ loopsUnder: local.folder });
    await local.storageClass("local");
    for (const object of localNodePolicy("topolvm.io")) await local.client.create(object);
    const metadata = { name: "owner", namespace: "default" };
    owner = (await local.client.create({ apiVersion: "v1", kind: "ConfigMap", metadata })).metadata.uid;
    await Promise.all(["a", "b", "controller"].map(start));
  });
  afterAll(async () => {
    await Promise.all(Object.keys(programs).map(kill));
    await detachLoopsUnder(local.folder);
    spare();
  });

  test("the command shows its plan, moves a volume under a writer, and the claim can then grow and be deleted", async () => {
    const before = await filled("db");
    await patch(PV, before.metadata.name, {
      metadata: { labels: { team: "shop" } },
      spec: { mountOptions: ["noatime"] },
    });
    const writer = await startWriter("db", before);

    const dry = await run("volumes", "move", "db", "--dry-run", "-o", "json");
    expect(JSON.parse(dry.stdout).plan).toMatchObject([{ claim: "default/db", from: "a", to: "b", pods: ["db"] }]);
    expect((await local.readClaim("db")).metadata.annotations[MOVE_FROM]).toBeUndefined();
    const wrong = await run("volumes", "move", "db", "--to=c", "--yes");
    expect([wrong.code, wrong.stderr]).toEqual([1, expect.stringContaining("node c does not exist")]);

    const spec = {
      ...{ accessModes: ["ReadWriteOnce"], capacity: { storage: "1Gi" } },
      claimRef: { namespace: "default", name: "replicated" },
      csi: { driver: "linstor.csi.linbit.com", volumeHandle: "replicated" },
    };
    await local.client.create({ apiVersion: "v1", kind: "PersistentVolume", metadata: { name: "replicated" }, spec });
    expect((await run("volumes", "move", "replicated", "--to=b")).stderr).toContain("its replicas, give --from NODE");
    await remove(PV, "replicated");

    const { code, stdout, stderr } = await run("volumes", "move", "db", "--yes");
    expect([code, stderr, stdout]).toEqual([0, "", expect.stringContaining("default/db: It has moved from a to b.")]);
    expect(stdout).toMatch(/ClaimLost.*expected/);
    const pv = await expectMoved("db", before, await writer.left);
    await expect
      .poll(async () => (await local.tryKubectl(["get", "events", "--namespace=default"])).stdout)
      .toMatch(/SwitchingVolume.*ClaimLost.*no data is lost/);
    expect([pv.metadata.labels, pv.spec.mountOptions]).toEqual([{ team: "shop" }, ["noatime"]]);
    expect((await local.readClaim("db")).metadata.annotations[MOVE_FROM]).toBeUndefined();

    await patch(PVC, "db", { spec: { resources: { requests: { storage: "32Mi" } } } });
    await expect.poll(async () => (await local.readClaim("db")).status.capacity.storage).toBe("32Mi");
    await local.deleteClaim("db");
    await expect.poll(() => [local.onDisk("a"), local.onDisk("b")]).toEqual([[], []]);
  });

  test("a disruption budget holds the stop, and calling the move off gives the volume back", async () => {
    const pv = await filled("held");
    const writer = await startWriter("held", pv);
    const metadata = { name: "held", namespace: "default" };
    const spec = { minAvailable: 1, selector: { matchLabels: { app: "held" } } };
    await local.client.create({ apiVersion: "policy/v1", kind: "PodDisruptionBudget", metadata, spec });
    await ask("held", "a", null);
    expect((await says("held", "PodNotStopped")).message).toContain("disruption budget");
    expect(await publishRefusal(pv)).toContain("is moving between nodes");

    const [copy] = await local.client.list(local.logicalVolumes, { labelSelector: "zea.piraeus.io/moving=to" });
    const forged = `${MOVE_RECORD}=${copy.metadata.annotations[MOVE_RECORD].replace("Stopping", "Switching")}`;
    const asNode = [
      "annotate",
      "--overwrite",
      `logicalvolume/${copy.metadata.name}`,
      forged,
      `--as=${local.accounts.node.user}`,
    ];
    expect((await local.tryKubectl(asNode)).stderr).toContain("a-node-may-not-change-a-move");
    expect((await run("volumes", "reclaim", copy.metadata.name, "--yes")).stdout).toContain("it is being moved");

    const { code, stdout } = await run("volumes", "move", "held", "--cancel", "--yes");
    expect([code, stdout]).toEqual([0, expect.stringContaining("it stays on a")]);
    expect(await publishRefusal(pv)).toMatch(/EEXIST|ENOTDIR/);
    await expect.poll(() => local.onDisk("b")).not.toContain(copy.metadata.uid);
    expect([(await read(PV, pv.metadata.name)).metadata.uid, writer.hasStopped]).toEqual([pv.metadata.uid, false]);

    await local.client.delete(namespaced("policy/v1", "PodDisruptionBudget"), metadata);
    await remove(Pod, "held");
    expect(await writer.left).toBe(sha(readFileSync(fileOf(pv))));
    await local.deleteClaim("held");
    await expect.poll(() => local.onDisk("a")).toEqual([]);
  });

  test("the copy stays fenced until its pod is scheduled, and until then the claim can go back", async () => {
    const before = await filled("back");
    const writer = await startWriter("back", before, { comesBack: false });
    await ask("back", "a", "b");
    await says("back", "SchedulingPods");
    const switched = await read(PV, before.metadata.name);
    expect(homeOf(switched)).toBe("b");
    for (const pv of [before, switched]) expect(await publishRefusal(pv)).toContain("is moving between nodes");
    expect(recordOf(before).unclaimed).toBeUndefined();
    expect(() => recordOf(switched)).toThrow("ENOENT");

    const { code, stdout } = await run("volumes", "move", "back", "--cancel", "--yes");
    expect([code, stdout]).toEqual([0, expect.stringMatching(/goes back to a.*it stays on a/s)]);
    const [claim, pv] = [await local.readClaim("back"), await read(PV, before.metadata.name)];
    expect([claim.status.phase, pv.spec]).toEqual(["Bound", before.spec]);
    expect(sha(readFileSync(fileOf(pv)))).toBe(await writer.left);
    expect(await publishRefusal(pv)).toMatch(/EEXIST|ENOTDIR/);
    await local.deleteClaim("back");
    await expect.poll(() => [local.onDisk("a"), local.onDisk("b")]).toEqual([[], []]);
  });

  test("an evacuation moves a pod's two volumes together, and only when told to", async () => {
    const [first, second] = [await filled("first"), await filled("second")];
    const other = sha(readFileSync(fileOf(second)));
    const writer = await startWriter("first", first, { claims: ["first", "second"], bare: true });
    expect((await run("node", "evacuate", "a", "--yes")).stdout).toContain("a has 2 local volumes. To move");
    expect(await moving("first")).toBeUndefined();
    await ask("first", "a", null);
    await says("first", "OtherVolumeStays");

    const evacuated = run("node", "evacuate", "a", "--move-local", "--yes");
    expect((await says("first", "PodNotStopped")).message).toContain("no controller");
    await remove(Pod, "first");
    expect(await evacuated).toMatchObject({ code: 0, stderr: "" });
    await says("second", "Moved");
    await expectMoved("first", first, await writer.left);
    await expectMoved("second", second, other);
  });

  test("for a claim without a pod, a tainted node is taken only if it is named", async () => {
    await filled("idle");
    const taint = (taints) => local.client.patch(kinds.Node, { name: "b" }, "merge", { spec: { taints } });
    await taint([{ key: "gpu", effect: "NoSchedule" }]);
    try {
      const chosen = await run("volumes", "move", "idle", "--dry-run");
      expect([chosen.code, chosen.stderr]).toEqual([1, expect.stringContaining("node b has the taint gpu:NoSchedule")]);
      expect((await run("volumes", "move", "idle", "--to=b", "--dry-run")).stdout).toContain("moves from a to b");
    } finally {
      await taint(null);
      await local.deleteClaim("idle");
    }
  });

  async function survivesKills(name, rounds) {
    const before = await filled(name);
    const writer = await startWriter(name, before);
    // The last gate is never opened: the write that lets a pod have the copy has to bring its record along.
    const closed = [...Object.keys(STAGES), "open-without-a-record"];
    const gates = await closeGates(local.client, before, closed, async () => writer.hasStopped);
    await ask(name, "a", "b");
    for (const stage of Object.keys(STAGES)) {
      await gates.reached(stage);
      await Promise.all(rounds.map(kill));
      await gates.open(stage);
      await Promise.all(rounds.map(start));
    }
    await expectMoved(name, before, await writer.left);
  }
  test("every write arrives though all three processes are killed at each stage", () =>
    survivesKills("killed", ["a", "b", "controller"]));
  long.each(["a", "b", "controller"])("and if only %s is", (name) => survivesKills(`killed-${name}`, [name]));

  test("an old volume that no longer matches the copy is kept, and stays fenced", async () => {
    const before = await filled("changed");
    const gates = await closeGates(local.client, before, ["rebinding"]);
    await ask("changed", "a", "b");
    await gates.reached("rebinding");
    writeFileSync(fileOf(before), "behind Zea's back", { flag: "r+" });
    await gates.open("rebinding");
    expect((await says("changed", "BothVolumesKept")).message).toContain("differs from what was copied");
    await expect.poll(async () => (await gates.look()).record).toBeUndefined();
    expect(local.onDisk("a")).toContain(before.spec.csi.volumeHandle);
    expect(await publishRefusal(before)).toContain("has moved");
    await expect.poll(() => recordOf(before).unclaimed).toBe("Moved");
    const reclaimed = await run("volumes", "reclaim", before.spec.csi.volumeHandle, "--yes");
    expect([reclaimed.stdout, reclaimed.code]).toEqual([expect.stringContaining("Destroyed 1 volume"), 0]);
  });

  test("a policy that would refuse the new PersistentVolume is met before anything is stopped", async () => {
    const before = await filled("refused");
    const gates = await closeGates(local.client, before, ["no-new-persistentvolume"]);
    await ask("refused", "a", "b");
    expect((await says("refused", "NotMovable")).message).toContain("its PersistentVolume cannot be replaced");
    const { record, pv } = await gates.look();
    expect([record.phase, pv.metadata.uid, pv.metadata.deletionTimestamp]).toEqual([
      "Copying",
      before.metadata.uid,
      undefined,
    ]);
    const { problems } = JSON.parse((await run("status", "-o", "json")).stdout);
    expect(problems).toContainEqual(expect.objectContaining({ name: "default/refused", reason: "NotMovable" }));
    await ask("refused", null, null);
    await says("refused", "MoveCancelled");
  });

  long("if something else keeps the volume in use, the claim says so, and the pods get it back", async () => {
    const before = await filled("kept-open");
    const writer = await startWriter("kept-open", before);
    const env = { PATH: SYSTEM_PATH };
    const device = (await output("losetup", ["--find", "--show", "--nooverlap", fileOf(before)], { env })).trim();
    const bound = join(local.folder, "bound");
    writeFileSync(bound, "");
    await output("mount", ["--bind", device, bound], { env });
    try {
      const gates = await closeGates(local.client, before, []);
      await ask("kept-open", "a", "b");
      expect((await says("kept-open", "MoveStalled")).message).toContain("something else has it mounted");
      await until(async () => (await gates.look()).record.round === 2, { timeoutMs: 200_000 });
    } finally {
      await output("umount", [bound], { env });
    }
    await expectMoved("kept-open", before, await writer.left);
  });

  long("writes that the kernel's trace does not show are noticed before the switch, and arrive", async () => {
    const before = await filled("untraced");
    const gates = await closeGates(local.client, before, ["fencing"]);
    // Straight into the file under the loop device.
    const write = () => writeFileSync(fileOf(before), randomBytes(8), { flag: "r+" });
    const writing = setInterval(write, 1);
    await ask("untraced", "a", "b");
    await gates.reached("fencing").finally(() => clearInterval(writing));
    write();
    const content = sha(readFileSync(fileOf(before)));
    await gates.open("fencing");
    await expectMoved("untraced", before, content);
  });

  long("a claim that is deleted in the middle leaves nothing behind", async () => {
    const before = await filled("deleted");
    const gates = await closeGates(local.client, before, ["sealed"]);
    await ask("deleted", "a", "b");
    await gates.reached("sealed");
    const { copy } = await gates.look();
    await local.deleteClaim("deleted");
    await expect.poll(() => local.onDisk("a")).not.toContain(before.spec.csi.volumeHandle);
    await expect.poll(() => local.onDisk("b")).not.toContain(copy.metadata.uid);
  });

  long("if the new node stays away during the stop, the pods get the old volume back until it returns", async () => {
    const before = await filled("stalled");
    const content = sha(readFileSync(fileOf(before)));
    const gates = await closeGates(local.client, before, ["sealing"]);
    await ask("stalled", "a", "b");
    await gates.reached("sealing");
    await kill("b");
    await gates.open("sealing");
    await until(async () => (await gates.look()).record.round === 2, { timeoutMs: 200_000 });
    await expect.poll(() => publishRefusal(before)).toMatch(/EEXIST|ENOTDIR/);
    await start("b");
    await expectMoved("stalled", before, content);
  });
});
