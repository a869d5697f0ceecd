// Real API server and operator. The nodes and LINSTOR are simulated, and the old operator is a pod that does nothing.
import { readFileSync } from "node:fs";
import { dirname } from "node:path";
import { fileURLToPath } from "node:url";
import { beforeAll, describe, expect, test } from "vitest";
import { kinds, resourceOf } from "../../src/kube/resources.ts";
import { shellWord } from "../../src/runtime/model/words.ts";
import { run } from "../../src/runtime/subprocess.ts";
import {
  brisk,
  clusterIs,
  configuration,
  fromLinstor,
  metric,
  podOf,
  settled,
  toLinstor,
} from "../operator/support.ts";
import { containersOf, isWorkload } from "../render/fixtures.ts";
import { until, useCluster } from "../support/cluster.ts";
import { binaries } from "../support/control-plane.ts";
import { helm } from "../support/helm.ts";
import { zea } from "../support/programs.ts";
import { hasShared } from "../support/shared.ts";
import { imitated, load, oldOperator, recorded, webhook } from "./installations.ts";
import { DRIVER, imitatedChart } from "./topolvm-release.ts";

const operator = { ...brisk, env: { ZEA_IMAGE: "example.test/zea:1" } };
const CLUSTER = { apiVersion: "piraeus.io/v1", kind: "LinstorCluster", metadata: { name: "linstorcluster" } };

