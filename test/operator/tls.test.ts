import { expect, test } from "vitest";
import { kinds } from "../../src/kube/resources.ts";
import { AUTO_TLS, AUTO_TLS_SECRETS } from "../../src/render/names.ts";
import { useCluster } from "../support/cluster.ts";
import { zea } from "../support/programs.ts";
import { brisk, clusterIs, filePool, fromLinstor, podOf, settled, storageCluster } from "./support.ts";

// The operator and the commands reach LINSTOR through the controller's pod, and so with its certificates.
const cluster = useCluster({ nodes: 2, operator: brisk, portForward: true });
const inNamespace = (name) => ({ name, namespace: cluster.namespace });
const secret = (name) => cluster.client.get(kinds.Secret, inNamespace(name));
const status = async () => (await zea(["status", "--output=json", `--kubeconfig=${cluster.plane.kubeconfig}`])).stdout;
const links = async () =>
  (await fromLinstor(cluster, "/nodes")).map(
    ({ net_interfaces: [one], connection_status }) =>
      `${one.satellite_port} ${one.satellite_encryption_type} ${connection_status}`,
  );
const pluginPace = async () =>
  (await cluster.client.get(kinds.DaemonSet, inNamespace("linstor-csi-node"))).spec.updateStrategy.rollingUpdate
    .maxUnavailable;
const isOf = (component) => (pod) => pod.metadata.labels["app.kubernetes.io/component"] === component;

/** Runs `action`, and gives how many pods `node-1`'s satellite has had meanwhile, besides its first. */
async function restartsDuring(action) {
  const seen = new Set([podOf(cluster, "node-1").metadata.uid]);
  cluster.pods.informer.onChange(() => seen.add(podOf(cluster, "node-1")?.metadata.uid));
  await action();
  seen.delete(undefined);
  return seen.size - 1;
}

test("one field leaves the ports open, status says so, and a client can fetch its certificate beforehand", async () => {
  await cluster.apply(filePool, storageCluster({ autoTLS: { enabled: false } }));
  await cluster.untilReady();
  await clusterIs(cluster, "TLS", "False", /LINSTOR's API and the satellite's port on node-1, node-2 are open/);
  expect(await links()).toEqual(Array(2).fill("3366 PLAIN ONLINE"));
  expect(JSON.parse(await status()).activities).toMatchObject([{ kind: "TLS", message: /autoTLS.enabled is false/ }]);
  expect(Object.keys((await secret(AUTO_TLS.api.peers)).data).sort()).toEqual(["ca.crt", "tls.crt", "tls.key"]);
});

test("a paused rollout holds the switch, and the open port is a problem", async () => {
  await cluster.apply(storageCluster({ rollout: { paused: true } }));
  await clusterIs(cluster, "TLS", "False", /waits, since spec.rollout.paused is set/);
  expect(
    JSON.parse(await status())
      .problems.map(({ message }) => message)
      .join(),
  ).toMatch(/open to any pod/);
});

test("a running cluster switches, the controller first, and goes on after the operator is killed", async () => {
  const restarts = await restartsDuring(async () => {
    const release = cluster.pods.hold(isOf("linstor-controller"));
    await cluster.apply(storageCluster());
    await clusterIs(cluster, "TLS", "False", /until the pods have restarted/);
    await cluster.killOperator("SIGKILL");
    expect(await links()).toEqual(Array(2).fill("3366 PLAIN ONLINE"));
    release();
    await cluster.startOperator();
    await clusterIs(cluster, "TLS");
    await cluster.untilReady();
  });
  expect(restarts).toBe(1);
  expect(await links()).toEqual(Array(2).fill("3367 SSL ONLINE"));
  expect(JSON.parse(await status())).toMatchObject({ unseen: [], activities: [], linstorVersion: expect.any(String) });
  const { spec } = await cluster.client.get(kinds.DaemonSet, inNamespace("linstor-csi-node"));
  expect(JSON.stringify(spec)).not.toContain(":3370");
  await expect.poll(pluginPace).toBe(1);
});

test("a renewal waits for the controller, then for its peers, and survives a kill in between", async () => {
  const read = async () => (await Promise.all(AUTO_TLS_SECRETS.map(secret))).map(({ data }) => data["tls.crt"]);
  const trusted = async () => (await secret(AUTO_TLS.internal.controller)).data["ca.crt"];
  const [before, oldCa, satellites] = [await read(), await trusted(), await secret(AUTO_TLS.internal.peers)];
  const restarts = await restartsDuring(async () => {
    const releaseController = cluster.pods.hold(isOf("linstor-controller"));
    const releaseSatellites = cluster.pods.hold(isOf("linstor-satellite"));
    await cluster.apply(storageCluster({ autoTLS: { renewal: "today" } }));
    await clusterIs(cluster, "CertificatesIssued", "False", /waiting for the controller/);
    expect(await secret(AUTO_TLS.internal.peers)).toEqual(satellites);
    releaseController();
    await expect.poll(() => podOf(cluster, "node-1")?.status?.message).toMatch(/Waiting for the sandbox/);
    await clusterIs(cluster, "CertificatesIssued", "False", /node-\d/);
    await cluster.killOperator("SIGKILL");
    expect(await trusted()).toBe(oldCa);
    releaseSatellites();
    await cluster.startOperator();
    await clusterIs(cluster, "CertificatesIssued");
    await cluster.untilReady();
  });
  expect(restarts).toBe(1);
  expect(await trusted()).toBe((await secret(AUTO_TLS.internal.authority)).data["tls.crt"]);
  expect((await read()).filter((one) => before.includes(one))).toEqual([]);
  expect(cluster.operator().log()).not.toContain("PRIVATE KEY");
  await settled(cluster);
  expect(await cluster.writesDuring(() => cluster.restartOperator().then(() => settled(cluster)))).toEqual([]);
});

test("a deleted certificate comes back", async () => {
  await cluster.client.delete(kinds.Secret, inNamespace(AUTO_TLS.api.peers));
  await expect.poll(() => secret(AUTO_TLS.api.peers)).toBeDefined();
  await cluster.untilReady();
});

test("turning TLS off again leaves the controller able to reach satellites that still have it", async () => {
  await cluster.apply(storageCluster({ autoTLS: { enabled: false }, rollout: { paused: true } }));
  await clusterIs(cluster, "TLS", "False", /being turned off; the satellite on node-1, node-2 still/);
  await cluster.apply(storageCluster({ autoTLS: { enabled: false } }));
  await clusterIs(cluster, "TLS", "False", /autoTLS.enabled is false/);
  await expect.poll(links).toEqual(Array(2).fill("3366 PLAIN ONLINE"));
  await cluster.untilReady();
  const { spec } = await cluster.client.get(kinds.Deployment, inNamespace("linstor-controller"));
  expect(JSON.stringify(spec)).toContain(AUTO_TLS.internal.controller);
});
