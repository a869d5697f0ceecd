// One installation's life, in order: its database moves, Zea replaces it, and a SQL database under Zea moves too.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync } from "node:fs";
import { readdir, readFile, stat, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { afterAll, afterEach, beforeAll, describe, expect, test } from "vitest";
import { kinds, namespaced } from "../../src/kube/resources.ts";
import { tablesOf } from "../../src/migrate/common/stored-database.ts";
import { listV1 } from "../../src/migrate/v1/live.ts";
import { clusters, whyZeaIsAbsent } from "../../src/migrate/v1/preflight.ts";
import { systemClock } from "../../src/runtime/clock.ts";
import { fromLinstor, toLinstor } from "../operator/support.ts";
import { until, useCluster } from "../support/cluster.ts";
import { program, zea } from "../support/programs.ts";
import { CONTROL_NODE, controllers, ON_CONTROL_NODE, OPERATOR, startV1Bed, workload } from "./v1-bed.ts";
import { simulatedEngine, storeRows, tableOf } from "./v1-engines.ts";
import { controller, driver, HOME, satellites } from "./v1-objects.ts";

const NODES = ["node-1", "node-2"];
const ETCD = "etcd://root:hunter2@old-etcd:2379";
const IMAGE = "quay.io/piraeusdatastore/piraeus-server:v1.26.2";
const OWNER = { name: "old-cs", namespace: HOME };
const PASSPHRASE = { MASTER_PASSPHRASE: btoa("open sesame") };

const cluster = useCluster({
  nodes: [...NODES.map((name) => ({ name })), CONTROL_NODE],
  operator: false,
  simulator: { version: "1.26.2" },
});
let bed;

const argsFor = (words) => {
  const place = ["--kubeconfig", cluster.plane.kubeconfig, "--state-dir", join(bed.folder, words[0])];
  return ["migrate", words[0], ...place, ...words.slice(1)];
};
async function migrate(...words) {
  const { code, stdout, stderr } = await zea(argsFor(words));
  expect(`${stdout}${stderr}`).not.toMatch(/hunter2|open sesame/);
  return { code, stdout, text: `${stdout}${stderr}` };
}
const ends = (code, pattern) => expect.objectContaining({ code, text: expect.stringMatching(pattern) });

/** Runs the command until `moment` resolves, and kills it with SIGKILL. */
async function killed(words, moment) {
  const child = spawn(process.execPath, [program("zea"), ...argsFor(words)]);
  let output = "";
  for (const stream of [child.stdout, child.stderr]) stream.on("data", (data) => (output += data));
  const exit = once(child, "exit");
  await Promise.race([moment(() => output), exit]);
  child.kill("SIGKILL");
  expect((await exit)[1], output).toBe("SIGKILL");
}

/** Resolves when a pod is asked for such a command, which then hangs until the pod ends. */
const reaching = (part) => () =>
  new Promise((resolve) => {
    bed.intercept = async (command, signal) => {
      if (!command.includes(part)) return undefined;
      bed.intercept = undefined;
      resolve();
      await once(signal, "abort");
    };
  });

const change = (spec) => cluster.client.patch(controllers, OWNER, "merge", { spec });
const specOf = async () => (await cluster.client.get(controllers, OWNER)).spec;
const podsOf = (app) => cluster.client.list(kinds.Pod, { labelSelector: `app=${app}` });
const runsOn = (url) =>
  until(async () => {
    const { data } = await cluster.client.get(kinds.ConfigMap, { name: "old-cs-controller-config", namespace: HOME });
    const [pod, other] = await podsOf("old-cs-controller");
    const isUp = !other && !pod.metadata.deletionTimestamp && pod.status.phase === "Running";
    return (
      isUp && data["linstor.toml"].includes(url) && pod.spec.containers[0].image === (await specOf()).controllerImage
    );
  });

async function startZea() {
  await cluster.startOperator({ args: ["--leader-elect"], webhook: false });
  await until(async () => !(await whyZeaIsAbsent(cluster.client, cluster.namespace, systemClock)));
}

async function dropTables() {
  for (const { plural, apiVersion } of await tablesOf(cluster.client)) {
    await cluster.client.delete(kinds.CustomResourceDefinition, { name: `${plural}.${apiVersion.split("/")[0]}` });
  }
  await expect.poll(() => tablesOf(cluster.client)).toEqual([]);
}

async function expectAsBefore() {
  expect(await specOf()).toMatchObject({ dbConnectionURL: ETCD, replicas: 1 });
  expect(await tablesOf(cluster.client)).toEqual([]);
  expect(await cluster.client.get(kinds.ConfigMap, { name: "zea-migrate-database", namespace: HOME })).toBeUndefined();
  expect(existsSync(join(bed.folder, "database/progress.json"))).toBe(false);
}

async function addVolume(name) {
  const post = async (path, body) => expect((await toLinstor(cluster, "POST", path, body)).status).toBeLessThan(300);
  await post("/resource-definitions", { resource_definition: { name } });
  await post(`/resource-definitions/${name}/volume-definitions`, { volume_definition: { size_kib: 8192 } });
  const replicas = NODES.map((node_name) => ({ resource: { node_name, props: { StorPoolName: "thin" } } }));
  await post(`/resource-definitions/${name}/resources`, replicas);
}

beforeAll(async () => {
  bed = await startV1Bed(cluster);
  bed.engine = simulatedEngine(cluster);
  for (const name of NODES) {
    const { addresses } = cluster.nodes.host(name);
    cluster.machine(name).disks.addVolumeGroup({ name: "vg", thinPools: ["pool"] });
    cluster.machine(name).loadDrbd("9.1.19");
    cluster.machine(name).start({ addresses, version: "1.26.2" });
    const net_interfaces = [
      { name: "default", address: addresses[0], satellite_port: 3366, satellite_encryption_type: "PLAIN" },
    ];
    await toLinstor(cluster, "POST", "/nodes", { name, type: "SATELLITE", net_interfaces });
    await until(async () => (await fromLinstor(cluster, `/nodes/${name}`)).connection_status === "ONLINE");
    const props = { "StorDriver/StorPoolName": "vg/pool" };
    await toLinstor(cluster, "POST", `/nodes/${name}/storage-pools`, {
      storage_pool_name: "thin",
      provider_kind: "LVM_THIN",
      props,
    });
  }
  await addVolume("pvc-1");
  const storagePools = {
    lvmThinPools: [{ name: "thin", volumeGroup: "vg", thinVolume: "pool", devicePaths: ["/dev/sdb"] }],
  };
  const held = (object, name) => ({
    ...object,
    metadata: { ...object.metadata, finalizers: [`finalizer.${name}.linbit.com`] },
  });
  await cluster.apply(
    { apiVersion: "v1", kind: "Secret", metadata: { name: "passphrase", namespace: HOME }, data: PASSPHRASE },
    held(
      controller({ dbConnectionURL: ETCD, controllerImage: IMAGE, luksSecret: "passphrase", replicas: 1 }),
      "linstor-controller",
    ),
    held(satellites({ storagePools, kernelModuleInjectionMode: "Compile" }), "linstor-node"),
    driver({ enableTopology: true }),
  );
  const set = await cluster.client.get(
    namespaced("piraeus.linbit.com/v1", "LinstorSatelliteSet"),
    satellites().metadata,
  );
  await cluster.apply(
    workload("DaemonSet", "old-ns-node", { containers: [{ name: "satellite", image: IMAGE }] }, {}, set),
  );
  await runsOn(ETCD);
});
afterEach(() => {
  bed.intercept = undefined;
});
afterAll(async () => {
  bed.engine.close();
  await bed.stop();
});

describe("while the database is in etcd", () => {
  test("the live objects convert, but are not replaced", async () => {
    expect((await migrate("v1")).stdout).toContain("thinPool: pool");
    expect(await migrate("v1", "--apply", "--yes")).toEqual(
      ends(1, /nothing was changed.*run `zea migrate database` first/s),
    );
  });

  test("a dry run and an unanswered question change nothing", async () => {
    const before = await cluster.client.get(controllers, OWNER);
    const found = /LINSTOR 1.26.2 on etcd, with 2 nodes, 2 pools, 1 volume, 2 replicas.*dry run/s;
    expect(await migrate("database", "--dry-run")).toEqual(ends(0, found));
    expect(await migrate("database")).toEqual(ends(2, /Nothing was changed/));
    expect([await cluster.client.get(controllers, OWNER), existsSync(join(bed.folder, "database"))]).toEqual([
      before,
      false,
    ]);
  });

  test("a database that Kubernetes already holds is never imported over, and a lost passphrase stops the move", async () => {
    await storeRows(cluster, "Nodes", [{ uuid: "theirs" }]);
    const secret = { name: "passphrase", namespace: HOME };
    await cluster.client.patch(kinds.Secret, secret, "merge", { data: null });
    expect(await migrate("database", "--yes")).toEqual(
      ends(1, /passphrase is gone.*already holds a LINSTOR database with 1 node/s),
    );
    expect(await cluster.client.list(tableOf("Nodes"))).toHaveLength(1);
    await cluster.client.patch(kinds.Secret, secret, "merge", { data: PASSPHRASE });
    await dropTables();
  });

  const answer = (code, stdout) => ({ code, stdout, stderr: "" });
  test.each([
    ["the export is damaged on its way", "base64", async () => answer(0, "e30="), /differs from the one in the pod/],
    [
      "the import fails half-way",
      "import-db",
      async () => storeRows(cluster, "Nodes", []).then(() => answer(1, `cannot log in to ${ETCD} with hunter2`)),
      /import-db exited with code 1:\s+cannot log in to \*\*\* with \*\*\*/,
    ],
    ["the import drops rows", "import-db", async () => answer(0, ""), /nodes has 0 rows after the import, and 2/],
    [
      "a controller starts meanwhile",
      "import-db",
      async () => void (await change({ replicas: 1 })),
      /controller was started or changed during the move/,
    ],
    [
      "Helm changes the image meanwhile",
      "export-db",
      async () => {
        await change({ controllerImage: `${IMAGE}-helm` });
        const deployment = { name: "old-cs-controller", namespace: HOME };
        await until(async () =>
          JSON.stringify(await cluster.client.get(kinds.Deployment, deployment)).includes("-helm"),
        );
      },
      /image changed to/,
    ],
  ])("it is rolled back if %s", async (_, part, act, reason) => {
    bed.intercept = (command) => (command.includes(part) ? act() : undefined);
    const result = await migrate("database", "--yes");
    expect(result).toEqual(ends(1, reason));
    expect(result.text).toContain("Rolled back: the controller runs on its old database");
    await expectAsBefore();
  });

  test("a move that is killed after the switch can be taken back, but not by another state directory", async () => {
    await killed(["database", "--yes"], reaching("etc/linstor/linstor.toml"));
    expect((await specOf()).dbConnectionURL).toBe("k8s");
    expect(await migrate("database", "--yes", "--state-dir", join(bed.folder, "other"))).toEqual(
      ends(1, /a move is under way/),
    );
    expect(await migrate("database", "--yes", "--roll-back")).toEqual(ends(0, /Rolled back/));
    await expectAsBefore();
  });

  test("killed at each step, it carries on, and never goes back once the new database has a write", async () => {
    // More than one part, and not ASCII.
    bed.engine.padding = "é".repeat(5 << 20);
    await killed(["database", "--yes"], reaching("export-db"));
    await killed(["database", "--yes"], reaching("import-db"));
    const state = join(bed.folder, "database");
    const halfWay = await readFile(join(state, "progress.json"));
    const saved = join(
      state,
      (await readdir(state)).findLast((name) => name.startsWith("export-")),
    );
    expect((await stat(saved)).mode & 0o777).toBe(0o600);
    expect(JSON.parse(await readFile(saved, "utf8")).padding === bed.engine.padding).toBe(true);
    for (const name of await readdir(state))
      expect(await readFile(join(state, name), "utf8")).not.toContain(PASSPHRASE.MASTER_PASSPHRASE);
    bed.engine.padding = "";
    await killed(["database", "--yes"], reaching("etc/linstor/linstor.toml"));

    await addVolume("pvc-2");
    await storeRows(cluster, "ResourceDefinitions", [{ uuid: "pvc-2" }]);
    expect(await migrate("database", "--yes", "--roll-back")).toEqual(ends(1, /Not rolled back: volumes have changed/));
    // A pod keeps the configuration that it started with, so this one has to be up before that changes.
    await runsOn("k8s");
    await change({ dbConnectionURL: ETCD });
    expect(await migrate("database", "--yes")).toEqual(ends(1, /such as Helm, has pointed the controller back/));
    await change({ dbConnectionURL: "k8s" });

    expect(await migrate("database", "--yes")).toEqual(
      ends(0, /has all that was there before.*New since: volume pvc-2/),
    );
    expect(await cluster.client.list(tableOf("ResourceDefinitions"))).toHaveLength(2);
    expect(await specOf()).toMatchObject({ dbConnectionURL: "k8s", replicas: 1 });
    expect(new Set(bed.engine.imports)).toEqual(new Set(['[db]\nconnection_url = "k8s"\n']));

    // The state of a move that was given up, and then done from another machine.
    const moved = await cluster.client.get(controllers, OWNER);
    await writeFile(join(state, "progress.json"), halfWay);
    expect(await migrate("database", "--yes")).toEqual(ends(0, /Nothing was changed.*is over/));
    expect(await cluster.client.get(controllers, OWNER)).toEqual(moved);
  });

  test("files from before the move are refused, and a lost policy is installed again", async () => {
    const refusal = (resource, target, patch) =>
      cluster.client.patch(resource, target, "merge", patch, { dryRun: true }).then(() => "", String);
    const oldValues = () => refusal(controllers, OWNER, { spec: { dbConnectionURL: ETCD } });
    const config = { name: "old-cs-controller-config", namespace: HOME };
    const toml = (text) => refusal(kinds.ConfigMap, config, { data: { "linstor.toml": text } });
    await expect.poll(oldValues).toMatch(/out of date.*dbConnectionURL=k8s/);
    for (const text of ["", `[db]\n# connection_url = "k8s"\nconnection_url = "${ETCD}"`])
      expect(await toml(text)).toContain("out of date");
    expect(await toml("[db]\n  connection_url='k8s'\n[logging]")).toBe("");
    expect(await refusal(controllers, OWNER, { spec: { replicas: 2 } })).toBe("");

    await cluster.plane.kubectl(/first run: kubectl (.*)/.exec(await oldValues())[1].split(" "));
    await expect.poll(oldValues).toBe("");
    expect(await migrate("database", "--yes")).toEqual(ends(0, /already.*policy is installed/s));
    await expect.poll(oldValues).toContain("out of date");
  });
});

describe("zea migrate v1 --apply", () => {
  test("is refused while Zea does not run, a node would lose its satellite or one is offline, and a dry run changes nothing", async () => {
    const taint = (taints) => cluster.client.patch(kinds.Node, { name: "node-2" }, "merge", { spec: { taints } });
    await taint([{ key: "later", effect: "NoSchedule" }]);
    cluster.machine("node-1").kill();
    expect(await migrate("v1", "--apply", "--yes")).toEqual(
      ends(1, /nothing would take v1's place.*cannot reach node-1.*Node node-2 gets no satellite/s),
    );
    await taint(null);
    await startZea();
    cluster.machine("node-1").start({ addresses: cluster.nodes.host("node-1").addresses, version: "1.26.2" });
    await expect.poll(async () => (await fromLinstor(cluster, "/nodes/node-1")).connection_status).toBe("ONLINE");

    expect(await migrate("v1", "--apply", "--dry-run")).toEqual(
      ends(0, /Scale Operator v1 \(storage-v1\/old-operator\) to 0.*dry run/s),
    );
    expect([(await listV1(cluster.client)).length, await cluster.client.list(clusters)]).toEqual([3, []]);
  });

  test("a LINSTOR given by flag is refused unless it knows the controller's pod", async () => {
    const aimed = await migrate("v1", "--apply", "--dry-run", `--linstor-url=${cluster.linstor.url}`);
    expect(aimed).toEqual(ends(1, /may be another cluster's/));
  });

  test("reviewed manifests are held to the same checks", async () => {
    const file = join(bed.folder, "reviewed.yaml");
    const { stdout } = await migrate("v1");
    const edited = stdout.replace("volumeGroup: vg", "volumeGroup: other");
    await writeFile(file, edited.replace(/.*(PassphraseSecret|hostNetwork).*/g, ""));
    expect(await migrate("v1", "--apply", "--yes", "--manifests", file)).toEqual(
      ends(
        1,
        /lack spec.linstorPassphraseSecret.*but LVM_THIN other\/pool in the manifests.*leave the host's network/s,
      ),
    );
  });

  test("killed at each wait, it carries on, and Zea ends up with all that v1 had", async () => {
    const { client, pods, namespace } = cluster;
    const apply = ["v1", "--apply", "--yes"];
    const saying = (text) => (output) => until(() => output().includes(text));
    let held = "old-operator";
    pods.holdEnd(({ metadata }) => metadata.labels.app === held);
    await killed(apply, saying("waiting: pod storage-v1/old-operator"));
    await cluster.killOperator("SIGTERM");
    held = "old-ns-node";
    await killed(apply, saying("nothing would take v1's place"));
    expect(await listV1(client)).toHaveLength(3);
    await startZea();
    await killed(apply, saying("waiting: pod storage-v1/old-ns-node"));
    expect([await listV1(client), await client.list(clusters)]).toEqual([[], []]);
    held = "none";
    const writes = cluster.linstor.writes.length;
    await killed(apply, (output) => until(() => /wait for Ready.*waiting:/s.test(output())));
    expect(await migrate(...apply)).toEqual(
      ends(0, /has all that was there before: 2 nodes, 2 pools, 2 volumes, 4 replicas/),
    );
    const harsh = cluster.linstor.writes
      .slice(writes)
      .filter(({ method, path }) => method === "DELETE" || path.includes("physical"));
    expect(harsh.map(({ path }) => path).sort()).toEqual(
      NODES.map((name) => `/v1/nodes/${name}/net-interfaces/default`),
    );
    expect((await client.get(kinds.Secret, { name: "passphrase", namespace })).data).toEqual(PASSPHRASE);
    expect((await client.get(kinds.Deployment, OPERATOR)).spec.replicas).toBe(0);
    const backup = await zea(["backup", "verify", "--from", join(bed.folder, "v1/before.zeabackup")]);
    expect(backup).toMatchObject({ code: 0, stdout: expect.stringContaining("checksum is right") });
    expect(await readFile(join(bed.folder, "v1/v1-objects.yaml"), "utf8")).toContain("kind: LinstorSatelliteSet");
    expect(await migrate(...apply)).toEqual(ends(1, /finished replacement, which another would overwrite/));
  });
});

test("under Zea, a database that a patch keeps in SQL moves too", async () => {
  const { client, namespace } = cluster;
  await dropTables();
  const value = '[db]\nconnection_url = "jdbc:postgresql://db/l"\npassword = "hunter2"\n[logging]\nlevel = "WARN"\n';
  const target = { kind: "ConfigMap", name: "linstor-controller-config" };
  const patches = [{ target, patch: JSON.stringify([{ op: "replace", path: "/data/linstor.toml", value }]) }];
  const spec = { patches, controller: { replicas: null, podTemplate: { spec: ON_CONTROL_NODE } } };
  await client.patch(clusters, { name: "linstorcluster" }, "merge", { spec });
  await cluster.untilReady();

  expect(await migrate("database", "--yes")).toEqual(ends(0, /on postgresql.*has all that was there before/s));
  const { data } = await client.get(kinds.ConfigMap, { name: target.name, namespace });
  expect(data["linstor.toml"].trim()).toBe('[db]\nconnection_url = "k8s"\n\n[logging]\nlevel = "WARN"');
  expect((await cluster.read("LinstorCluster", "linstorcluster")).spec.controller.replicas).toBeUndefined();
  expect(await migrate("database")).toEqual(ends(0, /in Kubernetes already/));

  // The manifest from before the move.
  await client.patch(clusters, { name: "linstorcluster" }, "merge", { spec: { patches } });
  await expect
    .poll(async () => JSON.stringify((await cluster.read("LinstorCluster", "linstorcluster")).status.conditions))
    .toContain("Remove the old database from your patch");
  expect((await client.get(kinds.ConfigMap, { name: target.name, namespace })).data).toEqual(data);
});
