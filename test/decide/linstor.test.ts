import { readFileSync } from "node:fs";
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { matchesPair, planConnections } from "../../src/decide/nodes/connections.ts";
import {
  interfaceSteps,
  judgeConnection,
  topologyIsCurrent,
  wantedInterfaces,
} from "../../src/decide/nodes/registration.ts";
import { reportedCapacity } from "../../src/decide/pools/capacity.ts";
import { judgeDevices, poolSteps, wantedPools } from "../../src/decide/pools/pools.ts";
import { controllerProperties, LAST_APPLIED, propertyDifference, recorded } from "../../src/decide/properties.ts";
import { hasShared, sharedPath } from "../support/shared.ts";

const seeded = { seed: 7, numRuns: 500 };

function written(stored, difference) {
  const result = { ...stored, ...difference?.override_props };
  for (const key of difference?.delete_props ?? []) delete result[key];
  return result;
}

describe("properties", () => {
  const properties = (...keys) =>
    fc.dictionary(fc.constantFrom(...keys), fc.constantFrom("", "1", "2"), { noNullPrototype: true });

  test("after any series of wishes, LINSTOR holds the last one and what was set by hand, and no write is left", () => {
    const wishes = fc.array(properties("Aux/a", "Aux/b", "Aux/c", "constructor"), { minLength: 1 });
    const property = fc.property(properties("Aux/x", "Aux/y"), wishes, (byHand, series) => {
      const stored = series.reduce((held, wanted) => written(held, propertyDifference(wanted, held)), byHand);
      const { [LAST_APPLIED]: record, ...rest } = stored;
      expect(rest).toEqual({ ...byHand, ...series.at(-1) });
      expect(JSON.parse(record ?? "[]")).toEqual(Object.keys(series.at(-1)).sort());
      expect(propertyDifference(series.at(-1), stored)).toBeUndefined();
    });
    fc.assert(property, seeded);
  });

  test.each(["not json", '{"Aux/x":1}', '["Aux/x",1]'])("a record of %s deletes nothing", (record) => {
    expect(propertyDifference({ "Aux/a": "1" }, { [LAST_APPLIED]: record, "Aux/x": "1" }).delete_props).toEqual([]);
  });

  test("a listed key that LINSTOR never took is not deleted, which it would refuse", () => {
    expect(propertyDifference({}, { [LAST_APPLIED]: '["Nonsense"]' })).toEqual({
      override_props: {},
      delete_props: [LAST_APPLIED],
    });
  });

  test.skipIf(!hasShared)("the controller gets what the real Piraeus operator sent, and DRBD's timings", () => {
    const [first] = readFileSync(sharedPath("recordings/piraeus-installation/linstor-writes.jsonl"), "utf8").split(
      "\n",
    );
    const {
      "DrbdOptions/Net/ping-int": interval,
      "DrbdOptions/Net/ping-timeout": timeout,
      "DrbdOptions/Net/socket-check-timeout": check,
      ...wanted
    } = controllerProperties([{ name: "TcpPortAutoRange", value: "7000-7999" }], "1.32.3");
    expect([interval, timeout, check]).toEqual(["1", "35", "5"]);
    expect(recorded(wanted)).toEqual(JSON.parse(first).body.override_props);
  });

  test("writes go on being replicated during a resync, wherever LINSTOR can say so", () => {
    const name = "DrbdOptions/PeerDevice/resync-without-replication";
    for (const version of ["1.33.0", "1.34.0-rc.1", "2.0.0"])
      expect(controllerProperties([], version)[name]).toBe("no");
    expect(controllerProperties([], "1.32.3")).not.toHaveProperty([name]);
    expect(controllerProperties([{ name, value: "yes" }], "1.33.0")[name]).toBe("yes");
  });
});

