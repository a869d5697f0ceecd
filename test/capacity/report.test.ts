import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { localNames } from "../../src/api/local-names.ts";
import { withSteadyUsage } from "../../src/api/storage-report.ts";
import { USAGE_ANNOTATION, usageText } from "../../src/api/usage.ts";
import { historyData } from "../../src/cluster/capacity/history.ts";
import { emptyState } from "../../src/cluster/state.ts";
import { DAY_MS } from "../../src/decide/pools/trend.ts";
import { capacityCsv } from "../../src/diagnose/capacity/csv.ts";
import { capacityReport, nodeLossIn } from "../../src/diagnose/capacity/report.ts";
import { nodeLossText } from "../../src/diagnose/capacity/text.ts";
import { nodeSchema, poolSchema, resourceSchema, snapshotSchema } from "../../src/linstor/model/objects.ts";
import { usageChange } from "../../src/local/node/usage-report.ts";

const [MiB, GiB] = [2 ** 20, 2 ** 30];
const kib = (gib) => gib * 2 ** 20;

const persistent = (name, gib, namespace = "shop", driver = "linstor.csi.linbit.com") => ({
  metadata: { name },
  spec: { capacity: { storage: `${gib}Gi` }, claimRef: { namespace, name }, csi: { driver, volumeHandle: name } },
});

/** `pools` has each node's size and use in GiB. */
function stateOf(pools, volumes, { provider = "LVM_THIN", zones = {}, filter = {} } = {}) {
  return {
    ...emptyState("zea"),
    ...{ storageClasses: [], poolHistory: [], classHistory: [], linstorProperties: {} },
    linstorNodes: Object.keys(pools).map((name) =>
      nodeSchema.parse({ name, type: "SATELLITE", connection_status: "ONLINE", props: { zone: zones[name] ?? name } }),
    ),
    pools: Object.entries(pools).map(([node_name, [size, used]]) =>
      poolSchema.parse({
        ...{ node_name, storage_pool_name: "p", provider_kind: provider },
        ...{ total_capacity: kib(size), free_capacity: kib(size - used) },
      }),
    ),
    pvs: volumes.map(({ name, size, namespace }) => persistent(name, size, namespace)),
    resourceGroups: [1, 2, 3].map((count) => ({
      name: `g${count}`,
      props: {},
      select_filter: { place_count: count, ...filter },
    })),
    definitions: volumes.map(({ name, size, on }) => ({
      ...{ name, flags: [], props: {}, resource_group_name: `g${on.length}` },
      volume_definitions: [{ volume_number: 0, size_kib: kib(size) }],
    })),
    resources: volumes.flatMap(({ name, used, on }) =>
      [...on].map((node_name) =>
        resourceSchema.parse({
          ...{ name, node_name, state: {}, layer_object: { drbd: { connections: {} } } },
          volumes: [
            {
              volume_number: 0,
              storage_pool_name: "p",
              allocated_size_kib: used && kib(used),
              state: { disk_state: "UpToDate" },
            },
          ],
        }),
      ),
    ),
    linstorSnapshots: volumes.flatMap(({ name, on, snapshots = 0 }) =>
      Array.from({ length: snapshots }, (_, index) =>
        snapshotSchema.parse({ name: `s${index}`, resource_name: name, nodes: [...on] }),
      ),
    ),
  };
}

test("three replicas of 40Gi overcommit a thin pool of 100Gi, and each namespace has its part", () => {
  const volumes = [
    { name: "db", size: 40, used: 10, on: "ab", snapshots: 3 },
    { name: "logs", size: 40, used: 5, on: "ab", snapshots: 2 },
    { name: "wiki", size: 40, used: 1, on: "ab", namespace: "docs" },
  ];
  const report = capacityReport(stateOf({ a: [100, 24], b: [100, 20] }, volumes));
  expect(report.pools[0]).toMatchObject({
    ...{ node: "a", sizeBytes: 100 * GiB, usedBytes: 24 * GiB, percent: 24 },
    ...{ promisedBytes: 120 * GiB, overcommitment: 1.2, snapshotBytes: 8 * GiB },
  });
  expect(report.volumes).toMatchObject([
    { claim: "db", requestedBytes: 40 * GiB, usedBytes: 10 * GiB, footprintBytes: 20 * GiB, copies: 2, snapshots: 3 },
    { claim: "logs", snapshotBytes: 3 * GiB, snapshotBytesEstimated: true },
    { claim: "wiki", snapshotBytes: 0, snapshotBytesEstimated: undefined },
  ]);
  expect(report.namespaces).toMatchObject([
    { namespace: "shop", volumes: 2, requestedBytes: 80 * GiB, usedBytes: 15 * GiB, snapshotBytes: 12 * GiB },
    { namespace: "docs", footprintBytes: 2 * GiB, unmeasured: 0 },
  ]);
});

