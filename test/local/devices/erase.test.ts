// TopoLVM's lvmd is stood in for by a server whose volumes are loop devices on files full of an earlier user's data.
// test/root/device-mapper.test.ts has real LVs.
import { appendFile, open as openFile, readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { describe, expect, onTestFinished, test } from "vitest";
import { dial } from "../../../src/csi/client.ts";
import { implement, listen } from "../../../src/csi/server.ts";
import { StillErasing } from "../../../src/local/devices/erase.ts";
import { LVService, VGService } from "../../../src/local/devices/socket/lvmd.generated.ts";
import { lvmdServices } from "../../../src/local/devices/socket/server.ts";
import { createLogger } from "../../../src/runtime/log.ts";
import { output } from "../../../src/runtime/subprocess.ts";
import { lvmLacks } from "../../support/lvm.ts";
import { FILESYSTEM, id, MIB, needingRoot, open, scratch, volume } from "./support.ts";

const NO_SPACE = { availableBytes: 0, groupSizeBytes: 0 };
const block = (n, mib) => volume(n, mib, { isFilesystem: false });

async function topolvm({ pool = undefined, attr = "-wi-a-----" } = {}) {
  const folder = await scratch();
  const socket = join(folder, "lvmd.sock");
  const lvs = new Map();
  async function resizeLV({ name, sizeBytes }) {
    const [file, lv] = [join(folder, name), lvs.get(name) ?? { name, attr, sizeBytes: 0n }];
    await appendFile(file, Buffer.alloc(Number(sizeBytes - lv.sizeBytes), "x"));
    if (lv.path) await output("losetup", ["--set-capacity", lv.path]);
    else {
      lv.path = (await output("losetup", ["--find", "--show", file])).trim();
      onTestFinished(async () => void (await output("losetup", ["--detach", lv.path])));
    }
    lvs.set(name, Object.assign(lv, { sizeBytes }));
    return {};
  }
  const freeBytes = BigInt(1024 * MIB);
  const space = { defaultFreeBytes: freeBytes, classes: [{ deviceClass: "ssd", freeBytes, pool }] };
  const services = [
    implement(LVService, { createLV: resizeLV, resizeLV }),
    implement(VGService, {
      getLVList: () => ({ volumes: [...lvs.values()] }),
      async *watch() {
        yield space;
      },
    }),
  ];
  const listener = await listen(socket, services, createLogger("silent"));
  onTestFinished(() => listener.close());
  return {
    lvs,
    resizeLV,
    start: (options = {}) => open({ kind: "lvmd", socket, stateDirectory: folder, ...options }).manager,
    /** One letter for each MiB: its first byte, or a dot for zeros throughout. */
    async contentOf(n) {
      const bytes = await readFile(lvs.get(id(n)).path);
      const parts = Array.from({ length: bytes.length / MIB }, (_, at) => bytes.subarray(at * MIB, (at + 1) * MIB));
      return parts.map((part) => (part.equals(Buffer.alloc(MIB)) ? "." : part.latin1Slice(0, 1))).join("");
    },
    async write(n, text) {
      const device = await openFile(lvs.get(id(n)).path, "r+");
      await device.write(text).finally(() => device.close());
    },
  };
}

/** A manager whose erasing fails, which leaves what a kill would. */
async function interrupted(lvmd) {
  const tools = await scratch();
  await writeFile(join(tools, "blkdiscard"), "#!/bin/sh\nexit 1\n", { mode: 0o755 });
  return lvmd.start({ environment: { PATH: tools } });
}

test("zea lvmd tells Zea's node of an erase under way, and keeps TopoLVM's waiting until it is done", async () => {
  const [socket, log, asked] = [join(await scratch(), "lvmd.sock"), createLogger("silent"), []];
  const manager = {
    onChange() {},
    refresh() {},
    status: () => ({ classes: [{ name: "ssd", isDefault: true, readable: true, volumes: [], ...NO_SPACE }] }),
    async create({ id, isFilesystem }) {
      if (asked.push(isFilesystem) < 3) throw StillErasing.at(asked.length, 4);
      return { id, sizeBytes: MIB, lv: { isActive: true } };
    },
  };
  const listener = await listen(socket, lvmdServices(manager, log), log);
  onTestFinished(() => listener.close());
  const zeas = open({ kind: "lvmd", socket, stateDirectory: await scratch() }).manager;
  const error = await zeas.create(block(1, 1)).catch((thrown) => thrown);
  expect([error instanceof StillErasing, error.message]).toEqual([true, StillErasing.at(1, 4).message]);

  const topolvms = dial(socket, LVService);
  onTestFinished(topolvms.close);
  expect((await topolvms.createLV({ name: id(1), sizeBytes: BigInt(MIB) })).volume.name).toBe(id(1));
  expect(asked).toEqual([false, undefined, undefined]);
});

describe.skipIf(lvmLacks)(needingRoot("through an lvmd that erases nothing"), () => {
  test("a new block volume is erased, but not one for a file system or one that is adopted", async () => {
    const lvmd = await topolvm();
    await lvmd.resizeLV({ name: id(3), sizeBytes: BigInt(2 * MIB) });
    const manager = lvmd.start();
    for (const wanted of [block(1, 2), volume(2, 2), block(3, 4)]) await manager.create(wanted);
    await lvmd.write(1, "mine");
    await lvmd.start().create(block(1, 2));
    expect(await Promise.all([1, 2, 3].map(lvmd.contentOf))).toEqual(["m.", "xx", "xx.."]);
  });

  test("an interrupted erase gives out no device, and the next process finishes it", async () => {
    const lvmd = await topolvm();
    await expect((await interrupted(lvmd)).create(block(1, 2))).rejects.toThrow("blkdiscard");
    const manager = lvmd.start();
    await expect(manager.device(id(1))).rejects.toBeInstanceOf(StillErasing);
    await manager.create(block(1, 2));
    await lvmd.write(1, "mine");

    await expect((await interrupted(lvmd)).grow(id(1), 4 * MIB)).rejects.toThrow("blkdiscard");
    const next = lvmd.start();
    expect(await next.find(id(1))).toMatchObject({ unfinished: true });
    expect((await next.grow(id(1), 4 * MIB, { keptBytes: 2 * MIB })).unfinished).toBeUndefined();
    expect([await next.device(id(1)), await lvmd.contentOf(1)]).toEqual([lvmd.lvs.get(id(1)).path, "m..."]);
  });

  test("what was handed out since an erase was interrupted is never erased", async () => {
    const lvmd = await topolvm();
    await expect((await interrupted(lvmd)).create(block(1, 2))).rejects.toThrow("blkdiscard");
    await lvmd.write(1, "mine");
    await lvmd.start().grow(id(1), 3 * MIB, { keptBytes: 2 * MIB });
    expect(await lvmd.contentOf(1)).toBe("mx.");
  });

  test("a volume that is open grows only if it holds a file system", async () => {
    const lvmd = await topolvm({ attr: "-wi-ao----" });
    const manager = lvmd.start();
    await manager.create(volume(1, 1));
    await expect(manager.grow(id(1), 2 * MIB)).rejects.toThrow("stop the pod");
    expect((await manager.grow(id(1), 3 * MIB, FILESYSTEM)).sizeBytes).toBe(3 * MIB);
  });

  test("a thin pool without zeroing gets no block volume", async () => {
    const pool = { availableBytes: BigInt(1024 * MIB) };
    const unzeroed = (await topolvm({ pool, attr: "Vwi-a-t---" })).start();
    await expect(unzeroed.create(block(1, 1))).rejects.toThrow("lvchange --zero y");
    await unzeroed.create(volume(2, 1));
    const zeroed = (await topolvm({ pool, attr: "Vwi-a-tz--" })).start();
    expect(await zeroed.create(block(1, 1))).toMatchObject({ id: id(1) });
  });
});
