// Real API server with RBAC, operator, local driver and command line. LINSTOR and DRBD are simulated.
import { beforeAll, describe, expect, test } from "vitest";
import { SUMMARY_ANNOTATION, summaryOf } from "../../src/api/claim-summary.ts";
import { aggregatedRoles } from "../../src/install/team-access.ts";
import { kinds } from "../../src/kube/resources.ts";
import { useLocal } from "../local/support.ts";
import { lacking } from "../monitoring/queries.ts";
import { brisk, configuration, metric, resyncs, settled, storageCluster } from "../operator/support.ts";
import { until, useCluster } from "../support/cluster.ts";
import { zea } from "../support/programs.ts";

const GiB = 2 ** 30;
const RBAC = "rbac.authorization.k8s.io";

/** What `view` comes to once the controller manager has gathered it. */
const viewer = (namespace, ...roles) =>
  ["system:aggregate-to-view", ...roles].map((name, index) => ({
    ...{ apiVersion: `${RBAC}/v1`, kind: "RoleBinding", metadata: { name: `view-${index}`, namespace } },
    roleRef: { apiGroup: RBAC, kind: "ClusterRole", name },
    subjects: [{ apiGroup: RBAC, kind: "User", name: "ann" }],
  }));

describe("replicated volumes", () => {
  const cluster = useCluster({ nodes: 3, operator: { args: [...brisk.args, "--leader-elect"] } });
  const run = (...args) => zea([...args, "--kubeconfig", cluster.kubeconfig]);
  const admin = (...args) => run(...args, "--linstor-url", cluster.linstor.url);
  const json = async (printed) => JSON.parse((await printed).stdout);
  const team = (...args) => json(run(...args, "--as=ann", "-n", "shop", "-o", "json"));
  const db = { name: "db", namespace: "shop" };
  const summary = async () => summaryOf(await cluster.client.get(kinds.PersistentVolumeClaim, db));
  const stateOfDb = async () => (await team("volumes")).volumes.find(({ claim }) => claim === "shop/db");
  const use = (gib) => Object.assign(cluster.linstor.world.definitions.get("db"), { usedKib: gib * 2 ** 20 });
  const claimWrites = async (action) => {
    await settled(cluster);
    const writes = await cluster.writesDuring(async () => {
      await action();
      await resyncs(cluster);
    });
    return writes.length;
  };

  async function claim(namespace, name, gib, volumeName = name) {
    const [size, shared] = [{ storage: "40Gi" }, { accessModes: ["ReadWriteOnce"], storageClassName: "" }];
    const metadata = { name, namespace };
    const spec = { ...shared, volumeName, resources: { requests: size } };
    const made = await cluster.client.create({ apiVersion: "v1", kind: "PersistentVolumeClaim", metadata, spec });
    if (volumeName !== name) return;
    const sizes = { sizeKib: 40 * 2 ** 20, usedKib: gib * 2 ** 20 };
    cluster.linstor.volumes.add({ name, replicas: ["node-1", "node-2"], tieBreaker: "node-3", ...sizes });
    const csi = { driver: "linstor.csi.linbit.com", volumeHandle: name };
    const bound = { ...shared, capacity: size, csi, claimRef: { ...metadata, uid: made.metadata.uid } };
    await cluster.client.create({ apiVersion: "v1", kind: "PersistentVolume", metadata: { name }, spec: bound });
    const status = { phase: "Bound", capacity: size };
    await cluster.client.patch(kinds.PersistentVolumeClaim, metadata, "merge", { status }, { subresource: "status" });
  }

  beforeAll(async () => {
    const pools = configuration("pools", { storagePools: [{ name: "fast", fileThinPool: {} }] });
    const namespaces = ["shop", "bank"].map((name) => ({ apiVersion: "v1", kind: "Namespace", metadata: { name } }));
    await cluster.apply(pools, storageCluster(), ...namespaces);
    await cluster.apply(...viewer("shop", "zea-view"));
    await cluster.untilReady();
    await Promise.all([claim("shop", "db", 20), claim("shop", "logs", 2), claim("bank", "ledger", 9)]);
    await claim("shop", "thief", 0, "ledger");
    await until(async () => (await stateOfDb())?.state === "Healthy");
  });

  test("`zea capacity` and the metrics show overcommitment, and who uses the space", async () => {
    const [text, csv, report] = await Promise.all([
      admin("capacity"),
      admin("capacity", "-n", "bank", "-o", "csv"),
      json(admin("capacity", "-o", "json")),
    ]);
    expect(text).toMatchObject({
      code: 0,
      stdout: expect.stringMatching(/node-1 +fast +100Gi +31Gi +31% +120Gi +1.20x +not known yet/),
    });
    expect(csv.stdout.trim().split("\n").slice(1)).toEqual([
      expect.stringMatching(`^bank,ledger,.*,${9 * GiB},${18 * GiB},`),
    ]);
    expect(report).toMatchObject({
      namespaces: [{ namespace: "shop", usedBytes: 22 * GiB }, { namespace: "bank" }],
      nodeLoss: { node: "node-1", verdict: "Fits", replicas: 3, bytes: 31 * GiB },
      unseen: [],
    });
    await expect.poll(() => metric(cluster.operator(), "zea_pool_promised_bytes", "node-1")).toBe(120 * GiB);
    await expect.poll(() => metric(cluster.operator(), "zea_namespace_footprint_bytes", "shop")).toBe(44 * GiB);
    const scrape = async () => (await fetch(cluster.operator().metricsUrl)).text();
    await expect.poll(async () => lacking(/^zea_node_loss_/, await scrape())).toEqual([]);
  });

  test("with only `view`, a team sees what an administrator sees of its namespace, and nothing else", async () => {
    await settled(cluster);
    const [own, whole, why, usage, other, filtered, all] = await Promise.all([
      team("volumes"),
      json(admin("volumes", "-o", "json")),
      team("why", "pvc/db"),
      team("capacity"),
      run("volumes", "--as=ann", "-n", "bank"),
      json(admin("volumes", "-n", "shop", "-o", "json")),
      json(admin("volumes", "-n", cluster.namespace, "-o", "json")),
    ]);
    expect(own).toMatchObject({ volumes: whole.volumes.filter(({ claim }) => claim.startsWith("shop/")), unseen: [] });
    expect(own.volumes[0]).toMatchObject({ usage: { usedBytes: 20 * GiB, copies: 2 }, snapshots: [] });
    expect(why).toMatchObject({ verdict: "healthy", chain: { length: 5 }, unseen: [] });
    expect(why.chain[1].state).toBe("2 replicas, 20Gi used, 0 snapshots");
    expect(usage).toMatchObject({ pools: [], namespaces: [{ namespace: "shop", footprintBytes: 44 * GiB }] });
    expect(JSON.stringify([own, why, usage])).not.toMatch(/bank|ledger/);
    expect(other).toMatchObject({ code: 3, stdout: expect.stringContaining("permission is missing") });
    expect([filtered, all]).toEqual([own, whole]);
    const thief = await cluster.client.get(kinds.PersistentVolumeClaim, { ...db, name: "thief" });
    expect(thief.metadata.annotations?.[SUMMARY_ANNOTATION]).toBeUndefined();
  });

  test("a summary is written for a step in usage or a forgery, and not for less", async () => {
    expect(await claimWrites(() => use(20.7))).toBe(0);
    expect(await claimWrites(() => use(21))).toBe(1);
    const published = await summary();
    expect(published.usage.usedBytes).toBe(21 * GiB);
    const annotations = { [SUMMARY_ANNOTATION]: JSON.stringify({ ...published, state: "Missing" }) };
    await cluster.client.patch(kinds.PersistentVolumeClaim, db, "merge", { metadata: { annotations } });
    await expect.poll(summary).toEqual(published);
  });

  test("a team sees a replica fail and come back", async () => {
    cluster.nodes.setPower("node-2", false);
    await expect
      .poll(() => team("why", "pvc/db"))
      .toMatchObject({
        verdict: "trouble",
        causes: [{ reason: "VolumeDegraded", blocking: false, message: expect.stringContaining("node-2") }],
      });
    cluster.nodes.setPower("node-2", true);
    await expect.poll(stateOfDb).toMatchObject({ state: "Healthy" });
    await cluster.untilReady();
  });

  test("without LINSTOR or the operator nothing is called healthy, and no claim is written", async () => {
    await settled(cluster);
    const version = async () => (await cluster.client.get(kinds.PersistentVolumeClaim, db)).metadata.resourceVersion;
    const before = await version();
    await cluster.linstor.down();
    await expect
      .poll(stateOfDb)
      .toMatchObject({ state: "Unknown", message: expect.stringContaining("no current word") });
    await cluster.killOperator("SIGTERM");
    await cluster.linstor.up();
    const [listed, why] = await Promise.all([run("volumes", "--as=ann", "-n", "shop"), team("why", "pvc/db")]);
    expect(listed).toMatchObject({ code: 3, stdout: expect.stringMatching(/operator\s+is\s+not\s+running/) });
    expect(listed.stdout).toContain("Could not see the present health and use of");
    expect(why.verdict).toBe("unknown");
    await cluster.startOperator();
    await expect.poll(stateOfDb).toMatchObject({ state: "Healthy" });
    expect(await version()).toBe(before);
  });
});

