import { expect } from "vitest";
import { patchCluster, record, taintsDuring, volumeRow } from "../actions.ts";
import { NAMESPACE } from "../attach.ts";
import { clusterOf, nodesOf, untilCalm } from "../health.ts";
import { scenario } from "../scenario.ts";
import { tagOf } from "../settings.ts";

scenario("an upgrade of LINSTOR", async ({ bed, writer, note, skip }) => {
  if (!bed.parts.newerLinstor) skip("needs ZEA_TEST_NEWER_LINSTOR");
  const tag = tagOf(bed.parts.newerLinstor);
  if ((await clusterOf(bed)).spec.imageSource.tag === tag) skip("this bed has been upgraded already");
  const db = await writer();
  const backups = ["secrets", `--namespace=${NAMESPACE}`, "--field-selector=type=piraeus.io/linstor-backup"];
  const before = (await bed.get(...backups)).items.length;
  const taints = await taintsDuring(bed, async () => {
    await patchCluster(bed, { imageSource: { tag } });
    await untilCalm(bed);
  });
  expect(taints).toEqual([]);
  expect((await clusterOf(bed)).status.version).toBe(tag.slice(1));
  for (const { spec } of await bed.podsOf("linstor-satellite")) expect(spec.containers[0].image).toContain(tag);
  expect((await bed.get(...backups)).items).toHaveLength(before + 1);
  note(`longest pause ${await db.pausedSeconds()} s`);
});

// From LINSTOR 1.34, such a pod attaches its volume as a client, without a vote.
scenario("a pod on a node that holds no part of its volume", async ({ bed, writer }) => {
  const [on] = await nodesOf(bed);
  const single = await writer({ on, parameters: { "linstor.csi.linbit.com/placementCount": "1" } });
  await bed.kubectl("cordon", on);
  await bed.kubectl("delete", "pod", `${single.name}-0`);
  await single.moves();
  await record(bed, "client");
  expect(await volumeRow(bed, single.volume)).toMatchObject({ state: "Healthy" });
});
