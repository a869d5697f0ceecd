/** Why a trial's object is stuck: in the words of `zea why` where that knows, and else in Kubernetes' own. */

import type { Source } from "../../../cluster/connection.ts";
import { SNAPSHOTS, type VolumeSnapshot } from "../../../cluster/kinds.ts";
import { StateReader } from "../../../cluster/reader.ts";
import { compareText, type Named } from "../../../kube/model/object.ts";
import { shellWord } from "../../../runtime/model/words.ts";
import { explain } from "../../why/explain.ts";
import { gather } from "../../why/gather.ts";
import { runOf } from "./objects.ts";

export type Explanation = { reason?: string | undefined; message: string; remedy?: string | undefined };

/** Undefined if no cause is found, or if the diagnosis itself fails. The step's own failure is reported anyway. */
export function whyStuck(source: Source, object: Named): Promise<Explanation | undefined> {
  return ask(source, object).catch(() => undefined);
}

async function ask(source: Source, object: Named): Promise<Explanation | undefined> {
  const { kind, metadata } = object;
  const { name, namespace } = metadata;
  if (kind === "Pod" || kind === "PersistentVolumeClaim") {
    const [first] = explain(await gather(source, { kind, name, namespace })).causes;
    if (first) {
      // The trial's own objects are gone by the time that anyone reads this.
      const lasting = first.steps.filter(
        ({ run, warning }) => !warning && !run.some((word) => runOf({ name: word, namespace })),
      );
      const commands = lasting.map(({ run }) => `\`${run.map(shellWord).join(" ")}\``);
      return { reason: first.reason, message: first.message, remedy: [first.remedy, ...commands].join(" ") };
    }
  }
  if (kind === SNAPSHOTS.kind) {
    const snapshot = await source.client.get(SNAPSHOTS, { name, namespace });
    if (snapshot && !snapshot.status?.readyToUse) return whyNotReady(snapshot);
  }
  const fieldSelector = `involvedObject.uid=${metadata.uid},type=Warning`;
  const events = await new StateReader(source).list("events", { namespace: namespace ?? "default", fieldSelector });
  const last = events.sort((a, b) => compareText(a.lastTimestamp ?? "", b.lastTimestamp ?? "")).at(-1);
  return last?.message ? { reason: last.reason, message: last.message } : undefined;
}

function whyNotReady({ status }: VolumeSnapshot): Explanation {
  const reason = "SnapshotNotReady";
  if (status?.error?.message) return { reason, message: status.error.message };
  return status?.boundVolumeSnapshotContentName
    ? { reason, message: "The driver has not finished it.", remedy: "Check that its controller runs csi-snapshotter." }
    : { reason, message: "No snapshot controller has taken it up.", remedy: "Install one: the CRDs alone do nothing." };
}
