import fc from "fast-check";
import { expect, onTestFinished, test } from "vitest";
import { isMet, tableOf } from "../../bench/suite.ts";
import { describePool } from "../../src/api/pool.ts";
import { readManifests } from "../../src/cli/manifests.ts";
import { preview } from "../../src/cli/preview.ts";
import { addressPool } from "../../src/sandbox/nodes/addresses.ts";
import { defaultSatellites, nodesAt } from "../../src/sandbox/real-satellites.ts";
import { planScenario } from "../../src/sandbox/scenario.ts";
import { simulatePoolBackend } from "../../src/sandbox/simulated-hardware.ts";
import { Disks } from "../../src/sandbox/simulator/disks.ts";
import { startSimulatedStorage } from "../../src/sandbox/storage.ts";

const setting = { rendered: [], nodes: [], namespace: "storage", linstorUrl: "http://127.0.0.1:1" };
const object = (kind, spec, metadata = {}) => ({
  apiVersion: "piraeus.io/v1",
  kind,
  metadata: { name: "a", ...metadata },
  spec,
});

test.each(["cluster", "real-linstor", "replication-network", "storage-nodes", "tls"])(
  "the example %s has no faults",
  async (name) => {
    const { findings, objects } = preview(await readManifests([`examples/${name}.yaml`]), "storage");
    expect(findings.filter(({ severity }) => severity !== "note")).toEqual([]);
    expect(objects.filter(({ kind }) => kind === "LinstorSatellite")).toHaveLength(3);
  },
);

test("objects from `kubectl get` lose what belongs to their old cluster", () => {
  const stored = { uid: "1", resourceVersion: "2", managedFields: [{}], finalizers: ["x"], labels: { a: "b" } };
  const objects = [
    { ...object("LinstorCluster", {}, stored), status: { version: "1" } },
    object("LinstorSatellite", {}, { ownerReferences: [{ uid: "1" }] }),
    object("LinstorSatelliteConfiguration", {}),
  ];
  const addresses = [{ type: "ExternalIP", address: "192.0.2.1" }];
  const nodes = [{ metadata: { name: "n" }, spec: { providerID: "cloud://192.0.2.1" }, status: { addresses } }];
  const scenario = planScenario({ ...setting, objects, nodes });
  expect(scenario.objects).toEqual([objects[2], object("LinstorCluster", {}, { labels: { a: "b" } })]);
  expect(JSON.stringify(scenario.nodes)).toBe('[{"name":"n","spec":{},"dualStack":false}]');
});

test("a hand-written satellite's external controller is replaced too", () => {
  const satellite = object("LinstorSatellite", { clusterRef: { externalController: { url: "http://192.0.2.1" } } });
  const [planned] = planScenario({ ...setting, objects: [satellite] }).objects;
  expect(planned.spec.clusterRef.externalController.url).toBe(setting.linstorUrl);
});

test("every pool without a source finds its backend, whatever it shares with others", () => {
  const name = fc.constantFrom("aaa", "bbb", "__proto__");
  const type = fc.oneof(
    fc.record({ lvmPool: fc.record({ volumeGroup: name }, { requiredKeys: [] }) }),
    fc.record({ lvmThinPool: fc.record({ volumeGroup: name, thinPool: name }, { requiredKeys: [] }) }),
    fc.record({ zfsPool: fc.record({ zPool: fc.constantFrom("aaa", "aaa/x", "bbb/x/y") }, { requiredKeys: [] }) }),
  );
  const pools = fc.array(fc.tuple(name, type).map(([name, type]) => ({ name, ...type })));
  const property = fc.property(pools, (pools) => {
    const disks = new Disks();
    for (const pool of pools) simulatePoolBackend(disks, pool);
    for (const { provider, backend } of pools.map(describePool))
      expect(disks.capacity(provider, backend)).toBeDefined();
    expect(pools.flatMap((pool) => simulatePoolBackend(disks, pool))).toEqual([]);
  });
  fc.assert(property, { seed: 1 });
});

test("addresses are distinct and loopback, past the end of a block too", () => {
  const next = addressPool(64);
  const addresses = Array.from({ length: 70_000 }, () => next(true));
  expect(new Set(addresses.flat()).size).toBe(140_000);
  expect(addresses.at(-1)).toEqual(["127.65.19.150", "2001:db8::65:20:150"]);
});

test("of a real controller's nodes, only those with the sandbox's names are taken", async () => {
  const storage = await startSimulatedStorage();
  onTestFinished(storage.stop);
  const register = (name, address) =>
    storage.client.createNode({
      name,
      net_interfaces: [{ name: "default", address, satellite_port: 3366, satellite_encryption_type: "PLAIN" }],
    });
  await register("production", "127.0.9.1");
  expect((await defaultSatellites(storage)).map(({ address }) => address)).toEqual([
    "127.0.0.11",
    "127.0.0.12",
    "127.0.0.13",
  ]);
  await expect(defaultSatellites({ ...storage, address: { host: "remote" } })).rejects.toThrow("--satellite");

  await register("node-2", "127.0.9.2");
  const planned = [{ name: "example", labels: { disks: "yes", "kubernetes.io/hostname": "example" } }];
  expect(nodesAt(await defaultSatellites(storage), planned)).toEqual([
    { name: "node-2", labels: { disks: "yes" }, dualStack: false, satelliteAddresses: ["127.0.9.2"] },
  ]);
});

test("a benchmark row is met only within its target, and never without a figure", () => {
  const row = { name: "install", unit: "s", peer: 100, target: { ratio: 0.1 } };
  expect([10, 10.1, Number.NaN].map((value) => isMet({ ...row, value }))).toEqual([true, false, false]);
  expect([0, 1].map((value) => isMet({ ...row, value, target: { atMost: 0 } }))).toEqual([true, false]);
  expect(tableOf("Peer", [{ ...row, value: 12, floor: 4 }])).toMatch(
    /install │ +12 s │ 100 s │ earlier +│ 0.12x │ +0.1x │ NO +│ +4 s/,
  );
  expect(tableOf("Peer", [{ ...row, value: 12, peerMeasured: 150 }])).toMatch(/150 s │ this run │ 0.08x │ +0.1x │ yes/);
});
