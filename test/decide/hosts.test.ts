import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { judgeHostNetwork } from "../../src/decide/nodes/host-network.ts";
import { judgeLoader, mountHint } from "../../src/decide/nodes/loader.ts";
import { declaredInterfaces } from "../../src/decide/nodes/networks.ts";
import {
  pathsToProbe,
  planGrowth,
  readRecords,
  thinMetadataBytes,
  writeRecords,
} from "../../src/decide/pools/growth.ts";
import { wantedPools } from "../../src/decide/pools/pools.ts";

describe("growth", () => {
  const record = fc.constantFrom(
    undefined,
    { state: "member" },
    { state: "left-out" },
    { state: "adding", uuid: "own" },
    { state: "absent", scan: "old" },
  );
  const volume = { found: "device", signs: ["LVM2_member"] };
  const device = fc.constantFrom(
    { found: "nothing" },
    { found: "device", signs: [] },
    { found: "device", signs: ["ext4"] },
    { ...volume, belongs: "here" },
    { ...volume, belongs: "nowhere", physicalVolumeUuid: "own" },
    { ...volume, belongs: "nowhere", physicalVolumeUuid: "foreign" },
    { ...volume, physicalVolumeUuid: "own" },
  );
  const poolOf = (source) => wantedPools([{ name: "data", lvmPool: {}, source }], {})[0];

  test("only a blank device or the operator's own physical volume is taken, and none unasked or beside a removal", () => {
    const slots = fc.array(fc.record({ record, device, listed: fc.boolean() }), { minLength: 1, maxLength: 4 });
    const seen = new Set();
    const property = fc.property(slots, fc.boolean(), fc.boolean(), (list, optionalDevices, addToExistingPool) => {
      const all = list.map((slot, index) => ({ ...slot, path: `/dev/${index}` }));
      const hostDevices = all.filter(({ listed }) => listed).map(({ path }) => path);
      const pool = poolOf({ hostDevices, optionalDevices, addToExistingPool });
      const before = new Map(all.flatMap((one) => (one.record ? [[one.path, one.record]] : [])));
      const at = (path) => all.find((one) => one.path === path);
      const probed = pathsToProbe(pool, before, "new").map((path) => ({
        ...at(path).device,
        path,
        kernelName: path,
      }));
      const { records, additions, refusal } = planGrowth(pool, before, probed, "new");

      for (const { path, next } of additions) {
        const { device, record, listed } = at(path);
        seen.add(next);
        expect(listed).toBe(true);
        if (next === "initialise") expect(device.signs).toEqual([]);
        if (next === "join") expect([device.belongs, device.physicalVolumeUuid]).toEqual(["nowhere", record.uuid]);
        if (!addToExistingPool) expect(before.size > 0 && record?.state !== "left-out").toBe(true);
        expect(refusal?.reason).not.toBe("DeviceRemoval");
      }
      if (!refusal && additions.length === 0) expect(pathsToProbe(pool, records, "new")).toEqual([]);
      expect(readRecords(writeRecords(records))).toEqual(records);
    });
    fc.assert(property, { seed: 5, numRuns: 2000 });
    expect(seen.size).toBe(3);
  });

  test("another name for a member is no removal, and two names for a new disk add it once", () => {
    const member = { ...volume, belongs: "here", kernelName: "/dev/a" };
    const blank = { found: "device", signs: [], kernelName: "/dev/b" };
    const probed = [
      { ...member, path: "/dev/by-id/a" },
      { ...blank, path: "/dev/b" },
      { ...blank, path: "/dev/by-id/b" },
      { ...member, path: "/dev/a" },
    ];
    const pool = poolOf({ hostDevices: ["/dev/by-id/a", "/dev/b", "/dev/by-id/b"] });
    expect(planGrowth(pool, new Map([["/dev/a", { state: "member" }]]), probed, "")).toEqual({
      records: new Map([["/dev/by-id/a", { state: "member" }]]),
      additions: [{ path: "/dev/b", next: "initialise" }],
    });
  });

  test("thin metadata is a thousandth of the data at 64 KiB a chunk, up to LVM's limit", () => {
    expect(thinMetadataBytes(2 ** 40, 2 ** 16)).toBe(2 ** 30);
    expect(thinMetadataBytes(2 ** 50, 2 ** 16) / 2 ** 30).toBeCloseTo(15.8);
  });
});

