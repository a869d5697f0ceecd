/** Both ends of a transfer over TLS on loopback, with disks in memory; and the kernel's write log of a loop device. */

import { spawnSync } from "node:child_process";
import { randomBytes, randomUUID } from "node:crypto";
import { mkdtempSync, rmSync, truncateSync, writeFileSync } from "node:fs";
import { connect, createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import fc from "fast-check";
import { afterAll, beforeAll, describe, expect, test, vi } from "vitest";
import { deviceNumber } from "../../../src/local/mount-table.ts";
import { Disk, digestOf, Layout } from "../../../src/local/move/node/disk.ts";
import { Link, newIdentity, OP, Port } from "../../../src/local/move/node/link.ts";
import { conclude, EVERYTHING, receive, Sender } from "../../../src/local/move/node/transfer.ts";
import { Tracing, WrittenChunks } from "../../../src/local/move/node/write-log.ts";
import { output, run } from "../../../src/runtime/subprocess.ts";
import { listen } from "../../../src/sandbox/loopback.ts";
import { detachLoopsUnder, reapOnDeath } from "../../../src/sandbox/reaper.ts";
import { systemPath } from "../../support/needs.mjs";
import { describeRoot, needs } from "../../support/root.ts";

const host = "127.0.0.1";
const { signal } = new AbortController();
const layout = new Layout(3 * 2 ** 20 + 4096);
const CHUNK = layout.chunkBytes;
const [oldNode, newNode, stranger] = await Promise.all([newIdentity(), newIdentity(), newIdentity()]);
const selected = (selection, { chunks } = layout) => Array.from({ length: chunks }, (_, n) => n).filter(selection);

function diskOf(content: Buffer) {
  const disk = {
    layout,
    content,
    written: 0,
    read: async (run, batch) =>
      batch.subarray(0, content.copy(batch, 0, run.first * CHUNK, run.first * CHUNK + layout.bytesIn(run))),
    async write(run, batch) {
      disk.written += batch.copy(content, run.first * CHUNK, 0, layout.bytesIn(run));
    },
    flush: async () => {},
  };
  return disk;
}

/** Gives the digest that the new node sealed, if any. */
async function transfer(target, use, { shown = oldNode, expected = newNode, through = async (port) => port } = {}) {
  let received: Promise<string | undefined> | undefined;
  const admit = (socket) => {
    received = receive(socket, { disk: target, onHello() {}, beforeWrite() {} });
    received.then(
      () => conclude(socket),
      (error) => conclude(socket, error),
    );
  };
  const guest = { certificate: () => oldNode.fingerprint, admit };
  await new Port({ host, port: 0 }).whileOpen("move", newNode, guest, async (port) => {
    const peer = { host, port: await through(port), certificate: expected.fingerprint, move: "move" };
    const link = await Link.open(peer, shown, layout.batchBytes);
    await use(link).finally(() => link.close());
  });
  return received?.catch(() => undefined);
}

const copying =
  (source, between = () => {}, selection = EVERYTHING) =>
  async (link) => {
    const sender = new Sender(source, link);
    await sender.pass(EVERYTHING, () => {}, signal);
    between();
    await sender.pass(selection, () => {}, signal);
    await sender.seal();
  };

describe("a transfer", () => {
  test("makes any copy equal, and sends only the chunks that differ", async () => {
    const chunks = fc.uniqueArray(fc.nat({ max: layout.chunks - 1 }));
    const property = fc.asyncProperty(chunks, chunks, async (stale, changed) => {
      const source = diskOf(randomBytes(layout.sizeBytes));
      const target = diskOf(Buffer.from(source.content));
      const flip = ({ content }, some) => {
        for (const chunk of some) content[chunk * CHUNK + 100] ^= 1;
      };
      flip(target, stale);
      const sealed = await transfer(
        target,
        copying(
          source,
          () => flip(source, changed),
          (chunk) => changed.includes(chunk),
        ),
      );
      expect(target.content.equals(source.content)).toBe(true);
      expect(sealed).toBe(digestOf(layout.hashesOf(source.content)));
      expect(target.written).toBe(
        [...stale, ...changed].reduce((sum, first) => sum + layout.bytesIn({ first, count: 1 }), 0),
      );
    });
    await fc.assert(property, { seed: 17, numRuns: 8 });
  });

  test("a second look at both volumes finds a change that no pass was told of, and a copy that has decayed", async () => {
    const [source, target] = [diskOf(randomBytes(layout.sizeBytes)), diskOf(Buffer.alloc(layout.sizeBytes))];
    await transfer(target, async (link) => {
      const sender = new Sender(source, link);
      await sender.pass(EVERYTHING, () => {}, signal);
      source.content[5 * CHUNK] ^= 1;
      expect(selected((await sender.verify(() => {}, signal)).sent)).toEqual([5]);
      expect(target.content.equals(source.content)).toBe(true);
      target.content[7 * CHUNK] ^= 1;
      await expect(sender.verify(() => {}, signal)).rejects.toThrow("has changed by itself");
    });
  });

  test("what a pass that is cut short leaves out, the next one sends, and there is no seal before that", async () => {
    const [source, target] = [diskOf(randomBytes(layout.sizeBytes)), diskOf(Buffer.alloc(layout.sizeBytes))];
    const sealed = await transfer(target, async (link) => {
      const sender = new Sender(source, link);
      await sender.pass(EVERYTHING, () => {}, signal);
      randomBytes(layout.sizeBytes).copy(source.content);
      const [cut, { read }] = [new AbortController(), source];
      source.read = (run, batch) => {
        cut.abort();
        return read(run, batch);
      };
      const { sentBytes } = await sender.pass(EVERYTHING, () => {}, signal, cut.signal);
      expect(sentBytes).toBe(layout.batchBytes);
      await expect(sender.seal()).rejects.toThrow("cut short");
      const rest = await sender.pass(
        () => false,
        () => {},
        signal,
      );
      expect(rest.readBytes).toBe(layout.sizeBytes - sentBytes);
      await sender.seal();
    });
    expect([sealed, target.content.equals(source.content)]).toEqual([digestOf(layout.hashesOf(source.content)), true]);
  });

  test("a flush that fails beside the writes prevents the seal, though later ones succeed", async () => {
    const [source, target] = [diskOf(Buffer.alloc(layout.sizeBytes)), diskOf(Buffer.alloc(layout.sizeBytes))];
    target.flush = vi.fn(async () => {}).mockRejectedValueOnce(new Error("EIO"));
    await transfer(target, async (link) => {
      const sender = new Sender(source, link);
      for (let value = 1; target.flush.mock.calls.length === 0; value++) {
        source.content.fill(value);
        await sender.pass(EVERYTHING, () => {}, signal);
      }
      await expect(sender.seal()).rejects.toThrow("EIO");
    });
  });

  test("shows none of the data on the wire", async () => {
    const source = diskOf(Buffer.alloc(layout.sizeBytes, "a secret "));
    const seen = [];
    let relay;
    const through = (port) => {
      relay = createServer((near) => {
        const far = connect(port, host).on("error", () => {});
        near.on("error", () => {}).on("data", (data) => seen.push(data));
        near.pipe(far).pipe(near);
      });
      return listen(relay);
    };
    await transfer(diskOf(Buffer.alloc(layout.sizeBytes)), copying(source), { through });
    relay.close();
    const wire = Buffer.concat(seen);
    expect([wire.length > layout.sizeBytes, wire.includes("a secret")]).toEqual([true, false]);
  });

  test.each([
    ["the old node has another certificate", { shown: stranger }, /connection/],
    ["the new node has", { expected: stranger }, /another certificate/],
  ])("writes nothing if %s", async (_, options, error) => {
    const target = diskOf(Buffer.alloc(layout.sizeBytes));
    await expect(transfer(target, copying(diskOf(randomBytes(layout.sizeBytes))), options)).rejects.toThrow(error);
    expect(target.written).toBe(0);
  });

  test.each([
    ["drops writes", async () => {}, "reads back other bytes"],
    ["is full", () => Promise.reject(new Error("no space left")), "the new node says: no space left"],
  ])("fails if the new disk %s", async (_, write, error) => {
    const target = { ...diskOf(Buffer.alloc(layout.sizeBytes)), write };
    await expect(transfer(target, copying(diskOf(randomBytes(layout.sizeBytes))))).rejects.toThrow(error);
  });

  test.each([
    [OP.seal, [], Buffer.from("another digest"), "the copy differs"],
    [OP.write, [layout.chunks], Buffer.alloc(CHUNK), "no batch of this volume"],
    [OP.write, [2, 1], Buffer.alloc(2 * CHUNK), "no batch of this volume"],
    [OP.write, [0], Buffer.alloc(100), "incomplete"],
  ])("refuses request %i for the chunks %j", async (op, chunks, payload, error) => {
    const target = diskOf(Buffer.alloc(layout.sizeBytes));
    await expect(transfer(target, (link) => link.ask(op, chunks, payload))).rejects.toThrow(error);
    expect(target.written).toBe(0);
  });
});

test("the trace names each chunk that a write touches, wherever its text is cut", () => {
  const write = fc.record({
    start: fc.nat({ max: 5_000 }),
    sectors: fc.integer({ min: 1, max: 200 }),
    kind: fc.constantFrom("W", "FWS", "D", "N"),
  });
  const property = fc.property(fc.array(write), fc.nat(), (writes, cut) => {
    const text = writes
      .map(
        ({ start, sectors, kind }) =>
          `  a b-12 [001] ..... 7.5: block_bio_queue: 7,0 ${kind} ${start} + ${sectors} [a b]\n`,
      )
      .join("");
    const chunks = new WrittenChunks(layout);
    for (const piece of [text.slice(0, cut % (text.length + 1)), text.slice(cut % (text.length + 1))])
      chunks.read(piece);
    const touched = selected((n) =>
      writes.some(({ start, sectors }) => start * 512 < (n + 1) * CHUNK && (start + sectors) * 512 > n * CHUNK),
    );
    const next = () => selected(chunks.take(undefined, "next"));
    expect([next(), next(), selected(chunks.ever)]).toEqual([touched, [], touched]);
  });
  fc.assert(property, { seed: 17 });
});

describe("what a pass has to read", () => {
  const small = new Layout(4 * CHUNK);
  const SECTORS = CHUNK / 512;

  /** A write is traced, and is counted when it lands. Until then the device may look idle. */
  function simulate() {
    const chunks = new WrittenChunks(small);
    const [volume, copy, onTheirWay] = [[0, 0, 0, 0], [0, 0, 0, 0], []];
    let counted = 1000;
    const device = {
      volume,
      copy,
      write(chunk, isTraced = true) {
        if (isTraced) chunks.read(`a-1 [0] 7.5: block_bio_queue: 7,0 W ${chunk * SECTORS} + ${SECTORS} [a]\n`);
        onTheirWay.push(chunk);
      },
      land(count = onTheirWay.length) {
        for (const chunk of onTheirWay.splice(0, count)) {
          volume[chunk]++;
          counted += SECTORS;
        }
      },
      pass(which = "next", looksIdle = true) {
        const read = selected(chunks.take(looksIdle ? counted : undefined, which), small);
        for (const chunk of read) copy[chunk] = volume[chunk];
        return read;
      },
    };
    return device;
  }
  const chunk = fc.nat({ max: 3 });
  const history = fc.array(
    fc.oneof(
      chunk.map((n) => (device) => device.write(n)),
      fc.nat({ max: 3 }).map((count) => (device) => device.land(count)),
      fc.boolean().map((looksIdle) => (device) => device.pass("next", looksIdle)),
    ),
    { maxLength: 30, size: "max" },
  );
  function expectEqualAfter(device, steps) {
    try {
      for (const step of steps) step(device);
      device.land();
      device.pass("last");
    } catch (error) {
      // The stop then reads everything.
      expect(error.message).toContain("counts more writes");
      fc.pre(false);
    }
    expect(device.copy).toEqual(device.volume);
  }

  test("the copy ends up equal, however late the writes land", () => {
    const property = fc.property(history, (steps) => expectEqualAfter(simulate(), steps));
    fc.assert(property, { seed: 17, numRuns: 3_000 });
  });

  test("and though one of them escapes the trace", () => {
    const property = fc.property(history, chunk, history, (before, escaped, after) => {
      const device = simulate();
      device.pass();
      expectEqualAfter(device, [...before, () => device.write(escaped, false), ...after]);
    });
    fc.assert(property, { seed: 17, numRuns: 3_000 });
  });

  test("the last pass reads only what was written since the device was last seen idle", () => {
    const device = simulate();
    const passAfter = (written, which) => {
      device.write(written);
      device.land();
      return device.pass(which);
    };
    expect([passAfter(0), passAfter(1), passAfter(2), passAfter(3, "last")]).toEqual([[0, 1, 2, 3], [1], [2], [3]]);
  });
});

describeRoot("the kernel's write log", needs.mounts, () => {
  const env = { PATH: systemPath };
  const big = new Layout(2 ** 26);
  let folder, device, spare;
  const startLog = async () =>
    new Tracing((file, args) => run(file, args, { env }), join(folder, "tracefs")).start(
      randomUUID(),
      await deviceNumber(device),
      big,
    );
  beforeAll(async () => {
    folder = mkdtempSync(join(tmpdir(), "zea-trace-"));
    spare = reapOnDeath({ loopsUnder: folder });
    writeFileSync(join(folder, "disk"), "");
    truncateSync(join(folder, "disk"), big.sizeBytes);
    device = (await output("losetup", ["--find", "--show", join(folder, "disk")], { env })).trim();
  });
  afterAll(async () => {
    await detachLoopsUnder(folder);
    rmSync(folder, { recursive: true });
    spare();
  });

  test("has writes, discards and zeroing, and no reads", async () => {
    const log = await startLog();
    await log.take("next");
    const disk = await Disk.open(device, big, "write");
    await disk.read({ first: 1, count: 1 }, big.newBatch());
    await disk.write({ first: 3, count: 2 }, big.newBatch());
    await disk.close();
    await output("blkdiscard", [`--offset=${10 * CHUNK}`, `--length=${CHUNK}`, device], { env });
    await output("blkdiscard", ["--zeroout", `--offset=${20 * CHUNK}`, `--length=${CHUNK}`, device], { env });
    expect(selected(await log.take("last").finally(log.close), big)).toEqual([3, 4, 10, 20]);
  });

  test("says so when writes came faster than it read them", async () => {
    const log = await startLog();
    // Nothing reads the trace while this process is blocked. One processor has one buffer.
    spawnSync(
      "taskset",
      ["--cpu-list", "0", "dd", "if=/dev/zero", `of=${device}`, "bs=512", "count=25000", "oflag=direct"],
      { env },
    );
    await expect(log.take("last").finally(log.close)).rejects.toThrow("lost writes");
  });
});
