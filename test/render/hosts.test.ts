import { readFileSync } from "node:fs";
import { describe, expect, test } from "vitest";
import { validate, validateManifest } from "../../src/api/validate.ts";
import { readYaml } from "../../src/kube/model/yaml.ts";
import { hasShared } from "../support/shared.ts";
import {
  cluster,
  configuration,
  envOf,
  jsonPatch,
  manifestFiles,
  named,
  names,
  node,
  render,
  renderManifest,
  SATELLITE,
} from "./fixtures.ts";

const TALOS = "Talos (v1.11.2)";
const [LOADER, GUARD, LVM] = ["drbd-module-loader", "drbd-shutdown-guard", "setup-lvm-configuration"];
const on = (osImage, ...specs) => render({}, specs, { nodes: [node("n1", { osImage })] });
const podSpec = (spec) => ({ podTemplate: { spec } });
const backups = ({ volumes }) => named(volumes, "etc-lvm-backup").hostPath.path;

describe("platforms", () => {
  test.each([
    ["Ubuntu 24.04.1 LTS", {}, [LOADER, GUARD, LVM], "/etc/lvm/backup"],
    ["Ubuntu 24.04.1 LTS", { moduleLoader: false }, [GUARD, LVM], "/etc/lvm/backup"],
    ["Ubuntu 24.04.1 LTS", { systemd: false, readOnlyEtcLvm: true }, [LOADER, LVM], "/var/etc/lvm/backup"],
    ["Alpine Linux v3.21", {}, [LOADER, LVM], "/etc/lvm/backup"],
    [TALOS, {}, [LVM], "/var/etc/lvm/backup"],
    [TALOS, { moduleLoader: true, systemd: true, readOnlyEtcLvm: false }, [LOADER, GUARD, LVM], "/etc/lvm/backup"],
  ])("%s with %j runs %j", (osImage, spec, initContainers, directory) => {
    const pod = on(osImage, spec).pod(SATELLITE);
    expect([names(pod.initContainers), backups(pod)]).toEqual([initContainers, directory]);
    const mounted = [...pod.initContainers, ...pod.containers].flatMap(({ volumeMounts }) => names(volumeMounts));
    expect(new Set(names(pod.volumes))).toEqual(new Set(mounted));
  });

  test("a later configuration's false overrules an earlier true", () => {
    const pod = render({}, [
      { hostNetwork: true, moduleLoader: true },
      { hostNetwork: false, moduleLoader: false },
    ]).pod(SATELLITE);
    expect([pod.hostNetwork, names(pod.initContainers)]).toEqual([undefined, [GUARD, LVM]]);
  });

  test.skipIf(!hasShared).each(manifestFiles.filter((file) => file.startsWith("talos-")))(
    "%s gives the same pod whether or not the node is recognised as Talos",
    (file) => {
      const [plain, talos] = ["Unknown", TALOS].map((osImage) => renderManifest(file, osImage));
      expect([talos.pod(SATELLITE), talos.problems]).toEqual([plain.pod(SATELLITE), plain.problems]);
    },
  );

  test("JSON patches find on Talos what they always found at an index", () => {
    const remove = (path) => ({ op: "remove", path: `/spec/template/spec/${path}` });
    const operations = [10, 9, 8, 1, 0].map((index) => remove(`volumes/${index}`));
    const moved = [1, 3].map((index) => ({
      op: "replace",
      path: `/spec/template/spec/volumes/${index}/hostPath/path`,
      value: `/var/own/${index}`,
    }));
    const patches = [
      jsonPatch({ kind: "DaemonSet" }, remove("initContainers/0"), remove("initContainers/0"), ...operations, ...moved),
    ];
    const [plain, talos] = ["Unknown", TALOS].map((osImage) => on(osImage, { patches }));
    expect([talos.pod(SATELLITE), talos.problems]).toEqual([plain.pod(SATELLITE), []]);
    expect([names(talos.pod(SATELLITE).initContainers), backups(talos.pod(SATELLITE))]).toEqual([[LVM], "/var/own/3"]);
  });

  test("on Talos the loader stays only if a patch has made it able to start, and a volume if something mounts it", () => {
    const proxied = podSpec({
      initContainers: [{ name: LOADER, env: [{ name: "HTTPS_PROXY", value: "http://proxy" }] }],
      containers: [{ name: "linstor-satellite", volumeMounts: [{ name: "lib-modules", mountPath: "/lib/modules" }] }],
    });
    const { pod, problems } = on(TALOS, proxied);
    expect([names(pod(SATELLITE).initContainers), problems]).toEqual([[LVM], []]);
    expect(names(pod(SATELLITE).volumes)).toContain("lib-modules");
    const freed = podSpec({ volumes: [{ name: "usr-src", hostPath: null, emptyDir: {} }] });
    expect(names(on(TALOS, freed).pod(SATELLITE).initContainers)).toEqual([LOADER, LVM]);
    expect(names(on(TALOS, freed, { moduleLoader: false }).pod(SATELLITE).initContainers)).toEqual([LVM]);
  });

  test("the kubelet's directory is changed everywhere, and stays text", () => {
    const { pod, container, objects } = render({ kubeletDirectory: "/var/$(K0S)/kubelet" });
    expect(JSON.stringify(objects.filter(({ kind }) => kind === "DaemonSet"))).not.toContain("/var/lib/kubelet");
    expect(named(pod("linstor-csi-node").volumes, "registration-dir").hostPath.path).toBe(
      "/var/$(K0S)/kubelet/plugins_registry",
    );
    expect(envOf(container("linstor-csi-node", "csi-node-driver-registrar")).KUBELET_REGISTRATION_PATH).toBe(
      "/var/$$(K0S)/kubelet/plugins/linstor.csi.linbit.com/csi.sock",
    );
    expect(validate(cluster({ kubeletDirectory: "kubelet" }))).toMatchObject([{ severity: "error" }]);
  });
});

