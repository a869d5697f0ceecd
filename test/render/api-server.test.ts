import { beforeAll, expect, test } from "vitest";
import { crds } from "../../src/api/crds.ts";
import { operatorAccount } from "../../src/install/operator-account.ts";
import { renderCluster } from "../../src/render/cluster.ts";
import { FIELD_MANAGER, NFS_REACTOR_CONFIG, NFS_SERVICE, OPERATOR_ACCOUNT } from "../../src/render/names.ts";
import { renderSatellite } from "../../src/render/satellite.ts";
import { nodePolicyTests } from "../install/node-policies.ts";
import { restorePolicyTests } from "../install/restore-policy.ts";
import { until, useControlPlane } from "../support/control-plane.ts";
import { hasShared } from "../support/shared.ts";
import {
  isWorkload,
  jsonPatch,
  manifestFiles,
  NAMESPACE,
  names,
  node,
  recordedObjects,
  render,
  renderManifest,
  settings,
} from "./fixtures.ts";

const plane = useControlPlane({ controllerManager: true });
const AS_OPERATOR = `--as=system:serviceaccount:${NAMESPACE}:${OPERATOR_ACCOUNT}`;
const namespace = (name) => ({ apiVersion: "v1", kind: "Namespace", metadata: { name } });

/** Stands in for cert-manager's definition, so the fields of Certificates are not checked here. */
const CERTIFICATES = {
  apiVersion: "apiextensions.k8s.io/v1",
  kind: "CustomResourceDefinition",
  metadata: { name: "certificates.cert-manager.io" },
  spec: {
    group: "cert-manager.io",
    scope: "Namespaced",
    names: { kind: "Certificate", plural: "certificates" },
    versions: [
      {
        name: "v1",
        served: true,
        storage: true,
        schema: { openAPIV3Schema: { type: "object", "x-kubernetes-preserve-unknown-fields": true } },
      },
    ],
  },
};

/** Gives the server's errors and warnings, so the empty text means that it had nothing against any object. */
async function apply(items, ...flags) {
  const args = ["apply", "--server-side", "--force-conflicts", "--validate=strict", `--field-manager=${FIELD_MANAGER}`];
  const { stdout, stderr } = await plane.tryKubectl(
    [...args, ...flags, "--filename=-"],
    JSON.stringify({ apiVersion: "v1", kind: "List", items }),
  );
  return stderr || (stdout.trim().split("\n").length === items.length ? "" : stdout);
}

const distinct = (objects) => [...new Map(objects.map((object) => [JSON.stringify(object), object])).values()];

beforeAll(async () => {
  await plane.apply(namespace(NAMESPACE), ...crds(), CERTIFICATES, ...operatorAccount(NAMESPACE));
  await plane.kubectl("wait", "--for=condition=Established", "crd", "--all");
});

// First, while no stored selector can conflict with another cluster's name.
test.skipIf(!hasShared)("what real users' manifests render is accepted", async () => {
  const objects = distinct(manifestFiles.flatMap((file) => renderManifest(file).objects));
  expect(objects.filter(isWorkload).length).toBeGreaterThan(30);
  expect(await apply(objects, "--dry-run=server")).toBe("");
});

test("the operator's account can install a cluster and take it through every TLS mode", async () => {
  const certManager = { name: "ca" };
  const references = [{ name: "ca" }, { name: "ca", kind: "ConfigMap", key: "pem", optional: true }];
  const modes = [undefined, {}, { certManager }, ...references.map((caReference) => ({ caReference })), undefined];
  const storagePools = [
    { name: "files", filePool: {} },
    { name: "san", lvmPool: { sharedSpace: "san", externalLocking: true } },
  ];
  const results = [
    ...modes.map((tls) => render({ apiTLS: tls, internalTLS: tls }, [{ internalTLS: tls }])),
    render({ apiTLS: {}, linstorPassphraseSecret: "pass" }),
    render({ internalTLS: {}, imageSource: { pullSecrets: ["a"], pullPolicy: "Never" } }, [
      { internalTLS: { tlsHandshakeDaemon: true }, storagePools, podTemplate: { spec: { hostNetwork: true } } },
    ]),
    render({ externalController: { url: "https://linstor.example" }, apiTLS: { certManager } }, [], {
      pullSecret: "a",
    }),
  ];
  expect(results.flatMap(({ problems }) => problems)).toEqual([]);
  const changes = results.flatMap(({ objects }, index) => {
    const before = new Set(results[index - 1]?.objects.map((object) => JSON.stringify(object)));
    return objects.filter((object) => !before.has(JSON.stringify(object)));
  });
  expect(await apply(changes, AS_OPERATOR)).toBe("");
});

