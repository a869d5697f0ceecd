import { expect } from "vitest";
import { causesOf, record } from "../actions.ts";
import { drbdOn } from "../health.ts";
import { until } from "../patience.ts";
import { scenario } from "../scenario.ts";

const OPTIONS = "property.linstor.csi.linbit.com/DrbdOptions";
/** Beside a writer, DRBD would otherwise slow down to 250 KiB/s. */
const BRISK = { [`${OPTIONS}/PeerDevice/c-min-rate`]: "0" };
const NO_QUORUM = { [`${OPTIONS}/Resource/quorum`]: "off", [`${OPTIONS}/auto-add-quorum-tiebreaker`]: "false" };
/** One block, 27 MiB into the volume. */
const SCRIBBLE = "if=/dev/urandom bs=4k seek=7000 count=1 oflag=direct conv=notrunc status=none";

scenario("a split brain is made and resolved", async ({ bed, writer }) => {
  const db = await writer({ parameters: { ...BRISK, ...NO_QUORUM } });
  const other = (await db.replicas()).disks.find((node) => node !== db.node);
  const demotion = async () =>
    (await bed.linstorGet(`/v1/resource-definitions/${db.volume}`)).props[
      "DrbdOptions/Resource/on-suspended-primary-outdated"
    ];
  await until(async () => (await demotion()) === "disconnect");
  await bed.cut({ node: other, only: "drbd" });
  await until(async () => (await drbdOn(bed, other))[0].connections[0]["connection-state"] === "Connecting");
  await db.writes();
  const device = `/dev/drbd${(await drbdOn(bed, other))[0].devices[0].minor}`;
  await bed.onNode(other, "drbdsetup", "primary", db.volume, "--force");
  await bed.onNode(other, "dd", `of=${device}`, ...SCRIBBLE.split(" "));
  await until(() => bed.onNode(other, "drbdsetup", "secondary", db.volume).then(() => true));
  await bed.heal();
  // Before Zea has noticed.
  await until(async () => (await drbdOn(bed, other))[0].connections[0]["connection-state"] === "StandAlone");
  await bed.linstor("snapshot", "create", db.volume, "by-hand");
  await db.writes(20);
  await bed.linstor("snapshot", "delete", db.volume, "by-hand");
  await until(async () => (await causesOf(bed, db)).some(({ reason }) => reason === "SplitBrain"));
  await record(bed, "split-brain");

  const resolve = (node) =>
    bed.zea("volumes", "resolve", `default/${db.name}`, "--keep", node, "--yes", "--timeout=5m");
  expect(await resolve(other)).toMatchObject({ code: 1, stderr: expect.stringContaining("in use") });
  expect(await resolve(db.node)).toMatchObject({ code: 0 });
  expect(await bed.linstorGet("/v1/view/snapshots")).toEqual([]);
  const names = await bed.onNode(other, "lvs", "--noheadings", "--options=lv_full_name");
  await bed.onNode(other, "lvremove", "--yes", names.match(`\\S+/${db.volume}_00000_split-brain-\\w+`)[0]);
});

scenario("a block that was changed under DRBD is found and mended", async ({ bed, writer }) => {
  const db = await writer({ parameters: BRISK });
  const other = (await db.replicas()).disks.find((node) => node !== db.node);
  const verify = (...flags) => bed.zea("volumes", "verify", `default/${db.name}`, "--yes", "--timeout=5m", ...flags);
  expect(await verify()).toMatchObject({ code: 0 });
  await bed.onNode(other, "sh", "-c", `dd of="$(ls /dev/*/"$1"_00000)" ${SCRIBBLE}`, "scribble", db.volume);
  expect(await verify()).toMatchObject({ code: 2, stderr: expect.stringContaining("differ in") });
  expect(await causesOf(bed, db)).toContainEqual(expect.objectContaining({ reason: "ReplicasDiffer" }));
  expect(await verify("--repair-from", db.node)).toMatchObject({
    code: 0,
    stdout: expect.stringContaining("identical"),
  });
});