describe("a node", () => {
  const node = (fields) => ({
    name: "n1",
    flags: [],
    props: {},
    net_interfaces: [],
    connection_status: "ONLINE",
    ...fields,
  });

  test("keeps an active interface at every step, ends as wanted, and keeps those made by hand", () => {
    const names = fc.shuffledSubarray(["default", "default-ipv4", "DEFAULT-IPV6", "by-hand"], { minLength: 1 });
    const ips = fc.shuffledSubarray(["10.0.0.1", "fd00::1"], { minLength: 1 });
    const property = fc.property(names, ips, fc.boolean(), (present, podIps, tls) => {
      let list = present.map((name, index) => ({ name, address: "10.0.0.9", is_active: index === 0 }));
      const wanted = wantedInterfaces(podIps, undefined, tls);
      for (const step of interfaceSteps(wanted, node({ net_interfaces: list }))) {
        const name = (step.wanted ?? step).name.toLowerCase();
        const old = list.find((one) => one.name.toLowerCase() === name);
        expect(old === undefined).toBe(step.act === "create");
        list = list
          .filter((one) => one !== old)
          .map((one) => ({ ...one, is_active: one.is_active && !step.wanted?.is_active }));
        if (step.wanted)
          list.push({
            ...old,
            ...step.wanted,
            address: step.wanted.address.toUpperCase().replace("::", ":0:0:0:0:0:0:"),
          });
        expect(list.filter(({ is_active }) => is_active)).toHaveLength(1);
      }
      expect(interfaceSteps(wanted, node({ net_interfaces: list }))).toEqual([]);
      expect(list).toHaveLength(podIps.length + Number(present.includes("by-hand")));
    });
    fc.assert(property, seeded);
  });

  test.each([
    [{ props: { NodeUname: "N1" } }, "AsExpected", false],
    [{ props: { NodeUname: "n2" } }, "WrongMachine", true],
    [{ connection_status: "DUPLICATE_UNAME" }, "NotConnected", true],
    [{ connection_status: "VERSION_MISMATCH" }, "NotConnected", false],
    [{ connection_status: "OFFLINE", flags: ["DELETE", "EVICTED"] }, "Evicted", false],
  ])("with %j is %s", (fields, reason, redial) => {
    expect(judgeConnection(node(fields), ["n1"])).toMatchObject({ reason, redial });
  });

  test("has current topology whatever the order, and whatever keys the plugin adds itself", () => {
    const props = { "Aux/topology/a": "1", "Aux/topology/b": "2", "Aux/c": "3" };
    expect(topologyIsCurrent(["b", "linbit.com/hostname", "linbit.com/sp-x", "a"], node({ props }))).toBe(true);
    expect(topologyIsCurrent(["a"], node({ props }))).toBe(false);
    expect(topologyIsCurrent(["a", "b", "c"], node({ props }))).toBe(false);
  });
});