function takeOver(installation, more) {
  const cluster = useCluster({ nodes: [], operator: false });
  const { namespace = "piraeus-datastore" } = cluster;
  const state = { objects: [], names: [], uids: [], images: {}, pods: [], made: new Set() };
  const stored = (object) => cluster.client.get(resourceOf(object), object.metadata);
  const uids = () => Promise.all(state.objects.map(async (one) => `${one.kind} ${(await stored(one))?.metadata.uid}`));
  const workloads = async () => [
    ...(await cluster.client.list(kinds.Deployment, { namespace })),
    ...(await cluster.client.list(kinds.DaemonSet, { namespace })),
  ];
  const imagesOf = (all) =>
    Object.fromEntries(
      all.flatMap(({ metadata, spec }) =>
        containersOf(spec.template.spec).map(({ name, image }) => [`${metadata.name} ${name}`, image]),
      ),
    );
  const images = async () => imagesOf(await workloads());
  const satellitePods = () => state.names.map((name) => podOf(cluster, name)?.metadata.uid);
  const version = async () => (await fromLinstor(cluster, "/controller/version")).version;
  const held = async () => (await stored(CLUSTER)).status.conditions.find(({ type }) => type === "ImagesHeld");
  const patch = (spec) => cluster.client.patch(resourceOf(CLUSTER), CLUSTER.metadata, "merge", { spec });
  const check = async (...args) => {
    const { code, stdout, stderr } = await zea(["migrate", "check", "--kubeconfig", cluster.plane.kubeconfig, ...args]);
    return { code, stderr, stdout };
  };

  beforeAll(async () => {
    const { objects, writes } = installation();
    const nodes = objects.filter(({ kind }) => kind === "Node");
    state.names = nodes.map(({ metadata }) => metadata.name);
    await cluster.nodes.add(
      ...nodes.map(({ metadata: { name, labels }, status }) => ({
        name,
        labels,
        nodeInfo: { osImage: status.nodeInfo.osImage },
      })),
    );
    await load(cluster, objects);
    state.objects = objects.filter(({ kind }) => kind !== "Node");
    state.uids = await uids();
    state.images = imagesOf(objects.filter(isWorkload));
    await until(() => state.names.every((name) => podOf(cluster, name)?.status?.podIP), { what: "the satellites" });
    for (const { method, path, body } of writes) {
      if (body.net_interfaces) body.net_interfaces[0].address = podOf(cluster, body.name).status.podIP;
      await until(async () => (await toLinstor(cluster, method, path.slice(3), body)).ok, {
        what: `LINSTOR to take ${path}`,
      });
    }
    await toLinstor(cluster, "PUT", `/nodes/${state.names[0]}`, { override_props: { "Aux/by-hand": "yes" } });
    await toLinstor(cluster, "POST", `/nodes/${state.names[0]}/net-interfaces`, {
      name: "by-hand",
      address: "127.9.9.9",
    });
    cluster.linstor.volumes.add({ name: "data", replicas: state.names, pool: "pool1" });
    state.pods = satellitePods();
    cluster.pods.informer.onChange((pod) => {
      if (pod?.metadata.labels?.["piraeus.io/linstor-satellite"] && !state.pods.includes(pod.metadata.uid))
        state.made.add(`${pod.spec.nodeName} ${pod.metadata.uid}`);
    });
  });

  const old = oldOperator("default");
  const rules = [{ apiGroups: ["piraeus.io"], apiVersions: ["v1"], operations: ["UPDATE"], resources: ["*"] }];
  const hook = webhook(
    "ValidatingWebhookConfiguration",
    "vlinstorcluster.kb.io",
    "/validate-piraeus-io-v1-linstorcluster",
    rules,
  );

  test("Zea waits and says so while the old operator runs, although that is elsewhere and holds no Lease", async () => {
    await cluster.apply(old, hook);
    await expect
      .poll(() => cluster.pods.informer.list().some(({ metadata }) => metadata.namespace === "default"))
      .toBe(true);
    const linstorWrites = cluster.linstor.writes.length;
    const { healthUrl } = await cluster.startOperator({ ...operator, wait: false, webhook: false });
    const events = async () => (await cluster.client.list(kinds.Event)).map(({ reason, note }) => `${reason} ${note}`);
    await expect.poll(events).toEqual([expect.stringMatching(/^WaitingForPiraeus .*in pod default\/old-controller/)]);
    await expect.poll(() => fetch(`${healthUrl}/readyz`).then(({ status }) => status, String)).toBe(503);
    expect(await (await fetch(`${healthUrl}/readyz`)).text()).toContain("Piraeus Operator still runs");
    expect(await metric(cluster.operator(), "zea_operator_waiting")).toBe(1);

    const { code, stdout } = await check("-o", "json");
    const errors = JSON.parse(stdout).findings.filter(({ severity }) => severity === "error");
    expect([code, errors.map(({ id }) => id)]).toEqual([1, ["operator-running", "webhook-left"]]);
    expect((await cluster.writes()).map(({ resource }) => resource)).toEqual(["events"]);
    expect(cluster.linstor.writes).toHaveLength(linstorWrites);
    const { apiVersion, kind } = kinds.Lease;
    const spec = { holderIdentity: "somewhere", leaseDurationSeconds: 3600 };
    await cluster.apply({ apiVersion, kind, metadata: { name: "piraeus-operator", namespace }, spec });
    for (const command of errors.flatMap(({ fix }) => fix).reverse())
      await cluster.kubectl(...command.split(" ").slice(1));
  });

  test("it also waits for an operator that has no pod, but holds the Lease", async () => {
    await expect.poll(() => readFileSync(cluster.operator().logFile, "utf8")).toContain("is no longer renewed");
    expect((await cluster.writes()).filter(({ resource }) => resource !== "events")).toEqual([]);
    await cluster.client.delete(kinds.Lease, { name: "piraeus-operator", namespace });
  });

  test("then it adopts every object, keeps every image, restarts each satellite once and deletes nothing", async () => {
    await clusterIs(cluster, "ImagesHeld", "True", /To upgrade: kubectl patch linstorcluster linstorcluster/);
    await cluster.untilReady();
    await settled(cluster);
    expect(await uids()).toEqual(state.uids);
    expect(await images()).toEqual(state.images);
    expect([...state.made].map((one) => one.split(" ")[0]).sort()).toEqual(state.names);
    const deleted = (await cluster.writes()).filter(({ verb }) => verb === "delete").map(({ resource }) => resource);
    expect(new Set(deleted)).toEqual(new Set(["pods"]));
    expect(
      cluster.linstor.writes.filter(({ method, body }) => method === "DELETE" || body?.delete_props?.length),
    ).toEqual([]);
    expect([...cluster.linstor.volumes.outages, ...cluster.linstor.volumes.losses]).toEqual([]);

    const csi = (await workloads()).find(({ metadata }) => metadata.name === "linstor-csi-controller");
    const flags = csi.spec.template.spec.containers[0].args.map((arg) => arg.replace(/=.*/, ""));
    expect(flags).toEqual([
      "--csi-endpoint",
      "--property-namespace",
      "--label-by-storage-pool",
      "--node-cache-timeout",
    ]);
    expect(await check()).toMatchObject({ code: 0, stderr: "" });
  });

  test("a restart writes nothing, and the images stay without the old ConfigMap or Zea's own, also on a new node", async () => {
    const restart = async () => {
      await cluster.restartOperator({ ...operator, webhook: false });
      await settled(cluster);
    };
    expect(await cluster.writesDuring(restart)).toEqual([]);
    await cluster.killOperator();
    for (const name of ["piraeus-operator-image-config", "zea-take-over"])
      await cluster.client.delete(kinds.ConfigMap, { name, namespace });
    await cluster.nodes.add({ name: "late", labels: { storage: "yes" }, nodeInfo: { osImage: "Ubuntu 22.04.5 LTS" } });
    await restart();
    await cluster.untilCondition("LinstorSatellite", "late", "Ready");
    const first = `linstor-satellite.${state.names[0]} `;
    const late = Object.entries(state.images)
      .filter(([key]) => key.startsWith(first))
      .map(([key, image]) => [key.replace(first, "linstor-satellite.late "), image.replace("noble", "jammy")]);
    expect(await images()).toEqual({ ...state.images, ...Object.fromEntries(late) });
    expect(satellitePods().every((uid, index) => state.made.has(`${state.names[index]} ${uid}`))).toBe(true);
  });

  more({ cluster, check, old, state, patch });

  test("the upgrade moves LINSTOR first and the rest after it, and is not undone by unsetting the field", async () => {
    const [before, from] = [await images(), await version()];
    await clusterIs(cluster, "TLS", "False", /are open to any pod until spec.takeOver.upgradeImages is set/);
    await patch({ takeOver: { upgradeImages: true }, rollout: { paused: true } });
    await clusterIs(cluster, "Ready", "False", /LINSTOR is upgraded first[\s\S]*paused/);
    await settled(cluster);
    expect(await images()).toMatchObject(before);
    expect(await version()).toBe(from);

    await patch({ rollout: { paused: false } });
    await cluster.untilReady();
    expect([await version(), await held()]).toEqual(["1.35.3", undefined]);
    await clusterIs(cluster, "TLS");
    const after = await images();
    expect(after).toMatchObject({
      "linstor-csi-controller linstor-csi": "quay.io/piraeusdatastore/piraeus-csi:v1.13.2",
      "linstor-satellite.late linstor-satellite": "quay.io/piraeusdatastore/piraeus-server:v1.35.3",
      "ha-controller ha-controller": "example.test/zea:1",
      "linstor-csi-nfs-server nfs-server": expect.any(String),
    });
    expect(await uids()).toEqual(state.uids.map((uid) => (uid.startsWith("ConfigMap") ? expect.any(String) : uid)));

    await patch({ takeOver: null });
    await cluster.restartOperator({ ...operator, webhook: false });
    await cluster.untilReady();
    expect(await images()).toEqual(after);
    expect([...cluster.linstor.volumes.outages, ...cluster.linstor.volumes.losses]).toEqual([]);
  });
}

