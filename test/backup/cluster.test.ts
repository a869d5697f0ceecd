// One story on real etcd, API server, controller manager and S3: a cluster is backed up, lost, and built again.

import { createHash, randomBytes } from "node:crypto";
import { once } from "node:events";
import { mkdirSync, mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { connect, createServer } from "node:net";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { Decrypter } from "age-encryption";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { crds, protectCrds } from "../../src/api/crds.ts";
import { LOCAL_DRIVERS } from "../../src/api/local-names.ts";
import { logicalVolumeCrd, VOLUME_ANNOTATION } from "../../src/api/logical-volume.ts";
import { capture } from "../../src/backup/capture.ts";
import { LOCK_NAME, lockFor } from "../../src/backup/database.ts";
import { pack, unpack } from "../../src/backup/format.ts";
import { CONTENT, resourceFor, rowsOf } from "../../src/backup/kinds.ts";
import { planRestore } from "../../src/backup/plan.ts";
import { POLICY } from "../../src/backup/prepare.ts";
import { restore } from "../../src/backup/restore.ts";
import { describeUnready } from "../../src/decide/pods.ts";
import { backupAccount } from "../../src/install/backup-account.ts";
import { KubeClient, unlessAbsent } from "../../src/kube/client.ts";
import { kubeconfigAccess } from "../../src/kube/kubeconfig.ts";
import { kinds, pathOf } from "../../src/kube/resources.ts";
import { DATABASE_GROUP } from "../../src/render/names.ts";
import { systemClock as clock } from "../../src/runtime/clock.ts";
import { createLogger } from "../../src/runtime/log.ts";
import { output, run } from "../../src/runtime/subprocess.ts";
import { installDriver } from "../../src/sandbox/machine/driver.ts";
import { render } from "../render/fixtures.ts";
import { binaries, startTestControlPlane, until, useResource } from "../support/control-plane.ts";
import { program, zea } from "../support/programs.ts";
import { startS3 } from "../support/s3.ts";
import { sized } from "../support/size.ts";
import * as state from "./state.ts";

const { NAMESPACE, LINSTOR, SNAPSHOTS, object, row, tables } = state;
const s3 = useResource(startS3);
const folder = mkdtempSync(join(tmpdir(), "zea backup "));
const keyFile = join(folder, "key");
const disk = join(folder, "disk");
const identity = ["--identity-file", keyFile];
const made = {
  small: "",
  large: "",
  plain: join(folder, "plain.zeabackup"),
  incomplete: join(folder, "incomplete.zeabackup"),
  recipient: "",
  image: "",
};
let plane;
let client;
let kubeconfig;
let driver;

const backup = (args, env = {}) => zea(["backup", ...args], { env: { ...s3.env, KUBECONFIG: kubeconfig, ...env } });
const create = (to, ...more) => backup(["create", "--to", to, "-n", NAMESPACE, ...more]);
const saved = ({ stdout, stderr }) => /^Saved (.*\.zeabackup):/.exec(stdout)?.[1] ?? expect.fail(stderr);
const listed = async (from) => JSON.parse((await backup(["list", "--from", from, "-o", "json"])).stdout);
const download = async (url) =>
  Buffer.from(await (await s3.call(url.slice(5).split("/").map(encodeURIComponent).join("/"))).arrayBuffer());
const tableOf = (kind) => rowsOf(tables.find(({ spec }) => spec.names.kind === kind));
const post = (one) =>
  client.json({
    method: "POST",
    path: pathOf(resourceFor(one) ?? tableOf(one.kind), { namespace: one.metadata.namespace }),
    body: one,
  });
const read = (one) => client.get(resourceFor(one), one.metadata);
const database = async () =>
  (await Promise.all(tables.map((table) => unlessAbsent(client.list(rowsOf(table)))))).flatMap((all) => all ?? []);
const contentOf = (all) =>
  all.map(({ kind, metadata, spec }) => JSON.stringify([kind, metadata.name, spec], sorted)).sort();
const sorted = (_, value) => (value?.constructor === Object ? Object.fromEntries(Object.entries(value).sort()) : value);
const digestOf = (all) => createHash("sha256").update(contentOf(all).join()).digest("hex");
const megabytes = sized(10, 50);
const files = [];
/** Rows of 1 MB, of which `random` bytes cannot be compressed. */
async function addFiles(count, random) {
  for (let left = count; left > 0; left--) {
    const content = randomBytes(random).toString("base64").padEnd(1e6, "A");
    files.push(row("Files", `file-${files.length}`, { content }));
    await post(files.at(-1));
  }
}

/** The real local-node and local-controller, on a disk that outlasts the control plane. */
async function startDriver() {
  const context = { client, log: createLogger("error"), signal: new AbortController().signal };
  driver = await installDriver({ ...context, plane, namespace: NAMESPACE, dist: dirname(program("zea")) });
  const status = { conditions: [{ type: "Ready", status: "True" }] };
  await client.create(object("v1", "Node", "real", { status }));
  mkdirSync(disk, { recursive: true });
  const files = { name: "files", type: "file", default: true, file: { directory: disk, "size-gb": 1 } };
  await Promise.all([
    driver.startNode("real", { "device-classes": [files] }),
    driver.startController({ args: ["--leader-election=false"] }),
  ]);
}
const images = () => readdirSync(disk).filter((name) => name.endsWith(".img"));
const realClaim = state.claim("real", { annotations: { "volume.kubernetes.io/selected-node": "real" } });
realClaim.spec = { ...realClaim.spec, storageClassName: "local", resources: { requests: { storage: "8Mi" } } };

async function define(definitions) {
  for (const definition of definitions) await client.create(definition);
  for (const definition of definitions) await until(() => client.serves(rowsOf(definition)));
}

async function newCluster() {
  await driver?.stop();
  client?.close();
  await plane?.stop();
  const controllers =
    "persistentvolume-binder,pvc-protection,pv-protection,garbagecollector,serviceaccount,resourcequota";
  plane = await startTestControlPlane({ controllerManager: { controllers, "pvclaimbinder-sync-period": "1s" } });
  client = new KubeClient(await kubeconfigAccess(plane.kubeconfig), { timeoutMs: 200_000 });
  kubeconfig = plane.kubeconfig;
}

const installZea = () =>
  define([
    ...crds().filter(({ spec }) => spec.group === "piraeus.io"),
    ...LOCAL_DRIVERS.map(logicalVolumeCrd),
    ...state.snapshotCrds,
    ...protectCrds(),
  ]);

afterAll(async () => {
  await driver?.stop();
  client?.close();
  await plane?.stop();
  rmSync(folder, { recursive: true });
});

const cluster = object("piraeus.io/v1", "LinstorCluster", "main", { spec: { linstorPassphraseSecret: "passphrase" } });
const passphrase = object("v1", "Secret", `${NAMESPACE}/passphrase`, {
  data: { MASTER_PASSPHRASE: "b3BlbiBzZXNhbWU=" },
});
const protection = Object.entries({
  "BackupStore nas": { hostPath: "/mnt/nas", namespaces: ["shop"] },
  "BackupTarget shop/nas": { storeName: "nas", secretName: "unrelated" },
  "VolumeSchedule shop/nightly": { schedule: "@daily", keep: { last: 7 } },
}).map(([label, spec]) => object("zea.piraeus.io/v1", ...label.split(" "), { spec }));
const claims = { db: LINSTOR, cache: "topolvm.io", legacy: "topolvm.cybozu.com" };
const rendered = render({}, [], { namespace: NAMESPACE });

describe("a cluster in use", () => {
  beforeAll(async () => {
    await newCluster();
    await Promise.all([installZea(), define(tables)]);
    for (const name of [NAMESPACE, "shop", "other"]) await post(object("v1", "Namespace", name));
    const ownerReferences = [
      { apiVersion: cluster.apiVersion, kind: cluster.kind, name: "main", uid: (await post(cluster)).metadata.uid },
    ];
    const controller = rendered.objects.filter(({ metadata }) => /^linstor-controller/.test(metadata.name));
    for (const one of [...backupAccount(NAMESPACE), ...controller])
      await client.create(controller.includes(one) ? { ...one, metadata: { ...one.metadata, ownerReferences } } : one);
    const { uid } = (await post(object("v1", "ConfigMap", "shop/owner"))).metadata;
    for (const [name, driver] of Object.entries({ ...claims, foreign: "disks.example.com" })) {
      const claim = await post(
        state.claim(name, { ownerReferences: [{ apiVersion: "v1", kind: "ConfigMap", name: "owner", uid }] }),
      );
      await post(state.volume(name, driver, claim.metadata.uid));
      if (!LOCAL_DRIVERS.includes(driver)) continue;
      const local = await post(state.logicalVolume(driver, `pvc-${name}`, { finalizers: [`${driver}/logicalvolume`] }));
      await client.replace({ ...local, status: { volumeID: `handle-${name}` } }, { subresource: "status" });
    }
    const snapshot = await post(
      object(SNAPSHOTS, "VolumeSnapshot", "shop/night", { spec: { source: { persistentVolumeClaimName: "db" } } }),
    );
    const volumeSnapshotRef = { namespace: "shop", name: "night", uid: snapshot.metadata.uid };
    const spec = {
      driver: LINSTOR,
      deletionPolicy: "Delete",
      source: { volumeHandle: "handle-db" },
      volumeSnapshotRef,
    };
    const parameters = {
      "csi.storage.k8s.io/snapshotter-secret-name": "keys",
      "csi.storage.k8s.io/snapshotter-secret-namespace": "other",
    };
    for (const one of [
      ...state.rows,
      ...protection,
      passphrase,
      object("v1", "Secret", `${NAMESPACE}/unrelated`),
      object("v1", "ConfigMap", `${NAMESPACE}/piraeus-operator-image-config`),
      object("v1", "ConfigMap", `${NAMESPACE}/zea-take-over`),
      object("storage.k8s.io/v1", "StorageClass", "fast", { provisioner: LINSTOR }),
      object("storage.k8s.io/v1", "StorageClass", "foreign", { provisioner: "disks.example.com" }),
      object(SNAPSHOTS, "VolumeSnapshotClass", "s3", { driver: LINSTOR, parameters }),
      object(SNAPSHOTS, "VolumeSnapshotContent", "content", { spec, status: { snapshotHandle: "snap-1" } }),
    ])
      await post(one);
    await until(async () =>
      (await client.list(kinds.PersistentVolumeClaim)).every(({ status }) => status.phase === "Bound"),
    );
    kubeconfig = (await plane.account(NAMESPACE, "zea-backup")).kubeconfig;
    made.recipient = (await backup(["keygen", "--to", keyFile])).stdout.trim();
  });

  test("its own account saves Zea's objects and no others to S3, encrypted and over TLS", async () => {
    const tls = ["--s3-endpoint", s3.secureEndpoint, "--s3-ca-file", s3.caFile];
    const result = await create("s3://backups/my site+1/é", "--recipient", made.recipient, ...tls);
    made.small = saved(result);
    expect(result.stderr).toBe("warning: Secret other/keys is left out: it may not be read by this account\n");
    const file = await download(made.small);
    await expect(unpack(file)).rejects.toThrow("it is encrypted");
    const { objects } = await unpack(file, key());
    const others = objects.filter((one) => resourceFor(one));
    expect(others.map(({ kind, metadata }) => `${kind} ${metadata.name}`).sort()).toEqual([
      ...["BackupStore nas", "BackupTarget nas"],
      "ConfigMap piraeus-operator-image-config",
      "ConfigMap zea-take-over",
      "LinstorCluster main",
      ...["LogicalVolume pvc-cache", "LogicalVolume pvc-legacy", "Namespace shop", "Namespace storage"],
      ...["cache", "db", "legacy"].map((name) => `PersistentVolume pvc-${name}`),
      ...["cache", "db", "legacy"].map((name) => `PersistentVolumeClaim ${name}`),
      ...[
        "Secret passphrase",
        "StorageClass fast",
        "VolumeSchedule nightly",
        "VolumeSnapshot night",
        "VolumeSnapshotClass s3",
        "VolumeSnapshotContent content",
      ],
    ]);
    // What a backup by kubectl would have held.
    expect((await plane.get(`layerdrbdresourcedefinitions.${DATABASE_GROUP}`, "pvc-db")).spec).toEqual({});
    expect(contentOf(objects.filter((one) => one.apiVersion.startsWith(DATABASE_GROUP)))).toEqual(
      contentOf(state.rows),
    );
  });

  test("without a key no secret is saved, and a warning names each", async () => {
    const { stderr } = await create(made.plain);
    expect(stderr).toMatch(
      /not encrypted.*Secret storage\/passphrase.*RemoteSpdk\/UserPassword.*DRBD's shared secrets/,
    );
    const text = JSON.stringify((await unpack(readFileSync(made.plain))).objects);
    for (const secret of [state.DRBD_SECRET, "spdk-password", passphrase.data.MASTER_PASSPHRASE])
      expect(text).not.toContain(secret);
    expect(text).toMatch(/encrypted\/masterkey.*KeyPasswd/);
    expect(await create(made.plain)).toMatchObject({ code: 1, stderr: expect.stringContaining("never overwritten") });
  });

  test("a backup shows one moment, whatever is written while it reads, and waits for a transaction to end", async () => {
    await post(row("Rollback", "rollback-0", { rollback_map: {}, delete_map: {} }));
    const names = [];
    const busy = new KubeClient(client.transport);
    busy.json = async (request) => {
      const answer = await client.json(request);
      if (/\/rollback$/.test(request.path)) await client.delete(tableOf("Rollback"), { name: "rollback-0" });
      if (/\/linstorversion$/.test(request.path))
        names.push((await post(state.property("late", "Aux/late", "1"))).metadata.name);
      return answer;
    };
    const captured = await capture(busy, { namespace: NAMESPACE, withSecrets: true, clock });
    const { objects } = await unpack(await pack(captured.about, captured.objects));
    expect(names).toEqual(["late"]);
    expect(contentOf(objects.filter((one) => one.apiVersion.startsWith(DATABASE_GROUP)))).toEqual(
      contentOf(state.rows),
    );
    await client.delete(tableOf("PropsContainers"), { name: "late" });
  });

  test("a database in SQL makes the backup incomplete, and its password is not shown", async () => {
    const target = { name: "linstor-controller-config", namespace: NAMESPACE };
    const data = { "linstor.toml": '[db]\nconnection_url = "jdbc:postgresql://db/linstor?password=hunter2"' };
    await client.patch(kinds.ConfigMap, target, "merge", { data });
    const { about, objects } = await capture(client, { namespace: NAMESPACE, withSecrets: false, clock });
    expect(about.incomplete).toEqual([{ reason: "NoDatabase", message: expect.stringContaining("jdbc:postgresql.") }]);
    expect(await create(made.incomplete)).toMatchObject({ code: 4, stderr: expect.stringContaining("incomplete") });
    expect(await listed(made.incomplete)).toMatchObject([{ state: "incomplete" }]);
    expect(await backup(["verify", "--from", made.incomplete])).toMatchObject({ code: 4 });
    expect(await create(join(folder, "accepted.zeabackup"), "--skip-database")).toMatchObject({ code: 0 });
    expect(JSON.stringify(await unpack(await pack(about, objects)))).not.toContain("hunter2");
    await client.patch(kinds.ConfigMap, target, "merge", { data: rendered.get("ConfigMap", target.name).data });
  });

  test("a database that knows none of the volumes is as good as none", async () => {
    await client.delete(tableOf("VolumeDefinitions"), { name: "pvc-db" });
    const { about } = await capture(client, { namespace: NAMESPACE, withSecrets: false, clock });
    await post(state.rows.find(({ kind }) => kind === "VolumeDefinitions"));
    expect(about.incomplete).toMatchObject([{ reason: "NoDatabase" }]);
  });

  test("encrypted volumes without the passphrase make the backup incomplete", async () => {
    const table = state.table("LayerLuksVolumes");
    await define([table]);
    await client.json({ method: "POST", path: pathOf(rowsOf(table), {}), body: row("LayerLuksVolumes", "one", {}) });
    const gaps = async (withSecrets) =>
      (await capture(client, { namespace: NAMESPACE, withSecrets, clock })).about.incomplete;
    expect([await gaps(false), await gaps(true)]).toMatchObject([[{ reason: "NoPassphrase" }], []]);
    await client.delete(kinds.CustomResourceDefinition, table.metadata);
    await until(async () => !(await client.get(kinds.CustomResourceDefinition, table.metadata)));
  });

  test("--keep removes the oldest good backup, and nothing that is damaged or not its own", async () => {
    const first = saved(await create("s3://backups/daily"));
    const damaged = first.replace(/zea-\d{4}/, "zea-9999");
    await s3.call(damaged.slice(5), { method: "PUT", body: readFileSync(made.plain).subarray(0, -1) });
    for (const name of ["before-upgrade.zeabackup", "notes.txt"])
      await s3.call(`backups/daily/${name}`, { method: "PUT", body: readFileSync(made.plain) });
    const second = saved(await create("s3://backups/daily", "--keep", "2"));
    const result = await create("s3://backups/daily/", "--keep", "2");
    expect(result.stdout).toContain(`Removed ${first}.`);
    const states = Object.fromEntries(
      (await listed("s3://backups/daily")).map(({ location, state }) => [location, state]),
    );
    expect(states).toEqual({
      [second]: "good",
      [saved(result)]: "good",
      [damaged]: "bad",
      "s3://backups/daily/before-upgrade.zeabackup": "good",
    });
    expect((await s3.call("backups/daily/notes.txt")).ok).toBe(true);
  });

  test("wrong keys and a missing bucket are named, and the keys are not shown", async () => {
    const wrong = await backup(["list", "--from", "s3://backups"], { AWS_SECRET_ACCESS_KEY: "not-the-key" });
    expect(wrong).toMatchObject({
      code: 1,
      stderr: expect.stringMatching(/403 SignatureDoesNotMatch.*check the keys/),
    });
    expect(wrong.stderr).not.toContain("not-the-key");
    expect((await backup(["list", "--from", "s3://absent"])).stderr).toMatch(/404 NoSuchBucket/);
  });

  describe("before a migration of a 5 MiB database", () => {
    const [work, status, script] = ["migration", "status", "backup.sh"].map((name) => join(folder, name));
    const name = "linstor-backup-for-pod";
    const secrets = async () =>
      (await client.list(kinds.Secret, { namespace: NAMESPACE })).filter(({ type }) => type.startsWith("piraeus"));
    let env;
    // `true` and `false` stand in for LINSTOR's tool that says whether all migrations are applied.
    const preStart = (applied) => run(script, [String(applied), work, status, work], { env });

    beforeAll(async () => {
      await addFiles(1, 750_000);
      mkdirSync(work);
      const { initContainers, volumes } = rendered.get("Deployment", "linstor-controller").spec.template.spec;
      const hook = initContainers[0].volumeMounts.find(({ mountPath }) => mountPath === "/usr/bin/pre-start.sh");
      const { configMap } = volumes.find(({ name }) => name === hook.name);
      writeFileSync(script, rendered.get("ConfigMap", configMap.name).data[hook.subPath], {
        mode: configMap.defaultMode,
      });
      writeFileSync(
        join(work, "linstor.toml"),
        rendered.get("ConfigMap", "linstor-controller-config").data["linstor.toml"],
      );
      const account = await plane.account(NAMESPACE, "linstor-controller");
      env = {
        PATH: `${dirname(binaries.kubectl)}:${process.env.PATH}`,
        HOME: work,
        KUBECONFIG: account.kubeconfig,
        BACKUP_NAME: name,
      };
      await output(binaries.kubectl, ["config", "set-context", "--current", `--namespace=${NAMESPACE}`], { env });
    });

    test("no backup is taken if no migration is due", async () => {
      expect((await preStart(true)).code).toBe(0);
      expect(await secrets()).toEqual([]);
    });

    test("if a part cannot be stored, the pod stops with a reason for the cluster's status", async () => {
      const quota = object("v1", "ResourceQuota", `${NAMESPACE}/few`, { spec: { hard: { secrets: "3" } } });
      await client.create(quota);
      await until(async () => (await plane.get("resourcequota", "few", "-n", NAMESPACE)).status.used.secrets);
      const { code: exitCode } = await preStart(false);
      const terminated = { exitCode, message: readFileSync(status, "utf8") };
      const pod = {
        metadata: { name: "pod" },
        status: { initContainerStatuses: [{ name: "run-migration", state: { terminated } }] },
      };
      expect(describeUnready(pod)).toMatch(/exited with code 1: no migration has run.*exceeded quota/);
      expect((await secrets()).map(({ metadata }) => metadata.name)).not.toContain(name);
      await plane.kubectl("delete", "resourcequota", "few", "-n", NAMESPACE);
    });

    test("the next try saves it in parts, which give back every column", async () => {
      await addFiles(6, 750_000);
      expect(await preStart(false)).toMatchObject({ code: 0 });
      const [head, ...parts] = await secrets();
      const archive = Buffer.concat(parts.map(({ data }) => Buffer.from(data["backup.tar.gz"], "base64")));
      expect(archive.length).toBeGreaterThan(5 * 2 ** 20);
      expect(head.metadata).toMatchObject({
        name,
        annotations: { "zea.piraeus.io/sha256": createHash("sha256").update(archive).digest("hex") },
      });
      writeFileSync(join(work, "got.tar.gz"), archive);
      await output("tar", ["-xzf", "got.tar.gz"], { cwd: work });
      const got = tables.flatMap(
        ({ metadata }) => JSON.parse(readFileSync(join(work, `${metadata.name}.yaml`), "utf8")).items,
      );
      expect(digestOf(got)).toBe(digestOf([...state.rows, ...files]));
    });

    test("on half a database neither that pod starts nor a backup is taken", async () => {
      await post(lockFor("some-backup"));
      expect(await preStart(true)).toMatchObject({ code: 1, stdout: expect.stringContaining("only half restored") });
      await expect(capture(client, { namespace: NAMESPACE, withSecrets: false, clock })).rejects.toThrow(
        "only half restored",
      );
      await client.delete(tableOf("Rollback"), { name: LOCK_NAME });
    });
  });

  test("an upload that breaks off leaves no backup, and removes none", async () => {
    const before = await listed("s3://backups/daily");
    let cuts = 0;
    const proxy = createServer((near) => {
      const far = connect(Number(new URL(s3.endpoint).port), "127.0.0.1");
      for (const socket of [near, far]) socket.on("error", () => {}).on("close", () => [near.destroy(), far.destroy()]);
      near.pipe(far).pipe(near);
      near.on("data", () => {
        if (near.bytesRead < 2 ** 20 || near.destroyed) return;
        cuts++;
        near.destroy();
      });
    }).listen(0, "127.0.0.1");
    await once(proxy, "listening");
    const result = await create(
      "s3://backups/daily",
      "--keep",
      "1",
      "--s3-endpoint",
      `http://127.0.0.1:${proxy.address().port}`,
    );
    proxy.close();
    expect([result.code, result.stdout, cuts]).toEqual([1, "", 3]);
    expect(await listed("s3://backups/daily")).toEqual(before);
  });

  test(`a state of ${megabytes} MB is saved, with a volume that the real local driver has made`, async () => {
    await startDriver();
    const fields = { provisioner: "topolvm.io", volumeBindingMode: "WaitForFirstConsumer" };
    await post(object("storage.k8s.io/v1", "StorageClass", "local", fields));
    await post(realClaim);
    await until(async () => {
      // As the scheduler would: a claim that comes before the node's report is sent back to it.
      const metadata = { annotations: realClaim.metadata.annotations };
      const { status } = await client.patch(kinds.PersistentVolumeClaim, realClaim.metadata, "merge", { metadata });
      return status.phase === "Bound";
    });
    [made.image] = images();
    writeFileSync(join(disk, made.image), "data", { flag: "r+" });
    await driver.stop();

    await addFiles(megabytes - 6, 30_000);
    made.large = saved(await create("s3://backups/large", "--recipient", made.recipient));
    const [{ header }] = await listed("s3://backups/large");
    expect(header.unpackedBytes).toBeGreaterThan(megabytes * 1e6);
  });
});

function key() {
  const decrypter = new Decrypter();
  decrypter.addIdentity(readFileSync(keyFile, "utf8").split("\n")[1]);
  return decrypter;
}

describe("a control plane rebuilt from nothing", () => {
  beforeAll(newCluster);
  const restoring = (from, ...more) => backup(["restore", "--from", from, ...identity, ...more]);
  const writes = async () => (await plane.writesBy("admin")).length;

  test("a restore names all that is in its way, and writes nothing", async () => {
    await post(object("v1", "Namespace", "shop"));
    await post(state.claim("db"));
    const pods = ["linstor-controller", "zea-operator"];
    for (const name of pods) {
      const labels = { "app.kubernetes.io/component": name };
      await client.create(
        object("v1", "Pod", `default/${name}`, { spec: { containers: [{ name, image: "a" }] } }, { labels }),
      );
    }
    const before = await writes();
    const { code, stderr } = await restoring(made.small);
    expect(stderr).toMatch(
      /linstor-controller runs.*no CRD for LogicalVolume.*shop\/db exists and has no volume.*zea-operator runs/s,
    );
    expect([code, await writes()]).toEqual([1, before]);
    for (const name of pods) await client.delete(kinds.Pod, { name, namespace: "default" });
    await client.delete(kinds.PersistentVolumeClaim, { name: "db", namespace: "shop" });
    await until(async () => !(await read(state.claim("db"))));
    await installZea();
  });

  test("a backup without LINSTOR's database is refused", async () => {
    const before = await writes();
    expect(await restoring(made.incomplete)).toMatchObject({
      code: 1,
      stderr: expect.stringContaining("would be missing"),
    });
    expect(await writes()).toBe(before);
  });

  test("a dry run shows the plan, and writes nothing", async () => {
    const before = await writes();
    const { code, stdout } = await restoring(made.small, "--dry-run");
    expect(stdout).toMatch(
      /database: create 6 CRDs and 7 rows\n {2}Namespace: create 1, leave 1 existing.*PersistentVolumeClaim: create 3/s,
    );
    expect([code, await writes()]).toEqual([0, before]);
  });

  test("a restore that is cut off again and again never leaves half a database unlocked, nor a volume on Delete", async () => {
    const opened = await unpack(await download(made.small), key());
    const seen = new Set();
    for (const allowed of [2, 3, 6, 12, 20, 3]) {
      let left = allowed;
      const failing = client.guarded(() => {
        if (left-- <= 0) throw new Error("cut off");
      });
      const plan = await planRestore(client, opened);
      await expect(restore({ client: failing, clock, doing() {} }, plan)).rejects.toThrow("cut off");
      const all = await database();
      const locked = all.some(({ metadata }) => metadata.name === LOCK_NAME);
      if (!locked) expect([0, state.rows.length]).toContain(all.length);
      if (locked && all.length > 1 && all.length <= state.rows.length) {
        seen.add("half");
        const other = await planRestore(client, await unpack(readFileSync(made.plain)));
        expect(other.obstacles).toEqual([expect.stringContaining("the restore of another backup")]);
      }
      for (const { spec } of await client.list(kinds.PersistentVolume)) seen.add(spec.persistentVolumeReclaimPolicy);
      expect(await read(cluster)).toBeUndefined();
    }
    expect(seen).toEqual(new Set(["half", "Retain"]));
  });

  test("the same command finishes it: claims bind to their old volumes, which get their policy back", async () => {
    const first = await restoring(made.small, "--timeout", "1ms");
    expect(first).toMatchObject({
      code: 3,
      stderr: expect.stringContaining("VolumeSnapshotContent content is not bound"),
    });
    const content = await client.get(CONTENT, { name: "content" });
    expect(content.spec).toMatchObject({ deletionPolicy: "Retain", source: { snapshotHandle: "snap-1" } });
    // The snapshot controller's part.
    await client.patch(CONTENT, { name: "content" }, "merge", { spec: { volumeSnapshotRef: { uid: "new" } } });
    expect(await restoring(made.small)).toMatchObject({
      code: 0,
      stdout: expect.stringMatching(/restored already.*Restored, except for Secret other\/keys\./s),
    });

    expect(contentOf(await database())).toEqual(contentOf(state.rows));
    expect((await client.get(CONTENT, { name: "content" })).spec.deletionPolicy).toBe("Delete");
    expect([(await read(passphrase)).data, (await read(cluster)).spec]).toEqual([passphrase.data, cluster.spec]);
    expect(await Promise.all(protection.map(read))).toMatchObject(protection);
    // A request for a new volume would have left an event.
    expect(
      await plane.kubectl("get", "events", "-n", "shop", "-o", "name", "--field-selector=involvedObject.name=cache"),
    ).toBe("");
    for (const [name, driver] of Object.entries(claims)) {
      const claim = await until(async () => {
        const one = await read(state.claim(name));
        return one.status.phase === "Bound" && one;
      });
      const volume = await read(state.volume(name));
      expect(volume.spec).toMatchObject(state.volume(name, driver, claim.metadata.uid).spec);
      expect([claim.metadata.ownerReferences, volume.metadata.annotations?.[POLICY]]).toEqual([undefined, undefined]);
      if (driver === LINSTOR) continue;
      const { metadata } = await read(state.logicalVolume(driver, `pvc-${name}`));
      expect([metadata.annotations[VOLUME_ANNOTATION.id], metadata.finalizers]).toEqual([`handle-${name}`, undefined]);
    }
  });

  test("a live database is never overwritten, though the rest can be restored beside it", async () => {
    const before = await writes();
    expect(await restoring(made.plain)).toMatchObject({ code: 1, stderr: expect.stringContaining("never overwrites") });
    expect(await restoring(made.plain, "--skip-database")).toMatchObject({ code: 0 });
    expect(await writes()).toBe(before);
  });

  test("a restore beside a database that lacks a volume names it, and does not end well", async () => {
    await client.delete(tableOf("VolumeDefinitions"), { name: "pvc-db" });
    const result = await restoring(made.plain, "--skip-database");
    await post(state.rows.find(({ kind }) => kind === "VolumeDefinitions"));
    expect(result).toMatchObject({ code: 4, stdout: expect.stringMatching(/Not all is restored.*pvc-db\.\n$/) });
  });

  test(`the ${megabytes} MB come back exactly, while the real local driver runs`, async () => {
    await startDriver();
    for (const table of tables) await client.send({ method: "DELETE", path: pathOf(rowsOf(table), {}) });
    expect(await restoring(made.large)).toMatchObject({ code: 0 });
    expect(digestOf(await database())).toBe(digestOf([...state.rows, ...files]));
  });

  test("that driver serves the old data and makes no new volume, and deleting the claim frees the disk", async () => {
    const { spec } = await read(realClaim);
    const local = state.logicalVolume("topolvm.io", spec.volumeName);
    await expect.poll(async () => `${(await read(local)).status?.volumeID}.img`).toBe(made.image);
    expect([images(), readFileSync(join(disk, made.image), "latin1").slice(0, 4)]).toEqual([[made.image], "data"]);
    await client.delete(kinds.PersistentVolumeClaim, realClaim.metadata);
    await until(async () => !(await client.get(kinds.PersistentVolume, { name: spec.volumeName })));
    expect([images(), await read(local)]).toEqual([[], undefined]);
  });
});
