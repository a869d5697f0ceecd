import { spawn } from "node:child_process";
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import * as fs from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setImmediate } from "node:timers/promises";
import { expect, onTestFinished, test } from "vitest";
import { openChannel } from "../../src/protect/mover/channel.ts";

async function cat(content) {
  const folder = fs.mkdtempSync(join(tmpdir(), "zea-channel-"));
  onTestFinished(() => fs.rmSync(folder, { recursive: true }));
  const { inlet, chunks } = await openChannel(folder);
  expect(fs.readdirSync(folder)).toEqual([]);
  fs.writeFileSync(join(folder, "file"), content);
  const child = spawn("cat", [join(folder, "file")], { stdio: ["ignore", inlet, "ignore"] });
  inlet.destroy();
  return { chunks, closed: once(child, "close") };
}

test.for([0, 1, 5 * 2 ** 20 + 1])("%i bytes arrive whole, however long the reader keeps each chunk", async (length) => {
  const content = randomBytes(length);
  const { chunks, closed } = await cat(content);
  // With the end already waiting behind the data.
  if (length < 100) await closed;
  const copies = [];
  for await (const chunk of chunks) {
    for (let turns = 0; turns < 5; turns++) await setImmediate();
    copies.push(Buffer.from(chunk));
  }
  expect(Buffer.concat(copies).equals(content)).toBe(true);
});

test("a reader that gives up ends the program", async () => {
  const { chunks, closed } = await cat(Buffer.alloc(32 * 2 ** 20));
  for await (const _ of chunks) break;
  expect(await closed).not.toEqual([0, null]);
});
