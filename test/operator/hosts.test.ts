import { beforeAll, describe, expect, test } from "vitest";
import { clusterScoped, kinds } from "../../src/kube/resources.ts";
import { piraeus, useCluster } from "../support/cluster.ts";
import {
  brisk,
  configuration,
  fromLinstor,
  label,
  onNode,
  podOf,
  resyncs,
  satelliteIs,
  settled,
  storageCluster,
  toLinstor,
} from "./support.ts";

let execs = 0;
let beforeExec = async (_node) => {};
const cluster = useCluster({
  nodes: 1,
  operator: brisk,
  beforeProbe: (node) => {
    execs++;
    return beforeExec(node);
  },
});
beforeAll(() => cluster.apply(storageCluster()));

function handle(name) {
  const pod = () => podOf(cluster, name);
  const daemonSet = () =>
    cluster.client.get(kinds.DaemonSet, { name: `linstor-satellite.${name}`, namespace: "piraeus-datastore" });
  return {
    name,
    pod,
    daemonSet,
    disks: cluster.machine(name).disks,
    template: async () => (await daemonSet()).spec.template,
    configure: (spec) => cluster.apply(configuration(name, { nodeSelector: onNode(name), ...spec })),
    is: (...condition) => satelliteIs(cluster, name, ...condition),
    addresses: async () =>
      Object.fromEntries(
        (await fromLinstor(cluster, `/nodes/${name}/net-interfaces`)).map((one) => [one.name, one.address]),
      ),
    pool: async () =>
      (await fromLinstor(cluster, `/nodes/${name}/storage-pools`)).find((one) => one.storage_pool_name === "data"),
  };
}

async function newNode(name, spec, request = {}) {
  const node = handle(name);
  await node.configure(spec);
  await cluster.nodes.add({ name, ...request });
  return node;
}

describe("disks", () => {
  const pool = (type, hostDevices, source = {}) => ({
    storagePools: [{ name: "data", [type]: {}, source: { hostDevices, ...source } }],
  });
  const gib = async (node) => Math.round((await node.pool()).total_capacity / 2 ** 20);
  const members = (node) => node.disks.volumeGroups.get("data").devices.map(({ path }) => path);

  async function withPool(name, type, source) {
    for (const path of ["/dev/a", "/dev/b"]) cluster.machine(name).disks.addDevice({ path });
    const node = await newNode(name, pool(type, source?.hostDevices ?? ["/dev/a"], source));
    await node.is("Ready");
    return node;
  }

  test.each(["lvmPool", "lvmThinPool", "zfsPool"])(
    "an appended blank disk grows a %s without a restart",
    async (type) => {
      const node = await withPool(`grow-${type.toLowerCase()}`, type);
      const { uid } = node.pod().metadata;
      await node.configure(pool(type, ["/dev/a", "/dev/b"]));
      const shown = async () => (await cluster.read("LinstorSatellite", node.name)).status.availableCapacityBytes;
      await expect.poll(shown).toBeGreaterThan(199 * 2 ** 30);
      await node.is("Ready");
      expect([node.pod().metadata.uid, node.disks.destroyed]).toEqual([uid, []]);
    },
  );

  test("a disk with data, somebody's unused physical volume and a removal are refused with the reason", async () => {
    const node = await withPool("refuse", "lvmPool");
    node.disks.addDevice({ path: "/dev/full", signature: "ext4" });
    node.disks.addDevice({ path: "/dev/pv", signature: "LVM2_member" });
    await node.configure(pool("lvmPool", ["/dev/a", "/dev/b", "/dev/full", "/dev/pv"]));
    await node.is("Configured", "False", /\/dev\/full holds data \(ext4\) and \/dev\/pv holds data \(LVM2_member\)/);
    await expect(node.configure(pool("lvmPool", ["/dev/b"]))).rejects.toThrow(/"\/dev\/a" cannot be taken out/);
    expect([members(node), node.disks.device("/dev/b").signature]).toEqual([["/dev/a"], undefined]);

    // The way to correct a list.
    const recorded = async () => Object.keys((await node.pool()).props).filter((key) => key.includes("/devices/"));
    await node.configure({ storagePools: [{ name: "data", lvmPool: {} }] });
    await expect.poll(recorded).toEqual([]);
    await node.configure(pool("lvmPool", ["/dev/a"]));
    await expect.poll(recorded).toEqual(["Aux/piraeus.io/devices/dev/a"]);
    await node.is("Ready");
  });

  test("growth goes on after the operator was killed between pvcreate and vgextend", async () => {
    const node = await withPool("killed", "lvmPool");
    const killed = new Promise((resolve) => {
      beforeExec = async () => {
        if (!node.disks.device("/dev/b").signature) return;
        await cluster.killOperator("SIGKILL");
        beforeExec = async () => {};
        resolve();
        throw new Error("the exec is cut off");
      };
    });
    await node.configure(pool("lvmPool", ["/dev/a", "/dev/b"]));
    await killed;
    expect(members(node)).toEqual(["/dev/a"]);
    await cluster.startOperator();
    await expect.poll(() => gib(node)).toBe(200);
  });

  test("a pool that is taken over swallows a listed disk only when asked to", async () => {
    const { disks } = cluster.machine("taken");
    disks.addVolumeGroup({ name: "data", devices: ["/dev/a"] });
    disks.addDevice({ path: "/dev/b" });
    const node = await newNode("taken", pool("lvmPool", ["/dev/a", "/dev/b"]));
    await node.is("Configured", "True", /pool data: \/dev\/b is listed, but .* set source.addToExistingPool/);
    expect(members(node)).toEqual(["/dev/a"]);
    await node.configure(pool("lvmPool", ["/dev/a", "/dev/b"], { addToExistingPool: true }));
    await expect.poll(() => gib(node)).toBe(200);
  });

  test("an optional disk is used once it is there, and until then a quiet cluster and a restart cost no exec", async () => {
    const node = await withPool("optional", "lvmPool", { hostDevices: ["/dev/a", "/dev/late"], optionalDevices: true });
    await settled(cluster);
    const before = [execs, cluster.linstor.writes.length];
    const writes = await cluster.writesDuring(async () => {
      await cluster.restartOperator();
      await resyncs(cluster);
    });
    expect([writes, execs, cluster.linstor.writes.length]).toEqual([[], ...before]);

    node.disks.addDevice({ path: "/dev/late" });
    await cluster.kubectl("annotate", "node", node.name, "--overwrite", "zea.piraeus.io/scan-devices=1");
    await expect.poll(() => members(node)).toEqual(["/dev/a", "/dev/late"]);
  });
});

