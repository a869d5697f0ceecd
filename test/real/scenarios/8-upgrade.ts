import { expect } from "vitest";
import { patchCluster, taintsDuring } from "../actions.ts";
import { NAMESPACE } from "../attach.ts";
import { clusterOf, untilCalm } from "../health.ts";
import { scenario } from "../scenario.ts";
import { tagOf } from "../settings.ts";

scenario("an upgrade of LINSTOR", async ({ bed, writer, note, skip }) => {
  if (!bed.parts.newerLinstor) skip("needs ZEA_TEST_NEWER_LINSTOR");
  const tag = tagOf(bed.parts.newerLinstor);
  if ((await clusterOf(bed)).spec.imageSource.tag === tag) skip("this bed has been upgraded already");
  const db = await writer();
  const taints = await taintsDuring(bed, async () => {
    await patchCluster(bed, { imageSource: { tag } });
    await untilCalm(bed);
  });
  expect(taints).toEqual([]);
  expect((await clusterOf(bed)).status.version).toBe(tag.slice(1));
  const backups = ["secrets", `--namespace=${NAMESPACE}`, "--field-selector=type=piraeus.io/linstor-backup"];
  expect((await bed.get(...backups)).items).toHaveLength(1);
  note(`longest pause ${await db.pausedSeconds()} s`);
  await writer();
});
