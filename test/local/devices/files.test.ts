import { spawn } from "node:child_process";
import { existsSync } from "node:fs";
import {
  mkdir,
  mkdtemp,
  open,
  readdir,
  readFile,
  rename,
  rm,
  rmdir,
  stat,
  symlink,
  truncate,
  utimes,
  writeFile,
} from "node:fs/promises";
import { join } from "node:path";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { dial } from "../../../src/csi/client.ts";
import { socketAnswers } from "../../../src/csi/server.ts";
import { Status } from "../../../src/csi/status.ts";
import { LVService } from "../../../src/local/devices/socket/lvmd.generated.ts";
import { output, run } from "../../../src/runtime/subprocess.ts";
import { manualClock } from "../../kube/support.ts";
import { lvmLacks } from "../../support/lvm.ts";
import { program } from "../../support/programs.ts";
import { configFile, embedded, id, MIB, needingRoot, scratch, volume } from "./support.ts";

async function files({ sizeGb = 1, directory = "", environment = process.env, clock = undefined } = {}) {
  directory ||= await scratch();
  const entry = { name: "files", default: true, type: "file", file: { directory, "size-gb": sizeGb } };
  const start = async () => (await embedded({ "device-classes": [entry] }, { environment, clock })).manager;
  return {
    manager: await start(),
    start,
    entry,
    directory,
    path: (n, ending = ".img") => join(directory, id(n) + ending),
  };
}
const from = (n, readOnly = false) => ({ source: { id: id(n), readOnly } });

test("creates, grows and removes a sparse file, and each step can be repeated", async () => {
  const { manager, path, directory } = await files();
  for (const _ of [1, 2]) expect(await manager.create(volume(1, 100))).toMatchObject({ sizeBytes: 100 * MIB });
  for (const mib of [200, 200, 50]) expect((await manager.grow(id(1), mib * MIB)).sizeBytes).toBe(200 * MIB);
  expect(await stat(path(1))).toMatchObject({ size: 200 * MIB, blocks: 0, mode: 0o100600 });
  expect(manager.status().classes[0].availableBytes).toBe(824 * MIB);
  expect([await manager.remove(id(1)), await manager.remove(id(1))]).toEqual([true, false]);
  expect(await readdir(directory)).toEqual([]);
});

test("of five volumes asked for at once, only those that fit are made", async () => {
  const { manager, directory } = await files();
  const results = await Promise.allSettled([1, 2, 3, 4, 5].map((n) => manager.create(volume(n, 300))));
  const refused = results.flatMap((result) => (result.status === "rejected" ? result.reason.code : []));
  expect(refused).toEqual([Status.resourceExhausted, Status.resourceExhausted]);
  expect(await readdir(directory)).toHaveLength(3);
});

test("a request for one byte gets a volume that can hold a file system", async () => {
  const { manager } = await files();
  expect((await manager.create({ ...volume(1, 0), sizeBytes: 1 })).sizeBytes).toBe(4 * MIB);
});

test("never promises more than the disk holds", async () => {
  const { manager } = await files({ sizeGb: 4_000_000 });
  await expect(manager.create(volume(1, 3_000_000 * 1024))).rejects.toMatchObject({ code: Status.resourceExhausted });
});

test("a snapshot keeps the data of its moment, stays sparse, and counts as allocation", async () => {
  const { manager, path } = await files({ sizeGb: 1 / 32 });
  await manager.create(volume(1, 8));
  await writeFile(path(1), "first", { flag: "r+" });
  expect(await manager.create(volume(2, 8, from(1, true)))).toMatchObject({ readOnly: true });
  await writeFile(path(1), "later", { flag: "r+" });
  await expect(manager.create(volume(3, 4, from(2)))).rejects.toMatchObject({ code: Status.outOfRange });
  expect(await manager.create(volume(3, 12, from(2)))).toMatchObject({ readOnly: false, sizeBytes: 12 * MIB });
  expect((await readFile(path(3))).toString("utf8", 0, 5)).toBe("first");
  expect((await stat(path(3))).blocks * 512).toBeLessThan(4 * MIB);
  await expect(manager.create(volume(4, 8, from(1, true)))).rejects.toMatchObject({ code: Status.resourceExhausted });
});

