// The real controller, command, mover and restic, on real local block volumes in files. Pods are simulated.
import { mkdirSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, beforeEach, expect, test } from "vitest";
import { BACKUP_TARGETS, BACKUPS, RESTORES, SCHEDULES, SNAPSHOT_CONTENTS, SNAPSHOTS } from "../../src/cluster/kinds.ts";
import { kinds } from "../../src/kube/resources.ts";
import { NAMESPACE, until, useLocal } from "../local/support.ts";
import { zea } from "../support/programs.ts";
import { fileOf, runMoverPods } from "./mover-pods.ts";
import { setUpProtect } from "./support.ts";

const logs = new Map();
const local = useLocal({ streams: { logs: ({ name }) => logs.get(name) ?? "" } });
let [daemons, protect, controller, movers, store] = [[]];
const succeeded = { code: 0, stderr: "" };

const object = (kind, namespace, name, spec) => ({
  apiVersion: SCHEDULES.apiVersion,
  kind,
  metadata: { name, namespace },
  spec,
});
const secret = (namespace, key) => ({
  ...{ apiVersion: "v1", kind: "Secret", metadata: { name: "keys", namespace } },
  ...{ type: "zea.piraeus.io/backup", stringData: { RESTIC_PASSWORD: key } },
});
const claim = (namespace, name, more = {}) => ({
  ...{ apiVersion: "v1", kind: "PersistentVolumeClaim", metadata: { name, namespace } },
  spec: {
    storageClassName: "local",
    volumeMode: "Block",
    accessModes: ["ReadWriteOnce"],
    resources: { requests: { storage: "8Mi" } },
    ...more,
  },
});
const asking = (name) => ({ dataSourceRef: { apiGroup: "zea.piraeus.io", kind: "VolumeRestore", name } });
const as = (user, ...args) => zea([...args, `--kubeconfig=${local.kubeconfig}`, `--as=${user}`]);
const poll = (read) => expect.poll(read, { interval: 200 });
const backups = () => local.client.list(BACKUPS, { namespace: "shop" });
const phases = async () => (await backups()).map(({ status }) => status?.phase);
const readyOf = async (resource, namespace, name) =>
  (await local.client.get(resource, { name, namespace })).status?.conditions[0];
const untilReason = (resource, namespace, name, reason) =>
  poll(() => readyOf(resource, namespace, name)).toMatchObject({ reason });
const head = async (namespace, name) =>
  readFileSync(await fileOf(local, "a", { name, namespace }), "latin1").slice(0, 3);

async function restart() {
  await controller?.stop("SIGKILL");
  controller = await protect.start(["--leader-elect=false", "--image=zea"]);
}
async function run(text) {
  writeFileSync(await fileOf(local, "a", { name: "db", namespace: "shop" }), text, { flag: "r+" });
  expect(await as("shop", "schedules", "run", "shop/nightly")).toMatchObject(succeeded);
}
/** Nothing is left that was made for a mover, and the node holds just the teams' volumes and snapshots. */
function untilClean() {
  const scope = { labelSelector: "app.kubernetes.io/component=zea-mover" };
  const { Pod, Secret, ConfigMap, PersistentVolumeClaim: Claim } = kinds;
  return poll(async () => {
    const left = await Promise.all(
      [Pod, Secret, ConfigMap, Claim, SNAPSHOTS, SNAPSHOT_CONTENTS].map((kind) => local.client.list(kind, scope)),
    );
    const owned = [
      ...(await local.client.list(Claim)).filter(({ spec }) => spec.volumeName),
      ...(await local.client.list(SNAPSHOTS)),
    ];
    return [left.flat().map(({ kind }) => kind), new Set(local.onDisk("a")).size - owned.length];
  }).toEqual([[], 0]);
}