describe("addresses", () => {
  const addressFrom = { nodeFieldRef: "metadata.annotations['ip']" };
  const outcome = ({ found, waiting }) =>
    found[0]?.address ?? `${waiting[0].finding.reason}: ${waiting[0].finding.message}`;

  test.each([
    ["192.0.2.1/24\n", undefined, true, /^192.0.2.1$/],
    ["192.0.2.1, fe80::1, 2001:DB8::1/64", "IPv6", true, /^2001:db8::1$/],
    ["192.0.2.1", "IPv6", true, /^AddressMissing.*set it to an IPv6 address/],
    ["eth1", undefined, true, /^AddressMissing.*is "eth1"/],
    ["192.0.2.1", undefined, false, /^RestartPending/],
  ])("the annotation %j with family %s and hostNetwork %s gives %s", (ip, ipFamily, hostNetwork, expected) => {
    const node = { metadata: { annotations: { ip } } };
    expect(
      outcome(declaredInterfaces([{ name: "storage", addressFrom, ipFamily }], node, { spec: { hostNetwork } }, false)),
    ).toMatch(expected);
  });

  test.each([
    ['[{"name":"cilium","ips":["10.0.0.1"]},{"name":"ns/san","ips":["192.0.2.1"]}]', /^192.0.2.1$/],
    ['[{"name":"san","ips":["192.0.2.1"]}]', /^192.0.2.1$/],
    ['[{"name":"other/san","ips":["192.0.2.1"]},{"name":"ns/san"}]', /no IP address on ns\/san/],
    ["{", /cannot be read/],
  ])("the network status %s gives %s", (status, expected) => {
    const pod = { metadata: { namespace: "ns", annotations: { "k8s.v1.cni.cncf.io/network-status": status } } };
    expect(outcome(declaredInterfaces([{ name: "storage", networkAttachment: "san" }], {}, pod, true))).toMatch(
      expected,
    );
  });
});

test("consent to leave the host's network ends with the boot that it was given in", () => {
  const node = (bootID) => ({
    metadata: { annotations: { "zea.piraeus.io/leave-host-network": "first" } },
    status: { nodeInfo: { bootID } },
  });
  const leaving = { onHost: true, wantsHost: false };
  expect(["first", "second"].map((boot) => judgeHostNetwork(node(boot), leaving).hold)).toEqual([false, true]);
});

describe("the module loader", () => {
  const pod = (status) => ({
    metadata: { name: "p" },
    status: { initContainerStatuses: [{ name: "drbd-module-loader", ...status }] },
  });
  const failure = (message) => ({ terminated: { exitCode: 1, message } });

  test.each([
    ["insmod: ERROR: could not insert module ./drbd.ko: Required key not available", /Secure Boot/],
    ["    SORRY, kernel makefile not found.", /install linux-headers/],
    ["/bin/sh: 1: gcc-12: not found", /no compiler that fits/],
    ["- load the drbd module on the host with the module parameter 'usermode_helper=disabled' OR", /modprobe.d/],
    ["DRBD kernel module version loaded does not satisfy the minimum version requirements ('9')", /rmmod drbd/],
  ])("%s is shown with its remedy, however much follows it", (line, remedy) => {
    const { message } = judgeLoader(pod({ state: failure(`${line}\n${"noise\n".repeat(50)}`) }));
    expect(message).toMatch(remedy);
    expect(message.split("\n").slice(1)).toEqual([`> ${line.trim()}`, ...Array(4).fill("> noise")]);
  });

  test("an unknown failure points to the log, stands during a retry, and ends with success", () => {
    const lastState = failure("\u001b[31modd\u001b[0m");
    expect(judgeLoader(pod({ state: { running: {} }, lastState })).message).toMatch(/kubectl logs.*\n> odd$/);
    expect(judgeLoader(pod({ state: { terminated: { exitCode: 0 } }, lastState }))).toBeUndefined();
  });

  test("an image that cannot be pulled and a pod that cannot mount its host paths are explained", () => {
    expect(judgeLoader(pod({ state: { waiting: { reason: "ImagePullBackOff" } } })).message).toMatch(
      /cannot be pulled/,
    );
    const waiting = { ...pod({ state: { waiting: { reason: "PodInitializing" } } }), spec: { nodeName: "n" } };
    expect(mountHint(waiting)).toMatch(/readOnlyEtcLvm/);
    expect(mountHint({ ...waiting, status: { ...waiting.status, podIP: "10.0.0.1" } })).toBe("");
  });
});