test("volumes and snapshots add up to what the pools use", () => {
  const volume = fc.record({
    used: fc.integer({ min: 1, max: 9 }),
    snapshots: fc.nat(3),
    on: fc.constantFrom("a", "b", "ab"),
  });
  fc.assert(
    fc.property(fc.array(volume, { minLength: 1 }), fc.nat(50), (some, held) => {
      const volumes = some.map((one, index) => ({ ...one, name: `v${index}`, size: 10, namespace: `n${index % 3}` }));
      const useOf = (node) => {
        const own = volumes.filter(({ on }) => on.includes(node));
        return own.reduce((sum, { used }) => sum + used, own.some(({ snapshots }) => snapshots) ? held : 0);
      };
      const { namespaces } = capacityReport(stateOf({ a: [999, useOf("a")], b: [999, useOf("b")] }, volumes));
      const sum = namespaces.reduce((all, one) => all + one.footprintBytes + one.snapshotBytes, 0);
      expect(sum / GiB).toBeCloseTo(useOf("a") + useOf("b"), 5);
    }),
    { seed: 1 },
  );
});

test("what cannot be known is left out, and never given as nothing", () => {
  const volumes = [{ name: "db", size: 40, used: 10, on: "ab", snapshots: 1 }];
  const inFiles = capacityReport(stateOf({ a: [100, 70], b: [100, 70] }, volumes, { provider: "FILE_THIN" }));
  expect(inFiles.volumes[0], "the directory's disk holds other things").toMatchObject({
    snapshots: 1,
    snapshotBytes: undefined,
  });

  const blind = capacityReport({ ...stateOf({ a: [100, 70] }, volumes), resources: undefined, poolHistory: undefined });
  expect(blind.pools[0]).toMatchObject({ promisedBytes: undefined, forecast: { why: "its history was not seen" } });
  expect(blind.namespaces).toMatchObject([{ usedBytes: undefined, snapshotBytes: undefined, unmeasured: 1 }]);
  expect(blind.nodeLoss).toBeUndefined();
});

test("a shared space's volume counts once, however many nodes see it", () => {
  const state = stateOf({ a: [100, 40], b: [100, 40] }, [{ name: "db", size: 40, on: "ab" }], { provider: "LVM" });
  for (const pool of state.pools) pool.free_space_mgr_name = "san";
  const { pools, volumes } = capacityReport(state);
  expect(pools.map((one) => one.promisedBytes)).toEqual([40 * GiB, 40 * GiB]);
  expect(volumes).toMatchObject([{ copies: 1, footprintBytes: 40 * GiB }]);
});

test("a pool that is full within two weeks is a problem", () => {
  const state = stateOf({ a: [100, 50], b: [100, 50] }, []);
  const now = state.at.getTime();
  const growing = (rate) => [3, 2, 1].map((days) => [now - days * DAY_MS - 60_000, (50 - rate * days) * GiB]);
  const data = historyData(
    new Map([
      ["replicated/a/p", growing(4)],
      ["replicated/b/p", growing(1)],
    ]),
    now,
  );
  const { pools, problems } = capacityReport({ ...state, poolHistory: [{ data }] });
  expect(problems).toMatchObject([
    { name: "a/p", reason: "PoolFillsSoon", message: expect.stringMatching(/4Gi a day.*in 12 days/) },
  ]);
  expect(pools[1]).toMatchObject({ forecast: { state: "Filling" }, history: { length: 4 } });
});

