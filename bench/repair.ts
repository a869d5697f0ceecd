import { apiVersion } from "../src/api/fields.ts";
import { hostsOf, ownersOf, policyOf } from "../src/decide/repair/facts.ts";
import { planRepairs } from "../src/decide/repair/plan.ts";
import { placedVolumes } from "../src/decide/repair/volumes.ts";
import { conditionOf } from "../src/kube/model/conditions.ts";
import type { KubeObject } from "../src/kube/model/object.ts";
import { nodeSchema, poolSchema, resourceDefinitionSchema, resourceSchema } from "../src/linstor/model/objects.ts";
import { CSI_DRIVER } from "../src/render/names.ts";
import { makeVolumes } from "./drain-linstor.ts";
import { configuration, nodeName, startBed, zeaOperator } from "./operator-bed.ts";
import { type Bench, type Row, type Suite, secondsFor, times } from "./suite.ts";

const AFTER_MS = 15_000;

const persistent = (name: string) => ({
  ...{ apiVersion: "v1", kind: "PersistentVolume", metadata: { name } },
  spec: {
    accessModes: ["ReadWriteOnce"],
    capacity: { storage: "1Gi" },
    csi: { driver: CSI_DRIVER, volumeHandle: name },
  },
});

export const repairSuite: Suite = {
  name: "repair",
  peer: "",
  method:
    "planning on recorded answers for 10,000 volumes on 100 nodes, one of them dead; then 20 volumes on 6 nodes with a real API server and a simulated LINSTOR",
  async *run(bench) {
    yield await planning();
    yield* ordering(bench);
  },
};

/** From LINSTOR's parsed answers to the steps. */
async function planning(): Promise<Row> {
  const [made, dead] = [makeVolumes(10_000, 100), nodeName(0)];
  const resources = made.flatMap(({ replicas }) => replicas.map((text) => resourceSchema.parse(JSON.parse(text))));
  for (const one of resources) {
    const link = one.layer_object?.drbd?.connections?.[dead];
    if (link) link.connected = false;
    if (one.node_name === dead) Object.assign(one, { state: undefined, layer_object: { drbd: {} } });
  }
  const definitions = made.map(({ definition }) => ({
    ...resourceDefinitionSchema.parse(JSON.parse(definition)),
    resource_group_name: "class",
  }));
  const resourceGroups = [{ name: "class", props: {}, select_filter: { place_count: 2 } }];
  const names = times(100, nodeName);
  const linstorNodes = names.map((name) =>
    nodeSchema.parse({ name, type: "SATELLITE", connection_status: name === dead ? "OFFLINE" : "ONLINE" }),
  );
  const pool = {
    storage_pool_name: resources[0]?.volumes[0]?.storage_pool_name,
    provider_kind: "LVM_THIN",
    total_capacity: 2 ** 30,
    free_capacity: 2 ** 29,
  };
  const pools = names.map((node_name) => poolSchema.parse({ ...pool, node_name }));
  const [cluster, pvs] = [
    { apiVersion, kind: "LinstorCluster", metadata: { name: "c" } },
    made.map(({ name }) => persistent(name)),
  ];
  let planned = 0;
  const value = await secondsFor(async () => {
    const volumes = placedVolumes({ resources, definitions, resourceGroups, linstorProperties: {} });
    const hosts = hostsOf({ cluster, linstorNodes, pools }, () => 0);
    const plans = planRepairs({
      now: 3_600_000,
      policy: policyOf(cluster),
      hosts,
      volumes,
      owners: ownersOf(pvs, [], []),
    });
    planned = plans.filter(({ step, wait }) => step || wait?.reason === "WaitingForTurn").length;
  });
  if (planned !== 300) throw new Error(`${planned} repairs were planned, not 300`);
  return { name: "Plan 300 repairs among 10,000 volumes", unit: "s", value, target: { atMost: 1 } };
}

async function* ordering(bench: Bench): AsyncIterable<Row> {
  const bed = await startBed(bench, 6);
  try {
    const { linstor } = bed.storage;
    const { user } = await zeaOperator.start(bed);
    const cluster: KubeObject = {
      apiVersion,
      kind: "LinstorCluster",
      metadata: { name: "linstorcluster" },
      spec: { repair: { after: `${AFTER_MS}ms` } },
    };
    await bed.apply(configuration("pools", { storagePools: [{ name: "files", fileThinPool: {} }] }), cluster);
    await bed.until("the satellites", () => bed.configured() === 6);
    for (const index of times(20, (one) => one)) {
      linstor.volumes.add({
        name: `pv-${index}`,
        replicas: [nodeName(index % 6), nodeName((index + 1) % 6)],
        tieBreaker: nodeName((index + 2) % 6),
      });
      await bed.apply(persistent(`pv-${index}`));
    }
    // The operator reads all volumes once a minute. It learns of these in one round, and the next is the quiet one.
    const readings = (): number => linstor.requests.filter(({ path }) => path === "/v1/view/resources").length;
    const round = async (): Promise<void> => {
      const before = readings();
      await bed.until("a reading of all volumes", () => readings() > before);
    };
    const writes = async (): Promise<number> =>
      linstor.writes.length + (await bed.plane.writesBy(user)).filter(({ resource }) => resource !== "leases").length;
    await round();
    await round();
    const [written, from] = [await writes(), linstor.requests.length];
    await round();
    yield { name: "Writes in a quiet minute", unit: "", value: (await writes()) - written, target: { atMost: 0 } };
    const views = linstor.requests.slice(from).filter(({ path }) => path.startsWith("/v1/view/resources")).length;
    yield {
      name: "Readings of replicas in it",
      unit: "",
      value: views,
      target: { atMost: 1, why: "as without repair" },
    };

    bed.nodes.setPower(nodeName(5), false);
    await bed.until("the first order", () => linstor.writes.some(({ path }) => path.endsWith("/autoplace")));
    const since = conditionOf(bed.satellites.get(nodeName(5)), "Available", "False")?.lastTransitionTime;
    const value = (Date.now() - Date.parse(since ?? "") - AFTER_MS) / 1000;
    yield { name: "From the deadline to the first order", unit: "s", value, target: { atMost: 5 } };
  } finally {
    await bed.stop();
  }
}
