import fc from "fast-check";
import { parse } from "smol-toml";
import { expect, test } from "vitest";
import { isDnsSubdomain } from "../../src/kube/model/labels.ts";
import { perNodeName } from "../../src/render/names.ts";
import { renderSatellite } from "../../src/render/satellite.ts";
import { renderSatelliteResource } from "../../src/render/satellite-resource.ts";
import { cluster, configuration, envOf, mergePatch, names, node, render, SATELLITE, settings } from "./fixtures.ts";

const resourceOf = (configurations, spec = {}) =>
  renderSatelliteResource(cluster(spec), configurations, node(), settings).objects[0];
const filePool = (name, directory) => ({ name, filePool: { directory } });

test("configurations merge in byte order of their names, whatever order they come in", () => {
  const configurations = [
    configuration("10", {
      storagePools: [{ name: "zzz", lvmPool: {} }, filePool("aaa", "/old")],
      properties: [{ name: "P", value: "old" }],
      internalTLS: { secretName: "old", tlsHandshakeDaemon: true },
      ipFamilies: ["IPv6"],
      deletionPolicy: "Evacuate",
    }),
    configuration("9", {
      storagePools: [{ name: "aaa", zfsPool: {} }],
      properties: [{ name: "P", value: "new" }],
      internalTLS: {},
      ipFamilies: [],
    }),
    configuration("elsewhere", { nodeSelector: { a: "b" }, deletionPolicy: "Delete" }),
  ];
  const { metadata, spec } = resourceOf(configurations);
  expect(resourceOf(configurations.toReversed()).spec).toEqual(spec);
  expect(metadata.annotations).toEqual({ "piraeus.io/applied-configurations": "10,9" });
  expect(metadata.finalizers).toEqual(["piraeus.io/satellite-protection"]);
  expect(spec.storagePools).toEqual([
    { name: "aaa", zfsPool: {} },
    { name: "zzz", lvmPool: {} },
  ]);
  expect(spec.properties.slice(4)).toEqual([{ name: "P", value: "new" }]);
  expect([spec.internalTLS, spec.ipFamilies, spec.deletionPolicy]).toEqual([
    { tlsHandshakeDaemon: false },
    ["IPv6"],
    "Evacuate",
  ]);
});

test("a property with a built-in one's name replaces it", () => {
  const zone = { name: "Aux/topology/topology.kubernetes.io/zone", value: "a" };
  expect(resourceOf([configuration("c", { properties: [zone] })]).spec.properties.slice(3)).toEqual([zone]);
});

test("the satellite knows how to reach its controller", () => {
  const [externalController, caReference] = [{ url: "https://a:3371" }, { name: "ca" }];
  expect(resourceOf([]).spec.clusterRef).toEqual({ name: "main" });
  expect(resourceOf([], { externalController, apiTLS: { caReference } }).spec.clusterRef).toEqual({
    name: "main",
    clientSecretName: "linstor-client-tls",
    caReference,
    externalController,
  });
});

test("file pools are mounted under their index, and a shared directory once", () => {
  const storagePools = [filePool("aaa", "/a"), { name: "bbb", lvmPool: {} }, filePool("ccc"), filePool("ddd", "/a")];
  const { volumeMounts, ...container } = render({}, [{ storagePools }]).container(SATELLITE);
  expect(volumeMounts.slice(0, 3)).toMatchObject([
    { name: "file-pool-2", mountPath: "/var/lib/linstor-pools/ccc" },
    { name: "file-pool-0", mountPath: "/a" },
    { name: "satellite-config" },
  ]);
  expect(envOf(container).LOSETUP_CONTAINER_BIND_MOUNTS).toBe("/a:/var/lib/linstor-pools/ccc");
});

test("a directory's name is not expanded as a variable", () => {
  const container = render({}, [{ storagePools: [filePool("aaa", "/$(HOME)")] }]).container(SATELLITE);
  expect(envOf(container).LOSETUP_CONTAINER_BIND_MOUNTS).toBe("/$$(HOME)");
});

test("a pool without a type holds up no other", () => {
  const satellite = resourceOf([configuration("c", { storagePools: [{ name: "aaa" }, filePool("bbb")] })]);
  const daemonSet = renderSatellite(satellite, node(), settings).objects.at(-1);
  expect(daemonSet.spec.template.spec.volumes[0].name).toBe("file-pool-1");
});

test("external locking shows the host's lvmlockd to the satellite", () => {
  const storagePools = [{ name: "san", lvmPool: { sharedSpace: "san", externalLocking: true } }];
  expect(render({}, [{ storagePools }]).pod(SATELLITE).volumes[0].hostPath).toEqual({
    path: "/run/lvmlockd.pid",
    type: "File",
  });
});

test("under TLS the pod's port is the one in the configuration, and a renewal trips no probe", () => {
  const { get, container } = render({ internalTLS: {} }, [{ internalTLS: {} }]);
  const { netcom } = parse(get("ConfigMap", "satellite-config.n1").data["linstor_satellite.toml"]);
  expect([netcom.type, netcom.port, container(SATELLITE).ports[0].containerPort]).toEqual(["ssl", 3367, 3367]);
  expect(container(SATELLITE).livenessProbe).toEqual({ tcpSocket: { port: "linstor" } });
});

test("the handshake daemon comes first, unless a file pool has moved the satellite ahead", () => {
  const order = (storagePools) =>
    names(render({}, [{ internalTLS: { tlsHandshakeDaemon: true }, storagePools }]).pod(SATELLITE).containers);
  expect(order([])).toEqual(["ktls-utils", "linstor-satellite", "drbd-reactor"]);
  expect(order([filePool("aaa")])).toEqual(["linstor-satellite", "ktls-utils", "drbd-reactor"]);
});

test("the separator is used in names and in the references to them", () => {
  const { pod, get } = render({}, [{ resourceNameSuffixSeparator: "-" }]);
  const referenced = pod("linstor-satellite-n1").volumes.flatMap(({ configMap }) => configMap?.name ?? []);
  expect(referenced.map((name) => get("ConfigMap", name).metadata.name)).toEqual([
    "satellite-config-n1",
    "reactor-config-n1",
    "satellite-config-n1",
  ]);
});

test("any node name gives a valid name of its own", () => {
  const name = fc
    .array(fc.constantFrom("a", "a.", "a-", "0"), { minLength: 130, maxLength: 250 })
    .map((parts) => `${parts.join("").slice(0, 251)}z`);
  fc.assert(
    fc.property(name, (start) => {
      const [one, other] = ["1", "2"].map((end) => perNodeName("linstor-satellite", start + end));
      expect([isDnsSubdomain(`${one}-0123456789`), one === other]).toEqual([true, false]);
    }),
    { seed: 3 },
  );
});

test.each([
  [SATELLITE, "reactor-config", (patches) => render({}, [{ patches }])],
  ["linstor-controller", "linstor-controller-config", (patches) => render({ patches })],
])("the pod template of %s changes with the contents of %s, and only with them", (name, config, renderWith) => {
  const template = (body) => renderWith([mergePatch({ name: config }, body)]).workload(name).spec.template;
  expect(template({ data: { extra: "1" } })).not.toEqual(template({}));
  expect(template({ metadata: { name: "any", labels: { a: "b" } } })).toEqual(template({}));
});
