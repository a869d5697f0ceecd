/** What `zea volumes resolve` and `verify` share: looking at one volume, asking the operator, and following it. */
import { INTEGRITY_REQUEST, type IntegrityRequest, openRequestOf, recordOf } from "../../api/integrity.ts";
import { inSatellites } from "../../cluster/satellites.ts";
import { faultOf } from "../../decide/integrity/jobs.ts";
import type { View } from "../../decide/integrity/view.ts";
import { resourceBehind } from "../../decide/removal/workloads.ts";
import type { PersistentVolume } from "../../kube/model/types.generated.ts";
import { kinds, type Stored } from "../../kube/resources.ts";
import { observe } from "../../operator/controllers/integrity/observe.ts";
import { COMPONENT, LABEL } from "../../render/names.ts";
import { shellWord } from "../../runtime/model/words.ts";
import { confirm, type Ending, EXIT, follow } from "../node/dialogue.ts";
import { startMeter } from "../operation.ts";
import type { Run } from "./command.ts";

export type Session = Run & { volume: Stored<PersistentVolume> };

export async function look({ connection, volume }: Session, withGenerations: boolean): Promise<View> {
  const { client, namespace } = connection.requireIdentity();
  const resource = resourceBehind(volume) ?? "";
  const [replicas, pods] = await Promise.all([
    connection.linstor((linstor) => linstor.viewResources({ resources: [resource] })),
    client.list(kinds.Pod, { namespace, labelSelector: `${LABEL.component}=${COMPONENT.satellite}` }),
  ]);
  return observe(inSatellites(client, pods), resource, replicas, withGenerations);
}

/** Fails if the request has changed since it was read. Without text, it is withdrawn. */
export async function writeRequest({ connection: { client }, volume }: Session, text: string | null): Promise<void> {
  const { name, uid, annotations } = volume.metadata;
  const current = await client.get(kinds.PersistentVolume, { name });
  if (current?.metadata.annotations?.[INTEGRITY_REQUEST] !== annotations?.[INTEGRITY_REQUEST])
    throw new Error(`another request for ${name} has been made meanwhile; run this again`);
  const body = { metadata: { uid, annotations: { [INTEGRITY_REQUEST]: text } } };
  await client.patch(kinds.PersistentVolume, { name }, "merge", body, { manager: "zea" });
}

/** `confirmed` skips the question. A dry run shows the annotation, for those who apply it in another way. */
export async function submit(session: Session, request: IntegrityRequest, confirmed: boolean): Promise<Ending> {
  const { flags, progress, report, volume } = session;
  const text = JSON.stringify({ ...request, id: new Date().toISOString() });
  report.annotations = { [INTEGRITY_REQUEST]: text };
  const annotate = ["kubectl", "annotate", "--overwrite", "pv", volume.metadata.name, `${INTEGRITY_REQUEST}=${text}`];
  if (flags.dryRun) progress.say(`The request would be:\n  ${annotate.map(shellWord).join(" ")}`);
  const ending = await confirm({ ...flags, yes: confirmed || Boolean(flags.yes) });
  if (ending) return ending;
  await writeRequest(session, text);
  return followRequest(session, text);
}

export function followRequest({ connection, flags, progress, report, volume }: Session, text: string): Promise<Ending> {
  const meter = startMeter();
  return follow(progress, flags, async () => {
    const now = await connection.client.get(kinds.PersistentVolume, { name: volume.metadata.name });
    const record = now ? recordOf(now) : {};
    const { job, outcome, verified } = record;
    if (outcome?.request === text) {
      const differ = !outcome.refused && verified?.at !== recordOf(volume).verified?.at && faultOf({ verified });
      report.verified = verified;
      if (outcome.refused) return { code: EXIT.failed, message: `The operator has refused: ${outcome.message}.` };
      const advice = differ ? " To repair them, name the right replica with --repair-from." : "";
      return { code: differ ? EXIT.unconfirmed : EXIT.done, message: `Done: ${outcome.message}.${advice}` };
    }
    if (!now || openRequestOf(now) !== text) return { code: EXIT.failed, message: "The request has been withdrawn." };
    if (job?.request !== text) return "waiting for the operator";
    return [job.message, job.totalBytes && meter(job.doneBytes ?? 0, job.totalBytes)].filter(Boolean).join(": ");
  });
}
