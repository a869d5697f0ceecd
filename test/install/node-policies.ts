// The admission policies, on a real API server and with tokens such as a kubelet gets.
import { createServer } from "node:https";
import { json } from "node:stream/consumers";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { localNodePolicy } from "../../scripts/install/node-policies.ts";
import { logicalVolumeCrd } from "../../src/api/logical-volume.ts";
import { localNodeAccount } from "../../src/install/local-accounts.ts";
import { tokenAccess } from "../../src/kube/access.ts";
import { KubeClient } from "../../src/kube/client.ts";
import { clusterScoped, kinds, pathOf } from "../../src/kube/resources.ts";
import { haController } from "../../src/render/components/ha-controller.ts";
import { listen } from "../../src/sandbox/loopback.ts";
import { inUse, LOST_QUORUM } from "../failover/objects.ts";
import { type TestControlPlane, until } from "../support/control-plane.ts";
import { failoverPolicy } from "./failover-policy.ts";

const namespace = "policies";
const DRIVER = "topolvm.io";
const VOLUMES = clusterScoped(`${DRIVER}/v1`, "LogicalVolume");
const REPORT = `zea.piraeus.io/${DRIVER}`;
const FOREIGN = "kubernetes.io/csi/other.example^a";
const ALLOWED = "allowed";
/** No operator runs here, so the agent's refusals name the rule only. */
const [TAINTS, IN_USE, FAILED] = ["nodes", "nodes-status", "pods-status"].map((rule) => `"${rule}.failover-policy`);

const annotate = (key: string, value: string | null = "1") => ({ metadata: { annotations: { [key]: value } } });
const label = { metadata: { labels: { added: "1" } } };
const taint = (key: string, effect: string) => [{ op: "add", path: "/spec/taints/-", value: { key, effect } }];