describe("the loss of the largest node", () => {
  const two = [
    { name: "x", size: 50, used: 30, on: "ab" },
    { name: "y", size: 50, used: 30, on: "ab" },
  ];
  const pools = (c) => ({ a: [200, 60], b: [100, 60], c });

  test.for([
    ["Fits", pools([100, 25]), two, {}, "The other nodes have room for the 2 replicas of a (60Gi)."],
    ["NoRoom", pools([100, 26]), two, {}, "The other nodes lack room for 1 of the 2 replicas of a (30Gi)."],
    [
      "NoRoom",
      pools([100, 0]),
      two,
      { provider: "LVM" },
      "The other nodes lack room for 1 of the 2 replicas of a (50Gi).",
    ],
    [
      "NoNode",
      pools([100, 0]),
      [{ ...two[0], on: "abc" }],
      {},
      "No other node or zone may take 1 of the 1 replica of a.",
    ],
    [
      "NoNode",
      pools([100, 0]),
      two,
      { zones: { c: "b" }, filter: { replicas_on_different: ["zone"] } },
      "No other node or zone may take 2 of the 2 replicas of a.",
    ],
    ["Fits", pools([100, 0]), [{ ...two[0], on: "a" }], {}, "a has the only good copy of 1 volume."],
  ])("%s: %#", ([verdict, sizes, volumes, options, text]) => {
    const { nodeLoss, problems } = capacityReport(stateOf(sizes, volumes, options));
    expect([nodeLoss.verdict, nodeLossText(nodeLoss)]).toEqual([verdict, text]);
    expect(problems.map(({ reason }) => reason)).toEqual(verdict === "NoRoom" ? ["NoRoomForNodeLoss"] : []);
  });

  test.for([
    ["UpToDate", "Fits"],
    ["Inconsistent", "NoNode"],
  ])("a third disk that is %s, of a volume that wants two: %s", ([diskState, verdict]) => {
    const state = stateOf(pools([100, 30]), [{ ...two[0], on: "abc" }]);
    state.definitions[0].resource_group_name = "g2";
    state.resources[2].volumes[0].state.disk_state = diskState;
    expect(nodeLossIn(state, "a").verdict).toBe(verdict);
  });

  test.for(["Inconsistent", "Outdated", "DUnknown"])(
    "beside a copy that is %s, there is nothing to repair from",
    (diskState) => {
      const state = stateOf(pools([100, 0]), [two[0]]);
      state.resources[1].volumes[0].state.disk_state = diskState;
      expect(nodeLossText(capacityReport(state).nodeLoss)).toBe("a has the only good copy of 1 volume.");
      expect(nodeLossIn(state, "b")).toMatchObject({ verdict: "Fits", replicas: 1, onlyCopies: 0 });
    },
  );

  test("a pool without figures does not pass for having room", () => {
    const state = stateOf(pools([100, 0]), two);
    expect(capacityReport(state).unseen).toEqual([]);
    Object.assign(state.pools[0], { total_capacity: undefined, free_capacity: undefined });
    expect(capacityReport(state).unseen).toMatchObject([{ what: "the use of a/p" }]);
  });

  test("an empty large node does not hide a full small one", () => {
    const state = stateOf({ a: [100, 60], b: [100, 60], c: [120, 90] }, two);
    expect(nodeLossIn(state, "c")).toMatchObject({ verdict: "Fits", replicas: 0 });
    expect(capacityReport(state).nodeLoss).toMatchObject({ node: "a", verdict: "NoRoom" });
  });
});

test("CSV keeps text as text, and leaves the unknown empty", () => {
  const state = stateOf({ a: [100, 1] }, [{ name: "db", size: 1, on: "a" }]);
  state.pvs[0].spec.storageClassName = '=1+1,"x"';
  const report = capacityReport(state);
  expect(capacityCsv(report, "volume").split("\n")[1]).toBe(`shop,db,db,replicated,"'=1+1,""x""",${GiB},,,0,,,1,0`);
  report.pools[0].forecast = { state: "Steady", bytesPerDay: -5 };
  expect(capacityCsv(report, "pool")).toMatch(/,forecast,bytesPerDay,fullAt\na,p,.*,Steady,-5,\n$/);
});

