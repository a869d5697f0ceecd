/** The probe's real script on staged host trees and real loop devices, and what is concluded from it. */
import { existsSync, mkdirSync, mkdtempSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { release, tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { afterAll, describe, expect, test } from "vitest";
import { checkCertificates } from "../../src/diagnose/doctor/certificates.ts";
import { checkClasses } from "../../src/diagnose/doctor/classes.ts";
import { checkDisks, checkReported } from "../../src/diagnose/doctor/disks.ts";
import { checkVersion } from "../../src/diagnose/doctor/examine.ts";
import { hostCommand, readHostFacts } from "../../src/diagnose/doctor/host-facts.ts";
import { checkKernel, checkPaths, requiredPaths } from "../../src/diagnose/doctor/kernel.ts";
import { desiredState } from "../../src/diagnose/doctor/needs.ts";
import { output } from "../../src/runtime/subprocess.ts";
import { issueAuthority } from "../../src/runtime/x509.ts";
import { lvmLacks, privateGroup } from "../support/lvm.ts";

const folder = mkdtempSync(join(tmpdir(), "zea-doctor-"));
afterAll(() => rmSync(folder, { recursive: true }));

const node = (name, osImage = "Debian GNU/Linux 12 (bookworm)", metadata = {}) => ({
  metadata: { name, ...metadata },
  status: { nodeInfo: { osImage } },
});
const piraeus = (kind, spec) => ({ apiVersion: "piraeus.io/v1", kind, metadata: { name: "x" }, spec });
const configuration = (spec) => piraeus("LinstorSatelliteConfiguration", spec);
const lvmd = (...classes) => ({
  kind: "ConfigMap",
  metadata: { name: "lvmd" },
  data: { "lvmd.yaml": JSON.stringify({ "device-classes": classes }) },
});
const seenOf = (nodes, more = {}) => ({
  namespace: "zea",
  unseen: [],
  clusters: [],
  satellites: [],
  configurations: [],
  nodes,
  ...more,
});
const trouble = (findings) =>
  [...findings]
    .filter(({ severity }) => severity !== "ok")
    .map(({ severity, check, message }) => `${severity} ${check}: ${message}`);

async function probe(questions, env = undefined) {
  const [file, ...args] = hostCommand({ paths: [], devices: [], groups: false, ...questions });
  return readHostFacts(await output(file, args, { env, cwd: folder }), { paths: [], devices: [], ...questions });
}

const SECURE_BOOT = "sys/firmware/efi/efivars/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c";
const LOCKDOWN = "sys/kernel/security/lockdown";
const DEBIAN = {
  "proc/sys/kernel/osrelease": "6.1.0-9-amd64\n",
  "lib/modules/6.1.0-9-amd64/modules.dep":
    "kernel/drivers/md/dm-mod.ko:\nkernel/drivers/md/dm-thin-pool.ko.xz: kernel/drivers/md/dm-mod.ko\n",
  "lib/modules/6.1.0-9-amd64/build": { link: "/usr/src/linux-headers-6.1.0-9-amd64" },
  "usr/src/linux-headers-6.1.0-9-amd64/Makefile": "",
  "usr/src/other": "",
  "sbin/lvm": "",
  ...Object.fromEntries(
    ["dev/null", "run/systemd/system/x", "run/dbus/system_bus_socket", "run/udev/x"].map((path) => [path, ""]),
  ),
  [SECURE_BOOT]: "\x06\0\0\0\0",
  [LOCKDOWN]: "[none] integrity confidentiality\n",
};
const drbd = (version, helper = "disabled") => ({
  "sys/module/drbd/version": `${version}\n`,
  "sys/module/drbd/parameters/usermode_helper": `${helper}\n`,
});
const locked = { [SECURE_BOOT]: "\x06\0\0\0\x01", [LOCKDOWN]: "none [integrity] confidentiality\n" };
const noHeaders = { "usr/src/linux-headers-6.1.0-9-amd64/Makefile": undefined };

async function onHost(changes, given = [], osImage = undefined) {
  const root = mkdtempSync(join(folder, "host "));
  for (const [path, content] of Object.entries({ ...DEBIAN, ...changes })) {
    if (content === undefined) continue;
    mkdirSync(dirname(join(root, path)), { recursive: true });
    if (typeof content === "object") symlinkSync(content.link, join(root, path));
    else writeFileSync(join(root, path), content);
  }
  const [needs] = desiredState(seenOf([node("a", osImage)]), given).nodes;
  const paths = requiredPaths(needs.satellite?.pod);
  const sight = { facts: { ...(await probe({ root, paths })), groups: new Map([["8:0", "vg"]]) }, why: "blind" };
  return [
    ...checkKernel(needs, undefined, sight),
    ...checkPaths("a", paths, false, sight),
    ...checkDisks(needs, sight),
  ];
}

describe.skipIf(process.platform !== "linux")("before install", () => {
  test("Secure Boot is found to refuse the module, with a remedy", async () => {
    const [found, ...rest] = (await onHost(locked)).filter(({ severity }) => severity !== "ok");
    expect(found).toMatchObject({
      check: "secure-boot",
      severity: "error",
      names: ["a"],
      remedy: expect.stringContaining("enrolled key"),
    });
    expect(rest).toEqual([]);
  });

  const thinPool = { storagePools: [{ name: "thin", lvmThinPool: { volumeGroup: "vg" } }] };
  const signing =
    "spec: {template: {spec: {initContainers: [{name: drbd-module-loader, env: [{name: LB_SIGN, value: 'true'}]}]}}}";
  const patches = [
    {
      target: { kind: "DaemonSet" },
      patch: `apiVersion: apps/v1\nkind: DaemonSet\nmetadata: {name: linstor-satellite}\n${signing}`,
    },
  ];
  test.for([
    ["a ready host", {}, [configuration(thinPool)], []],
    ["a BIOS host", { [SECURE_BOOT]: undefined, [LOCKDOWN]: undefined }, [], []],
    ["Secure Boot without lockdown", { [SECURE_BOOT]: locked[SECURE_BOOT] }, [], []],
    [
      "Secure Boot with a silent kernel",
      { ...locked, [LOCKDOWN]: undefined },
      [],
      [/^error secure-boot: Secure Boot is on/],
    ],
    ["Secure Boot with DRBD loaded", { ...locked, ...drbd("9.2.20") }, [], []],
    ["Secure Boot with a loader that signs", locked, [configuration({ patches })], [/^note secure-boot/]],
    [
      "enforced signatures",
      { "sys/module/module/parameters/sig_enforce": "Y\n" },
      [],
      [/^error secure-boot: The kernel takes only signed/],
    ],
    ["disabled modules", { "proc/sys/kernel/modules_disabled": "1\n" }, [], [/^error module: .*modules_disabled/]],
    ["no headers", noHeaders, [], [/^error headers: .*6.1.0-9-amd64 are missing/]],
    ["no headers for the next boot", { ...noHeaders, ...drbd("9.2.20") }, [], [/^warning headers/]],
    ["the kernel's own DRBD", drbd("8.4.11"), [], [/^error module: DRBD 8.4.11/]],
    ["a module that can lose writes", drbd("9.3.3"), [], [/^warning module: DRBD 9.3.3 can lose acknowledged writes/]],
    ["a usermode helper", drbd("9.2.20", "/sbin/drbdadm"), [], [/^error module: .*helper \/sbin\/drbdadm/]],
    ["no module and no loader", {}, [configuration({ moduleLoader: false })], [/^error module: DRBD is not loaded/]],
    ["no systemd", { "run/systemd/system/x": undefined }, [], [/^error host-paths: \/run\/systemd/]],
    ["no systemd, and told so", { "run/systemd/system/x": undefined }, [configuration({ systemd: false })], []],
    [
      "no dm-thin",
      { "lib/modules/6.1.0-9-amd64/modules.dep": "a/dm-mod.ko:\nb.ko: dm-thin-pool.ko\n" },
      [configuration(thinPool)],
      [/^error lvm: .*no module dm_thin_pool/],
    ],
    [
      "dm-thin that nobody loads",
      { ...drbd("9.2.20"), "sys/module/dm_mod/x": "" },
      [configuration({ ...thinPool, moduleLoader: false })],
      [/dm_thin_pool is not loaded/],
    ],
    [
      "a missing volume group",
      {},
      [configuration({ storagePools: [{ name: "big", lvmPool: {} }] })],
      [/^error lvm: .*volume group big/],
    ],
    ["local volumes alone", { ...locked, ...noHeaders }, [lvmd({ name: "ssd", "volume-group": "vg" })], []],
    [
      "local volumes without LVM",
      { "sbin/lvm": undefined },
      [lvmd({ name: "ssd", "volume-group": "other" })],
      [/no lvm program/, /^warning lvm: .*group other/],
    ],
  ])("%s", async ([, changes, given, expected]) => {
    expect(trouble(await onHost(changes, given))).toEqual(expected.map((pattern) => expect.stringMatching(pattern)));
  });

  test("Talos needs neither headers nor systemd", async () => {
    const talos = { ...drbd("9.2.20"), ...noHeaders, ...locked, "run/systemd/system/x": undefined };
    expect(trouble(await onHost(talos, [], "Talos (v1.9.0)"))).toEqual([]);
  });

  test("this machine is read, and a path is never run", async () => {
    const devices = ["/dev/null", "/dev/$(touch ran)`touch ran`\nend yes; *"];
    const facts = await probe({ devices });
    expect(facts).toMatchObject({ release: release(), headers: undefined });
    expect([...facts.devices.values()]).toEqual([{ found: "other" }, { found: "nothing" }]);
    expect(existsSync(join(folder, "ran"))).toBe(false);
  });

  test.skipIf(lvmLacks)("real devices are told apart", async ({ onTestFinished }) => {
    const group = await privateGroup({ disksMib: [16, 16, 16], create: false });
    onTestFinished(group.close);
    const [blank, member, used] = group.disks;
    await group.lvm("vgcreate", group.name, member);
    await output("mkswap", [used], { env: group.environment });
    const alias = join(folder, "by-id");
    symlinkSync(blank, alias);
    const facts = await probe({ devices: [...group.disks, alias, "/dev/zea-none"], groups: true }, group.environment);
    const judge = (backend, devices, optionalDevices = false) => {
      const pools = [{ name: "p", provider: "LVM", backend, devices, optionalDevices }];
      return trouble(
        [...checkDisks({ name: "a", satellite: { pools } }, { facts })].filter(({ check }) => check === "devices"),
      ).join();
    };
    expect(judge(group.name, [blank, member])).toBe("");
    expect(judge("other", [member])).toContain(`not blank: LVM2_member, volume group ${group.name}`);
    expect(judge("other", [used])).toContain("not blank: swap");
    expect(judge("other", [blank, alias])).toMatch(/^note .*is the same device as .*used once\.$/);
    expect(judge("other", [blank, "/dev/zea-none"])).toContain("does not exist");
    expect(judge("other", [blank, "/dev/zea-none"], true)).toBe("");
  });
});

test("what was not probed is not seen, and output that was cut off is no answer", () => {
  const pool = { name: "thin", lvmThinPool: {}, source: { hostDevices: ["/dev/sdb"] } };
  const [needs] = desiredState(seenOf([node("a")]), [configuration({ storagePools: [pool] })]).nodes;
  const found = [...checkKernel(needs, undefined, { why: "blind" }), ...checkDisks(needs, { why: "blind" })];
  expect([...new Set(found.map(({ severity, check }) => `${severity} ${check}`))]).toEqual(
    ["module", "secure-boot", "headers", "lvm", "devices"].map((check) => `unseen ${check}`),
  );
  expect(() => readHostFacts("release 6.1\n", { paths: [], devices: [] })).toThrow("did not finish");
});

test("a loader that failed is quoted, with its remedy", () => {
  const [needs] = desiredState(seenOf([node("a")]), []).nodes;
  const terminated = { exitCode: 1, message: "insmod: Key was rejected by service" };
  const pod = { status: { initContainerStatuses: [{ name: "drbd-module-loader", state: { terminated } }] } };
  expect([...checkKernel(needs, pod, { why: "blind" })][0]).toMatchObject({
    message: "The DRBD module loader exited with code 1.\n> insmod: Key was rejected by service",
    remedy: expect.stringContaining("Secure Boot"),
  });
});

describe("a StorageClass", () => {
  const report = (...classes) => ({
    "zea.piraeus.io/topolvm.io": JSON.stringify({ classes: classes.map((one) => ({ allocatableBytes: 1, ...one })) }),
  });
  const nodes = ["a", "b", "c"].map((name) =>
    node(name, undefined, {
      labels: { zone: "1", "topology.kubernetes.io/zone": "1", disks: `${name !== "c"}` },
      annotations: report({ name: "ssd" }, { name: "hdd", problem: "no group" }),
    }),
  );
  const pools = configuration({ nodeSelector: { disks: "true" }, storagePools: [{ name: "fast", lvmThinPool: {} }] });
  const two = { placementCount: "2", "linstor.csi.linbit.com/storagePool": "fast" };
  const local = (name) => ({ provisioner: "topolvm.io", parameters: { "topolvm.io/device-class": name } });
  const zone = (value) => [{ matchLabelExpressions: [{ key: "zone", values: [value] }] }];
  const ZONE = "topology.kubernetes.io/zone";
  const apart = (replicasOnDifferent) => ({ parameters: { ...two, replicasOnDifferent } });
  const racks = (...values) => ({
    linstorNodes: values.map((rack, at) => ({ name: "ab"[at], type: "SATELLITE", props: { "Aux/rack": rack } })),
  });
  const byHand = ["a", "b"].map((node_name) => ({ node_name, storage_pool_name: "Old", provider_kind: "LVM_THIN" }));

  test.for([
    ["that is sound", { parameters: two, allowedTopologies: zone("1") }, []],
    ["of another driver", { provisioner: "other" }, []],
    [
      "with a misspelt pool",
      { parameters: { autoPlace: "2", storagePool: "fsat" } },
      [/^error placement: No node has the pool fsat/],
    ],
    ["with a pool made by hand", { parameters: { autoPlace: "2", storagePool: "old" } }, [], { pools: byHand }],
    [
      "with an unknown pool while LINSTOR is down",
      { parameters: { autoPlace: "2", storagePool: "old" } },
      [/^unseen placement/],
      { unseen: [{ part: "pools" }] },
    ],
    [
      "with too many replicas",
      { parameters: { ...two, placementCount: "3" } },
      [/3 replicas, and its pools are on 2 nodes/],
    ],
    ["with too few zones", { parameters: { ...two, replicasOnDifferent: ZONE } }, [/^error .*room for 1/]],
    ["with two to a zone", { parameters: { ...two, xReplicasOnDifferent: `${ZONE}: 2` } }, []],
    ["that avoids its only zone", { parameters: { ...two, replicasOnDifferent: `${ZONE}=1` } }, [/room for 0/]],
    ["on different hosts", { parameters: { ...two, replicasOnDifferent: "linbit.com/hostname" } }, []],
    ["with a key that no node has", apart("rack"), [/^error .*None of its nodes has the property Aux\/topology\/rack/]],
    ["with a label that is no property", apart("zone"), [/^error .*None of its nodes/]],
    ["with a key that was set in LINSTOR", apart("Aux/rack"), [], racks("1", "2")],
    ["with a key that one node lacks", apart("Aux/rack"), [/^warning .*missing on b/], racks("1")],
    ["in one zone", { parameters: { ...two, replicasOnSame: ZONE } }, []],
    ["in a zone that no node is in", { parameters: { ...two, replicasOnSame: `${ZONE}=2` } }, [/^error .*allows 0/]],
    ["for a zone without nodes", { parameters: two, allowedTopologies: zone("2") }, [/allowedTopologies/]],
    ["with a node that has no pool", { parameters: { nodeList: "a c" } }, [/nodeList names c/]],
    ["with an unknown parameter", { parameters: { ...two, replicas: "2" } }, [/unknown parameter/]],
    ["that forgets its replicas", {}, [/^warning fail-over: .*one replica/]],
    ["that asks for one replica", { parameters: { placementCount: "1" } }, [/^note fail-over/]],
    [
      "without quorum",
      { parameters: { ...two, "property.linstor.csi.linbit.com/DrbdOptions/Resource/quorum": "off" } },
      [/quorum off/],
    ],
    ["with a quorum of all", { parameters: { ...two, "DrbdOptions/Resource/quorum": "all" } }, [/needs every replica/]],
    ["with a quorum of half", { parameters: { ...two, "DrbdOptions/Resource/quorum": "1" } }, [/quorum 1/]],
    [
      "without a tie-breaker",
      { parameters: { ...two, "DrbdOptions/auto-add-quorum-tiebreaker": "no" } },
      [/without a tie-breaker/],
    ],
    ["on two nodes", { parameters: two }, [/takes three nodes/], { nodes: nodes.slice(0, 2) }],
    [
      "without the agent",
      { parameters: two },
      [/switched off/],
      { clusters: [piraeus("LinstorCluster", { highAvailabilityController: { enabled: false } })] },
    ],
    ["of a device class", local("ssd"), []],
    ["of a misspelt device class", local("sdd"), [/No node has the device class sdd/]],
    ["of a broken device class", local("hdd"), [/takes volumes on no node/]],
    ["of a default device class that no node has", local(undefined), [/no node has a default/]],
  ])("%s", ([, fields, expected, more]) => {
    const seen = seenOf(nodes, more);
    const storageClass = {
      kind: "StorageClass",
      metadata: { name: "s" },
      provisioner: "linstor.csi.linbit.com",
      ...fields,
    };
    expect(trouble(checkClasses(desiredState(seen, [pools, storageClass]), seen))).toEqual(
      expected.map((pattern) => expect.stringMatching(pattern)),
    );
  });

  test("whose raw block claims are refused gets a note, for a planned pool and for one made by hand", () => {
    const storageClass = { kind: "StorageClass", metadata: { name: "x" }, provisioner: "linstor.csi.linbit.com" };
    const found = (seen, given) =>
      trouble(
        checkClasses(desiredState(seen, [given, { ...storageClass, parameters: { placementCount: "2" } }]), seen),
      );
    const note = (pool) => [expect.stringMatching(`^note placement: Raw block claims are refused.* pool ${pool}.$`)];
    expect(found(seenOf(nodes), configuration({ storagePools: [{ name: "big", lvmPool: {} }] }))).toEqual(note("big"));
    const thick = byHand.map((pool) => ({ ...pool, provider_kind: "LVM" }));
    expect(found(seenOf(nodes, { pools: thick }), pools)).toEqual(note("old"));
  });

  test("a device class that works nowhere is an error, and one that a node lacks is a note", () => {
    const all = desiredState(
      seenOf([nodes[0], node("d", undefined, { annotations: report({ name: "ssd", problem: "absent" }) })]),
      [],
    ).nodes;
    expect(trouble(all.flatMap((needs) => [...checkReported(needs, all)]))).toEqual([
      "error lvm: Device class hdd: no group",
      "note lvm: Device class ssd: absent",
    ]);
  });
});

test.for([
  ["tls.crt", [[-300, 65]], "ok"],
  ["tls.crt", [[-340, 25]], "warning"],
  ["tls.crt", [[-2, 1]], "ok"],
  ["tls.crt", [[-9, -1]], "error"],
  ["tls.crt", [[1, 90]], "warning"],
  [
    "tls.crt",
    [
      [-1, 90],
      [-9, -1],
    ],
    "error",
  ],
  [
    "ca.crt",
    [
      [-1, 90],
      [-9, -1],
    ],
    "ok",
  ],
  ["ca.crt", [], "error"],
])("%s valid for the days %j is %s", async ([key, spans, severity]) => {
  const day = (offset) => new Date(Date.UTC(2030, 0, offset));
  const issued = await Promise.all(
    spans.map(([from, to]) => issueAuthority({ commonName: "x", notBefore: day(from), notAfter: day(to) })),
  );
  const data = { [key]: btoa(`# text\n${issued.map(({ cert }) => cert).join("")}`) };
  expect([...checkCertificates([{ kind: "Secret", metadata: { name: "s" }, data }], day(0))]).toMatchObject([
    { severity },
  ]);
});

test("Kubernetes has to be 1.30 or later", () => {
  const severities = ["v1.29.9-eks-1", "v1.30.0+k3s1", "v1.100.1"].map(
    (version) => checkVersion("node", "a", version)[0].severity,
  );
  expect(severities).toEqual(["error", "ok", "ok"]);
});

test("the last report of a satellite that is offline does not show that DRBD is loaded", () => {
  const severities = ["True", "False"].map((status) => {
    const live = { ...piraeus("LinstorSatellite", { clusterRef: { name: "x" } }), metadata: { name: "a" } };
    live.status = { deviceLayers: ["DRBD"], conditions: [{ type: "Available", status }] };
    const [needs] = desiredState(seenOf([node("a")], { satellites: [live] }), []).nodes;
    return [...checkKernel(needs, undefined, { why: "blind" })].find(({ check }) => check === "module").severity;
  });
  expect(severities).toEqual(["ok", "unseen"]);
});

test("a class's parameter is judged by the LINSTOR and the driver that run", () => {
  const parameters = { "qos.linbit.com/rbps": "1Mi", "property.linstor.csi.linbit.com/Luks/AllowDiscards": "true" };
  const seen = seenOf([node("a")], {
    clusters: [{ ...piraeus("LinstorCluster", {}), status: { version: "1.33.3" } }],
    ownPods: [{ metadata: { name: "csi" }, spec: { containers: [{ name: "linstor-csi", image: "r/csi:v1.11.2" }] } }],
    storageClasses: [{ metadata: { name: "c" }, provisioner: "linstor.csi.linbit.com", parameters }],
  });
  expect(trouble([...checkClasses(desiredState(seen, []), seen)]).join("\n")).toMatch(
    /needs linstor-csi 1.11.3 or later, and this is 1.11.2.*needs LINSTOR 1.34.0 or later, and this is 1.33.3/s,
  );
});
