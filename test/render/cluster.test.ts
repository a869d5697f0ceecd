import { parse } from "smol-toml";
import { describe, expect, test } from "vitest";
import { renderCluster } from "../../src/render/cluster.ts";
import { RENDERED_KINDS } from "../../src/render/names.ts";
import { cluster, containersOf, envOf, isWorkload, named, names, render, SATELLITE, settings } from "./fixtures.ts";

const WORKLOADS = {
  controller: "linstor-controller",
  csiController: "linstor-csi-controller",
  csiNode: "linstor-csi-node",
  highAvailabilityController: "ha-controller",
  affinityController: "linstor-affinity-controller",
  nfsServer: "linstor-csi-nfs-server",
};
const certManager = { name: "ca", kind: "ClusterIssuer" };
const everyContainer = ({ objects }) => objects.filter(isWorkload).flatMap((w) => containersOf(w.spec.template.spec));
const apiClients = (result) => everyContainer(result).filter(({ env }) => named(env ?? [], "LS_CONTROLLERS"));

test("a cluster with no spec gets all six workloads, after everything they need", () => {
  const { objects, problems, blocked } = renderCluster({ ...cluster(), spec: undefined }, settings);
  expect([problems, blocked]).toEqual([[], []]);
  expect(new Set(objects.slice(-6).map(({ metadata }) => metadata.name))).toEqual(new Set(Object.values(WORKLOADS)));
});

test("the list of kinds is exactly what can be rendered", () => {
  const { objects } = render({ apiTLS: { certManager } });
  expect(new Set(objects.map((o) => `${o.apiVersion} ${o.kind} ${"namespace" in o.metadata}`))).toEqual(
    new Set(RENDERED_KINDS.map((k) => `${k.apiVersion} ${k.kind} ${k.namespaced}`)),
  );
});

test("objects have an owner only once the owner has a UID", () => {
  const owners = (uid) =>
    renderCluster({ ...cluster(), metadata: { name: "main", uid } }, settings).objects.map(
      ({ metadata }) => metadata.ownerReferences?.[0].uid,
    );
  expect(new Set(owners(undefined))).toEqual(new Set([undefined]));
  expect(new Set(owners("u-1"))).toEqual(new Set(["u-1"]));
});

test("a new operator version changes no pod template", () => {
  const templates = (operatorVersion) =>
    render({}, [], { operatorVersion }).objects.flatMap((each) => each.spec?.template ?? []);
  expect(templates("9.0.0")).toEqual(templates("1.0.0"));
});

test("changing a result changes no later one", () => {
  const before = JSON.stringify(render().objects);
  for (const container of everyContainer(render())) container.env?.push({ name: "X" });
  expect(JSON.stringify(render().objects)).toBe(before);
});

test("every $(VARIABLE) in an argument is defined in its container", () => {
  const references = everyContainer(render()).flatMap(({ name, args = [], command = [], env = [] }) =>
    [...`${args} ${command}`.matchAll(/\$\((\w+)\)/g)].map(([, variable]) => [name, variable, !!named(env, variable)]),
  );
  expect(references.length).toBeGreaterThan(50);
  expect(references.filter(([, , defined]) => !defined)).toEqual([]);
});

