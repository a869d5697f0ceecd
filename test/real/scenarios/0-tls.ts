import { expect } from "vitest";
import { conditionOf } from "../../../src/kube/model/conditions.ts";
import { patchCluster, taintsDuring } from "../actions.ts";
import type { Bed } from "../attach.ts";
import { clusterOf, untilCalm } from "../health.ts";
import { install, isInstalled } from "../install.ts";
import { until } from "../patience.ts";
import { scenario } from "../scenario.ts";

const HOUR_MS = 3_600_000;
const addressesOf = async (bed: Bed, component: string) =>
  (await bed.podsOf(component)).map(({ status }) => status.podIP);

async function untilTrue(bed: Bed, type: string) {
  const isTrue = async () => {
    const cluster = await clusterOf(bed);
    const { status, observedGeneration, message } = conditionOf(cluster, type) ?? {};
    if (status !== "True" || observedGeneration !== cluster.metadata.generation) throw new Error(message);
    return true;
  };
  await until(isTrue, { what: `the condition ${type}`, timeoutMs: HOUR_MS / 2, intervalMs: 2_000 });
  await untilCalm(bed);
}

/** The API answers its clients, `zea` and `linstor` work, and metrics are served. Nobody else gets anything. */
async function expectClosed(bed: Bed) {
  const [controller] = await addressesOf(bed, "linstor-controller");
  const client = await bed.credentials();
  expect(await bed.handshake({ host: controller, port: 3371, ...client })).toBe("accepted");
  expect(await bed.handshake({ host: controller, port: 3371 })).toBe("turned away");
  expect(await bed.handshake({ host: controller, port: 3370 })).toBe("closed");
  expect((await bed.fetch(`http://${controller}:9370/metrics?error_reports=false`)).text).toContain(
    "linstor_node_state",
  );
  expect((await bed.fetch(`http://${controller}:9370/v1/nodes`)).status).toBe(404);
  const satellite = await bed.credentials("zea-linstor-satellite-tls");
  for (const host of await addressesOf(bed, "linstor-satellite")) {
    expect(await bed.handshake({ host, port: 3366 })).toBe("closed");
    for (const other of [{}, client, satellite])
      expect(await bed.handshake({ host, port: 3367, ...other })).toBe("turned away");
  }
  for (const node of await bed.linstorGet("/v1/nodes"))
    expect(node).toMatchObject({ connection_status: "ONLINE", net_interfaces: [{ satellite_encryption_type: "SSL" }] });
  expect(await bed.linstor("node", "list")).toContain("Online");
  expect((await bed.zea("status")).stdout).toContain("3/3 nodes up");
}

const satelliteRestarts = async (bed: Bed) =>
  (await bed.get("events.events.k8s.io", "--all-namespaces", "--field-selector=reason=Restarting")).items.length;

scenario(
  "an upgrade from a release without TLS",
  async ({ bed, writer, note, skip }) => {
    const { release } = bed.parts;
    if (!release || !(await isInstalled(bed, release))) skip("needs a new bed, and ZEA_TEST_EARLIER_RELEASE");
    const db = await writer();
    const [controller] = await addressesOf(bed, "linstor-controller");
    expect((await bed.fetch(`http://${controller}:3370/v1/nodes`)).status).toBe(200);
    const taints = await taintsDuring(bed, async () => {
      await install(bed);
      await untilTrue(bed, "TLS");
    });
    expect(taints).toEqual([]);
    await expectClosed(bed);
    note(`${await satelliteRestarts(bed)} restarts of satellites, longest pause ${await db.pausedSeconds()} s`);
    await writer();
  },
  HOUR_MS,
);

scenario(
  "a renewal of both CAs",
  async ({ bed, writer, note }) => {
    const db = await writer();
    const [client, internal] = [await bed.credentials(), await bed.credentials("zea-linstor-controller-tls")];
    const before = await satelliteRestarts(bed);
    const taints = await taintsDuring(bed, async () => {
      await patchCluster(bed, { autoTLS: { renewal: new Date().toISOString() } });
      await untilTrue(bed, "CertificatesIssued");
    });
    expect(taints).toEqual([]);
    await expectClosed(bed);
    const [controller] = await addressesOf(bed, "linstor-controller");
    expect(await bed.handshake({ host: controller, port: 3371, ...client })).toBe("turned away");
    const satellites = await addressesOf(bed, "linstor-satellite");
    for (const host of satellites) expect(await bed.handshake({ host, port: 3367, ...internal })).toBe("turned away");
    expect((await satelliteRestarts(bed)) - before).toBeLessThanOrEqual(satellites.length);
    note(`longest pause ${await db.pausedSeconds()} s`);
    await writer();
  },
  HOUR_MS,
);