describe("pools", () => {
  test("only listed devices that were probed and found blank are ever formatted, each once", () => {
    const paths = ["/dev/a", "/dev/b", "/dev/c"];
    const finding = fc.oneof(
      fc.constant({ found: "nothing" }),
      fc.record({
        found: fc.constant("device"),
        kernelName: fc.constantFrom(...paths),
        signs: fc.constantFrom([], [], ["xfs"]),
      }),
    );
    const probes = fc.dictionary(fc.constantFrom(...paths), finding, { minKeys: 2 });
    let formats = 0;
    const property = fc.property(
      fc.subarray(paths, { minLength: 1 }),
      probes,
      fc.boolean(),
      (devices, probed, optionalDevices) => {
        const verdict = judgeDevices(
          { devices, optionalDevices },
          Object.entries(probed).map(([path, one]) => ({ path, ...one })),
        );
        const blank = devices.filter((path) => probed[path]?.signs?.length === 0);
        const absent = devices.filter((path) => optionalDevices && probed[path]?.found === "nothing");
        expect(verdict.act === "format").toBe(blank.length > 0 && blank.length + absent.length === devices.length);
        if (verdict.act !== "format") return;
        formats++;
        expect(blank).toEqual(expect.arrayContaining(verdict.devices));
        expect(verdict.devices.map((path) => probed[path].kernelName)).toEqual([
          ...new Set(blank.map((path) => probed[path].kernelName)),
        ]);
      },
    );
    fc.assert(property, seeded);
    expect(formats).toBeGreaterThan(20);
  });

  test.each([
    [
      { lvmThinPool: { volumeGroup: "vg", thinPool: "t" } },
      "LVM_THIN",
      { "StorDriver/LvmVg": "vg", "StorDriver/ThinPool": "t" },
      "n;data",
      "maintain",
    ],
    [{ filePool: { directory: "/srv" } }, "FILE", { "StorDriver/StorPoolName": "/srv/" }, "n:data", "maintain"],
    [{ lvmPool: { sharedSpace: "San" } }, "LVM", { "StorDriver/StorPoolName": "data" }, "SAN", "maintain"],
    [{ lvmPool: { sharedSpace: "san" } }, "LVM", { "StorDriver/StorPoolName": "data" }, "n;data", "refuse"],
    [{ zfsPool: {} }, "ZFS_THIN", { "StorDriver/StorPoolName": "data" }, "n;data", "refuse"],
  ])("%j against a registered %s %j in %s: %s", (type, provider_kind, props, free_space_mgr_name, act) => {
    const registered = { storage_pool_name: "DATA", provider_kind, props, free_space_mgr_name };
    expect(poolSteps(wantedPools([{ name: "data", ...type }], {}), [registered])).toMatchObject([{ act }]);
  });

  test("capacity skips diskless pools, counts a shared space once, and moves only by a hundredth or more", () => {
    const gib = 2 ** 20;
    const pools = (free) => [
      { provider_kind: "DISKLESS", total_capacity: 2 ** 63, free_capacity: 2 ** 63 },
      ...["a", "b"].map((node_name) => ({
        node_name,
        provider_kind: "LVM",
        free_space_mgr_name: "san",
        total_capacity: 200 * gib,
        free_capacity: free * gib,
      })),
    ];
    const shown = reportedCapacity(pools(150), undefined);
    expect(shown).toEqual({
      availableCapacityBytes: 200 * 2 ** 30,
      freeCapacityBytes: 150 * 2 ** 30,
      capacity: "50/200GiB",
    });
    expect(reportedCapacity(pools(149), shown)).toEqual(shown);
    expect(reportedCapacity(pools(148), shown).capacity).toBe("52/200GiB");
  });
});

describe("connections", () => {
  const resource = (name, spec) => ({ metadata: { name }, spec });
  const peer = (name, labels = {}, interfaces = ["data"]) => ({ name, labels, interfaces });

  test.each([
    ["Exists", undefined, { k: "" }, { k: "1" }, true],
    ["Exists", undefined, { k: "1" }, {}, false],
    ["DoesNotExist", undefined, {}, {}, true],
    ["In", ["1", ""], { k: "1" }, {}, true],
    ["In", ["1"], { k: "1" }, { k: "2" }, false],
    ["NotIn", ["1"], { k: "2" }, {}, true],
    ["NotIn", ["1"], { k: "2" }, { k: "1" }, false],
    ["Same", undefined, {}, {}, true],
    ["NotSame", undefined, { k: "1" }, {}, true],
  ])("%s %j on %j and %j is %s", (op, values, a, b, expected) => {
    const connection = resource("c", { selector: [{ matchLabels: [{ key: "k", op, values }] }] });
    expect([
      matchesPair(connection, peer("a", a), peer("b", b)),
      matchesPair(connection, peer("b", b), peer("a", a)),
    ]).toEqual([expected, expected]);
  });

  test("the later name wins, an offline node waits, and a pair with a removed node is left alone", () => {
    const setting = (name, value) => resource(name, { properties: [{ name: "Aux/p", value }] });
    const stored = [{ node_a: "a", node_b: "gone", props: recorded({ "Aux/old": "1" }) }];
    const peers = [peer("b"), peer("a"), { ...peer("c"), interfaces: undefined }];
    const { writes, progress } = planConnections([setting("z", "late"), setting("y", "early")], peers, stored);
    expect(writes).toMatchObject([{ a: "a", b: "b", difference: { override_props: { "Aux/p": "late" } } }]);
    expect(progress.get("z")).toMatchObject({ pairs: 3, waitingFor: new Set(["c"]) });
  });
});