beforeAll(async () => {
  ({ protect, daemons } = await setUpProtect(local));
  movers = await runMoverPods(local, "a", logs);
  store = join(local.folder, "store");
  mkdirSync(store);
  const apiGroup = "rbac.authorization.k8s.io";
  const team = (namespace, ...others) => [
    { apiVersion: "v1", kind: "Namespace", metadata: { name: namespace } },
    {
      ...{ apiVersion: `${apiGroup}/v1`, kind: "RoleBinding", metadata: { name: "team", namespace } },
      roleRef: { apiGroup, kind: "ClusterRole", name: "edit" },
      subjects: [namespace, ...others].map((name) => ({ apiGroup, kind: "User", name })),
    },
  ];
  // Its scratch volumes have to go even so.
  await local.storageClass("local", { volumeBindingMode: "Immediate", reclaimPolicy: "Retain" });
  await local.apply(
    ...[...team("shop", "both"), ...team("lab", "both"), secret("shop", "open sesame"), claim("shop", "db")],
    object("BackupStore", undefined, "nas", { hostPath: store, namespaces: ["shop"] }),
    object("BackupTarget", "shop", "nas", { storeName: "nas", secretName: "keys" }),
    object("VolumeSchedule", "shop", "nightly", {
      schedule: `0 0 1 ${((new Date().getUTCMonth() + 6) % 12) + 1} *`,
      keep: { last: 1 },
      backup: { targetName: "nas", keep: { last: 1 }, testEveryDays: 7 },
    }),
  );
  await restart();
  await until(async () => (await readyOf(SCHEDULES, "shop", "nightly")).reason === "Scheduled");
});
beforeEach(({ onTestFailed }) =>
  onTestFailed(async () => {
    const all =
      "backuptargets,volumebackups,volumerestores,volumeschedules,volumesnapshots,persistentvolumeclaims,persistentvolumes,pods";
    console.error(
      await local.kubectl("get", all, "--all-namespaces", "--output=custom-columns=:kind,:metadata.name,:status"),
    );
    console.error(controller.log().slice(-3000));
  }),
);
afterAll(() => Promise.all([controller, ...daemons].map((one) => one?.stop())));

test("a backup is not good before it is whole, outlives kills of its mover and the controller, and is tested", async () => {
  const fates = ["die", "hang"];
  movers.intercept = (job) => job.do === "backup" && fates.shift();
  await run("one");
  await poll(async () => [fates, await phases()]).toEqual([[], ["Running"]]);
  expect(await as("shop", "volumes", "restore", "shop/db", "--to=early", "--from=backups")).toMatchObject({
    code: 1,
    stderr: expect.stringContaining("nothing to restore"),
  });
  await controller.stop("SIGKILL");
  await local.kubectl("delete", "pods", `--namespace=${NAMESPACE}`, "--field-selector=status.phase=Running");
  await restart();
  const status = async () => (await local.client.get(SCHEDULES, { name: "nightly", namespace: "shop" })).status.backup;
  await poll(status).toEqual({ lastSuccessfulTime: expect.any(String), lastTestTime: expect.any(String) });
  expect([movers.begun, readdirSync(store)]).toEqual([["list", "backup", "backup", "backup", "restore"], ["shop"]]);
  await untilClean();
});

test("another namespace gets the data only through somebody with rights in both", async () => {
  const restore = (user, ...flags) => as(user, "volumes", "restore", "shop/db", "--into=lab", "--timeout=2m", ...flags);
  const refused = { code: 1, stderr: expect.stringContaining("forbidden") };
  expect(await Promise.all([restore("shop"), restore("lab")])).toMatchObject([refused, refused]);
  expect(
    (await local.tryKubectl(["auth", "can-i", "create", "backupstores", "--as=lab", "--namespace=lab"])).stdout,
  ).toBe("no\n");
  const backupName = (await backups())[0].metadata.name;
  await local.apply(
    ...[secret("lab", "open sesame"), claim("lab", "mine", asking("same"))],
    object("BackupTarget", "lab", "nas", { storeName: "nas", secretName: "keys" }),
    object("VolumeRestore", "lab", "same", { backupName, into: { claimName: "mine" } }),
    object("VolumeRestore", "shop", "same", { backupName, into: { claimName: "mine", namespace: "lab" } }),
  );
  await untilReason(BACKUP_TARGETS, "lab", "nas", "StoreNotOffered");
  await untilReason(RESTORES, "lab", "same", "SourceNotReady");
  await untilReason(RESTORES, "shop", "same", "RestoreClaimAwaited");
  await local.client.delete(RESTORES, { name: "same", namespace: "shop" });
  await local.client.delete(kinds.PersistentVolumeClaim, { name: "mine", namespace: "lab" });

  expect(await Promise.all([restore("both", "--from=backups"), restore("both", "--to=copied")])).toMatchObject([
    succeeded,
    succeeded,
  ]);
  expect([await head("lab", "db"), await head("lab", "copied"), movers.begun.slice(-2).sort()]).toEqual([
    "one",
    "one",
    ["copy", "restore"],
  ]);
  await untilClean();
  const volumes = await local.client.list(kinds.PersistentVolume);
  expect(volumes.map(({ spec }) => spec.persistentVolumeReclaimPolicy)).toEqual(["Retain", "Retain", "Retain"]);
});