describe.each(Object.entries(WORKLOADS))("%s", (field, name) => {
  test("switched off, it takes its own objects with it and no others", () => {
    const id = ({ kind, metadata }) => `${kind} ${metadata.name}`;
    const off = render({ [field]: { enabled: false } }).objects;
    const gone = render().objects.filter((object) => !off.map(id).includes(id(object)));
    expect(gone.filter(isWorkload).map(({ metadata }) => metadata.name)).toEqual([name]);
    expect(off.filter(({ metadata }) => metadata.name.startsWith(name))).toEqual([]);
  });

  test("its podTemplate reaches its pod alone", () => {
    const { objects } = render({ [field]: { podTemplate: { spec: { schedulerName: "mine" } } } });
    expect(objects.filter((o) => o.spec?.template?.spec.schedulerName).map((o) => o.metadata.name)).toEqual([name]);
  });

  test("it follows the cluster's selector, affinity and tolerations", () => {
    const nodeAffinity = { nodeSelectorTerms: [{ matchExpressions: [{ key: "a", operator: "Exists" }] }] };
    const toleration = { key: "storage", operator: "Exists" };
    const pod = render({ nodeSelector: { b: "c" }, nodeAffinity, tolerations: [toleration] }).pod(name);
    expect(pod.nodeSelector).toEqual({ b: "c" });
    expect(pod.affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution).toEqual(nodeAffinity);
    expect(pod.tolerations.slice(-2)).toMatchObject([{ key: "drbd.linbit.com/lost-quorum" }, toleration]);
  });
});

test("a toleration of the same taint replaces the built-in one", () => {
  const longer = {
    key: "node.kubernetes.io/not-ready",
    operator: "Exists",
    effect: "NoExecute",
    tolerationSeconds: 99,
  };
  const { tolerations } = render({ tolerations: [longer] }).pod("linstor-controller");
  expect(tolerations.filter(({ key }) => key === longer.key)).toEqual([longer]);
});

test("replicas are written only if given, zero included, and prefer different nodes", () => {
  const { workload, pod } = render({ csiController: { replicas: 2 }, affinityController: { replicas: 0 } });
  expect(workload("linstor-controller").spec).not.toHaveProperty("replicas");
  expect(workload("linstor-affinity-controller").spec.replicas).toBe(0);
  const { replicas, selector } = workload("linstor-csi-controller").spec;
  expect(replicas).toBe(2);
  const [apart] =
    pod("linstor-csi-controller").affinity.podAntiAffinity.preferredDuringSchedulingIgnoredDuringExecution;
  expect(apart.podAffinityTerm.labelSelector).toEqual(selector);
});

test("the CSI controller offers only what the cluster can serve", () => {
  const features = ({ container }) => [
    envOf(container("linstor-csi-controller", "linstor-csi")).ENABLE_RWX,
    envOf(container("linstor-csi-controller", "csi-snapshotter")).FEATURE_GATE_CSI_VOLUME_GROUP_SNAPSHOT,
  ];
  expect(features(render({ nfsServer: { enabled: false } }))).toEqual(["false", "true"]);
  expect(features(render({}, [], { groupSnapshotApis: [] }))).toEqual(["true", "false"]);
});

test("an external controller replaces the built-in one for every client", () => {
  const url = "https://a.example:3371,https://b.example:3371";
  const result = render({ externalController: { url }, apiTLS: { certManager } });
  expect(result.objects.filter(({ metadata }) => /^linstor-(controller|api)/.test(metadata.name))).toEqual([]);
  expect(apiClients(result).map((container) => envOf(container).LS_CONTROLLERS)).toEqual(Array(6).fill(url));
  expect(result.get("Certificate", "linstor-client-tls")).toBeDefined();
});

test("the passphrase comes from its Secret", () => {
  expect(render({ linstorPassphraseSecret: "pass" }).container("linstor-controller").env[0]).toEqual({
    name: "MASTER_PASSPHRASE",
    valueFrom: { secretKeyRef: { name: "pass", key: "MASTER_PASSPHRASE" } },
  });
});

