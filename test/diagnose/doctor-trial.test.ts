import { createHash } from "node:crypto";
import { mkdtempSync, readFileSync, rmSync, statfsSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import fc from "fast-check";
import { describe, expect, onTestFinished, test } from "vitest";
import * as choose from "../../src/diagnose/doctor/trial/choose.ts";
import { claimFor, metadataOf, podFor } from "../../src/diagnose/doctor/trial/objects.ts";
import { nextRequests } from "../../src/diagnose/doctor/trial/removal.ts";
import { stateOf } from "../../src/diagnose/doctor/trial/runs.ts";
import { commandFor, readingOf } from "../../src/diagnose/doctor/trial/script.ts";
import { tryVolumes } from "../../src/diagnose/doctor/trial/try-volumes.ts";
import { untoleratedTaints } from "../../src/kube/model/scheduling.ts";
import { run } from "../../src/runtime/subprocess.ts";
import { csiNode, LINSTOR, node, object, replica, toyCluster } from "./toy-cluster.ts";

const namespace = "zea";
const LOCAL = "topolvm.io";
const NODES = ["a", "b", "c"];
const nodes = NODES.map((name) => node(name));
const namesOf = (list) => list.skip ?? list.map(({ metadata }) => metadata.name);
const storageClass = (name, more = {}) => object("StorageClass", name, { provisioner: LINSTOR, ...more });
const snapshotClass = (name, more = {}, metadata = {}) =>
  object("VolumeSnapshotClass", name, { driver: LINSTOR, deletionPolicy: "Retain", ...more }, metadata);
const earlier = { namespace, name: "zea-trial-0123456789" };

describe("choices", () => {
  const volume = (driver, key?, ...values) => {
    const required = { nodeSelectorTerms: [{ matchExpressions: [{ key, operator: "In", values }] }] };
    return object("PersistentVolume", "v", { spec: { csi: { driver }, ...(key && { nodeAffinity: { required } }) } });
  };

  test("only Zea's classes are tried, and a wrong name is refused with a remedy", () => {
    const all = [
      storageClass("two"),
      storageClass("local", { provisioner: LOCAL }),
      storageClass("ebs", { provisioner: "aws" }),
    ];
    expect(namesOf(choose.classesToTry(all, []))).toEqual(["local", "two"]);
    expect(namesOf(choose.classesToTry(all, ["two", "two"]))).toEqual(["two"]);
    expect(() => choose.classesToTry(all, ["locl"])).toThrow(/no StorageClass locl; did you mean "local"/);
    expect(() => choose.classesToTry(all, ["ebs"])).toThrow("StorageClass ebs is for aws");
  });

  test("a reserved node is used and its taint tolerated; an unwell one is not", () => {
    const tainted = (name, key) => node(name, { taints: [{ key, value: "x", effect: "NoExecute" }] });
    const all = [
      tainted("storage", "dedicated"),
      tainted("cut-off", "drbd.linbit.com/lost-quorum"),
      tainted("full", "node.kubernetes.io/disk-pressure"),
      node("cordoned", { unschedulable: true }),
      node("down", {}, "Unknown"),
    ];
    const csiNodes = [...namesOf(all).map((name) => csiNode(name)), csiNode("other", LOCAL)];
    const usable = choose.usableNodes(LINSTOR, [...all, node("other")], csiNodes);
    expect(namesOf(usable)).toEqual(["storage"]);
    const order = { role: "read", job: {}, claim: claimFor(earlier, "x", 1), image: { name: "i" }, timeoutMs: 1 };
    const { tolerations } = podFor(earlier, { ...order, nodes: usable }).spec;
    expect(all.slice(0, 3).map((one) => untoleratedTaints(one, tolerations).length)).toEqual([0, 1, 1]);
  });

  test.each([
    ["prefers a replica", volume(LINSTOR), nodes, [replica("A"), replica("b", "DISKLESS"), replica("C")], ["c"]],
    ["takes any without one", volume(LINSTOR), nodes, [replica("a")], ["b", "c"]],
    ["keeps to the affinity", volume(LINSTOR, "host", "a", "b"), nodes, [], ["b"]],
    ["needs remote access", volume(LINSTOR, "host", "a"), nodes, [], expect.stringContaining("allows no access")],
    ["needs two nodes", volume(LINSTOR), [nodes[0]], [], expect.stringContaining("only node")],
    ["is not for local volumes", volume(LOCAL), nodes, [], expect.stringContaining("local volume")],
  ])("reading elsewhere %s", (_, pv, among, replicas, expected) => {
    expect(namesOf(choose.otherNodes(pv, "a", among, replicas))).toEqual(expected);
  });

  test("the default snapshot class is preferred, and none that ships data away is used", () => {
    const isDefault = { annotations: { "snapshot.storage.kubernetes.io/is-default-class": "true" } };
    const s3 = snapshotClass("a", { parameters: { "snap.linstor.csi.linbit.com/type": "S3" } }, isDefault);
    const pick = (classes?) => choose.snapshotClassFor(LINSTOR, classes);
    expect(pick([snapshotClass("b"), snapshotClass("c", {}, isDefault)])).toBe("c");
    expect(pick([s3, snapshotClass("b")])).toBe("b");
    expect(pick([s3]).skip).toContain("to a remote");
    expect(pick([snapshotClass("b", { driver: LOCAL })]).skip).toContain("no VolumeSnapshotClass");
    expect(pick().skip).toContain("CRDs");
  });

  test("thick LVM is told from where the volume is", () => {
    const classes = [
      { name: "hdd", type: "thick", default: true, allocatableBytes: 1 },
      { name: "ssd", type: "thin", allocatableBytes: 1 },
    ];
    const home = object("Node", "a", {}, { annotations: { "zea.piraeus.io/topolvm.io": JSON.stringify({ classes }) } });
    const pv = volume(LOCAL, "topology.topolvm.io/node", "a");
    const local = (parameters) => choose.onThickLvm(storageClass("x", { provisioner: LOCAL, parameters }), pv, [home]);
    expect([local({})?.skip, local({ "topolvm.io/device-class": "ssd" })]).toEqual([
      expect.stringContaining("on a"),
      undefined,
    ]);
    expect(choose.onThickLvm(storageClass("x"), volume(LINSTOR), nodes)).toBeUndefined();
  });

  test("the image is Zea's, or else the satellite's, and pull secrets stay in their namespace", () => {
    const imagePullSecrets = [{ name: "key" }];
    const pod = (component, image, command?) => {
      const labels = { "app.kubernetes.io/name": "piraeus-datastore", "app.kubernetes.io/component": component };
      const spec = { imagePullSecrets, containers: [{ name: component, image, command }] };
      return object("Pod", component, { spec }, { namespace, labels });
    };
    const satellite = pod("linstor-satellite", "server");
    expect(choose.imageFor(LINSTOR, [satellite, pod("ha-controller", "zea", ["zea", "failover"])], namespace)).toEqual({
      name: "zea",
      pullSecrets: imagePullSecrets,
    });
    expect(choose.imageFor(LINSTOR, [pod("ha-controller", "no-shell"), satellite], "other")).toEqual({
      name: "server",
    });
    expect(choose.imageFor(LOCAL, [satellite], namespace)).toBeUndefined();
  });

  test("a run has ended once its Lease has run out by the server's clock, whatever its own clock says", () => {
    const lease = (renewTime) =>
      object(
        "Lease",
        "x",
        { spec: { renewTime, leaseDurationSeconds: 30 } },
        { managedFields: [{ time: "2030-01-01T00:00:00Z" }] },
      );
    const after = (seconds) => Date.parse("2030-01-01T00:00:00Z") + seconds * 1000;
    const [slow, next] = [lease("1999-01-01T00:00:00Z"), lease("1999-01-01T00:00:03Z")];
    expect([30, 31].map((seconds) => stateOf(slow, slow, after(seconds)))).toEqual([undefined, "ended"]);
    expect([stateOf(slow, next, after(99)), stateOf(slow, undefined, 0)]).toEqual(["running", "ended"]);
  });
});

describe("removal", () => {
  const empty = { pods: [], claims: [], snapshots: [], volumes: [], contents: [] };
  const ref = (role, more = {}) => ({ name: `${earlier.name}-0-${role}`, namespace, uid: role, ...more });
  const own = (kind, at, more = {}) => object(kind, at.name, more, at);
  const pv = (claimRef, persistentVolumeReclaimPolicy = "Delete", name = `pvc-${claimRef.uid}`) =>
    object("PersistentVolume", name, { spec: { claimRef, persistentVolumeReclaimPolicy } });
  const content = (volumeSnapshotRef, deletionPolicy, name = `snapcontent-${volumeSnapshotRef.uid}`) =>
    object("VolumeSnapshotContent", name, { spec: { volumeSnapshotRef, deletionPolicy } });
  const moves = (stock, patient = false) =>
    nextRequests(earlier, { ...empty, ...stock }, patient).map(
      ({ object, patch }) => `${patch ? "patch" : "delete"} ${object.metadata.name.replace(`${earlier.name}-0-`, "")}`,
    );

  test("policies change before anything goes, and what depends on something goes first", () => {
    const claims = ["data", "copy"].map((role) => own("PersistentVolumeClaim", ref(role)));
    const snapshots = [own("VolumeSnapshot", ref("snapshot"))];
    const pods = [own("Pod", ref("read"))];
    const kept = { volumes: [pv(ref("data"), "Retain")], contents: [content(ref("snapshot"), "Retain")] };
    expect(moves({ pods, claims, snapshots, ...kept })).toEqual(["patch pvc-data", "patch snapcontent-snapshot"]);
    expect(moves({ pods, claims, snapshots })).toEqual(["delete read"]);
    expect(moves({ claims, snapshots })).toEqual(["delete copy"]);
    expect(moves({ claims: [claims[0]], snapshots, volumes: [pv(ref("copy"))] })).toEqual([]);
    expect(moves({ claims: [claims[0]], snapshots })).toEqual(["delete snapshot"]);
    expect(moves({ claims: [claims[0]], volumes: [pv(ref("data"))] })).toEqual(["delete data"]);
  });

  test("a snapshot's content that has outlived it is marked for the snapshotter, and then deleted", () => {
    const left = content(ref("snapshot"), "Delete");
    const [{ patch }] = nextRequests(earlier, { ...empty, contents: [left] }, false);
    expect(patch.metadata.annotations).toEqual({
      "snapshot.storage.kubernetes.io/volumesnapshot-being-deleted": "yes",
    });
    Object.assign(left.metadata, patch.metadata);
    expect(moves({ contents: [left] })).toEqual(["delete snapcontent-snapshot"]);
  });

  test("a volume that is being made is awaited for a while", () => {
    const annotations = { "volume.kubernetes.io/storage-provisioner": LINSTOR };
    const claims = [own("PersistentVolumeClaim", ref("data", { annotations }))];
    expect([moves({ claims }, true), moves({ claims }, false)]).toEqual([[], ["delete data"]]);
  });

  test("nothing of anyone else's is touched", () => {
    const other = fc.oneof(
      fc
        .constantFrom(
          "zea-trial-9876543210-0-data",
          `${earlier.name}0-0-data`,
          `${earlier.name}-mine`,
          `x${earlier.name}-0-data`,
        )
        .map((name) => ref("data", { name })),
      fc.string().map((name) => ref("data", { name })),
      fc.constant(ref("data", { namespace: "default" })),
    );
    const policy = fc.constantFrom("Retain", "Delete");
    const property = fc.property(fc.array(other), policy, fc.boolean(), (refs, kept, patient) => {
      const stock = {
        pods: refs.map((one) => own("Pod", one)),
        snapshots: refs.map((one) => own("VolumeSnapshot", one)),
        // The last of each was there before, and got bound to an object of the run.
        claims: [
          ...refs.map((one) => own("PersistentVolumeClaim", one)),
          own("PersistentVolumeClaim", ref("data"), { spec: { volumeName: "precious" } }),
        ],
        volumes: [...refs.map((one) => pv(one, kept)), pv(ref("data"), kept, "precious")],
        contents: [...refs.map((one) => content(one, kept)), content(ref("snapshot"), kept, "precious")],
      };
      expect(moves(stock, patient)).toEqual([]);
    });
    fc.assert(property, { seed: 1, numRuns: 200 });
  });
});

test("the pods' script reports the file's digest and the file system's size, and no reading for a missing file", async () => {
  const folder = mkdtempSync(join(tmpdir(), "zea-trial-"));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  const [file, report] = [join(folder, "file"), join(folder, "report")];
  async function ran(job) {
    const [program, ...args] = commandFor(job, file, report);
    await run(program, args);
    return readingOf(readFileSync(report, "utf8"));
  }
  expect(await ran({})).toBeUndefined();
  const written = await ran({ write: true });
  const { blocks, bsize } = statfsSync(folder);
  const data = readFileSync(file);
  expect(data).toHaveLength(4 * 2 ** 20);
  expect(written).toEqual({ digest: createHash("sha256").update(data).digest("hex"), fileSystemBytes: blocks * bsize });
});

describe.concurrent("a whole run, on objects in memory", () => {
  function setUp(faults = {}, more = {}, extra = [], views = {}) {
    const wanted = storageClass("two", { reclaimPolicy: "Retain", allowVolumeExpansion: true, ...more });
    const cluster = toyCluster(
      [...nodes, ...NODES.map((name) => csiNode(name)), wanted, snapshotClass("kept"), ...extra],
      faults,
    );
    const linstor = async (use) => use({ viewResources: async () => [replica("a"), replica("c")], ...views });
    const source = { client: cluster.client, namespace, linstor };
    async function start(options = {}, signal = new AbortController().signal) {
      const trying = {
        classes: [],
        image: "zea",
        timeoutMs: 60_000,
        removalMs: 60_000,
        tell() {},
        begins() {},
        ends() {},
        ...options,
      };
      const { trials, findings } = await tryVolumes(source, trying, [], signal);
      const steps = Object.fromEntries(
        trials[0].steps.map(({ step, result, message }) => [step, `${result}: ${message}`]),
      );
      return { steps, findings, severities: findings.map(({ severity }) => severity) };
    }
    return { ...cluster, start, before: cluster.names() };
  }

  test.for(["Immediate", "WaitForFirstConsumer"])(
    "passes with %s, and leaves nothing despite Retain",
    async (volumeBindingMode, { expect }) => {
      const { start, names, before } = setUp({}, { volumeBindingMode });
      const { steps, severities } = await start();
      expect(steps).toEqual({
        create: "passed: made a volume of 320Mi",
        write: "passed: wrote 4Mi on a",
        read: "passed: read it back on a",
        "read-elsewhere": "passed: read it back on c",
        grow: "passed: the file system grew from 320Mi to 448Mi",
        snapshot: "passed: took one of VolumeSnapshotClass kept",
        restore: "passed: read the data from a restored volume on a",
        remove: "passed: nothing is left",
      });
      expect([severities, names()]).toEqual([["ok"], before]);
    },
  );

  test.for([
    [{ corruptOn: "c" }, "read-elsewhere", /^failed: The data that was read on c is not what was written/],
    [{ staysSmall: true }, "grow", /^failed: Waited 4 s for the file system to grow/],
    [{ noSnapshots: true }, "snapshot", /^failed: Waited 4 s .* No snapshot controller/],
  ])("fails on %o, skips the rest, and leaves nothing", async ([faults, step, said], { expect }) => {
    const { start, names, before } = setUp(faults);
    const { steps, severities } = await start({ timeoutMs: 4000 });
    expect(steps).toMatchObject({ [step]: expect.stringMatching(said), restore: `skipped: ${step} failed` });
    expect([severities, names()]).toEqual([["error"], before]);
  });

  test.for(["create", "grow", "restore"])("leaves nothing if interrupted at %s", async (at, { expect }) => {
    const { start, names, before, created } = setUp();
    const stop = new AbortController();
    const ends = (_, { step }) => step === at && stop.abort(new Error("interrupted"));
    await expect(start({ ends }, stop.signal)).rejects.toThrow("interrupted");
    expect([created.length > 2, names()]).toEqual([true, before]);
  });

  test("names what it could not remove, and the next run removes that", async ({ expect }) => {
    const faults = { keepsVolumes: true };
    const { start, names, before, settle } = setUp(faults);
    expect((await start({ removalMs: 2000 })).steps.remove).toMatch(/^failed: Not removed: .*PersistentVolume pvc-/);
    faults.keepsVolumes = false;
    settle();
    expect(names()).not.toEqual(before);
    expect([(await start()).severities, names()]).toEqual([["note", "ok"], before]);
  });

  test("removes a retained volume that appeared after its run had ended", async ({ expect }) => {
    const { start, names, before, add } = setUp();
    const claimRef = { namespace: "elsewhere", name: `${earlier.name}-0-data`, uid: "late" };
    add(object("PersistentVolume", "pvc-late", { spec: { claimRef, persistentVolumeReclaimPolicy: "Retain" } }));
    expect([(await start()).severities, names()]).toEqual([["note", "ok"], before]);
  });

  test("leaves a run alone that renews its Lease", async ({ expect, onTestFinished }) => {
    const lease = object("Lease", earlier.name, { spec: { leaseDurationSeconds: 30 } }, metadataOf(earlier));
    const claim = claimFor({ namespace, name: `${earlier.name}-0` }, "two", 1);
    const { start, names, client, settle } = setUp({}, {}, [lease, claim]);
    settle();
    const before = names();
    const timer = setInterval(
      () => client.patch(lease, earlier, "merge", { spec: { renewTime: `${Date.now()}` } }),
      50,
    );
    onTestFinished(() => clearInterval(timer));
    expect([(await start()).findings[0].message, names()]).toEqual(["It is still going.", before]);
  });

  test("makes no claim that would get a volume which is already there", async ({ expect }) => {
    const spec = { storageClassName: "two", accessModes: ["ReadWriteOnce"], capacity: { storage: "1Gi" } };
    const { start, created } = setUp({}, {}, [object("PersistentVolume", "precious", { spec })]);
    const { steps, severities } = await start();
    expect(steps.create).toMatch(/^skipped: .*precious/);
    expect([severities, created.map(({ kind }) => kind)]).toEqual([["unseen"], ["Lease"]]);
  });

  const listing = (groups, used) => ({
    listResourceGroups: async () => groups.map((name) => ({ name })),
    listResourceDefinitions: async () => used.map((resource_group_name) => ({ resource_group_name })),
  });
  test.for([
    ["is empty", listing(["Tuned"], ["other"]), /^skipped: resource group tuned has no volume/],
    ["cannot be seen", { listResourceGroups: () => Promise.reject(new Error("down")) }, /^skipped: .*tuned.*down/],
    ["has a volume", listing(["Tuned"], ["Tuned"]), /^passed/],
    ["is not there yet", listing([], []), /^passed/],
  ])("costs nobody a resource group that %s", async ([, views, outcome], { expect }) => {
    const { start, created } = setUp({}, { parameters: { [`${LINSTOR}/resourceGroup`]: "tuned" } }, [], views);
    const { steps } = await start();
    expect(steps.create).toMatch(outcome);
    expect(created.some(({ kind }) => kind === "PersistentVolumeClaim")).toBe(steps.create.startsWith("passed"));
  });

  test("makes nothing without the right to remove it", async ({ expect }) => {
    const { start, created } = setUp({ denied: "patch persistentvolumes" });
    await expect(start()).rejects.toThrow("needs permission to patch persistentvolumes");
    expect(created).toEqual([]);
  });
});