test("half-made remains are no volume, and go with the next create or remove", async () => {
  const { manager, path, directory } = await files();
  for (const n of [1, 2]) await writeFile(path(n, ".partial"), "half");
  expect(await manager.find(id(1))).toBeUndefined();
  await manager.create(volume(1, 1));
  expect((await readFile(path(1)))[0]).toBe(0);
  await manager.remove(id(2));
  expect(await readdir(directory)).toEqual([`${id(1)}.img`]);
});

test("half-made remains that nobody asks for again are removed", async () => {
  const { manager, path, directory } = await files();
  await writeFile(path(1, ".partial"), "half");
  await utimes(path(1, ".partial"), 1, 1);
  await manager.refresh();
  expect(await readdir(directory)).toEqual([]);
});

test("no name reaches a file that is not a volume", async () => {
  const { manager, path, directory } = await files();
  await writeFile(join(directory, "other.img"), "theirs");
  await symlink("other.img", path(1));
  for (const name of ["other", "../other", "-rf", `${id(2)}\n`]) {
    await expect(manager.create({ ...volume(2, 1), id: name })).rejects.toMatchObject({ code: Status.invalidArgument });
    await expect(manager.create(volume(2, 1, { source: { id: name } }))).rejects.toMatchObject({
      code: Status.invalidArgument,
    });
  }
  for (const name of ["other", id(1)]) {
    await expect(manager.grow(name, MIB)).rejects.toMatchObject({ code: Status.notFound });
    expect(await manager.remove(name)).toBe(false);
  }
  expect(await readFile(path(1), "utf8")).toBe("theirs");
});

test("a directory that has gone is unreadable, not empty, and is not made again", async () => {
  const directory = join(await scratch(), "volumes");
  await mkdir(directory);
  const { manager } = await files({ directory });
  await manager.create(volume(1, 1));
  await rename(directory, `${directory}.away`);
  expect(await manager.remove(id(1))).toBe(false);
  expect(manager.status()).toMatchObject({ problem: undefined, classes: [{ readable: false, availableBytes: 0 }] });
  await expect(manager.create(volume(2, 1))).rejects.toThrow("cannot be read");
  await rename(`${directory}.away`, directory);
  expect(await manager.remove(id(1))).toBe(true);
});

