// A real API server and operator. Nodes and LINSTOR are simulated, and the test plays the binder, attacher and scheduler.
import { beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { localNames } from "../../src/api/local-names.ts";
import { logicalVolumeCrd } from "../../src/api/logical-volume.ts";
import { connect } from "../../src/cli/connection.ts";
import { attachmentName } from "../../src/decide/failover/objects.ts";
import { isReady } from "../../src/decide/pods.ts";
import { explain } from "../../src/diagnose/why/explain.ts";
import { gather } from "../../src/diagnose/why/gather.ts";
import { kinds, resourceOf } from "../../src/kube/resources.ts";
import { piraeus, until, useCluster } from "../support/cluster.ts";
import { zea } from "../support/programs.ts";

const LINSTOR = "linstor.csi.linbit.com";
const LOCAL = localNames("topolvm.io");
const GIB = 2 ** 30;
const NODES = ["node-1", "node-2", "node-3", "node-4", "node-5"];

const cluster = useCluster({
  nodes: NODES.map((name) => ({ name, labels: { [LOCAL.topology]: name, pool: "files" } })),
});

const run = (...args: string[]) => zea(["why", ...args, "--kubeconfig", cluster.kubeconfig]);
async function why(...args: string[]) {
  const { code, stdout, stderr } = await run(...args, "-o", "json");
  expect(stderr).toBe("");
  const answer = JSON.parse(stdout);
  const commands = answer.causes.flatMap((cause) =>
    cause.commands.map(({ command }) => command.replace(/ --kubeconfig=\S+/, "")),
  );
  return { code, ...answer, commands };
}
async function expectCause(subject: string, reason: string, message: RegExp, more = {}) {
  const answer = await why(subject);
  expect(answer.causes[0], JSON.stringify(answer)).toMatchObject({
    reason,
    message: expect.stringMatching(message),
    ...more,
  });
  expect(answer).toMatchObject({ code: 2, verdict: "trouble" });
  return answer;
}

const inDefault = (name: string) => ({ name, namespace: "default" });
const patch = (resource, target, body) => cluster.client.patch(resource, target, "merge", body);
const setStatus = (object, status) =>
  cluster.client.patch(resourceOf(object), object.metadata, "merge", { status }, { subresource: "status" });
async function create(apiVersion: string, kind: string, metadata, body, status?) {
  const object = await cluster.client.create({ apiVersion, kind, metadata, ...body });
  return status ? setStatus(object, status) : object;
}
const storageClass = (name: string, provisioner: string, parameters, volumeBindingMode = "Immediate") =>
  create("storage.k8s.io/v1", "StorageClass", { name }, { provisioner, parameters, volumeBindingMode });
const replicatedClass = (name: string, storagePool: string, placementCount = "2", more = {}) =>
  storageClass(name, LINSTOR, { storagePool, placementCount, ...more });
const localClass = (name: string, mode?: string) =>
  storageClass(name, LOCAL.driver, { [LOCAL.deviceClass]: name }, mode);

function claim(name: string, storageClassName?: string, { storage = "1Gi", ...more }: Record<string, unknown> = {}) {
  const spec = { storageClassName, accessModes: ["ReadWriteOnce"], resources: { requests: { storage } }, ...more };
  return create("v1", "PersistentVolumeClaim", inDefault(name), { spec });
}
async function bound(name: string, storageClassName: string, driver: string, more = {}) {
  const volumeName = `pv-${name}`;
  const made = await claim(name, storageClassName, { volumeName });
  const capacity = { storage: "1Gi" };
  const claimRef = { ...inDefault(name), uid: made.metadata.uid };
  const csi = { driver, volumeHandle: volumeName };
  const spec = {
    accessModes: ["ReadWriteOnce"],
    capacity,
    claimRef,
    csi,
    persistentVolumeReclaimPolicy: "Delete",
    ...more,
  };
  await create("v1", "PersistentVolume", { name: volumeName }, { spec });
  return setStatus(made, { phase: "Bound", capacity });
}
function replicated(name: string, volume = {}, className = "two") {
  cluster.linstor.volumes.add({ name: `pv-${name}`, replicas: ["node-1", "node-2"], tieBreaker: "node-3", ...volume });
  return bound(name, className, LINSTOR);
}
async function local(name: string, nodeName: string, status = {}) {
  const matchExpressions = [{ key: LOCAL.topology, operator: "In", values: [nodeName] }];
  const spec = { name, nodeName, size: "1Gi", deviceClass: "ssd" };
  await create(
    "topolvm.io/v1",
    "LogicalVolume",
    { name: `pv-${name}` },
    { spec },
    { volumeID: `pv-${name}`, ...status },
  );
  return bound(name, "ssd", LOCAL.driver, {
    nodeAffinity: { required: { nodeSelectorTerms: [{ matchExpressions }] } },
  });
}
function attach(name: string, nodeName: string, status: object = { attached: true }) {
  const spec = { attacher: LINSTOR, nodeName, source: { persistentVolumeName: `pv-${name}` } };
  const metadata = { name: attachmentName({ handle: `pv-${name}` }, nodeName) };
  return create("storage.k8s.io/v1", "VolumeAttachment", metadata, { spec }, status);
}
/** One whose name starts with `stuck` is held back by its kubelet. */
async function pod(name: string, claims: string[], nodeName?: string) {
  const volumes = claims.map((claimName) => ({ name: claimName, persistentVolumeClaim: { claimName } }));
  await create("v1", "Pod", inDefault(name), {
    spec: { nodeName, volumes, containers: [{ name: "app", image: "app" }] },
  });
  return until(() => {
    const seen = cluster.pods.informer.get(name, "default");
    return (!nodeName || seen?.status?.containerStatuses) && seen;
  });
}
const report = (name: string, ...classes: object[]) =>
  patch(kinds.Node, { name }, { metadata: { annotations: { [LOCAL.report]: JSON.stringify({ classes }) } } });
const ssd = { name: "ssd", type: "thick", allocatableBytes: 10 * GIB };
const lease = (renewTime: string) =>
  cluster.apply({
    apiVersion: "coordination.k8s.io/v1",
    kind: "Lease",
    metadata: { name: "zea-local-controller", namespace: cluster.namespace },
    spec: { holderIdentity: "one", renewTime },
  });
const FRESH = "2999-01-01T00:00:00.000000Z";

async function silence(name: string) {
  cluster.nodes.setPower(name, false);
  const conditions = [{ type: "Ready", status: "Unknown", message: "Kubelet stopped posting node status." }];
  await setStatus(cluster.nodes.informer.get(name), { conditions });
}
const ownPod = (component: string, node?: string) =>
  cluster.pods.informer
    .list()
    .find(
      ({ metadata, spec }) =>
        metadata.labels?.["app.kubernetes.io/component"] === component && (!node || spec.nodeName === node),
    );

/** Replaces one of Zea's pods by one that does not start, for as long as `during` runs. */
async function without(component: string, node: string | undefined, during: () => Promise<unknown>) {
  const old = ownPod(component, node);
  const release = cluster.pods.hold(
    ({ metadata }) => metadata.ownerReferences?.[0]?.uid === old.metadata.ownerReferences[0].uid,
  );
  await cluster.client.delete(kinds.Pod, old.metadata, { gracePeriodSeconds: 0 });
  await until(() => ownPod(component, node)?.status?.message);
  await during().finally(release);
  await until(() => ownPod(component, node)?.status?.phase === "Running");
}

beforeAll(async () => {
  cluster.pods.hold(({ metadata }) => metadata.name.startsWith("stuck"));
  const snapshots = logicalVolumeCrd(LOCAL.driver);
  const names = { kind: "VolumeSnapshot", plural: "volumesnapshots" };
  const schema = { openAPIV3Schema: { type: "object", "x-kubernetes-preserve-unknown-fields": true } };
  await cluster.apply(
    logicalVolumeCrd(LOCAL.driver),
    {
      ...snapshots,
      metadata: {
        name: "volumesnapshots.snapshot.storage.k8s.io",
        annotations: { "api-approved.kubernetes.io": "unapproved, a stand-in" },
      },
      spec: {
        group: "snapshot.storage.k8s.io",
        names,
        scope: "Namespaced",
        versions: [{ name: "v1", served: true, storage: true, schema }],
      },
    },
    piraeus("LinstorSatelliteConfiguration", "files", {
      nodeSelector: { pool: "files" },
      storagePools: [{ name: "data", filePool: {} }],
    }),
    piraeus("LinstorCluster", "linstorcluster"),
  );
  await cluster.untilReady();
  await Promise.all([replicatedClass("two", "data"), localClass("ssd", "WaitForFirstConsumer"), lease(FRESH)]);
  for (const name of ["node-1", "node-2"]) {
    await report(name, ssd);
    const { spec } = await cluster.client.get(kinds.CSINode, { name });
    await patch(
      kinds.CSINode,
      { name },
      { spec: { drivers: [...spec.drivers, { name: LOCAL.driver, nodeID: name }] } },
    );
  }
  await Promise.all([
    replicated("db", { inUse: "node-1" }),
    replicated("without-drbd", { replicas: ["node-1"], tieBreaker: undefined, replicated: false }),
    local("cache", "node-1"),
    claim("later", "ssd"),
    attach("db", "node-1"),
  ]);
  await pod("db-0", ["db", "cache"], "node-1");
});

describe("a healthy cluster", () => {
  test.each(["persistentvolumeclaim/later", "no/node-1"])("has no cause for %s", async (subject) => {
    expect(await why(subject)).toMatchObject({ code: 0, verdict: "healthy", causes: [], unseen: [] });
  });

  test("has none for any pod, claim or node", async () => {
    await until(() => cluster.pods.informer.list().every(isReady));
    const connection = await connect({ kubeconfig: cluster.kubeconfig });
    onTestFinished(() => connection.close());
    for (const kind of ["Pod", "PersistentVolumeClaim", "Node"] as const) {
      const objects = await cluster.client.list(kinds[kind]);
      expect(objects.length).toBeGreaterThan(2);
      for (const { name, namespace } of objects.map(({ metadata }) => metadata)) {
        const answer = explain(await gather(connection, { kind, name, namespace }));
        expect(answer, name).toMatchObject({ verdict: "healthy", causes: [], unseen: [] });
      }
    }
  });

  test("shows the chain, reading no other volume, and reads -n as the pod's namespace", async () => {
    const before = cluster.linstor.requests.length;
    const { code, stdout } = await run("po", "db-0", "-n", "default");
    expect(code).toBe(0);
    expect(stdout).toMatch(
      /pod db-0.*claim db.*class two.*volume pv-db.*attachment node-1.*replica node-1 {2}UpToDate, in use.*pool data.*device class ssd/s,
    );
    expect(stdout).not.toContain("\x1b");
    expect(cluster.linstor.requests.slice(before).map(({ path }) => path)).toContain(
      "/v1/view/resources?resources=pv-db",
    );
    expect(await why("pod", ownPod("linstor-controller").metadata.name, "-n", cluster.namespace)).toMatchObject({
      code: 0,
    });
  });

  test.each([
    [["pod", "bd-0"], "there is no pod bd-0 in namespace default; did you mean db-0?"],
    [["pvc", "db", "-n", "kube-system"], "it is found with -n default"],
    [["node", "nod-1"], "did you mean node-1?"],
    [["service/db"], "pod NAME, pvc NAME or node NAME"],
  ])("refuses %j with a hint", async (args, hint) => {
    expect(await run(...args)).toMatchObject({ code: 1, stdout: "", stderr: expect.stringContaining(hint) });
  });
});

test("a volume with too few replicas is told so by why, volumes and status", async () => {
  // No node has that pool, so the operator cannot mend it.
  const group = { name: "three", placeCount: 3, pool: "absent", layers: undefined, props: new Map() };
  cluster.linstor.world.groups.add(group);
  await replicated("short", { group: { name: "three" } });
  // This spares the wait for the operator's next reading of all volumes.
  const annotations = { "zea.piraeus.io/replicas": "3" };
  await patch(kinds.PersistentVolumeClaim, inDefault("short"), { metadata: { annotations } });
  const message = "has 2 of its 3 replicas";
  const cause = { reason: "NoPlaceForReplica", blocking: false, message: expect.stringContaining(message) };
  await expect.poll(() => why("pvc/short")).toMatchObject({ code: 2, causes: [cause] });
  const answer = await why("pvc/short");
  expect(answer.chain).toContainEqual(expect.objectContaining({ kind: "volume", ok: false }));
  const json = async (command: string) =>
    JSON.parse((await zea([command, "-o", "json", "--kubeconfig", cluster.kubeconfig])).stdout);
  const entry = expect.objectContaining({ name: "pv-short", state: "Degraded", message });
  expect((await json("volumes")).volumes).toContainEqual(entry);
  expect((await json("status")).volumes.unhealthy).toContainEqual(entry);
});

describe("a claim that gets no volume", () => {
  test("does not exist", async () => {
    await pod("typo", ["bd"]);
    await expectCause("pod/typo", "ClaimMissing", /no claim bd/);
  });

  test("names no class, or one that does not exist", async () => {
    await Promise.all([claim("classless"), claim("misnamed", "tow")]);
    await expectCause("pvc/classless", "NoDefaultClass", /ssd, two/);
    await expectCause("pvc/misnamed", "ClassMissing", /Did you mean two\?/);
  });

  test("has a class with an unknown pool, or more replicas than nodes", async () => {
    await Promise.all([
      replicatedClass("slip", "dtaa"),
      replicatedClass("nine", "data", "9"),
      claim("slip", "slip"),
      claim("nine", "nine"),
    ]);
    await expectCause("pvc/slip", "PoolUnknown", /Did you mean data\?/);
    await expectCause("pvc/nine", "TooFewNodes", /9 replicas.*on 5 nodes/);
  });

  test("fits into no pool", async () => {
    await claim("huge", "two", { storage: "1Ti" });
    await expectCause("pvc/huge", "PoolFull", /100Gi free.*1Ti/);
  });

  test("is restored from a snapshot that is not ready", async () => {
    const status = { readyToUse: false, error: { message: "out of \x1b[2Jspace" } };
    await create("snapshot.storage.k8s.io/v1", "VolumeSnapshot", inDefault("nightly"), { status });
    await claim("restored", "two", {
      dataSource: { apiGroup: "snapshot.storage.k8s.io", kind: "VolumeSnapshot", name: "nightly" },
    });
    await expectCause("pvc/restored", "SnapshotNotReady", /out of/);
    expect((await run("pvc/restored")).stdout).toContain(String.raw`\u001b[2Jspace`);
  });

  test("has no provisioner running", async () => {
    await claim("fresh", "two");
    await without("linstor-csi-controller", undefined, () =>
      expectCause("pvc/fresh", "ProvisionerDown", /linstor-csi-controller is down/),
    );
  });
});

describe("a pod that does not get its volume", () => {
  test("has a claim that is being deleted, and the command that it is given saves the data", async () => {
    await replicated("doomed");
    await cluster.client.delete(kinds.PersistentVolumeClaim, inDefault("doomed"));
    await pod("doomed", ["doomed"]);
    const { commands } = await expectCause("pod/doomed", "ClaimTerminating", /deleted/, {
      remedy: expect.stringContaining("DESTROYED"),
    });
    await cluster.kubectl(...commands[0].replaceAll("'", "").split(" ").slice(1));
    expect((await cluster.get("pv", "pv-doomed")).spec.persistentVolumeReclaimPolicy).toBe("Retain");
  });

  test("waits for a pod on another node", async () => {
    await pod("stuck-twin", ["db"], "node-2");
    const { causes } = await expectCause("pod/stuck-twin", "AttachedElsewhere", /node-1, where pod db-0 uses it/);
    expect(causes[0].commands[0].warning).toMatch(/stops that pod/);
  });

  test("is on a node without a replica, which its class forbids", async () => {
    await replicatedClass("near", "data", "2", { allowRemoteVolumeAccess: "false" });
    await replicated("near", {}, "near");
    await pod("stuck-far", ["near"], "node-4");
    await expectCause("pod/stuck-far", "RemoteAccessForbidden", /node-4 has no replica/);
  });

  test("is on a node whose plugin is down", async () => {
    await Promise.all([replicated("plain"), attach("plain", "node-2"), pod("stuck-plain", ["plain"], "node-2")]);
    await without("linstor-csi-node", "node-2", () =>
      expectCause("pod/stuck-plain", "NodePluginDown", /on node-2 is down/),
    );
  });

  test("gets the attacher's own error when nothing else explains it", async () => {
    const status = { attached: false, attachError: { message: "no free minor number" } };
    await Promise.all([replicated("odd"), attach("odd", "node-2", status), pod("stuck-odd", ["odd"], "node-2")]);
    await expectCause("pod/stuck-odd", "AttachFailed", /no free minor/);
  });

  test("is told plainly when storage is not the reason", async () => {
    await replicated("innocent");
    const conditions = [
      { type: "PodScheduled", status: "False", message: "0/5 nodes are available: 5 Insufficient cpu." },
    ];
    await setStatus(await pod("greedy", ["innocent"]), { conditions });
    expect((await expectCause("pod/greedy", "NotStorage", /Insufficient cpu/)).causes).toHaveLength(1);
  });
});

describe("replicas", () => {
  test("none of which is up to date", async () => {
    await replicated("stale");
    cluster.linstor.volumes.setState("pv-stale", "node-1", "Failed");
    cluster.linstor.volumes.setState("pv-stale", "node-2", "Outdated");
    await expectCause("pvc/stale", "DiskFailed", /node-1/, {
      blocking: true,
      effects: [expect.stringMatching(/no up-to-date replica/)],
    });
    for (const node of ["node-2", "node-1"]) cluster.linstor.volumes.setState("pv-stale", node, "UpToDate");
  });

  test("one of which is catching up block nothing, but hold the drain of its source", async () => {
    await replicated("behind");
    cluster.linstor.volumes.setState("pv-behind", "node-1", "SyncTarget(46.86%)");
    await expectCause("pvc/behind", "Syncing", /46.86%/, { blocking: false });
    await cluster.kubectl("cordon", "node-2");
    await expectCause("node/node-2", "DrainHeld", /pv-behind has no other replica that is up to date/);
    await cluster.kubectl("uncordon", "node-2");
    cluster.linstor.volumes.setState("pv-behind", "node-1", "UpToDate");
  });

  test("that are cut off lose quorum, and the node's taint names the claim", async () => {
    const heal = cluster.linstor.volumes.isolate("node-1");
    await expectCause("pod/db-0", "ReplicasDisconnected", /node-1 and on node-2/, {
      blocking: true,
      effects: ["pv-db has no quorum on node-1"],
    });
    heal();

    const annotations = { "piraeus.io/fail-over": JSON.stringify({ taintedFor: { "pv-db": "pv-db" } }) };
    const taints = [{ key: "drbd.linbit.com/lost-quorum", effect: "NoSchedule" }];
    await patch(kinds.Node, { name: "node-1" }, { metadata: { annotations }, spec: { taints } });
    const { commands } = await expectCause(
      "node/node-1",
      "FailOverTaint",
      /lost-quorum because of pv-db \(claim default\/db\)/,
    );
    expect(commands).toContain("zea why pvc db -n default");
    await patch(kinds.Node, { name: "node-1" }, { spec: { taints: null } });
  });
});

describe("local volumes", () => {
  test("no node has room, or the device class", async () => {
    await Promise.all([
      claim("big", "ssd", { storage: "11Gi" }),
      pod("big", ["big"]),
      localClass("nvme"),
      claim("nvme", "nvme"),
    ]);
    await expectCause("pod/big", "NoCapacity", /needs 11Gi.*10Gi, on node-2/);
    await expectCause("pvc/nvme", "DeviceClassUnknown", /nvme. They have: ssd/);
  });

  test("the volume group is missing, or the thin pool is full", async () => {
    await report("node-2", ssd, { ...ssd, name: "nvme", problem: "volume group fast does not exist" });
    await expectCause("pvc/nvme", "DeviceClassFailed", /group fast does not exist/);
    await report("node-2", ssd, {
      ...ssd,
      name: "nvme",
      type: "thin",
      dataPercent: 95,
      problem: "thin pool fast/pool: it is 95% full or more",
    });
    await expectCause("pvc/nvme", "ThinPoolFull", /95% full/);
    await report("node-2", ssd);
  });

  test("the controller has stopped", async () => {
    await Promise.all([lease("2020-01-01T00:00:00.000000Z"), claim("small", "ssd"), pod("small", ["small"])]);
    await expectCause("pod/small", "ProvisionerDown", /zea-local-controller/);
    await lease(FRESH);
  });

  test("the pod sets spec.nodeName", async () => {
    await pod("stuck-pinned", ["later"], "node-1");
    await expectCause("pod/stuck-pinned", "PodBypassesScheduler", /spec.nodeName/);
  });

  test("two claims are on different nodes, or the only node is cordoned", async () => {
    await Promise.all([local("logs", "node-2"), pod("torn", ["cache", "logs"]), pod("logger", ["logs"])]);
    await expectCause("pod/torn", "VolumeAffinityConflict", /cache can be used on node-1/);
    await patch(kinds.Node, { name: "node-2" }, { spec: { unschedulable: true } });
    const { commands } = await expectCause("pod/logger", "NodeCordoned", /node-2/);
    await cluster.kubectl(...commands[0].split(" ").slice(1));
    expect(await cluster.get("node", "node-2")).not.toHaveProperty("spec.unschedulable");
  });

  test("the volume is lost, its node is deleted, or runs no node process", async () => {
    const message = "node node-2 cannot find the volume: it is in none of the device classes";
    await Promise.all([local("lost", "node-2", { code: 5, message }), local("left", "gone"), local("bare", "node-3")]);
    await pod("stuck-bare", ["bare"], "node-3");
    await expectCause("pvc/lost", "VolumeLost", /none of the device classes/);
    await expectCause("pvc/left", "NodeDeleted", /gone/);
    await expectCause("pod/stuck-bare", "NodePluginDown", /zea-local-node on node-3 has no pod/);
  });

  test("the volume cannot grow", async () => {
    const made = await local("tight", "node-1", {
      code: 8,
      message: "node node-1 cannot grow the volume to 99 bytes: no room",
    });
    await cluster.apply({
      apiVersion: "storage.k8s.io/v1",
      kind: "StorageClass",
      metadata: { name: "ssd" },
      allowVolumeExpansion: true,
    });
    await until(() =>
      patch(kinds.PersistentVolumeClaim, made.metadata, { spec: { resources: { requests: { storage: "50Gi" } } } }),
    );
    await expectCause("pvc/tight", "ResizeFailed", /from 1Gi to 50Gi.*no room/, { blocking: false });
  });
});

describe("what cannot be seen", () => {
  test("a missing permission is named, and the rest is shown", async () => {
    const rules = [{ apiGroups: [""], resources: ["pods", "persistentvolumeclaims"], verbs: ["get", "list"] }];
    const rbac = "rbac.authorization.k8s.io";
    await create(`${rbac}/v1`, "Role", inDefault("developer"), { rules });
    const binding = {
      roleRef: { apiGroup: rbac, kind: "Role", name: "developer" },
      subjects: [{ apiGroup: rbac, kind: "User", name: "dev" }],
    };
    await create(`${rbac}/v1`, "RoleBinding", inDefault("developer"), binding);
    await until(() => cluster.kubectl("get", "pods", "--as=dev"));
    const answer = await why("pod/db-0", "--as=dev");
    expect(answer).toMatchObject({ code: 3, verdict: "unknown", causes: [] });
    expect(answer.unseen).toContainEqual(expect.objectContaining({ part: "persistentvolumes", cause: "forbidden" }));
    expect(answer.chain).toContainEqual(expect.objectContaining({ kind: "claim", name: "db", ok: true }));
    expect((await run("pod/db-0", "--as=dev")).stdout).toContain(
      "Cannot tell whether the storage of pod db-0 is healthy",
    );
    expect((await why("pod/typo", "--as=dev")).causes[0].reason).toBe("ClaimMissing");
  });

  test("a LINSTOR that does not answer leaves a running pod unknown, and is the cause for a new claim once its pod is down", async () => {
    const lift = cluster.linstor.inject({ effect: "reset", path: "/view/" });
    const answer = await why("pod/db-0");
    lift();
    expect(answer).toMatchObject({ code: 3, causes: [], unseen: [{ part: "linstor", cause: "failed" }] });
    expect(answer.chain).toContainEqual(expect.objectContaining({ kind: "attachment", ok: true }));
    await without("linstor-controller", undefined, () =>
      expectCause("pvc/fresh", "ControllerDown", /linstor-controller is down/),
    );
  });
});

describe("nodes", () => {
  test("the kernel refuses DRBD: the satellite gives the loader's error and a remedy, and other nodes come up", async () => {
    const nodeSelector = { pool: "disk" };
    const storagePools = [{ name: "fast", lvmPool: {}, source: { hostDevices: ["/dev/sdz"] } }];
    await cluster.apply(piraeus("LinstorSatelliteConfiguration", "disks", { nodeSelector, storagePools }));
    cluster.pods.hold(({ spec }) => spec.nodeName === "secure");
    await cluster.nodes.add({ name: "secure" }, { name: "other" }, { name: "diskless", labels: nodeSelector });
    const satellite = await until(
      () => ownPod("linstor-satellite", "secure")?.status?.message && ownPod("linstor-satellite", "secure"),
    );
    const [loader, ...rest] = satellite.status.initContainerStatuses;
    const message = "insmod: ERROR: could not insert module ./drbd.ko: Key was rejected by service\n";
    const crashed = {
      state: { waiting: { reason: "CrashLoopBackOff" } },
      lastState: { terminated: { exitCode: 1, message } },
    };
    await setStatus(satellite, { initContainerStatuses: [{ ...loader, ...crashed }, ...rest] });

    const told = /Secure Boot.*\n> .*Key was rejected by service/;
    await cluster.untilCondition("LinstorSatellite", "secure", "Available", "False", told);
    await cluster.untilCondition("LinstorSatellite", "other", "Ready");
    await expectCause("node/secure", "ModuleLoaderFailed", told);
    await Promise.all([replicated("unlucky"), pod("stuck-secure", ["unlucky"], "secure")]);
    await expectCause("pod/stuck-secure", "ModuleLoaderFailed", told);
  });

  test("a pool's disk does not exist", async () => {
    await Promise.all([replicatedClass("fast", "fast", "1"), claim("fast", "fast")]);
    await cluster.untilCondition("LinstorSatellite", "diskless", "Configured", "False", /sdz/);
    await expectCause("pvc/fast", "DeviceMissing", /diskless.*\/dev\/sdz/);
  });

  test("only the kubelet has stopped, and then the whole node", async () => {
    await replicated("held", { replicas: ["node-4", "node-2"], inUse: "node-4" });
    await Promise.all([
      attach("held", "node-4"),
      pod("holder", ["held"], "node-4"),
      pod("stuck-heir", ["held"], "node-2"),
    ]);
    // The sandbox can only turn a whole node off, so its satellite is started again by hand.
    const machine = cluster.machine("node-4");
    const { addresses, version } = machine;
    await silence("node-4");
    await until(() => machine.state === "killed");
    machine.start({ addresses, version, ssl: true });
    await until(() => cluster.linstor.volumes.describe("pv-held")["node-4"] === "UpToDate");
    const { commands } = await expectCause("pod/stuck-heir", "VolumeHeldByNode", /may still be writing/);
    expect(commands.join()).not.toMatch(/out-of-service|delete/);

    machine.die();
    const { causes } = await expectCause("pod/stuck-heir", "AttachedToDeadNode", /node-4, which is down/);
    expect(causes).toHaveLength(1);
    expect(causes[0].commands).toEqual([
      { command: expect.stringContaining("out-of-service"), warning: expect.stringContaining("powered off") },
    ]);
    await expectCause("pod/holder", "NodeNotReady", /node-4/);
  });

  test("a satellite is offline while DRBD carries on", async () => {
    await replicated("quiet", { replicas: ["node-5", "node-2"] });
    cluster.machine("node-5").kill();
    await expectCause("pvc/quiet", "SatelliteOffline", /node-5/, { blocking: false });
  });
});