describe("local volumes", () => {
  const local = useLocal();
  const team = async (...args) =>
    JSON.parse((await zea([...args, "--as=ann", "-o", "json", "--kubeconfig", local.kubeconfig])).stdout);

  test("the real `view` role gains Zea's, and a team sees its volume and its node's end", async () => {
    const [binding] = viewer("default");
    for (const object of [...aggregatedRoles(), { ...binding, roleRef: { ...binding.roleRef, name: "view" } }])
      await local.client.create(object);
    await local.storageClass("local");
    const [agent] = await Promise.all([local.addNode("one"), local.startController()]);
    await local.claim("data", { node: "one" });
    await expect
      .poll(() => team("volumes"))
      .toMatchObject({
        volumes: [
          {
            claim: "default/data",
            kind: "local",
            state: "Healthy",
            replicas: [{ node: "one" }],
            usage: { usedBytes: 0 },
          },
        ],
        unseen: [],
      });
    const verbsOf = async (name) =>
      (await local.client.get(kinds.ClusterRole, { name })).rules.flatMap((one) =>
        one.resources.includes("volumesnapshots") ? one.verbs : [],
      );
    expect(await verbsOf("view")).toEqual(["get", "list", "watch"]);
    expect(await verbsOf("edit")).toContain("create");

    await agent.stop("SIGTERM");
    await expect
      .poll(() => team("volumes"))
      .toMatchObject({
        volumes: [{ state: "Unknown", message: "one does not report its local storage" }],
      });
  });
});