describe("networks", () => {
  const KEY = "k8s.v1.cni.cncf.io/networks";
  const multus = { name: "storage", networkAttachment: "san" };
  const addressFrom = { nodeFieldRef: "metadata.labels['ip']" };

  test.each([
    ["", "piraeus-datastore/san"],
    ["other/lan@eth1", "other/lan@eth1,piraeus-datastore/san"],
    ["lan, san@drbd0", "lan, san@drbd0"],
    ['[{"name":"lan"}]', '[{"name":"lan"},{"name":"san","namespace":"piraeus-datastore"}]'],
    ['[{"name": "san", "ips": ["192.0.2.1/24"]}]', '[{"name": "san", "ips": ["192.0.2.1/24"]}]'],
    ["[{", undefined],
  ])("an attachment joins a patch's %j as %j", (patched, expected) => {
    const podTemplate = { metadata: { annotations: { [KEY]: patched } } };
    const { workload, problems } = render({}, [{ networkInterfaces: [multus], podTemplate }]);
    expect(workload(SATELLITE)?.spec.template.metadata.annotations[KEY]).toBe(expected);
    expect(problems).toHaveLength(expected ? 0 : 1);
  });

  test("an address of the host on the pod network is blamed on its configuration", () => {
    expect(render({}, [{}, { networkInterfaces: [{ name: "storage", addressFrom }] }]).problems).toMatchObject([
      { source: { name: "c1" }, path: ["spec", "networkInterfaces", 0], remedy: "set hostNetwork: true" },
    ]);
  });

  test.each([
    [{ networkInterfaces: [{ name: "storage" }] }, /^error.*no source/],
    [{ networkInterfaces: [{ ...multus, addressFrom }] }, /^error.*two sources/],
    [{ networkInterfaces: [{ ...multus, name: "Default-IPv4" }] }, /^error.*is taken/],
    [{ networkInterfaces: [multus, { ...multus, name: "STORAGE" }] }, /^error.*is taken/],
    [{ networkInterfaces: [{ ...multus, name: "storage net" }] }, /^error.*not a valid interface name/],
    [{ networkInterfaces: [{ ...multus, name: "data" }] }, /^warning.*sorts before default-ipv4/],
    [{ networkInterfaces: [{ ...multus, networkAttachment: "a,b" }] }, /^error.*not the name of an attachment/],
    [{ networkInterfaces: [multus], hostNetwork: true }, /^error.*Multus attaches nothing/],
    [
      { networkInterfaces: [{ name: "storage", addressFrom: { nodeFieldRef: "metadata.name" } }] },
      /^error.*not one label/,
    ],
    [
      {
        storagePools: [
          { name: "data", lvmPool: {}, preferredInterface: "one", properties: [{ name: "PrefNic", value: "two" }] },
        ],
      },
      /^error.*sets the same/,
    ],
  ])("%j is reported", (spec, expected) => {
    const found = validate(configuration("c", spec)).map(({ severity, message }) => `${severity}: ${message}`);
    expect(found).toEqual([expect.stringMatching(expected)]);
  });
});

test.each([
  "install/storage-networks",
  "install/platforms",
  "install/zones",
  "use/replicated-volumes",
  "use/patches",
  "maintain/add-a-disk",
])("the examples of the page %s are valid", (page) => {
  const text = readFileSync(new URL(`../../docs/${page}.md`, import.meta.url), "utf8");
  const documents = [...text.matchAll(/```yaml\n([\s\S]*?)```/g)].flatMap(([, block]) => readYaml(block));
  const ours = documents.filter(({ value }) => value.apiVersion === "piraeus.io/v1");
  expect(ours.length).toBeGreaterThan(0);
  expect(ours.flatMap(({ value }) => validateManifest(value).problems)).toEqual([]);
});