describe.skipIf(lvmLacks)(needingRoot("on loop devices"), () => {
  const loopsOf = async (file) => (await output("losetup", ["-nO", "NAME", "-j", file])).split("\n").filter(Boolean);

  async function attached(options = {}) {
    const bed = await files(options);
    const target = join(await scratch(), "a mount");
    await bed.manager.create(volume(1, 16));
    onTestFinished(async () => {
      await run("umount", [target]);
      for (const loop of await loopsOf(bed.path(1))) await run("losetup", ["-d", loop]);
    });
    const device = await bed.manager.device(id(1));
    const mount = async () => {
      await mkdir(target);
      await output("mkfs.ext4", ["-q", device]);
      await output("mount", [device, target]);
      onTestFinished(async () => void (await run("fsfreeze", ["-u", target])));
    };
    // Thawing fails unless it is frozen.
    const wasFrozen = async () => (await run("fsfreeze", ["-u", target])).code === 0;
    return { ...bed, device, target, mount, wasFrozen };
  }

  test("a volume keeps its device across a restart, grows under it, and is detached when removed", async () => {
    const { manager, start, device, path } = await attached();
    const size = async () => Number(await output("blockdev", ["--getsize64", device]));
    await manager.grow(id(1), 32 * MIB);
    expect(await size()).toBe(32 * MIB);
    await truncate(path(1), 48 * MIB);
    const next = await start();
    expect([await next.device(id(1)), await size()]).toEqual([device, 48 * MIB]);
    await next.remove(id(1));
    expect(await output("losetup", ["-nO", "BACK-FILE"])).not.toContain(path(1));
  });

  test("a volume that is bound as a raw device is not removed", async () => {
    const { manager, device, target } = await attached();
    await writeFile(target, "");
    await output("mount", ["--bind", device, target]);
    await expect(manager.remove(id(1))).rejects.toThrow("in use");
  });

  test("a mounted volume is not removed, and its copy has what was not yet flushed", async () => {
    const { manager, path, target, mount, wasFrozen } = await attached();
    await mount();
    await expect(manager.remove(id(1))).rejects.toMatchObject({ code: Status.failedPrecondition });
    await writeFile(join(target, "data"), "unflushed");
    await manager.create(volume(2, 16, from(1)));
    expect(await wasFrozen()).toBe(false);
    expect(await output("debugfs", ["-R", "cat data", path(2)])).toBe("unflushed");
    expect((await run("e2fsck", ["-fn", path(2)])).code).toBe(0);
  });

  test("a freeze that a killed process left is thawed, but not somebody else's", async () => {
    const { manager, start, path, target, mount, wasFrozen } = await attached();
    await mount();
    await output("fsfreeze", ["-f", target]);
    await manager.create(volume(2, 16, from(1)));
    expect(await wasFrozen()).toBe(true);
    await output("fsfreeze", ["-f", target]);
    await writeFile(path(1, ".img.frozen"), "");
    await (await start()).refresh();
    expect(await wasFrozen()).toBe(false);
  });

  /** `zea lvmd` in a process group of its own, in the middle of a copy that never ends. */
  async function copying(skip, { cgroup = undefined } = {}) {
    const [bed, tools] = [await attached(), await scratch()];
    if ((await run("cp", ["--reflink=always", bed.path(1), join(tools, "probe")])).code === 0)
      skip("copies are reflinks here");
    await bed.mount();
    const scripts = {
      cp: `touch ${tools}/started; exec sleep 600`,
      fsfreeze: `PATH=${process.env.PATH}; fsfreeze "$@" && echo $PPID >${tools}/did$1`,
    };
    for (const [name, script] of Object.entries(scripts)) {
      await writeFile(join(tools, name), `#!/bin/sh\n${script}\n`, { mode: 0o755 });
    }
    const socket = join(tools, "lvmd.sock");
    const config = await configFile({ "socket-name": socket, "device-classes": [bed.entry] });
    const lvmd = (...args) => {
      // This process stands in for the host's init.
      const env = { PATH: `${tools}:${process.env.PATH}`, ...(cgroup && { ZEA_HOST_INIT_PID: String(process.pid) }) };
      const child = spawn(process.execPath, [program("lvmd"), `--config=${config}`, ...args], {
        env,
        detached: true,
        stdio: "ignore",
      });
      onTestFinished(() => void (child.exitCode ?? child.signalCode ?? process.kill(-child.pid, "SIGKILL")));
      return child;
    };
    const { pid } = lvmd("--metrics-bind-address=");
    if (cgroup) await writeFile(join(cgroup, "cgroup.procs"), String(pid));
    await expect.poll(() => socketAnswers(socket)).toBe(true);
    const client = dial(socket, LVService);
    client.createLVSnapshot({ name: id(2), source: id(1), access: "ro" }).catch(client.close);
    await expect.poll(() => readdir(tools)).toContain("started");
    const freezer = Number(await readFile(join(tools, "did--freeze"), "utf8"));
    const thawed = () => expect.poll(() => readdir(tools), { timeout: 60_000 }).toContain("did--unfreeze");
    return { ...bed, pid, freezer, lvmd, thawed };
  }

  test("a kill in the middle of a copy thaws the source, though the process never returns", async ({ skip }) => {
    const { pid, thawed, wasFrozen } = await copying(skip);
    process.kill(-pid, "SIGKILL");
    await thawed();
    expect(await wasFrozen()).toBe(false);
  });

  test("so does a kill of the pod's whole cgroup, with no container left", async ({ skip }) => {
    const root = ["/sys/fs/cgroup/unified", "/sys/fs/cgroup"].find((one) =>
      existsSync(join(one, "cgroup.controllers")),
    );
    const own = /^0::(.*)$/m.exec(await readFile("/proc/self/cgroup", "utf8"))?.[1];
    const cgroup = root && own && (await mkdtemp(join(root, own, "zea-pod-")).catch(() => undefined));
    if (!cgroup) skip("no cgroup can be made here");
    const members = async () => (await readFile(join(cgroup, "cgroup.procs"), "utf8")).split("\n").filter(Boolean);
    onTestFinished(async () => {
      await vi.waitFor(() => rmdir(cgroup), 30_000);
    });
    const { pid, thawed, wasFrozen } = await copying(skip, { cgroup });
    const victims = (await members()).map(Number);
    expect(victims).toContain(pid);
    // Stopped first, so that none sees another die.
    for (const signal of ["SIGSTOP", "SIGKILL"])
      await run("sh", ["-c", `kill -s ${signal.slice(3)} "$@"`, "-", ...victims.map(String)]);
    await thawed();
    expect(await wasFrozen()).toBe(false);
  });

  test("where the freezer dies with its container, zea lvmd thaw does that", async ({ skip }) => {
    const { pid, freezer, path, lvmd, thawed, wasFrozen } = await copying(skip);
    for (const victim of [freezer, -pid]) process.kill(victim, "SIGKILL");
    const halfAMinuteAgo = Date.now() / 1000 - 30;
    await utimes(path(1, ".img.frozen"), halfAMinuteAgo, halfAMinuteAgo);
    lvmd("thaw");
    await thawed();
    expect(await wasFrozen()).toBe(false);
  });

  test("a volume that was unmounted before it could be thawed is thawed all the same, and can be removed", async () => {
    const { start, path, target, mount, directory } = await attached();
    await mount();
    await writeFile(path(1, ".img.frozen"), "");
    await output("fsfreeze", ["-f", target]);
    await output("umount", [target]);
    expect(await (await start()).remove(id(1))).toBe(true);
    expect(await readdir(directory)).toEqual([]);
  });

  test.for(["raw and written to", "thawed by somebody else"])(
    "a source that is %s during a plain copy gives no torn copy",
    async (how, { skip }) => {
      const tools = await scratch();
      const { manager, device, path, directory, target, mount } = await attached({
        environment: { ...process.env, PATH: `${tools}:${process.env.PATH}` },
      });
      if ((await run("cp", ["--reflink=always", path(1), join(tools, "probe")])).code === 0)
        skip("copies are reflinks here");
      const isRaw = how.startsWith("raw");
      if (!isRaw) await mount();
      const meanwhile = isRaw ? `echo x | dd of=${device} conv=fsync,notrunc 2>/dev/null` : `fsfreeze -u "${target}"`;
      await writeFile(join(tools, "cp"), `#!/bin/sh\n${meanwhile}\nexec /bin/cp "$@"\n`, { mode: 0o755 });
      await expect(manager.create(volume(2, 16, from(1)))).rejects.toMatchObject({ code: Status.aborted });
      expect(await readdir(directory)).toEqual([`${id(1)}.img`]);
    },
  );

  test("a slow copy gives up its freeze at the limit, and does not freeze the source again for an hour", async ({
    skip,
  }) => {
    const [tools, clock] = [await scratch(), manualClock()];
    const environment = { ...process.env, PATH: `${tools}:${process.env.PATH}` };
    const { manager, path, directory, mount, wasFrozen } = await attached({ environment, clock });
    if ((await run("cp", ["--reflink=always", path(1), join(tools, "probe")])).code === 0)
      skip("copies are reflinks here");
    await mount();
    await writeFile(join(tools, "cp"), `#!/bin/sh\ntouch ${tools}/started\nexec sleep 600\n`, { mode: 0o755 });
    const copy = () => manager.create(volume(2, 16, from(1)));
    const slow = copy().catch((error) => error.message);
    await expect.poll(() => readdir(tools)).toContain("started");
    await clock.advance(60_000);
    expect(await slow).toContain("raise file.freeze-seconds");
    expect([await wasFrozen(), await readdir(directory)]).toEqual([false, [`${id(1)}.img`]]);

    await rm(join(tools, "cp"));
    await expect(copy()).rejects.toThrow("raise file.freeze-seconds");
    await clock.advance(3_600_000);
    expect(await copy()).toMatchObject({ id: id(2) });
  });

  test("a volume that a process holds open is not removed", async () => {
    const { manager, device, path } = await attached();
    const reader = await open(device);
    await expect(manager.remove(id(1)).finally(() => reader.close())).rejects.toThrow("in use");
    expect((await stat(path(1))).size).toBe(16 * MIB);
  });
});
