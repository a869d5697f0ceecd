import { expect, test } from "vitest";
import { listDisks } from "../../src/cluster/disks/inventory.ts";
import {
  dissolveGroup,
  dropMissingDisks,
  inspectBackend,
  removeStaleDevices,
} from "../../src/cluster/disks/replace.ts";
import { describeRoot, needs } from "../support/root.ts";
import { MiB, useGuestDriver } from "./guest-driver.ts";

const sized = (mib: number, more = {}) => ({ "min-size": `${mib}Mi`, "max-size": `${mib}Mi`, ...more });

describeRoot("disks on real device-mapper", needs.guest, () => {
  const node = useGuestDriver({
    // vda and vdb for the thick class, vdc and vdd for the thin one, and the rest for pools.
    disks: [128, 128, 192, 192, 64, 64, 64, 64, 64].map((mib) => mib * MiB),
    prepare: ["pvcreate /dev/vdb", "pvcreate /dev/vdd"],
    config: {
      "device-classes": [
        { name: "thick", "volume-group": "thick", default: true, "spare-gb": 0, "disk-selector": sized(128) },
        {
          ...{
            name: "thin",
            "volume-group": "thin",
            type: "thin",
            "thin-pool": { name: "pool", "overprovision-ratio": 1 },
          },
          "disk-selector": sized(192, { "add-new-disks": true }),
        },
        { name: "none", "volume-group": "none", "disk-selector": { model: "Other*" } },
      ],
    },
  });
  const slowly = { interval: 1000, timeout: 150_000 };
  const NO_BACKUPS = "--config=backup { backup = 0 archive = 0 }";
  async function run(command: string[]) {
    const argv = /^(pv|vg|lv)/.test(command[0]) ? [...command, NO_BACKUPS] : command;
    const [, stdout, code, stderr] = /^(.*)#(\d+)#(.*)$/s.exec(
      await node.shell('"$@" 2>/tmp/e && c=0 || c=$?; printf "#$c#"; cat /tmp/e', ...argv),
    );
    return { code: Number(code), stdout, stderr };
  }
  const lvm = (line: string) => node.lvm(...line.split(" "));
  const pull = (disk: string) =>
    node.shell('basename "$(readlink /sys/block/$1/device)" > /sys/bus/virtio/drivers/virtio_blk/unbind', disk);
  const problemOf = async (name: string) => (await node.report()).classes.find((one) => one.name === name).problem;
  const membersOf = async (backend: string) => (await inspectBackend(run, { provider: "LVM", backend })).members;

  test("classes take the blank disks that they select, and a later one only if asked", async () => {
    await expect.poll(() => node.freeMiB("thin"), slowly).toBeGreaterThan(0);
    expect([await membersOf("thick"), await membersOf("thin")]).toEqual([["/dev/vda"], ["/dev/vdc"]]);
    await expect.poll(() => problemOf("none"), slowly).toMatch(/its selector took no disk/);
    const volume = await node.mount("thin", { deviceClass: "thin", mib: 16, fsType: "ext4" });
    await volume.write("kept");

    // To the driver, a disk appears when the list of disks changes.
    await lvm("pvremove /dev/vdb /dev/vdd");
    await node.shell("mkdir -p /dev/disk/by-id; ln -s ../../vdb /dev/disk/by-id/b; ln -s ../../vdd /dev/disk/by-id/d");
    await expect.poll(() => node.freeMiB("thin"), slowly).toBeGreaterThan(300);
    expect([await membersOf("thick"), await volume.read()]).toEqual([["/dev/vda"], "kept"]);
  });

  test("a class that has lost its disk names it, and is not made anew on the blank one", async () => {
    await pull("vda");
    await expect.poll(() => problemOf("thick"), slowly).toMatch(/^disk \/dev\/vda is missing/);
    expect((await run(["wipefs", "/dev/vdb"])).stdout).toBe("");
    expect((await listDisks(run)).find(({ path }) => path === "/dev/vdb").links).toEqual(["/dev/disk/by-id/b"]);
  });

  test("a thin pool can be made anew without a reboot, after losing one disk of two and then the other", async () => {
    const pool = { provider: "LVM_THIN", backend: "my-pool/data" };
    // As LINSTOR does.
    const create = async (disks: string) => {
      await lvm(`vgcreate my-pool ${disks}`);
      await lvm("lvcreate -l 100%FREE -T -n my-pool/data");
      await lvm("lvcreate -V 8m -n pvc-1_00000 my-pool/data");
    };
    await create("/dev/vde /dev/vdf");
    await pull("vdf");
    const left = await inspectBackend(run, pool);
    expect(left).toMatchObject({ state: "partial", members: ["/dev/vde"] });
    expect(left.volumes.map(({ name, damaged, thinPool }) => [name, damaged, thinPool])).toEqual([
      ["data", true, ""],
      ["pvc-1_00000", true, "data"],
    ]);
    await removeStaleDevices(run, pool);
    await dissolveGroup(run, left.members);
    await create("/dev/vde");

    await pull("vde");
    expect((await inspectBackend(run, pool)).state).toBe("gone");
    await expect(lvm("vgcreate my-pool /dev/vdb"), "the old devices are in the way").rejects.toThrow(/already exists/);
    await removeStaleDevices(run, pool);
    await create("/dev/vdb");
    expect((await inspectBackend(run, pool)).state).toBe("whole");
  });

  test("a thick pool keeps the volumes on its good disk", async () => {
    const pool = { provider: "LVM", backend: "my" };
    await lvm("vgcreate my /dev/vdg /dev/vdh");
    await lvm("lvcreate -L 8m -n kept_00000 my /dev/vdg");
    await lvm("lvcreate -L 8m -n lost_00000 my /dev/vdh");
    await pull("vdh");
    expect((await inspectBackend(run, pool)).volumes.map(({ damaged }) => damaged)).toEqual([false, true]);
    await lvm("pvcreate /dev/vdi");
    await lvm("vgextend my /dev/vdi");
    await dropMissingDisks(run, pool);
    expect(await inspectBackend(run, pool)).toMatchObject({ state: "whole", volumes: [{ name: "kept_00000" }] });
    await lvm("lvcreate -L 8m -n lost_00000 my");
  });
});
