import { expect } from "vitest";
import { kinds } from "../../src/kube/resources.ts";
import { piraeus } from "../support/cluster.ts";

/** Reads all of LINSTOR several times a second, so that a test need not wait a minute for it. */
export const brisk = { args: ["--requeue-interval=400ms"] };

// Server-side apply turns a spec that loses its last field into null, so one field always stays.
export const storageCluster = (spec = {}) =>
  piraeus("LinstorCluster", "linstorcluster", { csiNode: { enabled: true }, ...spec });
export const configuration = (name, spec) => piraeus("LinstorSatelliteConfiguration", name, spec);
export const onNode = (name) => ({ "kubernetes.io/hostname": name });
export const filePool = configuration("pools", { storagePools: [{ name: "files", fileThinPool: {} }] });

/** Waits until the operator has read all of LINSTOR a few more times. */
export async function resyncs({ linstor }, count = 3) {
  const reads = () => linstor.requests.filter(({ path }) => path === "/v1/controller/version").length;
  const goal = reads() + count;
  await expect.poll(reads).toBeGreaterThanOrEqual(goal);
}

/** Waits until a few such reads pass with no write to Kubernetes or LINSTOR. */
export async function settled(cluster) {
  const count = async () => (await cluster.writes()).length + cluster.linstor.writes.length;
  const isStill = async () => {
    const before = await count();
    await resyncs(cluster, 2);
    return before === (await count());
  };
  await expect.poll(isStill).toBe(true);
}

export async function fromLinstor({ linstor }, path) {
  return (await fetch(`${linstor.url}/v1${path}?by=test`)).json();
}

export function toLinstor({ linstor }, method, path, body) {
  return fetch(`${linstor.url}/v1${path}`, {
    method,
    body: JSON.stringify(body),
    headers: { "content-type": "application/json" },
  });
}

export function label({ client }, name, labels) {
  return client.patch(kinds.Node, { name }, "merge", { metadata: { labels } });
}

export function podOf({ pods }, node, component = "linstor-satellite") {
  return pods.informer
    .list()
    .find(
      ({ metadata, spec }) => spec.nodeName === node && metadata.labels["app.kubernetes.io/component"] === component,
    );
}

export const satelliteIs = (cluster, name, ...condition) =>
  cluster.untilCondition("LinstorSatellite", name, ...condition);
export const clusterIs = (cluster, ...condition) =>
  cluster.untilCondition("LinstorCluster", "linstorcluster", ...condition);

/** The sum over a metric's series whose line contains `part`. */
export async function metric(operator, name, part = "") {
  const lines = (await (await fetch(operator.metricsUrl)).text()).split("\n");
  const series = lines.filter((line) => line.split(/[{ ]/)[0] === name && line.includes(part));
  expect(series, name).not.toEqual([]);
  return series.reduce((sum, line) => sum + Number(line.split(" ").at(-1)), 0);
}
