import { describe, expect, test } from "vitest";
import { kinds } from "../../src/kube/resources.ts";
import { exec, portForward } from "../../src/kube/streams.ts";
import { LinstorClient } from "../../src/linstor/client.ts";
import { COMPONENT, LABEL } from "../../src/render/names.ts";
import { currentlyReady } from "../../src/sandbox/nodes/pod-status.ts";
import { until, useCluster } from "../support/cluster.ts";

const namespace = "default";

function workload(kind, component, podSpec = {}, more = {}) {
  const labels = { [LABEL.component]: component };
  const containers = [{ name: "main", image: "example:1", ports: [{ name: "api", containerPort: 3370 }] }];
  const template = { metadata: { labels }, spec: { containers, ...podSpec } };
  const spec = { selector: { matchLabels: labels }, template, ...more };
  return { apiVersion: "apps/v1", kind, metadata: { name: component, namespace }, spec };
}

// Running both ways holds the stand-in to what the real controller manager and scheduler do.
describe.each(["stand-in", "real"])("with %s controllers", (controllers) => {
  const cluster = useCluster({
    controllers,
    operator: false,
    nodes: [
      { name: "node-1", labels: { disks: "yes" }, dualStack: true },
      { name: "node-2", spec: { taints: [{ key: "reserved", effect: "NoSchedule" }] } },
    ],
  });
  const podsOf = (component) =>
    cluster.pods.informer.list().filter(({ metadata }) => metadata.labels[LABEL.component] === component);
  const readyPod = (component, unlike?) =>
    until(() => podsOf(component).find((pod) => currentlyReady(pod) && pod.metadata.uid !== unlike?.metadata.uid));
  const replace = async (component) => {
    const old = await readyPod(component);
    await cluster.client.delete(kinds.Pod, old.metadata);
    await until(() => !podsOf(component).some(({ metadata }) => metadata.uid === old.metadata.uid));
    return [old, await readyPod(component, old)];
  };
  const statusOf = async (kind, name) => (await cluster.client.get(kinds[kind], { name, namespace })).status;
  const satellite = (podSpec?) =>
    workload("DaemonSet", COMPONENT.satellite, podSpec, { updateStrategy: { type: "OnDelete" } });

  test("nodes are Ready and hold a Lease", async () => {
    await cluster.kubectl("wait", "--for=condition=Ready", "nodes", "--all");
    await expect.poll(() => cluster.client.list(kinds.Lease, { namespace: "kube-node-lease" })).toHaveLength(2);
  });

  test("a CSI node pod waits for its satellite, and registers the topology keys that it found at its start", async () => {
    await cluster.apply(satellite(), workload("DaemonSet", COMPONENT.csiNode));
    const { status } = await readyPod(COMPONENT.satellite);
    await expect.poll(() => podsOf(COMPONENT.csiNode)[0]?.status.message).toContain("satellite node-1 to be online");

    const linstor = new LinstorClient({ urls: cluster.linstor.url });
    const keys = async () => (await cluster.client.get(kinds.CSINode, { name: "node-1" })).spec.drivers[0].topologyKeys;
    const net_interfaces = [
      { name: "default", address: status.podIP, satellite_port: 3366, satellite_encryption_type: "PLAIN" },
    ];
    await linstor.createNode({ name: "node-1", net_interfaces, props: { "Aux/topology/a": "1", "Aux/b": "1" } });
    await readyPod(COMPONENT.csiNode);
    await linstor.modifyNode("node-1", { override_props: { "Aux/topology/c": "1" } });
    expect(await keys()).toEqual(["a"]);
    await replace(COMPONENT.csiNode);
    expect(await keys()).toEqual(["a", "c"]);
    linstor.close();
  });

  test("a new pod has new addresses, so LINSTOR loses the satellite", async () => {
    const [old, current] = await replace(COMPONENT.satellite);
    expect(current.status.podIPs).toEqual([
      { ip: expect.stringMatching(/^127\./) },
      { ip: expect.stringMatching(/:/) },
    ]);
    expect(current.status.podIP).not.toBe(old.status.podIP);
    expect(cluster.linstor.world.node("node-1").status).toBe("OFFLINE");
  });

  test("a pod reports its new address after a power cut that Kubernetes has not noticed", async () => {
    const { status } = await readyPod(COMPONENT.satellite);
    cluster.nodes.setPower("node-1", false);
    await until(() => cluster.machine("node-1").state === "killed");
    cluster.nodes.setPower("node-1", true);
    await until(() => cluster.machine("node-1").state === "running");
    await expect.poll(() => podsOf(COMPONENT.satellite)[0].status.podIP).not.toBe(status.podIP);
  });

  test("an OnDelete DaemonSet marks its pod as outdated until that is deleted", async () => {
    await cluster.apply(satellite({ hostNetwork: true }));
    const counts = { desiredNumberScheduled: 1, currentNumberScheduled: 1, numberMisscheduled: 0 };
    const outdated = { ...counts, numberReady: 1, numberAvailable: 1, observedGeneration: 2 };
    await expect.poll(() => statusOf("DaemonSet", COMPONENT.satellite)).toEqual(outdated);

    const pods = await replace(COMPONENT.satellite);
    expect(pods.map(({ metadata }) => metadata.labels["pod-template-generation"])).toEqual(["1", "2"]);
    expect(pods[1].status.podIP).toBe(cluster.nodes.host("node-1").addresses[0]);
    await expect
      .poll(() => statusOf("DaemonSet", COMPONENT.satellite))
      .toEqual({ ...outdated, updatedNumberScheduled: 1 });
  });

  test("exec answers probes from the machine's disks, and runs nothing else", async () => {
    cluster.machine("node-1").disks.addVolumeGroup({ name: "data" });
    const target = { ...(await readyPod(COMPONENT.satellite)).metadata, container: "main" };
    const run = (command) => exec(cluster.client, target, command.split(" "));
    expect(await run("vgs --noheadings --options vg_name")).toEqual({ code: 0, stdout: "  data\n", stderr: "" });
    expect(await run("test -b /dev/absent")).toMatchObject({ code: 1 });
    expect(await run("true")).toMatchObject({ code: 127, stderr: expect.stringContaining("simulated") });
  });

  test("a new image restarts only the satellite of a running pod, as the version of its tag", async () => {
    const container = (name, image) => [{ name, image }];
    await cluster.apply(
      satellite({
        containers: container(COMPONENT.satellite, "linstor:v1.0.0"),
        initContainers: [
          ...container("drbd-module-loader", "drbd:v9.1.7"),
          ...container("setup-lvm-configuration", "x"),
        ],
      }),
    );
    await expect.poll(() => statusOf("DaemonSet", COMPONENT.satellite)).toMatchObject({ observedGeneration: 3 });
    const [, { metadata, status }] = await replace(COMPONENT.satellite);
    expect(status.initContainerStatuses[1].state.terminated.message).toBe("9.1.7\n");
    const machine = cluster.machine("node-1");
    const { version, addresses, drbdSession } = machine;
    expect(version).toBe("1.0.0");

    await cluster.kubectl("set", "image", `pod/${metadata.name}`, `${COMPONENT.satellite}=linstor:v2.0.0`);
    await expect
      .poll(() => statusOf("Pod", metadata.name))
      .toMatchObject({ podIP: status.podIP, containerStatuses: [{ image: "linstor:v2.0.0", restartCount: 1 }] });
    expect([machine.version, machine.addresses, machine.drbdSession]).toEqual(["2.0.0", addresses, drbdSession]);
  });

  test("a held pod stays Pending; once it runs, a port-forward to it reaches LINSTOR", async () => {
    const release = cluster.pods.hold(() => true);
    await cluster.apply(workload("Deployment", COMPONENT.controller));
    await expect.poll(() => podsOf(COMPONENT.controller)[0]?.status.message).toContain("release");
    const connect = (port) => portForward(cluster.client, podsOf(COMPONENT.controller)[0].metadata, port);
    const linstor = new LinstorClient({ urls: "http://localhost:3370", connect });
    await expect(linstor.listNodes()).rejects.toThrow("not running");

    release();
    await cluster.kubectl("rollout", "status", "deployment", COMPONENT.controller);
    await expect.poll(() => linstor.listNodes()).toMatchObject([{ name: "node-1" }]);
    linstor.close();
  });

  test.runIf(controllers === "real")("a Node that the user creates can have volumes attached", async () => {
    await cluster.client.create({ apiVersion: "v1", kind: "Node", metadata: { name: "late" } });
    await expect
      .poll(() => cluster.nodes.informer.get("late")?.metadata.annotations)
      .toMatchObject({ "volumes.kubernetes.io/controller-managed-attach-detach": "true" });
  });
});
