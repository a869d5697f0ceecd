import { spawnSync } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { beforeEach, expect, onTestFinished, test } from "vitest";
import { dial } from "../../src/csi/client.ts";
import { Identity, Node } from "../../src/csi/csi.generated.ts";
import { identityService } from "../../src/csi/identity.ts";
import { implement, listen, socketAnswers } from "../../src/csi/server.ts";
import { Status } from "../../src/csi/status.ts";
import { StorageError } from "../../src/local/errors.ts";
import { createLogger } from "../../src/runtime/log.ts";

const log = createLogger("silent");
const identity = identityService("topolvm.io", () => true);
let socket;
beforeEach(() => {
  const directory = mkdtempSync(join(tmpdir(), "zea-csi-"));
  socket = join(directory, "a b%20.sock");
  return () => rmSync(directory, { recursive: true });
});

async function serve(service, implementation) {
  const listener = await listen(socket, [implementation], log);
  const client = dial(socket, service);
  onTestFinished(() => {
    client.close();
    return listener.close();
  });
  return { listener, client };
}

test("the socket of a killed process is replaced", async () => {
  const script = 'require("net").createServer().listen(process.argv[1], () => process.kill(process.pid, 9))';
  spawnSync(process.execPath, ["-e", script, socket]);
  expect([existsSync(socket), await socketAnswers(socket)]).toEqual([true, false]);
  const { client } = await serve(Identity, identity);
  expect(await client.getPluginInfo({})).toMatchObject({ name: "topolvm.io" });
  expect(await client.probe({})).toMatchObject({ ready: true });
});

test("a live socket, another kind of file and too long a path are refused", async () => {
  const { listener } = await serve(Identity, identity);
  await expect(listen(socket, [], log)).rejects.toThrow("another process serves");
  await listener.close();
  writeFileSync(socket, "mine");
  await expect(listen(socket, [], log)).rejects.toThrow("is not a socket");
  expect(readFileSync(socket, "utf8")).toBe("mine");
  await expect(listen(socket + "x".repeat(100), [], log)).rejects.toThrow("longer than 107 bytes");
});

test("closing leaves a successor's socket alone", async () => {
  const { listener: first } = await serve(Identity, identity);
  rmSync(socket);
  const { listener: second } = await serve(Identity, identity);
  await first.close();
  expect([await first.intact(), await second.intact(), await socketAnswers(socket)]).toEqual([false, true, true]);
});

test.each([
  [new StorageError(8, "no room in “ssd”,\n100% full"), Status.resourceExhausted],
  [Object.assign(new Error("no such file"), { code: "ENOENT" }), Status.internal],
  [Object.assign(new Error("not a success"), { code: 0 }), Status.internal],
  [Object.assign(new Error("an HTTP status"), { code: 404 }), Status.internal],
])("%s reaches the caller with code %d", async (error, code) => {
  const { client } = await serve(Node, implement(Node, { nodeGetInfo: () => Promise.reject(error) }));
  await expect(client.nodeGetInfo({})).rejects.toMatchObject({ code, message: error.message });
  await expect(client.nodeGetCapabilities({})).rejects.toMatchObject({ code: Status.unimplemented });
});

test("a handler learns that its caller gave up", async () => {
  const caller = new AbortController();
  let told;
  const nodeGetInfo = (_, signal) => {
    told = once(signal, "abort");
    caller.abort();
    return told.then(() => ({}));
  };
  const { client } = await serve(Node, implement(Node, { nodeGetInfo }));
  await expect(client.nodeGetInfo({}, { signal: caller.signal })).rejects.toMatchObject({ code: Status.cancelled });
  expect(await told).toHaveLength(1);
});

test("a stream delivers its messages, and then its error or the server's closing", async () => {
  const method = { ...Node.method.nodeGetVolumeStats, methodKind: "server_streaming" };
  const service = { ...Node, methods: [method] };
  async function* nodeGetVolumeStats({ volumeId }, signal) {
    yield { usage: [{ total: 2n ** 60n }] };
    if (volumeId) throw new StorageError(5, "gone");
    if (!signal.aborted) await once(signal, "abort");
  }
  const { client, listener } = await serve(service, implement(service, { nodeGetVolumeStats }));
  const totals = [];
  const read = async (volumeId, then) => {
    for await (const { usage } of client.nodeGetVolumeStats({ volumeId })) totals.push(usage[0].total) && then?.();
  };
  await expect(read("failing")).rejects.toMatchObject({ code: 5, message: "gone" });
  totals.length = 0;
  await read("", () => void listener.close());
  expect(totals).toEqual([2n ** 60n]);
});