test("a mover that keeps dying fails the schedule, and only a good backup pushes out the old one", async () => {
  movers.intercept = (job) => job.do === "backup" && "die";
  await run("bad");
  await untilReason(SCHEDULES, "shop", "nightly", "MoverFailed");
  expect(await phases()).toEqual(["Complete", "Failed"]);
  movers.intercept = () => undefined;
  await run("two");
  await poll(phases).toEqual(["Complete"]);
  await untilReason(SCHEDULES, "shop", "nightly", "Scheduled");
  expect(readdirSync(join(store, "shop/snapshots"))).toEqual([(await backups())[0].status.resticSnapshot]);
  await untilClean();
});

test("with its objects gone, a backup is found again by the right key, and restored", async () => {
  const [{ metadata }] = await backups();
  await local.kubectl(
    "delete",
    "volumeschedules,volumebackups,volumerestores,backuptargets,volumesnapshots",
    "--all",
    "--namespace=shop",
  );
  await local.apply(
    secret("shop", "a guess"),
    object("BackupTarget", "shop", "again", { storeName: "nas", secretName: "keys", readOnly: true }),
  );
  await untilReason(BACKUP_TARGETS, "shop", "again", "WrongKey");
  await local.apply(secret("shop", "open sesame"));
  await untilReason(BACKUP_TARGETS, "shop", "again", "Opened");
  expect(await backups()).toMatchObject([{ metadata: { name: metadata.name }, spec: { id: metadata.uid } }]);

  // One that is called off leaves nothing, and the same command begins it again.
  const restore = (...flags) => as("shop", "volumes", "restore", "shop/db", "--to=back", ...flags);
  movers.intercept = () => "hang";
  await restore("--no-wait");
  await until(async () => (await local.client.list(RESTORES, { namespace: "shop" }))[0].status.phase === "Running");
  await local.kubectl("delete", "volumerestores", "--all", "--namespace=shop");
  await untilClean();
  movers.intercept = () => undefined;
  expect(await restore("--timeout=2m")).toMatchObject(succeeded);
  expect(await head("shop", "back")).toBe("two");
  await untilClean();
});

test("an existing volume that Kubernetes offers for the scratch claim is neither written nor deleted", async () => {
  const backupName = (await backups())[0].metadata.name;
  const { storageClassName, volumeMode, accessModes } = claim().spec;
  // The selector keeps the team's own claim from taking it.
  await local.apply(claim("shop", "unlucky", { ...asking("unlucky"), selector: { matchLabels: { none: "such" } } }), {
    ...{ apiVersion: "v1", kind: "PersistentVolume", metadata: { name: "somebodys" } },
    spec: {
      storageClassName,
      volumeMode,
      accessModes,
      capacity: { storage: "8Mi" },
      persistentVolumeReclaimPolicy: "Delete",
      csi: { driver: "other", volumeHandle: "x" },
    },
  });
  const volume = () => local.client.get(kinds.PersistentVolume, { name: "somebodys" });
  await until(async () => (await volume()).status.phase === "Available");
  const begun = movers.begun.length;
  await local.apply(object("VolumeRestore", "shop", "unlucky", { backupName, into: { claimName: "unlucky" } }));
  await untilReason(RESTORES, "shop", "unlucky", "MoverFailed");
  await untilClean();
  expect([movers.begun.length, (await volume()).spec.persistentVolumeReclaimPolicy]).toEqual([begun, "Retain"]);
});