/** `plane` is borrowed from another file, since starting one costs more than all of these. */
export function nodePolicyTests(plane: TestControlPlane) {
  const clients: Record<string, KubeClient> = {};
  const connect = (token: string) => new KubeClient(tokenAccess(plane.url, plane.ca, token));
  const verdict = (call: Promise<unknown>) =>
    call.then(
      () => ALLOWED,
      ({ message }) => message,
    );

  /** A dry run on `nodes/own`, `pods/bound/status` or the like. A list is a JSON patch. */
  function change(who: string, path: string, patch: object) {
    const [plural, name, subresource] = path.split("/");
    const resource = [kinds.Node, kinds.Pod, VOLUMES].find((one) => one.plural === plural);
    const type = Array.isArray(patch) ? "json" : resource === kinds.Pod ? "strategic" : "merge";
    return verdict(clients[who].patch(resource, { name, namespace, subresource }, type, patch, { dryRun: true }));
  }

  async function login(name: string, boundObjectRef?: object) {
    const path = pathOf(kinds.ServiceAccount, { name, namespace, subresource: "token" });
    const body = { apiVersion: "authentication.k8s.io/v1", kind: "TokenRequest", spec: { boundObjectRef } };
    return connect((await clients.admin.json({ method: "POST", path, body })).status.token);
  }

  describe("the policies for accounts on nodes", () => {
    beforeAll(async () => {
      clients.admin = connect(plane.token);
      const agent = haController({}, { image: "zea" })
        .filter(({ kind }) => kind !== "DaemonSet")
        .map((object) => ({
          ...object,
          metadata: { ...object.metadata, namespace },
          ...(object.subjects && { subjects: object.subjects.map((subject) => ({ ...subject, namespace })) }),
        }));
      const nodes = ["own", "other"].map((name) => ({
        apiVersion: "v1",
        kind: "Node",
        metadata: { name, annotations: { foreign: "0", [REPORT]: "0" } },
        spec: { taints: [{ key: "foreign", effect: "NoSchedule" }] },
      }));
      const pod = {
        apiVersion: "v1",
        kind: "Pod",
        metadata: { name: "bound", namespace },
        spec: { nodeName: "own", serviceAccountName: "zea-local-node", containers: [{ name: "a", image: "a" }] },
      };
      const volumes = ["own", "other"].map((name) => ({
        apiVersion: VOLUMES.apiVersion,
        kind: VOLUMES.kind,
        metadata: { name },
        spec: { name, nodeName: name, size: "1Gi" },
      }));
      for (const object of [
        { apiVersion: "v1", kind: "Namespace", metadata: { name: namespace } },
        ...[logicalVolumeCrd(DRIVER), ...localNodeAccount(namespace, DRIVER), ...agent, ...nodes, pod],
        ...[...localNodePolicy(DRIVER), await failoverPolicy(namespace), ...volumes],
      ]) {
        await until(() => clients.admin.apply(object, { manager: "test" }));
      }
      const status = { volumesInUse: [inUse("a"), FOREIGN] };
      await clients.admin.patch(kinds.Node, { name: "other", subresource: "status" }, "merge", { status });
      clients.node = await login("zea-local-node", { apiVersion: "v1", kind: "Pod", name: "bound" });
      clients.unbound = await login("zea-local-node");
      clients.agent = await login("ha-controller");
      for (const [who, path, patch, refusal] of [
        ["node", "nodes/other", annotate(REPORT), "only its own Node"],
        ["node", "nodes/own", label, "only-its-storage-annotations"],
        ["agent", "nodes/own", label, TAINTS],
      ]) {
        await until(async () => (await change(who, path, patch)).includes(refusal), { what: refusal });
      }
    });

    afterAll(() => {
      for (const client of Object.values(clients)) client.close();
    });

    const report = annotate(REPORT);
    const volumeStatus = { status: { message: "a" } };
    const failed = { status: { phase: "Failed", conditions: [{ type: "DisruptionTarget", status: "True" }] } };
    test.each([
      ["node", "nodes/own", report, ALLOWED],
      ["node", "nodes/own", annotate(`capacity.${DRIVER}/ssd`), ALLOWED],
      ["node", "nodes/own", annotate(REPORT, null), ALLOWED],
      ["node", "nodes/other", report, "only its own Node"],
      ["node", "nodes/own", annotate("foreign"), "only-its-storage-annotations"],
      ["node", "nodes/own", annotate("foreign", null), "only-its-storage-annotations"],
      ["node", "nodes/own", { metadata: { finalizers: ["example.com/a"] } }, "only-its-storage-annotations"],
      ["node", "nodes/own", taint("a", "NoSchedule"), "only-its-storage-annotations"],
      ["node", "logicalvolumes/own", annotate("a"), ALLOWED],
      ["node", "logicalvolumes/own/status", volumeStatus, ALLOWED],
      ["node", "logicalvolumes/own", { spec: { nodeName: "other" } }, "not-change-the-spec"],
      ["node", "logicalvolumes/other", annotate("a"), "only its own LogicalVolumes"],
      ["node", "logicalvolumes/other/status", volumeStatus, "only its own LogicalVolumes"],
      ["unbound", "nodes/other", report, ALLOWED],
      ["unbound", "logicalvolumes/other/status", volumeStatus, ALLOWED],
      ["unbound", "nodes/other", label, "only-its-storage-annotations"],
      ["agent", "nodes/other", annotate("piraeus.io/fail-over"), ALLOWED],
      ["agent", "nodes/other", taint(LOST_QUORUM, "NoSchedule"), ALLOWED],
      ["agent", "nodes/other", taint(LOST_QUORUM, "NoExecute"), TAINTS],
      ["agent", "nodes/other", taint("a", "NoSchedule"), TAINTS],
      ["agent", "nodes/other", { spec: { taints: null } }, TAINTS],
      ["agent", "nodes/other", { spec: { unschedulable: true } }, TAINTS],
      ["agent", "nodes/other", annotate("foreign"), TAINTS],
      ["agent", "nodes/other/status", { status: { volumesInUse: [FOREIGN] } }, ALLOWED],
      ["agent", "nodes/other/status", { status: { volumesInUse: [] } }, IN_USE],
      ["agent", "nodes/other/status", { status: { capacity: { cpu: "9" } } }, IN_USE],
      ["agent", "nodes/other/status", label, IN_USE],
      ["agent", "pods/bound/status", failed, ALLOWED],
      ["agent", "pods/bound/status", { ...failed, ...label }, FAILED],
      ["agent", "pods/bound/status", { status: { phase: "Running" } }, FAILED],
      ["agent", "pods/bound/status", { status: { phase: "Failed", podIP: "192.0.2.1" } }, FAILED],
      ["agent", "nodes/other", { metadata: { ...label.metadata, resourceVersion: "0" } }, TAINTS],
      // A taint that was added since the agent read the Node is missing from its list. It has to be told to read again.
      ["agent", "nodes/other", { metadata: { resourceVersion: "1" }, spec: { taints: null } }, "has been modified"],
      ["admin", "nodes/other", label, ALLOWED],
      ["admin", "logicalvolumes/other", { spec: { size: "2Gi" } }, ALLOWED],
    ])("%s, on %s with %j: %s", async (who, path, patch, expected) => {
      const found = await change(who, path, patch);
      if (expected === ALLOWED) expect(found).toBe(ALLOWED);
      else expect(found).toContain(expected);
    });

    test("the agent may replace a whole Node to taint it, as Piraeus's does", async () => {
      const node = await clients.agent.get(kinds.Node, { name: "other" });
      const replace = (key, resourceVersion = node.metadata.resourceVersion) => {
        const spec = { ...node.spec, taints: [...node.spec.taints, { key, effect: "NoSchedule" }] };
        const changed = { ...node, metadata: { ...node.metadata, resourceVersion }, spec };
        return verdict(clients.agent.replace(changed, { dryRun: true }));
      };
      expect(await replace(LOST_QUORUM)).toBe(ALLOWED);
      expect(await replace("a")).toContain(TAINTS);
      expect(await replace("a", `0${node.metadata.resourceVersion}`)).toContain(TAINTS);
    });

    test("what a mutating webhook adds to an account's writes is not held against it, and hides nothing", async () => {
      const meddler = createServer(plane.serving, async (request, response) => {
        const { apiVersion, kind, request: review } = await json(request);
        const ofVolume = [{ op: "add", path: "/spec/deviceClass", value: "meddled" }];
        const changes =
          review.kind.kind === VOLUMES.kind
            ? ofVolume
            : [
                { op: "add", path: "/metadata/labels", value: { "node-restriction.kubernetes.io/meddled": "yes" } },
                { op: "add", path: "/metadata/annotations", value: { meddled: "yes" } },
                ...(review.subResource ? [] : taint("meddled", "NoExecute")),
              ];
        const again = review.object.metadata.annotations?.meddled;
        const patch = Buffer.from(JSON.stringify(again ? [] : changes)).toString("base64");
        const answer = { uid: review.uid, allowed: true, patchType: "JSONPatch", patch };
        response
          .setHeader("content-type", "application/json")
          .end(JSON.stringify({ apiVersion, kind, response: answer }));
      });
      const resources = ["nodes", "nodes/status", "pods/status", VOLUMES.plural];
      const webhook = {
        name: "meddler.example.com",
        clientConfig: { url: `https://127.0.0.1:${await listen(meddler)}`, caBundle: btoa(plane.ca) },
        rules: [{ apiGroups: ["", DRIVER], apiVersions: ["v1"], operations: ["UPDATE"], resources }],
        matchConditions: [{ name: "ours", expression: `request.userInfo.username.contains(':${namespace}:')` }],
        reinvocationPolicy: "IfNeeded",
        admissionReviewVersions: ["v1"],
        sideEffects: "None",
      };
      const { apiVersion, kind } = kinds.MutatingWebhookConfiguration;
      const metadata = { name: "0-first" };
      await clients.admin.create({ apiVersion, kind, metadata, webhooks: [webhook] });
      onTestFinished(async () => {
        await clients.admin.delete(kinds.MutatingWebhookConfiguration, metadata);
        meddler.close().closeAllConnections();
      });

      const mark = () =>
        clients.agent.patch(kinds.Node, { name: "other" }, "json", taint(LOST_QUORUM, "NoSchedule"), { dryRun: true });
      await expect.poll(async () => (await mark()).spec.taints.map(({ key }) => key)).toContain("meddled");
      expect(await change("agent", "nodes/other/status", { status: { volumesInUse: [FOREIGN] } })).toBe(ALLOWED);
      expect(await change("agent", "pods/bound/status", failed)).toBe(ALLOWED);
      expect(await change("agent", "nodes/other", label)).toContain(TAINTS);

      const write = (resource) => clients.node.patch(resource, { name: "own" }, "merge", report, { dryRun: true });
      expect((await write(kinds.Node)).spec.taints.map(({ key }) => key)).toContain("meddled");
      expect((await write(VOLUMES)).spec.deviceClass).toBe("meddled");
      expect(await change("node", "nodes/own", label)).toContain("only-its-storage-annotations");
    });

    test("a node deletes its own LogicalVolumes and no others", async () => {
      expect(await verdict(clients.node.delete(VOLUMES, { name: "other" }))).toContain("only its own LogicalVolumes");
      expect(await clients.node.delete(VOLUMES, { name: "own" })).toBe(true);
    });

    test("the type checker has nothing against the local node's policy", async () => {
      const policies = clusterScoped("admissionregistration.k8s.io/v1", "ValidatingAdmissionPolicy");
      const read = () => clients.admin.get(policies, { name: "zea-local-node" });
      expect(await until(async () => (await read()).status?.typeChecking)).toEqual({});
    });
  });
}