test("it can grant a component a patched rule that it does not hold, but write no other role", async () => {
  const value = { apiGroups: [""], resources: ["namespaces"], verbs: ["get"] };
  const patches = [jsonPatch({ kind: "ClusterRole", name: "ha-controller" }, { op: "add", path: "/rules/-", value })];
  const role = render({ patches }).get("ClusterRole", "ha-controller");
  expect(await apply([role], AS_OPERATOR)).toBe("");
  expect(await apply([{ ...role, metadata: { name: "unrelated" } }], AS_OPERATOR)).toMatch(/forbidden/);
  const secrets = await plane.tryKubectl(["auth", "can-i", "list", "secrets", "--namespace=default", AS_OPERATOR]);
  expect(secrets.stdout.trim()).toBe("no");
});

test("applying again keeps what the CSI driver added for NFS volumes", async () => {
  const shared = (operatorVersion) =>
    render({}, [], { operatorVersion }).objects.filter((o) =>
      [NFS_SERVICE, NFS_REACTOR_CONFIG].includes(o.metadata.name),
    );
  expect(await apply(shared("1"))).toBe("");
  const live = async () =>
    (await plane.get(`--namespace=${NAMESPACE}`, `service/${NFS_SERVICE}`, `configmap/${NFS_REACTOR_CONFIG}`)).items;
  const [service, config] = await live();
  service.spec.ports.push({ name: "pvc-1", port: 1000 });
  config.data = { "pvc-1.toml": "[[promoter]]" };
  const update = JSON.stringify({ apiVersion: "v1", kind: "List", items: [service, config] });
  expect((await plane.tryKubectl(["replace", "--field-manager=linstor-csi", "--filename=-"], update)).stderr).toBe("");

  expect(await apply(shared("2"))).toBe("");
  const [{ spec, metadata }, { data }] = await live();
  expect([metadata.labels["app.kubernetes.io/version"], names(spec.ports), data]).toEqual([
    "2",
    ["metrics", "pvc-1"],
    config.data,
  ]);
});

test("a node with the longest possible name gets its pod", async () => {
  const name = [63, 63, 63, 61].map((length) => "n".repeat(length)).join(".");
  await plane.apply({ apiVersion: "v1", kind: "Node", metadata: { name } });
  const { objects } = render({ internalTLS: {} }, [{ internalTLS: { certManager: { name: "ca" } } }], {
    nodes: [node(name)],
  });
  const own = objects.filter(({ metadata }) => metadata.labels["piraeus.io/linstor-satellite"]);
  expect(await apply([objects.find(({ metadata }) => metadata.name === "satellite"), ...own])).toBe("");
  // A new node is tainted not-ready:NoSchedule, which only satellites tolerate.
  const selector = `--selector=piraeus.io/linstor-satellite=${own[0].metadata.labels["piraeus.io/linstor-satellite"]}`;
  await until(async () => (await plane.get("pods", `--namespace=${NAMESPACE}`, selector)).items.length === 1);
});

test.skipIf(!hasShared)("the workloads of a Piraeus installation can be changed in place", async () => {
  const recorded = recordedObjects();
  const there = { ...settings, namespace: "taken-over" };
  const find = (kind) => recorded.find((object) => object.kind === kind);
  const ours = [
    ...renderCluster(find("LinstorCluster"), there).objects,
    ...renderSatellite(find("LinstorSatellite"), find("Node"), there).objects,
  ];
  // Their owners are not here, and the garbage collector would remove them.
  const ownerless = (objects) =>
    objects.filter(isWorkload).map(({ apiVersion, kind, metadata: { name, labels }, spec }) => ({
      apiVersion,
      kind,
      metadata: { name, labels, namespace: there.namespace },
      spec,
    }));
  await plane.apply(namespace(there.namespace));
  expect(await apply(ownerless(recorded))).not.toMatch(/error|invalid/i);
  expect(await apply(ownerless(ours))).toBe("");
  const { spec } = await plane.get("daemonset/linstor-satellite.node-0000", `--namespace=${there.namespace}`);
  expect(spec.updateStrategy.type).toBe("OnDelete");
});

nodePolicyTests(plane);
restorePolicyTests(plane);
