import { spawn } from "node:child_process";
import { once } from "node:events";
import { stat } from "node:fs/promises";
import { join } from "node:path";
import { describe, expect, onTestFinished, test } from "vitest";
import { dial } from "../../../src/csi/client.ts";
import { socketAnswers } from "../../../src/csi/server.ts";
import { Status } from "../../../src/csi/status.ts";
import { LVService, VGService } from "../../../src/local/devices/socket/lvmd.generated.ts";
import { output } from "../../../src/runtime/subprocess.ts";
import { lvmLacks } from "../../support/lvm.ts";
import { program, zea } from "../../support/programs.ts";
import { configFile, FILESYSTEM, group, id, MIB, needingRoot, open, scratch, volume } from "./support.ts";

const ZEA = [process.execPath, program("lvmd")];
const TOPOLVM = process.env.ZEA_TEST_TOPOLVM_LVMD;

async function serve([file, ...args]: string[], settings: object) {
  const socket = join(await scratch(), "lvmd.sock");
  const config = await configFile({ "socket-name": socket, ...settings });
  const child = spawn(file, [...args, "--config", config, "--metrics-bind-address="], { stdio: "ignore" });
  const exited = once(child, "exit");
  const stop = async () => void (child.kill("SIGKILL") && (await exited));
  onTestFinished(stop);
  await expect.poll(() => socketAnswers(socket)).toBe(true);
  return { socket, config, stop, manager: open({ kind: "lvmd", socket, stateDirectory: await scratch() }).manager };
}

const thick = (name, vg, more = {}) => ({ name, "volume-group": vg.name, "spare-gb": 0, ...more });

for (const [title, command] of [
  ["zea lvmd", ZEA],
  [`TopoLVM's lvmd${TOPOLVM ? "" : " (needs ZEA_TEST_TOPOLVM_LVMD)"}`, TOPOLVM && [TOPOLVM]],
] as [string, string[]][]) {
  test.skipIf(lvmLacks || !command)(needingRoot(`a volume lives and dies through ${title}`), async () => {
    const vg = await group({ disksMib: [2048] });
    const classes = [thick("ssd", vg, { default: true, "spare-gb": 1 })];
    const { manager, stop } = await serve(command, { "device-classes": classes, "lvm-command-prefix": vg.prefix });
    for (const _ of [1, 2]) expect(await manager.create(volume(1, 9))).toMatchObject({ sizeBytes: 12 * MIB });
    expect((await manager.grow(id(1), 32 * MIB, FILESYSTEM)).sizeBytes).toBe(32 * MIB);
    expect(await vg.volumes()).toEqual({ [id(1)]: 32 * MIB });
    expect(manager.status().classes).toMatchObject([{ name: "ssd", isDefault: true, availableBytes: 992 * MIB }]);
    await manager.setRecord(id(1), "1.record");
    expect(manager.status().classes[0].volumes[0].record).toBe(command === ZEA ? "1.record" : undefined);
    await expect(manager.create(volume(2, 1000))).rejects.toMatchObject({ code: Status.resourceExhausted });
    const copy = manager.create(volume(2, 32, { source: { id: id(1), readOnly: true } }));
    await expect(copy).rejects.toMatchObject({ code: Status.unimplemented });

    await vg.configure({ visible: [] });
    expect(await manager.remove(id(1))).toBe(false);
    expect(manager.status().classes).toMatchObject([{ name: "ssd", readable: false }]);
    await vg.configure();
    expect([await manager.remove(id(1)), await manager.remove(id(1))]).toEqual([true, false]);
    expect(await vg.volumes()).toEqual({});

    await stop();
    expect((await manager.refresh()).problem).toContain("start lvmd");
  });
}

describe("zea lvmd", () => {
  test("stays up, alive and unready while LVM cannot be run, and never calls a volume gone", async () => {
    const settings = { "device-classes": [thick("ssd", { name: "vg0" })], "lvm-command-prefix": ["/no/such/lvm"] };
    const { socket, config, manager, stop } = await serve(ZEA, settings);
    expect((await stat(socket)).mode & 0o077).toBe(0);
    expect((await manager.refresh()).problem).toContain("check lvm-command-prefix");
    const client = dial(socket, LVService);
    const removal = client.removeLV({ name: id(1), deviceClass: "ssd" }).finally(client.close);
    await expect(removal).rejects.toMatchObject({ code: Status.failedPrecondition });
    const health = (...more) => zea(["lvmd", "health", "--config", config, ...more]);
    expect([(await health()).code, (await health("--ready")).code]).toEqual([0, 1]);
    await stop();
    expect(await health()).toMatchObject({ code: 1, stderr: expect.stringContaining("does not answer") });
  });

  test.skipIf(lvmLacks)(needingRoot("serves file classes, and tells a watcher of each change"), async () => {
    const files = async (name) => ({ name, type: "file", file: { directory: await scratch(), "size-gb": 1 } });
    const classes = [await files("other"), { ...(await files("files")), default: true }];
    const { manager, socket } = await serve(ZEA, { "device-classes": classes });
    onTestFinished(async () => void (await manager.remove(id(1))));
    const client = dial(socket, VGService);
    onTestFinished(client.close);
    const watch = client.watch({})[Symbol.asyncIterator]();
    expect((await watch.next()).value.defaultFreeBytes).toBe(BigInt(1024 * MIB));
    expect((await manager.create(volume(1, 8))).deviceClass).toBe("files");
    expect((await watch.next()).value.defaultFreeBytes).toBe(BigInt(1016 * MIB));
    expect(manager.status().classes.map(({ isDefault }) => isDefault)).toEqual([false, true]);
    expect(Number(await output("blockdev", ["--getsize64", await manager.device(id(1))]))).toBe(8 * MIB);
    expect((await manager.create(volume(2, 8, { source: { id: id(1), readOnly: true } }))).readOnly).toBe(true);
  });
});