describe("platforms", () => {
  test("a Talos node starts without patches", async () => {
    const node = await newNode("talos", {}, { nodeInfo: { osImage: "Talos (v1.11.2)" } });
    await node.is("Ready");
    const { initContainers, volumes } = node.pod().spec;
    expect(initContainers.map(({ name }) => name)).toEqual(["setup-lvm-configuration"]);
    expect(volumes.filter(({ hostPath }) => /systemd|dbus|^\/usr|^\/lib|^\/etc\/lvm\//.test(hostPath?.path))).toEqual(
      [],
    );
  });

  test("a module that the kernel refuses shows with a remedy, other nodes come up, and the remedy works", async () => {
    const hasLoader = ({ spec }) => spec.initContainers?.[0]?.name === "drbd-module-loader";
    const release = cluster.pods.hold((pod) => pod.spec.nodeName === "secure" && hasLoader(pod));
    const [node, other] = [await newNode("secure", {}), await newNode("insecure", {})];
    await expect.poll(() => node.pod()?.status.initContainerStatuses).toBeDefined();
    const { metadata, spec, status } = node.pod();
    expect(spec.initContainers[0].terminationMessagePolicy).toBe("FallbackToLogsOnError");
    const message = "insmod: ERROR: could not insert module ./drbd.ko: Key was rejected by service\n";
    const [loader, ...rest] = status.initContainerStatuses;
    const crashed = {
      state: { waiting: { reason: "CrashLoopBackOff" } },
      lastState: { terminated: { exitCode: 1, message } },
    };
    const patch = { status: { initContainerStatuses: [{ ...loader, ...crashed }, ...rest] } };
    await cluster.client.patch(kinds.Pod, metadata, "merge", patch, { subresource: "status" });

    const ready = await node.is(
      "Ready",
      "False",
      /Secure Boot.*moduleLoader: false.*\n> .*Key was rejected by service/,
    );
    expect(ready.reason).toBe("ModuleLoaderFailed");
    await other.is("Ready");
    await node.configure({ moduleLoader: false });
    await node.is("Ready");
    release();
  });
});

describe("networks", () => {
  const KEY = "example.com/storage-ip";
  const fromLabel = { name: "storage", addressFrom: { nodeFieldRef: `metadata.labels['${KEY}']` } };
  const files = { name: "data", filePool: {} };

  test("an interface is declared by node selector, serves pools and paths, and spares those made by hand", async () => {
    const rack = { hostNetwork: true, nodeSelector: { rack: "a" } };
    const preferring = [{ ...files, preferredInterface: "storage" }];
    await cluster.apply(configuration("rack", { ...rack, networkInterfaces: [fromLabel], storagePools: preferring }));
    const selector = [{ matchLabels: [{ key: "rack" }] }];
    const connection = (spec) => cluster.apply(piraeus("LinstorNodeConnection", "rack", { selector, ...spec }));
    await connection({ paths: [{ name: "fast", interface: "storage" }] });
    const [first, second] = [handle("rack-1"), handle("rack-2")];
    await cluster.nodes.add({ name: first.name, labels: { rack: "a", [KEY]: "192.0.2.1" } });
    await first.is("Ready");
    await toLinstor(cluster, "POST", "/nodes/rack-1/net-interfaces", { name: "manual", address: "192.0.2.99" });
    expect((await first.pool()).props.PrefNic).toBe("storage");
    expect(first.pod().spec).toMatchObject({ hostNetwork: true, dnsPolicy: "ClusterFirstWithHostNet" });

    await cluster.nodes.add({ name: second.name, labels: { rack: "a" } });
    await second.is(
      "Configured",
      "False",
      /storage-ip'\] is not set.*\npool data: waiting for its preferred interface/,
    );
    await label(cluster, second.name, { [KEY]: "192.0.2.2" });
    await second.is("Ready");
    await cluster.untilCondition("LinstorNodeConnection", "rack", "Configured", "True", /1 pair/);

    await label(cluster, first.name, { [KEY]: null });
    await first.is("Configured", "False", /is not set/);
    expect(await first.addresses()).toMatchObject({ storage: "192.0.2.1", manual: "192.0.2.99" });
    await label(cluster, first.name, { [KEY]: "192.0.2.11" });
    await expect.poll(first.addresses).toMatchObject({ storage: "192.0.2.11" });

    await cluster.apply(configuration("rack", { ...rack, storagePools: [files] }));
    await first.is("Configured", "False", /storage is no longer declared, but is used by path fast/);
    expect(await first.addresses()).toHaveProperty("storage");
    await connection({});
    await expect.poll(async () => Object.keys(await first.addresses()).sort()).toEqual(["default-ipv4", "manual"]);
    await second.is("Ready");
    expect(cluster.linstor.writes.filter(({ path, status }) => path.includes("rack-") && status >= 400)).toEqual([]);
  });

  test("a Multus address is read from each new pod", async () => {
    const node = await newNode("multus", { networkInterfaces: [{ name: "storage", networkAttachment: "san" }] });
    // Multus is simulated: the test writes its annotation.
    const attach = (address) => {
      const status = JSON.stringify([{ name: "piraeus-datastore/san", interface: "net1", ips: [address] }]);
      const annotations = { "k8s.v1.cni.cncf.io/network-status": status };
      return cluster.client.patch(kinds.Pod, node.pod().metadata, "merge", { metadata: { annotations } });
    };
    await node.is("Configured", "False", /check that Multus runs/);
    expect(node.pod().metadata.annotations["k8s.v1.cni.cncf.io/networks"]).toBe("piraeus-datastore/san");
    await attach("198.51.100.1");
    await node.is("Ready");

    await cluster.client.delete(kinds.Pod, node.pod().metadata);
    await node.is("Configured", "False", /check that Multus runs/);
    expect((await node.addresses()).storage).toBe("198.51.100.1");
    await attach("198.51.100.2");
    await node.is("Ready");
    expect((await node.addresses()).storage).toBe("198.51.100.2");
  });

  test.each([
    ["field", { hostNetwork: true }],
    ["patch", { podTemplate: { spec: { hostNetwork: true } } }],
  ])("dropping the %s for the host's network stalls, and goes on by the printed procedure", async (name, spec) => {
    const node = await newNode(name, spec, { nodeInfo: { bootID: "boot-1" } });
    await node.is("Ready");
    const before = await node.template();
    await node.configure({});
    const { message, reason } = await node.is("Ready", "False", /stays on the host's network/);
    expect([reason, await node.template()]).toEqual(["HostNetworkHeld", before]);

    // With neither the DaemonSet nor its pod left to show it, a new operator still knows.
    await cluster.killOperator();
    await cluster.client.delete(kinds.DaemonSet, (await node.daemonSet()).metadata);
    if (node.pod()) await cluster.client.delete(kinds.Pod, node.pod().metadata);
    await expect.poll(node.pod).toBeUndefined();
    await cluster.startOperator();
    await expect.poll(() => node.pod()?.spec.hostNetwork).toBe(true);

    await cluster.kubectl(.../2\. kubectl (.*)/.exec(message)[1].split(" "));
    await node.is("Ready", "False", /has left the host's network; reboot/);
    expect(node.pod().spec.hostNetwork).toBeUndefined();
    const rebooted = { status: { nodeInfo: { bootID: "boot-2" } } };
    await cluster.client.patch(kinds.Node, { name }, "merge", rebooted, { subresource: "status" });
    await node.is("Ready");
    expect((await cluster.read("LinstorSatellite", name)).status.hostNetwork).toBeUndefined();
  });
});

test("internalTLS that loses its last field stays on", async () => {
  const node = await newNode("tls", { internalTLS: { secretName: "own" } });
  const stored = async () => (await cluster.read("LinstorSatellite", node.name))?.spec.internalTLS;
  await expect.poll(stored).toMatchObject({ secretName: "own" });
  const resource = clusterScoped("piraeus.io/v1", "LinstorSatelliteConfiguration");
  await cluster.client.patch(resource, { name: node.name }, "merge", { spec: { internalTLS: { secretName: null } } });
  await expect.poll(stored).toEqual({ tlsHandshakeDaemon: false });
});
