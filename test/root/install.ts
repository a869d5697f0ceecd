// Installs Zea on real kubelets. LINSTOR's images are not there, so its own pods never start.
import { cpSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { beforeAll, describe, expect, test } from "vitest";
import { kinds } from "../../src/kube/resources.ts";
import { type Kubelets, TOOLS_IMAGE, until } from "../support/kubelets.ts";
import { zea } from "../support/programs.ts";

const inRepository = (path: string) => fileURLToPath(new URL(`../../${path}`, import.meta.url));
const NAMESPACE = "piraeus-datastore";
const IN = `--namespace=${NAMESPACE}`;
const PATIENTLY = "--timeout=240s";
const CLUSTER_CRD = "crd/linstorclusters.piraeus.io";
const SPEC_FIELDS = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties";
const KEPT_KINDS =
  "crds,linstorclusters,linstorsatelliteconfigurations,storageclasses,csidrivers,priorityclasses,secrets";
const ALLOW = "zea.piraeus.io/allow-deletion=true";
const off = { enabled: false };
/** Optional: the Dockerfile's image, saved under /tmp as localhost/zea:built, to run in place of the assembled one. */
const archive = process.env.ZEA_TEST_IMAGE_ARCHIVE;
const tag = archive ? "built" : "test";

/** Starts from an empty cluster, and leaves one. Each test goes on from the one before. */
export function installTests(bed: Kubelets) {
  function release(verb: string, ...flags: string[]) {
    const values = join(bed.folder, "values.json");
    const spec = { controller: off, csiController: off, csiNode: off, affinityController: off, nfsServer: off };
    const image = { tag, pullPolicy: "Never" };
    writeFileSync(values, JSON.stringify({ image, replicated: { passphrase: "open sesame", cluster: { spec } } }));
    const files = [inRepository("examples/chart/trial.yaml"), values].map((file) => `--values=${file}`);
    return bed.helm(verb, "zea", inRepository("charts/zea"), IN, "--create-namespace", ...files, PATIENTLY, ...flags);
  }
  const uids = async (...args: string[]) =>
    Object.fromEntries(
      (await bed.get(...args)).items.map(({ kind, metadata }) => [
        `${kind}/${metadata.name}`,
        metadata.deletionTimestamp ? "being deleted" : metadata.uid,
      ]),
    );
  const kept = () => uids(KEPT_KINDS, IN, "--selector=zea.piraeus.io/keep");
  const volumes = () => uids("persistentvolumeclaims,persistentvolumes,logicalvolumes");
  const pods = (labelSelector: string) => bed.client.list(kinds.Pod, { namespace: NAMESPACE, labelSelector });
  const patch = (object: string, ...steps: object[]) =>
    bed.kubectl("patch", object, "--type=json", `--patch=${JSON.stringify(steps)}`);
  const untilGone = (labelSelector: string) =>
    until(async () => (await pods(labelSelector)).length === 0, { what: "Zea's pods to end", timeoutMs: 240_000 });

  async function untilRolledOut() {
    for (const name of [
      "deployment/zea-operator",
      "deployment/zea-local-controller",
      "deployment/zea-protect-controller",
      "daemonset/zea-local-node",
    ]) {
      await bed.kubectl("rollout", "status", name, IN, PATIENTLY);
    }
  }
  async function startUser() {
    const container = { name: "user", image: TOOLS_IMAGE, volumeMounts: [{ name: "data", mountPath: "/data" }] };
    const volumes = [{ name: "data", persistentVolumeClaim: { claimName: "installed" } }];
    const spec = { priorityClassName: "topolvm", terminationGracePeriodSeconds: 0, containers: [container], volumes };
    await bed.apply({ apiVersion: "v1", kind: "Pod", metadata: { name: "user" }, spec });
    await bed.kubectl("wait", "pod/user", "--for=condition=Ready", PATIENTLY);
  }
  const readBack = () => bed.kubectl("exec", "user", "--", "cat", "/data/note");
  function createInvalid() {
    const spec = { storagePools: [{ name: "no-backend" }] };
    const object = {
      apiVersion: "piraeus.io/v1",
      kind: "LinstorSatelliteConfiguration",
      metadata: { name: "x" },
      spec,
    };
    return bed.tryKubectl(["create", "--dry-run=server", "--filename=-"], JSON.stringify(object));
  }
  const expectRefusal = () =>
    expect.poll(async () => (await createInvalid()).stderr, { interval: 500 }).toContain('"no-backend" has no type');

  describe("installing", () => {
    let first: object;
    let written: object;

    beforeAll(async () => {
      if (!archive) return;
      for (const node of ["node-1", "node-2"])
        await bed.onNode(node, "ctr", "-n", "k8s.io", "images", "import", archive);
    });

    test("a first install that fails makes its objects without the webhook, and its rollback deletes none", async () => {
      const flags = ["--set=image.tag=absent,replicated.applyCRDs=false", "--rollback-on-failure", "--timeout=3s"];
      await expect(release("install", ...flags)).rejects.toThrow(/zea.* failed|uninstall/);
      await bed.helm("uninstall", "zea", IN, "--ignore-not-found");
      first = await kept();
      expect(Object.keys(first)).toEqual(
        expect.arrayContaining([
          "LinstorCluster/linstorcluster",
          "Secret/linstor-passphrase",
          "StorageClass/replicated",
        ]),
      );
      expect(Object.values(first)).not.toContain("being deleted");
      expect(await uids("deployments,daemonsets", IN)).toEqual({});
    });

    test("one install picks them up, and starts the operator, its webhook and the agents", async () => {
      await release("install");
      await untilRolledOut();
      expect(await kept()).toEqual(first);
      await expectRefusal();

      const operators = await pods("app.kubernetes.io/component=zea-operator");
      const nodes = operators.flatMap(({ metadata, spec }) => (metadata.deletionTimestamp ? [] : spec.nodeName));
      expect(nodes.sort()).toEqual(["node-1", "node-2"]);
      expect(await uids("clusterrolebindings", "--selector=app.kubernetes.io/component=zea-apply-crds")).toEqual({});

      const inAgent = (...command: string[]) => bed.kubectl("exec", "daemonset/ha-controller", IN, "--", ...command);
      expect(await until(() => inAgent("id", "-u"), { what: "the fail-over agent to start" })).toBe("0\n");
      const agent = (await bed.get("daemonset/ha-controller", IN)).spec.template.spec.containers[0];
      expect(agent.image).toBe(`localhost/zea:${tag}`);
      // It passes its probe only with drbdsetup, which the assembled image need not have.
      if (archive) await bed.kubectl("rollout", "status", "daemonset/ha-controller", IN, PATIENTLY);
    });

    test("a pod uses a local volume, and no program lacked a permission", async () => {
      const spec = {
        storageClassName: "local",
        accessModes: ["ReadWriteOnce"],
        resources: { requests: { storage: "320Mi" } },
      };
      await bed.apply({ apiVersion: "v1", kind: "PersistentVolumeClaim", metadata: { name: "installed" }, spec });
      await startUser();
      await bed.kubectl("exec", "user", "--", "sh", "-c", "echo kept > /data/note");
      written = await volumes();
      expect(Object.keys(written)).toHaveLength(3);

      const selector =
        "app.kubernetes.io/component in (zea-operator,zea-local-controller,zea-local-node,zea-protect-controller,ha-controller)";
      const logs = await until(() => bed.kubectl("logs", IN, `--selector=${selector}`, "--tail=-1"));
      expect(logs).toContain('"msg"');
      expect(logs.match(/.*forbidden.*/gi)).toBeNull();
    });

    test("no CRD is applied while that would drop a field in use", async () => {
      await patch(CLUSTER_CRD, { op: "add", path: `${SPEC_FIELDS}/fromTheFuture`, value: { type: "string" } });
      const cluster = "linstorcluster/linstorcluster";
      await until(async () => {
        await patch(cluster, { op: "add", path: "/spec/fromTheFuture", value: "x" });
        return (await bed.get(cluster)).spec.fromTheFuture;
      });
      const { code, stderr } = await zea(["apply-crds", `--kubeconfig=${bed.kubeconfig}`]);
      expect([code, stderr]).toEqual([1, expect.stringContaining("LinstorCluster/linstorcluster: spec.fromTheFuture")]);
      expect(JSON.stringify((await bed.get(CLUSTER_CRD)).spec)).toContain("fromTheFuture");
      await patch(cluster, { op: "remove", path: "/spec/fromTheFuture" });
    });

    test("values that would lock LINSTOR, strand volumes or add a second cluster are refused", async () => {
      const values = "--set=replicated.passphrase=other,replicated.cluster.name=second,local.useLegacy=true";
      await expect(release("upgrade", values)).rejects.toThrow(/would not unlock.*runs only one.*useLegacy to false/s);
    });

    test("an upgrade brings a CRD's new field and uses it at once, restarts the driver, and loses nothing", async () => {
      await patch(CLUSTER_CRD, { op: "remove", path: `${SPEC_FIELDS}/drainGuard` });
      const before = await uids("pods", IN, "--selector=app.kubernetes.io/component=zea-local-node");
      await release(
        "upgrade",
        "--set=replicated.cluster.spec.drainGuard.enabled=false,local.node.podLabels.run=second",
      );
      await untilRolledOut();

      expect((await bed.get("linstorcluster/linstorcluster")).spec.drainGuard.enabled).toBe(false);
      const after = await uids("pods", IN, "--selector=run=second");
      expect(Object.keys(after).filter((name) => !(name in before))).toHaveLength(2);
      expect([await kept(), await volumes(), await readBack()]).toEqual([first, written, "kept\n"]);
    });

    test("while the webhook is down, pods and StorageClasses are admitted", async () => {
      await bed.kubectl("scale", "deployment/zea-operator", IN, "--replicas=0");
      await untilGone("app.kubernetes.io/component=zea-operator");
      const { webhooks } = await bed.get("validatingwebhookconfiguration/zea-operator");
      const closed = webhooks.filter(({ failurePolicy }) => failurePolicy !== "Ignore");
      expect(closed.map(({ name }) => name)).toEqual([
        "to-drain-regardless-delete-this-pod.drain-guard.zea.piraeus.io",
      ]);
      expect(webhooks.flatMap(({ rules }) => rules.flatMap(({ resources }) => resources))).not.toContain("pods");

      for (const namespace of ["kube-system", "default", NAMESPACE]) {
        await bed.kubectl("run", "admitted", `--image=${TOOLS_IMAGE}`, `--namespace=${namespace}`, "--dry-run=server");
      }
      expect((await createInvalid()).code).toBe(0);
      await bed.kubectl("annotate", "storageclass/replicated", "example.com/edited=true");
    });

    test("an uninstall ends, takes the webhook along, and loses nothing", async () => {
      await bed.helm("uninstall", "zea", IN, "--wait", PATIENTLY);
      await untilGone("app.kubernetes.io/name=zea");
      await expect.poll(() => uids("validatingwebhookconfigurations,mutatingwebhookconfigurations")).toEqual({});
      expect([await kept(), await volumes(), await readBack()]).toEqual([first, written, "kept\n"]);
    });

    test("the kustomize base takes over from there, and mounts the same volume again", async () => {
      const overlay = join(bed.folder, "overlay");
      cpSync(inRepository("deploy"), join(overlay, "deploy"), { recursive: true });
      const images = [{ name: "localhost/zea", newTag: tag }];
      writeFileSync(join(overlay, "kustomization.yaml"), JSON.stringify({ resources: ["deploy"], images }));
      await bed.kubectl("apply", "--server-side", "--force-conflicts", `--kustomize=${overlay}`);
      await bed.kubectl("apply", "--server-side", "--dry-run=server", `--kustomize=${overlay}/deploy/cluster`);
      await untilRolledOut();
      await expectRefusal();
      await bed.kubectl("delete", "pod/user", PATIENTLY);
      await startUser();
      expect([await kept(), await volumes(), await readBack()]).toEqual([first, written, "kept\n"]);
    });

    test("removing the base keeps the CRDs, until they are deleted on purpose", async () => {
      await bed.kubectl("delete", "pod/user", "persistentvolumeclaim/installed", PATIENTLY);
      await bed.kubectl("annotate", "linstorcluster/linstorcluster", ALLOW);
      await bed.kubectl("delete", "linstorcluster/linstorcluster", PATIENTLY);
      await expect.poll(() => uids("persistentvolumes,logicalvolumes,linstorsatellites")).toEqual({});

      const overlay = `--kustomize=${join(bed.folder, "overlay")}`;
      await bed.kubectl("delete", overlay, "--selector=!zea.piraeus.io/keep", PATIENTLY);
      await untilGone("app.kubernetes.io/name=zea");
      expect(await kept()).toEqual({ ...first, "LinstorCluster/linstorcluster": undefined });

      const rest = "crds,storageclasses,csidrivers,priorityclasses,secrets";
      await bed.kubectl("annotate", rest, IN, "--selector=zea.piraeus.io/keep", ALLOW);
      await bed.kubectl("delete", rest, IN, "--selector=zea.piraeus.io/keep", PATIENTLY);
      const policies = "validatingadmissionpolicies,validatingadmissionpolicybindings";
      await bed.kubectl("delete", policies, "--selector=app.kubernetes.io/component=zea-deletion-protection");
      await bed.kubectl("delete", "csistoragecapacities,leases", IN, "--all");
    });
  });
}