// The story is the same on both, so only one is told.
const isRecorded = hasShared && !process.env.ZEA_TEST_IMITATED_PIRAEUS;
if (!isRecorded) test.skip("on the recorded installation of Piraeus Operator 2.8.1");

describe(isRecorded ? "on the recorded installation of Piraeus Operator 2.8.1" : "on an imitated installation", () => {
  takeOver(isRecorded ? recorded : imitated, ({ cluster, check, old, state, patch }) => {
    test("what was made by hand in LINSTOR is still there", async () => {
      const node = await fromLinstor(cluster, `/nodes/${state.names[0]}`);
      expect([node.props["Aux/by-hand"], node.net_interfaces.map(({ name }) => name).sort()]).toEqual([
        "yes",
        ["by-hand", "default-ipv4"],
      ]);
    });

    test("a stored object that breaks the rules is named by the check and in the status", async () => {
      const broken = configuration("broken", { storagePools: [{ name: "both", lvmPool: {}, zfsPool: {} }] });
      await cluster.apply(broken);
      await clusterIs(cluster, "Ready", "False", /LinstorSatelliteConfiguration.broken: spec.storagePools\[0\]/);
      const { code, stdout } = await check();
      expect([code, stdout]).toEqual([1, expect.stringContaining("kubectl edit linstorsatelliteconfiguration/broken")]);
      await cluster.client.delete(resourceOf(broken), broken.metadata);
      await cluster.untilReady();
    });

    test("Zea stops working when the old operator comes back, and goes on when it is gone", async () => {
      await cluster.kubectl("-n", "default", "scale", "deployment", old.metadata.name, "--replicas=1");
      await expect.poll(() => metric(cluster.operator(), "zea_operator_leader")).toBe(0);
      await cluster.client.delete(kinds.Deployment, old.metadata);
      await expect.poll(() => metric(cluster.operator(), "zea_cluster_ready")).toBe(1);
    });

    test("the check says what a user without rights could not see", async () => {
      const { code, stdout } = await check("--as", "somebody", "--as-group", "system:authenticated");
      expect([code, stdout]).toEqual([
        2,
        expect.stringMatching(/may not read linstorclusters[\s\S]*may not read pods/),
      ]);
    });

    test("on TopoLVM's release, the check's commands mend what it finds, and Zea's chart adopts the objects", async () => {
      const { folder, kubeconfig } = cluster.plane;
      const env = { HOME: folder, KUBECONFIG: kubeconfig, PATH: `${dirname(binaries.kubectl)}:${process.env.PATH}` };
      const shell = (...words) => run("sh", ["-c", `cd "$HOME" && ${words.join(" ")}`], { env });
      const findings = async () => JSON.parse((await check("-o", "json")).stdout).findings;
      expect(
        await shell(shellWord(helm), "install old", shellWord(imitatedChart(folder)), "-n topolvm --create-namespace"),
      ).toMatchObject({ code: 0 });
      const chart = fileURLToPath(new URL("../../charts/zea", import.meta.url));
      const inPlace = await shell(shellWord(helm), "upgrade old", shellWord(chart), "-n topolvm");
      expect(inPlace.stderr).toContain("This release is TopoLVM's");
      const resources = { limits: { [`${DRIVER}/capacity`]: 1 } };
      const spec = { containers: [{ name: "app", image: "t.test/app", resources }], schedulerName: "none" };
      await cluster.apply({ apiVersion: "v1", kind: "Pod", metadata: { name: "app", namespace: "default" }, spec });

      // That note is about Piraeus, and stays until an earlier test has had Zea adopt its workloads.
      const before = (await findings()).filter(({ id }) => id !== "images-held");
      expect(before.map(({ severity, id }) => `${severity} ${id}`)).toEqual([
        ...[
          "helm-would-delete",
          "webhook-left",
          "topolvm-running",
          "topolvm-running",
          "scheduler-extender",
          "lvmd-config",
        ].map((id) => `error ${id}`),
        ...["capacity-resource", "node-cleanup", "legacy-name"].map((id) => `warning ${id}`),
      ]);
      expect(before[0].message).toMatch(
        /delete CustomResourceDefinition (?=.*CSIDriver)(?=.*StorageClass).*PriorityClass/,
      );
      for (const command of before.slice(0, 5).flatMap(({ fix }) => fix))
        expect(await shell(command)).toMatchObject({ code: 0 });
      const errors = async () => (await findings()).filter(({ severity }) => severity === "error").map(({ id }) => id);
      await expect.poll(errors).toEqual(["lvmd-config"]);
      expect((await shell(shellWord(helm), "uninstall old -n topolvm")).stderr).toContain("not found");

      const adopted = () =>
        cluster.kubectl(
          "get",
          `crd/logicalvolumes.${DRIVER}`,
          `csidriver/${DRIVER}`,
          "priorityclass/topolvm",
          "-o=jsonpath={.items[*].metadata.uid}",
        );
      const uids = await adopted();
      const values = "--set replicated.enabled=false,local.enabled=true,local.useLegacy=true";
      const installed = await shell(
        shellWord(helm),
        "install zea",
        shellWord(chart),
        "-n topolvm --take-ownership --force-conflicts",
        values,
      );
      expect(installed).toMatchObject({ code: 0 });
      expect(await errors()).toEqual(["lvmd-config"]);
      const metadata = { name: "pvc-1" };
      const volume = { name: "pvc-1", nodeName: "late", size: "1Gi" };
      await cluster.apply({ apiVersion: `${DRIVER}/v1`, kind: "LogicalVolume", metadata, spec: volume });
      await patch({ linstorPassphraseSecret: "linstor-passphrase", rollout: { paused: true } });
      // With any --set, Helm forgets the earlier values.
      const forgetful = await shell(shellWord(helm), "upgrade zea", shellWord(chart), "-n topolvm --set image.tag=v2");
      expect(forgetful.stderr).toMatch(/would lose its passphrase.*would remove the driver of 1 local volume/s);
      await patch({ linstorPassphraseSecret: null, rollout: null });
      expect(await shell(shellWord(helm), "uninstall zea -n topolvm")).toMatchObject({ code: 0 });
      expect(await adopted()).toBe(uids);
    });
  });
});
