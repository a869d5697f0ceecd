/** Puts each volume's record on its LogicalVolume. The node copies it to the disk, and so needs to watch no claims. */

import { isCopyOpen, moveRecordOf } from "../../api/local-move.ts";
import { homeOf } from "../../api/local-names.ts";
import { isReclaimed, VOLUME_ANNOTATION, volumeIdOf } from "../../api/logical-volume.ts";
import { recordFor } from "../../api/volume-record.ts";
import { decodeRecord, encodeRecord, isSameRecord } from "../../cluster/records.ts";
import { hasStatus } from "../../kube/errors.ts";
import { type Next, WorkQueue } from "../../kube/queue.ts";
import { messageOf } from "../../runtime/errors.ts";
import type { Context } from "./context.ts";
import { cachedVolumeOf } from "./lookup.ts";
import type { Pv } from "./objects.ts";
import { provisionalClaimOf, type StoredVolume } from "./volumes.ts";

/** The annotation to write, unless the volume has it already or is to have none from this PersistentVolume. */
export function newRecord({ claims }: Context, pv: Pv, volume: StoredVolume): Record<string, string> | undefined {
  const { name = "", namespace } = pv.spec?.claimRef ?? {};
  const record = recordFor(pv, claims.get(name, namespace));
  if (!record || isReclaimed(volume) || volume.spec.nodeName !== (homeOf(pv) ?? volume.spec.nodeName)) return undefined;
  // The claim may yet go back to the old volume of a move.
  const move = moveRecordOf(volume);
  if (move && !isCopyOpen(move.phase)) return undefined;
  if (isSameRecord(decodeRecord(volume.metadata.annotations?.[VOLUME_ANNOTATION.record]), record)) return undefined;
  return { [VOLUME_ANNOTATION.record]: encodeRecord(record) };
}

export function runRecords(context: Context, signal: AbortSignal): Promise<void> {
  const { client, claims, pvs, volumes, log } = context;
  /** By claim's UID. The cache of claims does not say which volume a bound one has. */
  const boundTo = new Map<string, string>();

  async function reconcile(name: string): Promise<Next> {
    const pv = pvs.get(name);
    const claimUid = pv?.spec?.claimRef?.uid;
    if (!pv || !claimUid) return "onChange";
    boundTo.set(claimUid, name);
    const volume = cachedVolumeOf(context, pv);
    // A new volume gets its record in the write that settles it.
    const annotations = volume && !provisionalClaimOf(volume) && newRecord(context, pv, volume);
    if (!annotations) return "onChange";
    const metadata = { uid: volume.metadata.uid, annotations };
    const { objects } = volumes;
    objects.note(await client.patch(objects.resource, volume.metadata, "merge", { metadata }, { signal }));
    return "onChange";
  }

  const queue = new WorkQueue({
    // Few, so that a burst of claims gets its volumes first.
    concurrency: 2,
    work: reconcile,
    onError(volume, error) {
      if (!hasStatus(error, 404, 409)) log.warn({ volume, error: messageOf(error) }, "cannot write a volume's record");
    },
  });
  pvs.onChange((now, before) => {
    if (now?.spec) queue.add(now.metadata.name);
    const [was, is] = [before, now].map((pv) => pv?.spec?.claimRef?.uid);
    if (was && was !== is) boundTo.delete(was);
  });
  claims.onChange((now) => {
    const name = now && boundTo.get(now.metadata.uid);
    if (name) queue.add(name);
  });
  volumes.objects.onChange((now) => {
    for (const { metadata } of pvs.indexed((now && volumeIdOf(now)) ?? "")) queue.add(metadata.name);
  }, signal);
  for (const { spec, metadata } of pvs.list()) if (spec) queue.add(metadata.name, "routine");
  return queue.run(signal);
}
