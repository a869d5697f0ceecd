/** What the simulator offers beyond the recordings: thin LVM, ZFS, probes, faults and waits. */
import { describe, expect, test } from "vitest";
import { Code } from "../../src/linstor/model/return-codes.ts";
import { runProbe } from "../../src/sandbox/simulator/probes.ts";
import { REAL_WAITS } from "../../src/sandbox/simulator/server.ts";
import { manualClock } from "../kube/support.ts";
import { until } from "../support/until.ts";
import { clientFor, failureOf, nodeAt, simulator } from "./fixtures.ts";

async function oneNode(disks = {}, options = {}) {
  const linstor = await simulator({ machines: [{ hostname: "node-a", addresses: ["127.1.0.1"], disks }], ...options });
  const client = clientFor(linstor.url);
  await client.createNode(nodeAt("node-a", "127.1.0.1"));
  const machine = linstor.machine("node-a");
  return {
    linstor,
    client,
    machine,
    status: async () => (await client.getNode("node-a")).connection_status,
    probe: (command) => runProbe(machine.disks, command.split(" ")),
    format: (provider_kind, pool_name, more = {}) =>
      client.createPhysicalStorage("node-a", {
        provider_kind,
        pool_name,
        device_paths: ["/dev/sdb"],
        with_storage_pool: { name: "pool1" },
        ...more,
      }),
  };
}

describe("disks", () => {
  const LSBLK = "lsblk --json --paths --output NAME,TYPE,MOUNTPOINT";

  test("the probes see what the API did to a blank device", async () => {
    const { probe, format, client, machine } = await oneNode({ devices: [{ path: "/dev/sdb" }] });
    const signatures = () => JSON.parse(probe("wipefs --no-act --json /dev/sdb").stdout).signatures;
    expect(signatures()).toEqual([]);
    await format("LVM_THIN", "my-vg/thin");
    expect(signatures()).toMatchObject([{ type: "LVM2_member" }]);
    expect(probe("vgs --noheadings --options vg_name").stdout).toBe("  my-vg\n");
    expect(probe("lvs --noheadings --separator / --options vg_name,lv_name").stdout).toBe("  my-vg/thin\n");
    expect(JSON.parse(probe(`${LSBLK} /dev/sdb`).stdout).blockdevices).toEqual([
      {
        name: "/dev/sdb",
        type: "disk",
        mountpoint: null,
        children: [{ name: "/dev/mapper/my--vg-thin", type: "lvm", mountpoint: null }],
      },
    ]);
    expect((await client.listPools("node-a"))[1].total_capacity).toBeGreaterThan(0);
    expect(machine.disks.destroyed).toEqual([]);
  });

  test("probes of a missing device fail as the tools do, and other commands are not answered", async () => {
    const { probe } = await oneNode();
    const commands = ["test -b", LSBLK, "wipefs --no-act --json", "wipefs --all"];
    expect(commands.map((command) => probe(`${command} /dev/sdz`)?.exitCode)).toEqual([1, 32, 1, undefined]);
  });

  test.each([
    ["ZFS", { signature: "ext4" }, {}, "ext4"],
    ["ZFS_THIN", { signature: "gpt", partitions: [{ path: "/dev/sdb1" }] }, {}, "gpt"],
    ["LVM", { unmarkedData: true }, {}, "unmarked data"],
    ["LVM", { signature: "xfs" }, { pv_create_arguments: ["-y"] }, "xfs"],
  ])("%s formats a device with %j, and the loss is noted", async (provider, device, more, held) => {
    const { format, machine, probe } = await oneNode({ devices: [{ path: "/dev/sdb", ...device }] });
    await format(provider, "tank", more);
    expect(machine.disks.destroyed).toEqual([{ device: "/dev/sdb", held }]);
    expect(probe("zfs list -H -o name").stdout).toBe(provider === "LVM" ? "" : "tank\n");
  });

  test("a mounted device is spared even by force", async () => {
    const { format, machine } = await oneNode({ devices: [{ path: "/dev/sdb", signature: "ext4", mountpoint: "/" }] });
    await expect(format("ZFS", "tank")).rejects.toThrow("Failed to create zpool");
    await expect(format("LVM", "vg1", { pv_create_arguments: ["--yes"] })).rejects.toThrow("Failed to pvcreate");
    expect(machine.disks.destroyed).toEqual([]);
  });

  test("a refused thin pool still fills the group that was there", async () => {
    const { format, machine } = await oneNode({ volumeGroups: [{ name: "theirs", devices: ["/dev/sdb"] }] });
    await expect(format("LVM_THIN", "theirs/thin")).rejects.toThrow("Failed to pvcreate");
    expect([...machine.disks.volumeGroups.get("theirs").thinPools]).toEqual(["thin"]);
  });
});

