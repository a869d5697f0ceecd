import { appendFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { Status } from "../../../src/csi/status.ts";
import { manualClock } from "../../kube/support.ts";
import { lvmLacks } from "../../support/lvm.ts";
import { embedded, FILESYSTEM, group, id, MIB, needingRoot, scratch, volume } from "./support.ts";

const classOn = ({ name }, more = {}) => ({ name: "ssd", default: true, "volume-group": name, "spare-gb": 0, ...more });
const on = (vg, classes = [classOn(vg)], more = {}) =>
  embedded({ "device-classes": classes, ...more }, { environment: vg.environment });

test.each([
  [{ "lvm-command-prefix": ["/no/such/lvm"] }, {}, /ENOENT.*check lvm-command-prefix/],
  [{ "lvm-command-prefix": ["true"] }, {}, /report cannot be read/],
  [{}, { lvmPath: "/no/such/lvm" }, /ENOENT.*the image's LVM needs/],
  [{}, { lvmMode: "host", environment: { PATH: "/no/such" } }, /nsenter ENOENT.*--lvm-mode=image/],
])("says the remedy while LVM cannot be run with %j %j", async (config, options, remedy) => {
  const { manager } = await embedded({ "device-classes": [classOn({ name: "vg0" })], ...config }, options);
  expect((await manager.refresh()).problem).toMatch(remedy);
  await expect(manager.create(volume(1, 4))).rejects.toThrow(remedy);
  expect(await manager.remove(id(1))).toBe(false);
  expect(manager.status().classes[0].readable).toBe(false);
});

describe.skipIf(lvmLacks)(needingRoot("with real lvm2"), () => {
  test("creates, grows and removes a thick volume, and each step can be repeated", async () => {
    const vg = await group();
    const { manager, lines } = await on(vg);
    for (const _ of [1, 2]) expect(await manager.create(volume(1, 9))).toMatchObject({ sizeBytes: 12 * MIB });
    for (const mib of [30, 30, 4]) expect((await manager.grow(id(1), mib * MIB, FILESYSTEM)).sizeBytes).toBe(32 * MIB);
    expect(await vg.volumes()).toEqual({ [id(1)]: 32 * MIB });
    expect(Date.parse(manager.status().classes[0].volumes[0].createdAt ?? "")).toBeGreaterThan(0);
    const copy = manager.create(volume(2, 32, { source: { id: id(1), readOnly: true } }));
    await expect(copy).rejects.toMatchObject({ code: Status.unimplemented });
    expect([await manager.remove(id(1)), await manager.remove(id(1))]).toEqual([true, false]);
    expect(manager.status().classes[0]).toMatchObject({ availableBytes: 1024 * MIB, volumes: [] });
    const atInfo = new Set(lines.filter(({ level }) => level >= 30).map(({ msg }) => msg));
    expect([...atInfo]).toEqual(["found a device class", "created a volume", "grew a volume", "removed a volume"]);
  });

  test("works whatever the host's lvm.conf makes of reports", async () => {
    const vg = await group();
    const report = 'output_format="json" prefixes=1 compact_output=1 list_item_separator="+" time_format="%c"';
    await appendFile(join(vg.systemDir, "lvm.conf"), `report { ${report} }\nlog { command_names=1 prefix="> " }\n`);
    const { manager } = await on(vg, [classOn(vg), classOn(vg, { name: "other", default: false })]);
    const made = await manager.create(volume(1, 4, { deviceClass: "other" }));
    expect(made).toMatchObject({ deviceClass: "other", createdAt: expect.any(String) });
  });

  test("works behind a wrapper that talks, and that brings settings of its own", async () => {
    const vg = await group();
    const settings = 'log { report_command_log=1 command_names=1 command_log_selection="all" }';
    const script = `echo Last login; command=$1; shift; ${vg.prefix.join(" ")} "$command" --config '${settings}' "$@"; code=$?; echo bye; exit $code`;
    const classes = [classOn(vg), { name: "absent", "volume-group": `${vg.name}x` }];
    const { manager } = await on(vg, classes, { "lvm-command-prefix": ["sh", "-c", script, "sh"] });
    await manager.create(volume(1, 4));
    expect(manager.status().classes).toMatchObject([
      { readable: true, volumes: [{ id: id(1) }] },
      { problem: expect.stringContaining("is not on this node") },
    ]);
  });

  test("records leave room in the group's metadata for more volumes, and those that exist stay current", async () => {
    const vg = await group({ create: false });
    await vg.lvm("pvcreate", "--metadatasize=60k", "--dataalignment=64k", ...vg.disks);
    await vg.lvm("vgcreate", vg.name, ...vg.disks);
    const { manager } = await on(vg);
    const recordOf = (n) => manager.status().classes[0].volumes.find((one) => one.id === id(n)).record;
    const outcomes = [];
    for (let n = 1; n <= 8; n++) {
      await manager.create(volume(n, 4));
      outcomes.push(await manager.setRecord(id(n), `${n}`.repeat(4_000)).catch((error) => error.message));
    }
    expect([outcomes[0], recordOf(1)]).toEqual([undefined, "1".repeat(4_000)]);
    expect([outcomes[7], recordOf(8)]).toEqual([expect.stringContaining("three quarters full"), undefined]);
    await manager.setRecord(id(1), "9".repeat(3_500));
    expect(recordOf(1)).toBe("9".repeat(3_500));
    await expect(manager.setRecord(id(1), "a b")).rejects.toMatchObject({ code: Status.invalidArgument });
  });

  test("many requests at once share their reports, and leave the spare alone", async () => {
    const vg = await group();
    const clock = { now: () => 0, date: () => new Date(), after: () => () => {} };
    const config = { "device-classes": [classOn(vg, { "spare-gb": 0.5 })] };
    const { manager, lines } = await embedded(config, { environment: vg.environment, clock });
    await manager.refresh();
    manager.onChange(() => {
      const [{ volumes, availableBytes }] = manager.status().classes;
      expect(volumes.length * 48 * MIB + availableBytes).toBe(512 * MIB);
    });
    const results = await Promise.allSettled(Array.from({ length: 14 }, (_, n) => manager.create(volume(n, 48))));
    const refusals = results.flatMap((result) => (result.status === "rejected" ? result.reason.code : []));
    expect(refusals).toEqual(Array(4).fill(Status.resourceExhausted));
    expect(lines.filter(({ argv }) => argv?.includes("fullreport")).length).toBeLessThan(6);
    await expect(manager.grow(id(0), 100 * MIB, FILESYSTEM)).rejects.toThrow("beyond the spare of 512 MiB");
    expect(Object.keys(await vg.volumes())).toHaveLength(10);
  });

  test("stripes as the class says, unless an option class replaces that", async () => {
    const vg = await group({ disksMib: [64, 128] });
    const optionClasses = [
      { name: "plain", options: ["--config", "log/indent=0"] },
      { name: "wide", options: ["-i3"] },
    ];
    const classes = [classOn(vg, { stripe: 2, "stripe-size": "128k" })];
    const { manager } = await on(vg, classes, { "lvcreate-option-classes": optionClasses });
    expect((await manager.refresh()).classes[0].availableBytes).toBe(128 * MIB);
    expect((await manager.create(volume(1, 4))).sizeBytes).toBe(8 * MIB);
    await manager.create(volume(2, 4, { optionClass: "plain" }));
    const layouts = await vg.lvm("lvs", "--noheadings", "-o", "stripes,stripe_size", vg.name);
    expect(layouts.trim().split(/\s+/)).toEqual(["2", "128.00k", "1", "0"]);
    await expect(manager.create(volume(3, 4, { optionClass: "wide" }))).rejects.toThrow("Number of stripes (3)");
    await expect(manager.create(volume(3, 4, { optionClass: "__proto__" }))).rejects.toThrow(
      "no lvcreate option class",
    );
    const [{ availableBytes }] = manager.status().classes;
    expect((await manager.create(volume(3, availableBytes / MIB))).sizeBytes).toBe(availableBytes);
  });

  test("serves the other classes while a group is missing, and notices it later", async () => {
    const vg = await group({ create: false });
    const files = { name: "files", type: "file", file: { directory: await scratch(), "size-gb": 1 } };
    const { manager } = await on(vg, [classOn(vg), files] as never);
    await manager.create(volume(1, 4, { deviceClass: "files" }));
    expect(manager.status()).toMatchObject({
      problem: undefined,
      classes: [{ availableBytes: 0 }, { readable: true }],
    });
    await expect(manager.create(volume(2, 4))).rejects.toMatchObject({ code: Status.resourceExhausted });
    await vg.lvm("vgcreate", vg.name, ...vg.disks);
    expect((await manager.create(volume(2, 4))).deviceClass).toBe("ssd");
  });

  test("neither a lost disk nor a lost group passes for a finished deletion", async () => {
    const vg = await group({ disksMib: [64, 64] });
    const { manager } = await on(vg);
    await manager.create(volume(1, 4));
    await vg.configure({ visible: vg.disks.slice(0, 1) });
    await expect(manager.grow(id(1), 8 * MIB, FILESYSTEM)).rejects.toThrow("has lost a disk");
    await vg.configure({ visible: [] });
    expect(await manager.remove(id(1))).toBe(false);
    expect(manager.status()).toMatchObject({ problem: undefined, classes: [{ readable: false }] });
    await vg.configure();
    expect(await manager.remove(id(1))).toBe(true);
  });

  test("a volume that its class no longer covers does not pass for gone", async () => {
    const vg = await group();
    await vg.lvm("lvcreate", "-L8m", "-n", id(1), vg.name);
    const thin = classOn(vg, { type: "thin", "thin-pool": { name: "pool", "overprovision-ratio": 2 } });
    await expect((await on(vg, [thin])).manager.remove(id(1))).rejects.toThrow("exists, but in no device class");
  });

  test("runs the host's LVM through nsenter, from a container that has none", async () => {
    const vg = await group();
    // Process 1 of a private pid namespace stands for the host, and the caller hides LVM's settings from itself.
    const host = `unshare --mount sh -c 'mount -t tmpfs none "$LVM_SYSTEM_DIR" && exec "$@"' container "$@"; exit $?`;
    const namespaces = "--pid --fork --kill-child --mount-proc --uts --ipc --net";
    const wrapper = `#!/bin/sh\nexec unshare ${namespaces} sh ${join(vg.folder, "host")} /usr/bin/nsenter "$@"\n`;
    await writeFile(join(vg.folder, "host"), host);
    await writeFile(join(vg.folder, "nsenter"), wrapper, { mode: 0o755 });
    const environment = { ...vg.environment, PATH: `${vg.folder}:${process.env.PATH}`, KUBERNETES_SERVICE_HOST: "" };
    const { manager, lines } = await embedded({ "device-classes": [classOn(vg)] }, { environment, lvmMode: "host" });
    await manager.create(volume(1, 4));
    await manager.grow(id(1), 8 * MIB, FILESYSTEM);
    expect(await vg.volumes()).toEqual({ [id(1)]: 8 * MIB });
    expect(await manager.remove(id(1))).toBe(true);
    expect(new Set(lines.flatMap(({ argv }) => argv?.[0] ?? []))).toEqual(new Set(["nsenter"]));
  });

  test("adopts a finished volume with its size, but makes an unfinished one again", async () => {
    const vg = await group();
    await vg.lvm("lvcreate", "-L8m", "-n", id(1), vg.name);
    await vg.lvm("lvcreate", "-L8m", "-n", id(2), "--addtag", "zea.unfinished", vg.name);
    await vg.lvm("lvcreate", "-L8m", "-n", "root", vg.name);
    const { manager } = await on(vg);
    await expect(manager.device(id(2))).rejects.toThrow("never finished");
    const made = await Promise.all([1, 2].map((n) => manager.create(volume(n, 4))));
    expect(made.map(({ sizeBytes }) => sizeBytes / MIB)).toEqual([8, 4]);
    expect(await manager.remove("root")).toBe(false);
    expect(await vg.volumes()).toEqual({ [id(1)]: 8 * MIB, [id(2)]: 4 * MIB, root: 8 * MIB });
  });

  test("what cannot be erased is not handed out, and extents reserved for a growth are given back", async () => {
    const [vg, clock] = [await group(), manualClock()];
    const { manager } = await embedded({ "device-classes": [classOn(vg)] }, { environment: vg.environment, clock });
    await vg.lvm("lvcreate", "-L8m", "-n", id(1), vg.name);
    const block = (n) => manager.create(volume(n, 8, { isFilesystem: false }));
    expect(await block(1), "an adopted volume is not erased").toMatchObject({ sizeBytes: 8 * MIB });
    await expect(block(2)).rejects.toThrow();
    await expect(manager.device(id(2))).rejects.toThrow("never finished");
    await manager.remove(id(2));

    await expect(manager.grow(id(1), 12 * MIB)).rejects.toThrow();
    await manager.refresh();
    expect(await vg.volumes()).toEqual({ [id(1)]: 8 * MIB, [`zea-grow-${id(1)}`]: 4 * MIB });
    clock.jump(601_000);
    await manager.refresh();
    expect(await vg.volumes()).toEqual({ [id(1)]: 8 * MIB });
    await expect(manager.grow(id(1), 12 * MIB)).rejects.toThrow();
    await manager.remove(id(1));
    expect(await vg.volumes()).toEqual({});
  });

  test("looks again before it refuses, and tells classes of one group apart", async () => {
    const vg = await group({ disksMib: [64] });
    await vg.lvm("lvcreate", "-L64m", "-n", "other", vg.name);
    const { manager } = await on(vg, [classOn(vg), classOn(vg, { name: "second", default: false })]);
    await manager.refresh();
    await vg.lvm("lvremove", "-f", `${vg.name}/other`);
    expect((await manager.create(volume(1, 4, { deviceClass: "second" }))).deviceClass).toBe("second");
    expect(manager.status().classes.map(({ volumes }) => volumes.length)).toEqual([0, 1]);
  });

  test.each([
    ["LVM's directory is read-only", 'mount -o bind,ro "$LVM_SYSTEM_DIR" "$LVM_SYSTEM_DIR" && exec /sbin/lvm "$@"'],
    ["a wrapper brings its own settings", 'exec /sbin/lvm "$@" --config log/indent=0'],
  ])("works when %s", async (_, script) => {
    const vg = await group();
    await vg.configure({ backups: true });
    const wrapper = join(vg.folder, "wrapper");
    await writeFile(wrapper, script);
    const { manager } = await on(vg, undefined, { "lvm-command-prefix": ["unshare", "-m", "sh", wrapper] });
    await manager.create(volume(1, 4));
    expect((await manager.grow(id(1), 8 * MIB, FILESYSTEM)).sizeBytes).toBe(8 * MIB);
    expect(await manager.remove(id(1))).toBe(true);
  });
});
