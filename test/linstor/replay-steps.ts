/** Acts out the `before` lines of the recordings on the simulator, and checks those that state an observation. */
import { expect } from "vitest";
import { DRBD_STEPS } from "./replay-drbd-steps.ts";

const GIB = 2 ** 20;
const disks = (stage, host = "node-a") => stage.simulator.machine(host).disks;
const poolDirectories = (host) => ["pool1", "POOL1", "thick"].map((pool) => `/var/lib/linstor-pools/${host}/${pool}`);

/** A machine like the one that the recordings were made on. */
export function recordedMachine(hostname, freeKib, drbd) {
  return {
    hostname,
    providers: ["DISKLESS", "LVM", "LVM_THIN", "FILE", "FILE_THIN"],
    layers: drbd ? ["DRBD", "STORAGE"] : ["STORAGE"],
    disks: {
      deviceMapper: false,
      directories: poolDirectories(hostname),
      filesystem: { freeKib, totalKib: 8_323_072 },
    },
  };
}

async function deleteAll(stage, paths) {
  for (const path of paths) expect((await stage.send({ method: "DELETE", path })).status).toBe(200);
}
const deletePools = (stage, names) =>
  deleteAll(
    stage,
    names.map((name) => `/v1/nodes/node-a/storage-pools/${name}`),
  );

function addDevices(stage) {
  const special = {
    25: { signature: "ext4" },
    26: { signature: "gpt" },
    27: { unmarkedData: true },
    28: { signature: "LVM2_member" },
    24: { links: ["/dev/disk/by-id/example-disk1"] },
    32: { sizeKib: GIB / 2 },
  };
  for (let n = 23; n <= 32; n++) disks(stage).addDevice({ path: `/dev/loop${n}`, sizeKib: 2 * GIB, ...special[n] });
  disks(stage).addVolumeGroup({ name: "foreign", devices: ["/dev/loop29"] });
  disks(stage, "node-b").addDevice({ path: "/dev/loop33", sizeKib: 2 * GIB });
}

function expectGroups(stage, columns, printed) {
  const rows = [...disks(stage).volumeGroups].map(([name, { devices, volumes, thinPools }]) => {
    const values = {
      vg_name: name,
      pv_name: devices[0].path,
      lv_count: volumes.size + thinPools.size,
      vg_size: `${disks(stage).capacity("LVM", name).totalKib}.00k`,
    };
    return columns
      .split(",")
      .map((column) => values[column])
      .join(" ");
  });
  expect(rows.sort()).toEqual(printed.split("; ").sort());
}

const STEPS = [
  ...DRBD_STEPS,
  [
    /^start satellite (\S+) on (.+):3366$/,
    (stage, host, address) => stage.simulator.machine(host).start({ addresses: [address] }),
  ],
  [/^kill controller$/, (stage) => stage.simulator.down()],
  [/^start controller$/, (stage) => stage.simulator.up()],
  [/^start controller with a new database$/, (stage) => stage.newDatabase()],
  [/^(kill|freeze|thaw) (node-\w)/, (stage, verb, host) => stage.simulator.machine(host)[verb]()],
  [/^wait (\d+) s$/, (stage, seconds) => stage.clock.advanceAtOnce(seconds * 1_000)],
  [
    /^delete all nodes but (.+)/,
    (stage, kept) => {
      const names = stage.simulator.world.nodes.all().map(({ name }) => name);
      return deleteAll(
        stage,
        names.filter((name) => !kept.split(", ").includes(name)).map((name) => `/v1/nodes/${name}`),
      );
    },
  ],
  [
    /^delete the pools made since zfs2$/,
    (stage) => deletePools(stage, ["diskless2", "lower", "p".repeat(48), "shared1", "shared2"]),
  ],
  [/^delete novg and nothin$/, (stage) => deletePools(stage, ["novg", "nothin"])],
  [
    /^make volume group vg1 on node-a$/,
    (stage) => {
      disks(stage).addDevice({ path: "/dev/loop1", sizeKib: 2 * GIB });
      disks(stage).addVolumeGroup({ name: "vg1", devices: ["/dev/loop1"] });
    },
  ],
  [
    /^vgextend vg1 by 2 GiB$/,
    (stage) =>
      disks(stage)
        .volumeGroups.get("vg1")
        .devices.push(disks(stage).addDevice({ path: "/dev/loop2", sizeKib: 2 * GIB })),
  ],
  [/^remove vg1 behind LINSTOR$/, (stage) => disks(stage).remove("volumeGroups", "vg1")],
  [/^make a logical volume in "foreign"$/, (stage) => disks(stage).volumeGroups.get("foreign").volumes.add("data")],
  [/^on node-a: \/dev\/loop23/, addDevices],
  [/^on node-a, `vgs .*-o (\S+)` prints: (.+)/, expectGroups],
  [
    /^on node-a, `blkid .* (\S+)` prints: (.+)/,
    (stage, path, printed) => expect(disks(stage).device(path).signature).toBe(printed),
  ],
  [/^continues|^node-b's new pod|^node-b has just begun/, () => {}],
];

export async function perform(stage, step) {
  const known = STEPS.find(([pattern]) => pattern.test(step));
  if (!known) throw new Error(`the replay does not know the step "${step}"`);
  await known[1](stage, ...known[0].exec(step).slice(1));
}
