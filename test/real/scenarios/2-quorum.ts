import { expect } from "vitest";
import { causesOf, conditionOf, drain, followAdvice, quietNode, record, volumeRow } from "../actions.ts";
import { drbdOn, recover } from "../health.ts";
import { until } from "../patience.ts";
import { scenario } from "../scenario.ts";

const NO_TIE_BREAKER = { "property.linstor.csi.linbit.com/DrbdOptions/auto-add-quorum-tiebreaker": "false" };

scenario("two replicas with majority quorum and no tie-breaker", async ({ bed, writer }) => {
  const db = await writer({ parameters: NO_TIE_BREAKER });
  const peer = (await db.replicas()).disks.find((node) => node !== db.node);
  const refusal = await drain(bed, peer, "--dry-run=server", "--timeout=10s");
  expect(refusal).toMatchObject({ code: 1, stderr: expect.stringContaining("quorum") });

  await bed.cut({ node: peer, only: "drbd" });
  await expect.poll(async () => (await volumeRow(bed, db.volume)).state).toBe("Unavailable");
  await record(bed, "two-replicas-cut-apart");
  expect(await bed.zea("status")).toMatchObject({ code: 2, stdout: expect.stringContaining("✗ volume") });
  expect(await causesOf(bed, db)).toContainEqual(expect.objectContaining({ blocking: true }));

  await recover(bed);
  await followAdvice(bed, db, "TooFewVoters");
  await expect.poll(() => drain(bed, peer, "--dry-run=server", "--timeout=10s")).toMatchObject({ code: 0 });
});

scenario("the only current copy dies, beside a stale one that says UpToDate", async ({ bed, writer }) => {
  const db = await writer({ on: await quietNode(bed) });
  const stale = (await db.replicas()).disks.find((node) => node !== db.node);
  await bed.cut({ node: stale, only: "drbd" });
  await until(async () => !(await drbdOn(bed, stale))[0].devices[0].quorum);
  await db.writes(20);
  await bed.powerOff(db.node);
  await until(async () => (await conditionOf(bed, db.node, "Available")).status === "False");
  await record(bed, "only-current-copy-dead");

  // Until its peers have noticed too, the node cannot be given up at all.
  const giveUp = () => bed.zea("node", "lost", db.node, "--yes");
  await expect.poll(giveUp).toMatchObject({ code: 2, stdout: expect.stringContaining("LOST") });
  expect((await volumeRow(bed, db.volume)).state).toBe("Unavailable");
  await recover(bed);
  await db.writes();
  await db.excuseMoves();
});
