import fc from "fast-check";
import { expect, test } from "vitest";
import { Screen, shapeOf, wrap } from "../../src/cli/diagnose/screen.ts";
import { statusScreen } from "../../src/cli/diagnose/status-screen.ts";
import { commandForCluster } from "../../src/cli/suggested-command.ts";
import { readStatus, STATUS_PARTS, statusOf } from "../../src/diagnose/status/report.ts";
import { candidatesIn, findOrphans, ORPHAN_PARTS } from "../../src/diagnose/volumes/orphans.ts";
import { judge } from "../../src/diagnose/volumes/reclaim.ts";

const GiB = 2 ** 30;
const UID = "11111111-2222-3333-4444-555555555555";
const range = (count) => Array.from({ length: count }, (_, index) => index);
const ready = (status = "True") => ({ conditions: [{ type: "Ready", status }] });
const NOW = Date.now();
const HOUR = 3_600;
const ago = (seconds) => new Date(NOW - seconds * 1000).toISOString();
const lease = (name, seconds = 0, holderIdentity = "a") => ({
  metadata: { name },
  spec: { holderIdentity, leaseDurationSeconds: 15, renewTime: ago(seconds) },
});
const empty = () => ({
  ...Object.fromEntries(STATUS_PARTS.map((part) => [part, []])),
  ...{ namespace: "zea", at: new Date(NOW), unseen: [], absent: [], linstorVersion: { version: "1.33.3" } },
  clusters: [{ metadata: { name: "main" }, spec: {}, status: ready() }],
  leases: [lease("piraeus-operator"), lease("zea-local-controller")],
  lastBackup: [{ data: { createdAt: ago(0) } }],
});
const pv = (name, driver = "linstor.csi.linbit.com", volumeHandle = name) => ({
  metadata: { name },
  spec: { csi: { driver, volumeHandle }, claimRef: { namespace: "db", name: `data-${name}` } },
});
const replica = (name, node, peers, disk_state = "UpToDate") => ({
  ...{ name, node_name: node, flags: [], state: { in_use: false }, volumes: [{ state: { disk_state } }] },
  layer_object: { drbd: { connections: Object.fromEntries(peers.map((peer) => [peer, { connected: true }])) } },
});

function cluster(nodeCount, volumeCount, { down = 0, syncing = 0 } = {}) {
  const names = range(nodeCount).map((index) => `node-${index}`);
  const isDown = (name) => Number(name.slice(5)) >= nodeCount - down;
  const pool = { storage_pool_name: "fast", provider_kind: "LVM_THIN", total_capacity: 2 ** 30, reports: [] };
  return {
    ...empty(),
    nodes: names.map((name) => ({ metadata: { name }, status: ready(isDown(name) ? "Unknown" : "True") })),
    linstorNodes: names.map((name) => ({ name, type: "SATELLITE", flags: [], connection_status: "ONLINE" })),
    pools: names.map((node_name) => ({ ...pool, node_name, free_capacity: 2 ** 29 })),
    pvs: range(volumeCount).map((index) => pv(`v${index}`)),
    resources: range(volumeCount).flatMap((index) => {
      const [a, b] = [names[index % nodeCount], names[(index + 1) % nodeCount]];
      const state = isDown(b) ? "Outdated" : index < syncing ? "SyncTarget(46.86%)" : undefined;
      return [replica(`v${index}`, a, [b]), replica(`v${index}`, b, [a], state)];
    }),
  };
}
const shown = (report, width = 80, height = 23) => statusScreen(report, { width, colour: false }, height).lines;

test("a healthy cluster has no problem, and each pool has its bar", () => {
  const lines = shown(statusOf(cluster(3, 6)));
  expect(lines[0]).toBe("Healthy · 3/3 nodes up · 6/6 volumes healthy · LINSTOR 1.33.3");
  expect(lines.filter((line) => /Ready +4 +fast +lvm-thin +█████░░░░░ +50% +1Ti$/.test(line))).toHaveLength(3);
});