describe("machines", () => {
  test("with no waits, a node follows its satellite at once, on the right port and protocol only", async () => {
    const { machine, status, client } = await oneNode();
    machine.kill();
    expect(await status()).toBe("OFFLINE");
    machine.start({ addresses: ["127.1.0.1", "::1"], ssl: true });
    expect(await status()).toBe("OFFLINE");
    const secure = {
      name: "default-ipv4",
      address: "0:0:0:0:0:0:0:1",
      satellite_port: 3367,
      satellite_encryption_type: "SSL",
    };
    await client.modifyInterface("node-a", secure);
    expect(await status()).toBe("ONLINE");
  });

  test("a view that a frozen satellite holds up is answered when it thaws", async () => {
    const { linstor, client, machine } = await oneNode({}, { waits: { silenceMs: Number.POSITIVE_INFINITY } });
    const props = { "StorDriver/StorPoolName": "/pool" };
    await client.createPool("node-a", { storage_pool_name: "thin", provider_kind: "FILE_THIN", props });
    machine.freeze();
    const view = client.viewPools();
    const held = await until(() => linstor.requests.find(({ path }) => path.includes("/view/")));
    expect(await client.viewPools({ cached: true })).toHaveLength(2);
    expect(held.status).toBeUndefined();
    machine.thaw();
    expect(await view).toHaveLength(2);
  });

  test("with real waits, creates of unreachable nodes take a second, and overlap", async () => {
    const clock = manualClock();
    const { linstor, client } = await oneNode({}, { waits: REAL_WAITS, clock });
    const creates = ["node-b", "node-c"].map((name) => client.createNode(nodeAt(name, "127.1.0.9")));
    await until(() => linstor.world.nodes.size === 3);
    expect(linstor.writes.map(({ status }) => status)).toEqual([201, undefined, undefined]);
    clock.advanceAtOnce(1_000);
    expect(await Promise.all(creates)).toMatchObject([1, 2].map(() => [{}, { code: Code.notConnected }]));
  });

  test("a placed replica shows its state only while its node is online", async () => {
    const { linstor, client, machine } = await oneNode();
    await client.createPool("node-a", {
      storage_pool_name: "pool1",
      provider_kind: "FILE",
      props: { "StorDriver/StorPoolName": "/pool" },
    });
    linstor.placeReplica({ resource: "pvc-1", node: "node-a", pool: "pool1", inUse: true });
    expect(await client.viewResources()).toMatchObject([
      { state: { in_use: true }, volumes: [{ state: { disk_state: "UpToDate" } }] },
    ]);
    machine.kill();
    const [{ state, volumes }] = await client.viewResources();
    expect([state, volumes[0].state]).toEqual([undefined, undefined]);
  });
});

describe("growing a pool", () => {
  const devices = [{ path: "/dev/sdb" }, { path: "/dev/sdc" }, { path: "/dev/sdd", signature: "ext4" }];
  const totalOf = async (client) => (await client.listPools("node-a")).at(-1).total_capacity;

  test.each([
    ["LVM", "data", ["pvcreate DEV", "vgextend data DEV"]],
    ["LVM_THIN", "data/thin", ["vgextend data DEV", "lvextend --extents +100%PVS data/thin DEV"]],
    ["ZFS", "data", ["zpool add data DEV"]],
  ])("%s takes a blank device and refuses one with data", async (provider, backend, commands) => {
    const { client, machine, format, probe } = await oneNode({ devices });
    await format(provider, backend);
    const before = await totalOf(client);
    for (const command of commands) {
      expect(probe(command.replace("DEV", "/dev/sdd")).exitCode).not.toBe(0);
      expect(await totalOf(client)).toBe(before);
      expect(probe(command.replace("DEV", "/dev/sdc")).exitCode).toBe(0);
    }
    // Only a thin pool is measured anew without a change of its properties.
    expect(await totalOf(client)).toBe(provider === "LVM_THIN" ? 2 * before : before);
    await client.modifyPool("node-a", "pool1", { override_props: { "Aux/grown": "1" } });
    expect([await totalOf(client), machine.disks.destroyed]).toEqual([2 * before, []]);
  });
});

describe("faults", () => {
  test.each([
    ["error", "refused"],
    ["reset", "lost"],
    ["cut", "lost"],
    ["garble", "garbled"],
  ])("%s strikes before or after a write takes effect, as often as asked", async (effect, failure) => {
    const { linstor, client } = await oneNode();
    for (const afterTakingEffect of [false, true]) {
      linstor.inject({ method: "PUT", path: /node-a$/, times: 1, effect, afterTakingEffect });
      await client.getNode("node-a");
      expect((await failureOf(client.modifyNode("node-a", { override_props: { "Aux/a": "1" } }))).failure).toBe(
        failure,
      );
      expect("Aux/a" in (await client.getNode("node-a")).props).toBe(afterTakingEffect);
    }
    await client.modifyNode("node-a", {});
  });

  test("a delay holds a request and then serves it", async () => {
    const clock = manualClock();
    const linstor = await simulator({ clock });
    linstor.inject({ delayMs: 3_000 });
    const call = clientFor(linstor.url).listNodes();
    const held = await until(() => linstor.requests[0]);
    expect(held.status).toBeUndefined();
    clock.advanceAtOnce(3_000);
    expect(await call).toEqual([]);
  });
});
