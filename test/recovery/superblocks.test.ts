// The last 4 KiB of two replicas under DRBD 9.3.3, as `od` printed them. One was cut off, and then all power was cut.
import { readFileSync } from "node:fs";
import fc from "fast-check";
import { expect, test } from "vitest";
import { newestOf } from "../../src/decide/recovery/freshness.ts";
import { parseSuperblock } from "../../src/drbd/model/superblock.ts";

const bytesOf = (name) =>
  Buffer.from(
    readFileSync(new URL(`../fixtures/superblocks/${name}.od`, import.meta.url), "utf8").replace(/\s/g, ""),
    "hex",
  );

test("both real replicas call themselves up to date, and their generations tell which one is", () => {
  const disks = ["stale", "newest"].map((name) => ({ name, superblock: parseSuperblock(bytesOf(name)) }));
  const both = { state: "UpToDate", peerSlots: 7, hasUsualActivityLog: true, peerIds: { length: 2 } };
  expect(disks.map(({ superblock }) => superblock)).toMatchObject([both, both]);
  expect(newestOf(disks).map(({ name }) => name)).toEqual(["newest"]);
});

test("a damaged superblock is refused, or has a node ID and peers that DRBD could have", () => {
  const damage = fc.array(fc.tuple(fc.nat(1_400), fc.nat(255)), { maxLength: 40 });
  const property = fc.property(damage, (changes) => {
    const bytes = bytesOf("newest");
    for (const [at, value] of changes) bytes[at] = value;
    const { nodeId = 0, peerIds = [] } = parseSuperblock(bytes) ?? {};
    return nodeId < 32 && !peerIds.includes(nodeId);
  });
  fc.assert(property, { seed: 1 });
});