describe("TLS", () => {
  test("null is off", () => {
    expect(render({ apiTLS: null, internalTLS: null }, [{ internalTLS: null }]).objects).toEqual(
      render({}, [{}]).objects,
    );
  });

  test("with the user's own Secrets no Certificate is made", () => {
    const { objects } = render({ apiTLS: {}, internalTLS: {} }, [{ internalTLS: {} }]);
    expect(objects.filter(({ kind }) => kind === "Certificate")).toEqual([]);
  });

  test("with cert-manager each Secret that a pod mounts has its Certificate", () => {
    const tls = { certManager };
    const { objects, get, problems } = render({ apiTLS: { ...tls, csiNodeSecretName: "mine" }, internalTLS: tls }, [
      { internalTLS: tls },
    ]);
    const mounted = objects
      .flatMap((each) => each.spec?.template?.spec.volumes ?? [])
      .flatMap(({ secret, projected }) => secret?.secretName ?? projected?.sources.map((s) => s.secret.name) ?? []);
    const issued = objects.filter(({ kind }) => kind === "Certificate").map(({ spec }) => spec.secretName);
    expect(issued.sort()).toEqual([...new Set(mounted)].sort());
    expect(issued).toHaveLength(8);
    expect(problems).toEqual([]);
    expect(get("Certificate", "linstor-csi-node-tls").spec).toMatchObject({
      secretName: "mine",
      usages: ["client auth"],
    });
    expect(get("Certificate", "linstor-api-tls").spec.dnsNames).toContain("linstor-controller.piraeus-datastore.svc");
    expect(get("Certificate", SATELLITE).spec).toEqual({
      secretName: "n1-tls",
      issuerRef: certManager,
      dnsNames: ["n1"],
      usages: ["server auth"],
    });
  });

  test("apiTLS opens the secure port, and each keystore in the configuration is mounted", () => {
    const { get, container } = render({ apiTLS: {}, internalTLS: {} });
    expect(names(get("Service", "linstor-controller").spec.ports)).toEqual(["secure-api", "api"]);
    const { https, db } = parse(get("ConfigMap", "linstor-controller-config").data["linstor.toml"]);
    expect([https.enabled, db.connection_url]).toEqual([true, "k8s"]);
    const { volumeMounts, livenessProbe } = container("linstor-controller");
    expect(https.keystore).toBe(`${named(volumeMounts, "java-api-tls").mountPath}/keystore.jks`);
    expect(names(volumeMounts).slice(0, 4)).toEqual(["api-tls", "java-api-tls", "client-tls", "internal-tls"]);
    expect(livenessProbe.exec.command.slice(-2)).toEqual(["/etc/linstor/https", "/etc/linstor/ssl"]);
  });

  test("every API client gets its key as a file and the CA from the reference", () => {
    const clients = apiClients(
      render({ apiTLS: { caReference: { name: "roots", kind: "ConfigMap", key: "all.pem" } } }),
    );
    expect(clients).toHaveLength(6);
    for (const client of clients) {
      expect(envOf(client)).toMatchObject({
        LS_CONTROLLERS: "https://linstor-controller:3371",
        LS_ROOT_CA: { configMapKeyRef: { name: "roots", key: "all.pem" } },
        LS_USER_KEY_FILE: `${named(client.volumeMounts, "linstor-client-tls").mountPath}/tls.key`,
      });
    }
  });

  test("a CA reference is laid over the Secret's own ca.crt", () => {
    const { volumes } = render({
      internalTLS: { secretName: "own", caReference: { name: "roots", optional: true } },
    }).pod("linstor-controller");
    expect(volumes[0].projected.sources).toEqual([
      { secret: { name: "own" } },
      { secret: { name: "roots", optional: true, items: [{ key: "ca.crt", path: "ca.crt" }] } },
    ]);
  });

  test("two Certificates for one Secret are a warning", () => {
    const { problems } = render({ apiTLS: { certManager, csiNodeSecretName: "linstor-client-tls" } });
    expect(problems).toMatchObject([{ severity: "warning", message: expect.stringContaining("both write Secret") }]);
  });

  test("TLS on the satellites alone is a warning", () => {
    expect(render({}, [{ internalTLS: {} }]).problems).toMatchObject([
      { severity: "warning", source: { kind: "LinstorCluster" }, path: ["spec", "internalTLS"] },
    ]);
  });
});