describe("local volumes", () => {
  const logical = (name, deviceClass, usage, spec = {}) => ({
    apiVersion: "topolvm.io/v1",
    metadata: { name, annotations: usage && { [USAGE_ANNOTATION]: usageText(usage) } },
    spec: { name, nodeName: "a", size: "10Gi", deviceClass, ...spec },
    status: { volumeID: name },
  });
  const thin = { sizeBytes: 16 * GiB, usedBytes: 5 * GiB };

  test("each type of class has its figures", () => {
    const classes = [
      {
        name: "thin",
        type: "thin",
        allocatableBytes: 64 * GiB,
        usage: { ...thin, snapshotBytes: 2 * GiB, perVolume: true },
      },
      { name: "lvmd", type: "thin", allocatableBytes: 64 * GiB, usage: thin },
      { name: "thick", type: "thick", allocatableBytes: 40 * GiB },
      {
        name: "file",
        type: "file",
        allocatableBytes: 20 * GiB,
        usage: { usedBytes: GiB, snapshotBytes: 0, perVolume: true },
      },
    ];
    const logicalVolumes = [
      logical("busy", "thin", { usedBytes: 3 * GiB, fileSystemBytes: 2 * GiB }),
      logical("empty", "thin"),
      logical("behind-lvmd", "lvmd"),
      logical("whole", "thick", { fileSystemBytes: GiB }),
      logical("sparse", "file", { usedBytes: GiB }),
    ];
    const { pools, volumes, nodeLoss } = capacityReport({
      ...emptyState("zea"),
      nodes: [
        { metadata: { name: "a", annotations: { [localNames("topolvm.io").report]: JSON.stringify({ classes }) } } },
      ],
      logicalVolumes: [...logicalVolumes, logical("snap", "thin", undefined, { source: "busy", accessType: "ro" })],
      pvs: logicalVolumes.map(({ metadata }) => persistent(metadata.name, 10, "shop", "topolvm.io")),
    });
    expect(
      pools.map(({ name, percent, overcommitment, usedBytes }) => [name, percent, overcommitment, usedBytes / GiB]),
    ).toEqual([
      ["file", 50, 0.5, 1],
      ["lvmd", 31, 0.625, 5],
      ["thin", 31, 1.25, 5],
      ["thick", 25, 0.25, 10],
    ]);
    expect(Object.fromEntries(volumes.map((one) => [one.name, one]))).toMatchObject({
      busy: { usedBytes: 3 * GiB, fileSystemBytes: 2 * GiB, snapshots: 1, snapshotBytes: 2 * GiB },
      empty: { usedBytes: 0, snapshotBytes: 0 },
      "behind-lvmd": { usedBytes: undefined },
      whole: { usedBytes: 10 * GiB, fileSystemBytes: GiB },
    });
    expect(nodeLoss).toMatchObject({ node: "a", onlyCopies: 5 });
  });

  test("a node writes a volume's use in steps, and keeps what it cannot measure", () => {
    const change = (shown, usedBytes, inFiles) =>
      usageChange(logical("v", "thin", shown), { sizeBytes: 10 * GiB, usedBytes }, inFiles);
    const shown = { usedBytes: 5 * GiB, fileSystemBytes: 4 * GiB };
    expect(change(undefined, 0)).toBeUndefined();
    expect(change(shown, 5 * GiB + 100 * MiB, 4 * GiB - 100 * MiB)).toBeUndefined();
    expect(change(shown, undefined, undefined)).toBeUndefined();
    expect(change(shown, 5 * GiB + 110 * MiB)).toEqual({ ...shown, usedBytes: 5 * GiB + 110 * MiB });
    expect(change({ usedBytes: 20 * MiB }, 23 * MiB)).toEqual({ usedBytes: 23 * MiB });
  });

  test("a node writes a class's use in steps", () => {
    const report = (more) => ({
      classes: [{ name: "thin", usage: { ...thin, usedBytes: thin.usedBytes + more * MiB } }],
    });
    expect(withSteadyUsage(report(80), report(0))).toEqual(report(0));
    expect(withSteadyUsage(report(90), report(0))).toEqual(report(90));
  });
});