test("a failing LogicalVolume is a problem of its own only if no volume or claim speaks for it", () => {
  const failing = (name, annotations = {}) => ({
    ...{
      apiVersion: "topolvm.io/v1",
      metadata: { name, uid: name, annotations },
      spec: { name, nodeName: "node-0", size: GiB },
    },
    status: { code: 9, message: "this may be a restored object" },
  });
  const seen = { ...cluster(1, 0), pvs: [pv("used", "topolvm.io", UID)] };
  seen.logicalVolumes = [
    failing("restored"),
    failing("used", { "zea.piraeus.io/volume-id": UID }),
    failing("new", { "zea.piraeus.io/provisional-for": "db/data/1" }),
    { ...failing("sound"), status: {} },
  ];
  expect(statusOf(seen).problems.filter(({ kind }) => kind === "LogicalVolume")).toEqual([
    expect.objectContaining({ name: "restored", message: "this may be a restored object" }),
  ]);
});

test("1,000 nodes and 10,000 volumes fit one screen, trouble first, with a pointer to the rest", () => {
  const seen = cluster(1000, 10_000, { down: 40, syncing: 300 });
  seen.clusters[0].status.rollout = { phase: "Rolling", wave: 2, nodes: ["node-1"], remaining: 900 };
  const report = statusOf(seen);
  expect(report.volumes.states).toEqual({ Degraded: 400, Syncing: 300, Healthy: 9300 });
  for (const [width, height] of [
    [80, 23],
    [120, 39],
  ]) {
    const lines = shown(report, width, height);
    expect(lines.length).toBeLessThanOrEqual(height);
    expect(lines.filter((line) => line.length > width)).toEqual([]);
    expect(lines[2]).toMatch(/^✗ 40 nodes \(node-960, /);
    expect(lines.join("\n")).toMatch(/wave 2 restarts node-1.*all 1000 .*node-960 +NotReady.*zea status --all/s);
  }
  const all = statusScreen(report, { width: 80, colour: false }, undefined).lines;
  expect(all.filter((line) => line.includes("lvm-thin"))).toHaveLength(1000);
  expect(all.filter((line) => /Syncing .* 46% to node-/.test(line))).toHaveLength(300);
});

test("a satellite's message of several lines is not told again as the cluster's", () => {
  const seen = cluster(1, 0);
  const unready = (message, reason) => ({ conditions: [{ type: "Ready", status: "False", reason, message }] });
  seen.satellites = [{ metadata: { name: "node-0" }, status: unready("held:\n1. drain it") }];
  seen.clusters[0].status = unready("satellite node-0: held:\n1. drain it\nand 3 more", "SatelliteNotReady");
  expect(statusOf(seen).problems).toMatchObject([{ kind: "node", message: "held:\n1. drain it" }]);
});

test.each([
  [{ placementCount: "3" }, "has 2 of its 3 replicas"],
  [{ "linstor.csi.linbit.com/AutoPlace": "4" }, "has 2 of its 4 replicas"],
  [{ nodeList: "a b c", placementCount: "2" }, "has 2 of its 3 replicas"],
  [{ placementCount: "2" }, undefined],
  [{ placementCount: "1" }, undefined],
  [{}, undefined],
])("two healthy disks and a tie-breaker, in a class with %j: %s", (parameters, message) => {
  const seen = cluster(3, 1);
  seen.resources.push({ ...replica("v0", "node-2", ["node-0", "node-1"], "TieBreaker"), flags: ["DISKLESS"] });
  seen.pvs[0].spec.storageClassName = "safe";
  seen.storageClasses = [{ metadata: { name: "safe" }, provisioner: "linstor.csi.linbit.com", parameters }];
  expect(statusOf(seen).volumes.unhealthy).toMatchObject(message ? [{ state: "Degraded", message }] : []);
});

test("a class that was replaced by one with more replicas leaves its volumes healthy", () => {
  const seen = cluster(3, 1);
  for (const one of seen.resources) one.placeCount = 2;
  seen.pvs[0].spec.storageClassName = "safe";
  const parameters = { placementCount: "3" };
  seen.storageClasses = [{ metadata: { name: "safe" }, provisioner: "linstor.csi.linbit.com", parameters }];
  expect(statusOf(seen).volumes.unhealthy).toEqual([]);
});

test("replicas are counted against the resource group once the class is gone", () => {
  const seen = cluster(3, 1);
  for (const one of seen.resources) one.placeCount = 3;
  const message = "has 2 of its 3 replicas";
  expect(statusOf(seen).volumes.unhealthy).toMatchObject([{ state: "Degraded", message }]);
});

const deployment = (program, args, availableReplicas = 1) => ({
  ...{ kind: "Deployment", metadata: { name: `zea-${program}` }, status: { availableReplicas } },
  spec: { template: { spec: { containers: [{ command: ["zea", program], args }] } } },
});

test.each([
  ["uninstalled", [], [], false],
  ["stopped", [lease("piraeus-operator", 0, "")], [], false],
  ["frozen", [lease("piraeus-operator", 31)], [deployment("operator", ["--leader-elect"])], false],
  ["leading", [lease("piraeus-operator", 10)], [], true],
  ["without an election", [], [deployment("operator", [])], true],
  ["without an election or a pod", [], [deployment("operator", [], 0)], false],
])("an operator that is %s", (_, leases, deployments, runs) => {
  const { problems } = statusOf({ ...cluster(1, 0), leases, deployments });
  expect(problems).toMatchObject(runs ? [] : [{ severity: "error", name: "operator" }]);
});

test("local volumes are not healthy without their controller, or their node's program", () => {
  const annotations = { "zea.piraeus.io/topolvm.io": JSON.stringify({ classes: [] }) };
  const seen = { ...cluster(1, 0), pvs: [pv("v", "topolvm.io", UID)], leases: [lease("piraeus-operator")] };
  const spec = { nodeName: "node-0", size: "1Gi" };
  seen.logicalVolumes = [{ apiVersion: "topolvm.io/v1", metadata: { name: "v" }, spec, status: { volumeID: UID } }];
  expect(statusOf(seen).problems).toMatchObject([
    { message: "health unknown: node-0 does not report its local storage" },
  ]);
  seen.nodes[0].metadata.annotations = annotations;
  expect(statusOf(seen).problems).toMatchObject([{ severity: "error", name: "local-controller" }]);
});

const schedule = (status, { suspend = false, claimName = "elsewhere" } = {}) => {
  const pod = {
    containers: [{ command: ["zea", "backup", "create"] }],
    volumes: [{ persistentVolumeClaim: { claimName } }],
  };
  return {
    metadata: { name: "zea-backup", namespace: "db" },
    spec: { suspend, jobTemplate: { spec: { template: { spec: pod } } } },
    status,
  };
};
const ran = (hours, succeededHours = hours) => ({
  lastScheduleTime: ago(hours * HOUR + 5),
  lastSuccessfulTime: ago(succeededHours * HOUR),
});

test.each([
  ["never", [], undefined, /never saved.* zea backup create --to/],
  ["by hand last week", [], 7 * 24, /^$/],
  ["by hand long ago", [], 9 * 24, /last saved on \d{4}.* zea backup create/],
  ["by a schedule that has yet to run", [schedule({})], undefined, /never saved.* --from=cronjob\/zea-backup/],
  ["every night", [schedule(ran(20))], undefined, /^$/],
  ["right now", [schedule({ ...ran(1, 25), active: [{}] })], undefined, /^$/],
  ["by a run that hangs", [schedule({ ...ran(3, 27), active: [{}] })], undefined, /has not succeeded/],
  ["by a run that failed", [schedule(ran(1, 25))], 0, /has not succeeded/],
  ["by a schedule that starts no more", [schedule(ran(9 * 24))], undefined, /last saved/],
  ["by a suspended schedule", [schedule(ran(1), { suspend: true })], undefined, /suspended.* patch cronjob/],
  ["on a volume of Zea's", [schedule(ran(1), { claimName: "data-v0" })], undefined, /own volume db\/data-v0/],
])("the control state, saved %s", (_, cronJobs, hours, expected) => {
  const lastBackup = hours === undefined ? [] : [{ data: { createdAt: ago(hours * HOUR) } }];
  const { problems } = statusOf({ ...cluster(2, 1), cronJobs, lastBackup });
  expect(problems.map(({ message, command }) => `${message} ${command}`).join()).toMatch(expected);
  expect(statusOf({ ...cluster(2, 0), cronJobs, lastBackup }).problems).toEqual([]);
});

const FIREWALL = { initContainers: [{ name: "nfs-firewall" }] };
const ownPod = (component, labels, spec) => ({
  metadata: { name: component, namespace: "zea", labels: { "app.kubernetes.io/component": component, ...labels } },
  spec: { nodeName: "node-0", ...spec },
});
const olderPlugin = ({ ownPods }) => (ownPods[0] = ownPod("linstor-csi-node"));
const olderServer = ({ ownPods }) => (ownPods[1] = ownPod("linstor-csi-nfs-server"));
const nftFails = ({ ownPods }) =>
  (ownPods[0].status = { initContainerStatuses: [{ name: "nfs-firewall", ready: false, state: { running: {} } }] });
const patched = ({ daemonSets }) => (daemonSets[0].spec.template.spec = {});
const held = ({ clusters }) => clusters[0].status.conditions.push({ type: "ImagesHeld", status: "True" });
const meant = ({ clusters }) => (clusters[0].spec.nfsServer = { allowedCIDRs: ["0.0.0.0/0", "::/0"] });

test.each([
  ["a firewall everywhere", [], /^$/],
  ["an older plugin", [olderPlugin], /any pod can mount.* linstor-csi-node on node-0/],
  ["an older server", [olderServer], /any pod can mount.* linstor-csi-nfs-server on node-0/],
  ["nft failing on a node", [nftFails], /the NFS firewall on node-0 does not work/],
  ["nft failing, and no such volume", [nftFails, ({ pvs }) => (pvs[0].spec.accessModes = [])], /firewall on node-0/],
  ["a patch", [olderServer, patched], /any pod can mount.* remove the patch/],
  ["held images", [olderPlugin, olderServer, patched, held], /any pod can mount.*upgradeImages/],
  ["everybody let in on purpose", [olderServer, patched, meant], /^$/],
  ["only a block volume", [olderPlugin, ({ pvs }) => (pvs[0].spec.volumeMode = "Block")], /^$/],
])("who can mount a ReadWriteMany volume, with %s", (_, changes, expected) => {
  const seen = cluster(2, 1);
  seen.pvs[0].spec.accessModes = ["ReadWriteMany"];
  seen.ownPods = [
    ownPod("linstor-csi-node", { "zea.piraeus.io/nfs-firewall": "v1" }, FIREWALL),
    ownPod("linstor-csi-nfs-server", {}, FIREWALL),
  ];
  seen.daemonSets = [{ metadata: { name: "linstor-csi-nfs-server" }, spec: { template: { spec: FIREWALL } } }];
  for (const change of changes) change(seen);
  expect(
    statusOf(seen)
      .problems.map(({ message }) => message)
      .join(),
  ).toMatch(expected);
});

test.each([
  ["ReadWriteMany", true],
  ["ReadWriteOnce", false],
])("with a %s volume, the command reads Zea's pods and warns of one without the firewall: %s", async (mode, warns) => {
  const { clusters, pvs } = cluster(2, 1);
  pvs[0].spec.accessModes = [mode];
  const stored = { LinstorCluster: clusters, PersistentVolume: pvs, Pod: [ownPod("linstor-csi-nfs-server")] };
  const listed = [];
  const list = async ({ kind }) => listed.push(kind) && (stored[kind] ?? []);
  const client = { list, send: async () => ({ headers: {} }) };
  const { problems } = await readStatus({ client, namespace: "zea", linstor: async () => ({}) }, {});
  expect([listed.includes("Pod"), problems.some(({ reason }) => reason === "NfsUnprotected")]).toEqual([warns, warns]);
});

test("a taint with two effects is one problem", () => {
  const seen = cluster(1, 0);
  const key = "drbd.linbit.com/lost-quorum";
  seen.nodes[0].spec = { taints: ["NoSchedule", "PreferNoSchedule"].map((effect) => ({ key, effect })) };
  expect(statusOf(seen).problems).toMatchObject([{ name: "node-0", message: `tainted ${key}` }]);
});

test("an evacuation and held images are shown, and are no problem", () => {
  const seen = cluster(2, 0);
  seen.clusters[0].status.conditions.push({ type: "ImagesHeld", status: "True", reason: "TakenOver" });
  const removal = { phase: "Evacuating", moved: ["a"], remaining: [{}, {}] };
  seen.satellites = [{ metadata: { name: "node-1" }, status: { ...ready(), removal } }];
  expect(shown(statusOf(seen)).join("\n")).toMatch(/^Healthy.*node-1: Evacuating, 1 of 3 moved.*Images +held/s);
});

test("no text from the cluster reaches the terminal as a control character", () => {
  const texts = fc.string({ unit: fc.constantFrom("\x1b", "\x9b", "\r", "\n", " ", "a", "`") });
  const isTame = (text) => {
    const screen = new Screen({ width: 40, colour: false }).line(text).paragraph(text).command(text);
    return !/\p{Cc}/u.test(screen.table([{ title: text, shrink: 2 }], [[text]]).lines.join(""));
  };
  fc.assert(fc.property(texts, isTame), { seed: 1 });
});

test("a command in a message is never broken, and colour needs a terminal", () => {
  expect(wrap("then run `zea node lost a` now", 12)).toEqual(["then run", "`zea node lost a`", "now"]);
  const colours = [shapeOf({ isTTY: true }, {}), shapeOf({ isTTY: true }, { NO_COLOR: "1" }), shapeOf({}, {})];
  expect(colours.map(({ colour }) => colour)).toEqual([true, false, false]);
});

test("a suggested command goes to the cluster that was asked about", () => {
  const screen = new Screen({ width: 200, colour: false, connection: { context: "$& prod", token: "secret" } });
  screen.paragraph("first run `kubectl delete pv a`, not `rmmod drbd`");
  screen.command("kubectl exec a -- linstor node list", "").command("zea status --context='$& prod'", "");
  expect(screen.lines).toEqual([
    "first run `kubectl delete pv a --context='$& prod'`, not `rmmod drbd`",
    "kubectl exec a --context='$& prod' -- linstor node list",
    "zea status --context='$& prod'",
  ]);
});

test.for([
  ["zea node lost a", " --context=b --as-group=c --as-group=d --namespace=store --linstor-url=http://e"],
  ["zea why pvc a -n shop", " --context=b --as-group=c --as-group=d --zea-namespace=store --linstor-url=http://e"],
  ["kubectl delete pv a", " --context=b --as-group=c --as-group=d"],
  ["helm -n a get manifest a", " --kube-context=b"],
  ["zea migrate v1 -f", ""],
  ["--set local.useLegacy=true", ""],
])("`%s` repeats those of the user's flags that it takes, once", ([command, added]) => {
  const flags = { context: "b", asGroup: ["c", "d"], namespace: "store", linstorUrl: "http://e", token: "secret" };
  expect(commandForCluster(commandForCluster(command, flags), flags)).toBe(command + added);
});

test.for([
  [{ server: "https://me:p@ss@api:6443/k8s" }, " --server=https://api:6443/k8s"],
  [{ server: "me:pass@api" }, " --server=api"],
  [{ server: "https://api/a@b" }, " --server=https://api/a@b"],
  [{ linstorUrl: "http://a,http://me:pass@b" }, ""],
])("a suggested command repeats no password in an address: %j", ([flags, added]) => {
  expect(commandForCluster("zea status", flags)).toBe(`zea status${added}`);
});

test("with LINSTOR unseen, the headline takes no node for down and no volume for unhealthy", () => {
  const seen = { ...cluster(3, 6), linstorVersion: undefined, linstorNodes: undefined, resources: undefined };
  seen.satellites = seen.nodes;
  seen.unseen = [{ part: "resources", what: "replicas", cause: "failed", why: "silent" }];
  seen.nodes = seen.nodes.map(({ metadata }) => ({ metadata, status: ready() }));
  expect(shown(statusOf(seen))[0]).toBe("Health unknown · 3 nodes · 6 volumes");
  expect(shown(statusOf(seen))).toContainEqual(expect.stringMatching(/^node-0 +Unknown +\? /));
});

const NAME = `pvc-${UID}`;
const ID = UID.replaceAll("1", "a");
function withOrphan(kind) {
  const annotations = { "zea.piraeus.io/topolvm.io": JSON.stringify({ classes: [] }) };
  const seen = { ...empty(), nodes: [{ metadata: { name: "one", annotations }, status: ready() }] };
  if (kind === "replicated") {
    seen.definitions = [{ name: NAME, flags: [], props: {}, volume_definitions: [{ size_kib: 2 ** 20 }] }];
    seen.resources = [{ ...replica(NAME, "one", []), create_timestamp: 86_400_000 }];
  } else {
    const spec = { nodeName: "one", size: "1Gi" };
    seen.logicalVolumes = [
      { apiVersion: "topolvm.io/v1", metadata: { name: NAME, uid: ID }, spec, status: { volumeID: ID } },
    ];
  }
  return seen;
}
const verdict = (seen, name = NAME) => judge(name, candidatesIn(seen), seen).outcome;
const content = (fields) => ({ metadata: { name: "c" }, spec: { driver: "topolvm.io" }, ...fields });

test("a replicated orphan has its nodes, size and age", () => {
  const facts = { nodes: ["one"], sizeBytes: GiB, createdAt: "1970-01-02T00:00:00.000Z" };
  expect(findOrphans(withOrphan("replicated")).orphans).toMatchObject([facts]);
});

test.each([
  ["replicated", "stands for it", (s) => s.pvs.push(pv("other", undefined, `${NAME.toUpperCase()}/1`))],
  ["replicated", "being made for claim", (s) => s.claims.push({ metadata: { uid: UID } })],
  ["replicated", "names it", (s) => s.claims.push({ metadata: {}, spec: { volumeName: NAME } })],
  ["replicated", "attached", (s) => s.attachments.push({ spec: { source: { persistentVolumeName: NAME } } })],
  ["replicated", "has snapshots", (s) => s.linstorSnapshots.push({ name: "s", resource_name: NAME })],
  ["replicated", "offline", (s) => delete s.resources[0].state],
  ["replicated", "another cluster", (s) => (s.clusters[0].spec.externalController = { url: "far" })],
  ["replicated", "stands for it", (s) => s.pvs.push(pv("other", "second.linstor.example.com", NAME))],
  ["replicated", "none of this cluster's volumes", (s) => s.pvs.push(pv("other"))],
  ["replicated", "none of its nodes", (s) => (s.nodes[0].metadata.name = "elsewhere")],
  ["replicated", "does not answer", (s) => (s.resources[0].late = true)],
  ["replicated", "busy", (s) => s.definitions[0].flags.push("CLONING")],
  ["local", "stands for it", (s) => s.pvs.push(pv("other", "topolvm.cybozu.com", ID))],
  ["local", "stands for it", (s) => s.snapshotContents.push(content({ status: { snapshotHandle: ID } }))],
  ["local", "in use on one", (s) => (s.nodes[0].status.volumesInUse = [`kubernetes.io/csi/topolvm.io^${ID}`])],
  ["local", "not ready", (s) => (s.nodes[0].status = ready("Unknown"))],
  ["local", "being made", (s) => delete s.logicalVolumes[0].status],
  [
    "local",
    "unfinished copy",
    (s) =>
      s.logicalVolumes.push({
        ...s.logicalVolumes[0],
        metadata: { name: "copy", uid: "u" },
        spec: { source: NAME },
        status: {},
      }),
  ],
])("a %s volume is refused: %s", (kind, reason, change) => {
  const seen = withOrphan(kind);
  expect(verdict(seen).result).toBe("Reclaimable");
  change(seen);
  expect(verdict(seen)).toMatchObject({ result: "Refused", message: expect.stringContaining(reason) });
});

test("a resource that Kubernetes did not make is refused", () => {
  const seen = withOrphan("replicated");
  seen.definitions[0].name = "linstor_db";
  expect(verdict(seen, "linstor_db").message).toContain("Kubernetes did not make it");
});

test("an orphan is refused if any part that bears on it was not seen", () => {
  const allowedWithout = (kind) =>
    ORPHAN_PARTS.filter((part) => {
      const seen = { ...withOrphan(kind), [part]: undefined, unseen: [{ part, what: part }] };
      return verdict(seen).result === "Reclaimable";
    });
  expect(allowedWithout("replicated")).toEqual(["logicalVolumes"]);
  expect(allowedWithout("local")).toEqual(["clusters", "definitions", "resources", "linstorSnapshots"]);
});
