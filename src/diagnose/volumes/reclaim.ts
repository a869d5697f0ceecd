/** Destroys the orphans that the user has named, and nothing that has changed since they were judged. */

import { isDeepStrictEqual } from "node:util";
import { type LogicalVolume, VOLUME_ANNOTATION } from "../../api/logical-volume.ts";
import type { Source } from "../../cluster/connection.ts";
import { readClusterState } from "../../cluster/state.ts";
import type { Unseen } from "../../cluster/unseen.ts";
import { type KubeClient, unlessAbsent } from "../../kube/client.ts";
import { resourceOf, type Stored } from "../../kube/resources.ts";
import { hasFailedTo } from "../../reasons/logical-volume.ts";
import { sleep, systemClock } from "../../runtime/clock.ts";
import { messageOf } from "../../runtime/errors.ts";
import { type Candidate, candidatesIn, type Handle, type Observed, ORPHAN_PARTS, type OrphanEntry } from "./orphans.ts";

export type Outcome = {
  /** As it was asked for. */
  name: string;
  /** `Reclaimable` has not been touched. After `Failed`, the message says what is known of the data. */
  result: "Reclaimable" | "Reclaimed" | "Refused" | "Failed";
  message?: string;
  orphan?: OrphanEntry;
};

export type ReclaimOptions = {
  /** Otherwise it is a dry run. */
  confirmed: boolean;
  /** For a node's answer. */
  waitMs: number;
  timeoutMs?: number | undefined;
  signal: AbortSignal;
};

const POLL_MS = 200;

class Refusal extends Error {}

type Verdict = { outcome: Outcome; handle?: Handle | undefined };

/** If any request is refused, nothing is deleted. After a failed deletion, the rest are skipped. */
export async function reclaim(
  source: Source,
  names: readonly string[],
  options: ReclaimOptions,
): Promise<{ outcomes: Outcome[]; unseen: Unseen[] }> {
  const { confirmed, timeoutMs, signal } = options;
  const read = (): Promise<Observed> => readClusterState(source, ORPHAN_PARTS, { timeoutMs, signal });
  const first = await read();
  const candidates = candidatesIn(first);
  const all = names.map((name) => judge(name, candidates, first).outcome);
  const key = ({ name, orphan }: Outcome): string => orphan?.name ?? name;
  const outcomes = all.filter((one, at) => all.findIndex((other) => key(other) === key(one)) === at);
  const report = { outcomes, unseen: first.unseen };
  if (!confirmed || outcomes.some(({ result }) => result === "Refused")) return report;

  for (const outcome of outcomes) {
    try {
      // Claims are read again here, after the volume was found, so a volume that is being provisioned is not taken for an orphan.
      const now = await read();
      const { outcome: again, handle } = judge(outcome.name, candidatesIn(now), now);
      if (!handle) throw new Refusal(again.message);
      if (!isDeepStrictEqual(again.orphan, outcome.orphan)) throw new Refusal("it has changed meanwhile");
      if (handle.is !== "resource") await removeLocal(source.client, handle, options);
      else await source.linstor((linstor) => linstor.deleteResourceDefinition(key(outcome)), signal);
      outcome.result = "Reclaimed";
    } catch (error) {
      outcome.result = error instanceof Refusal ? "Refused" : "Failed";
      outcome.message = messageOf(error);
      break;
    }
  }
  return report;
}

export function judge(name: string, candidates: Candidate[], { unseen }: Observed): Verdict {
  const refuse = (message: string, orphan?: OrphanEntry): Verdict => ({
    outcome: { name, result: "Refused", message, ...(orphan && { orphan }) },
  });
  const matches = candidates.filter(({ entry }) => [entry.name, entry.id].includes(name));
  const refused = matches.find(({ entry }) => entry.refusal !== undefined);
  if (refused) return refuse(refused.entry.refusal ?? "", refused.owned ? undefined : refused.entry);
  const [match, other] = matches;
  if (!match) return refuse(`no orphan has this name${unseen.length > 0 ? ", as far as could be seen" : ""}`);
  if (other)
    return refuse(`${matches.length} volumes go by this name, on ${matches.flatMap(({ entry }) => entry.nodes)}`);
  return { outcome: { name, result: "Reclaimable", orphan: match.entry }, handle: match.handle };
}

/** The consent to delete is withdrawn when this command ends. */
async function removeLocal(
  client: KubeClient,
  handle: Exclude<Handle, { is: "resource" }>,
  { waitMs, signal }: ReclaimOptions,
): Promise<void> {
  const object = handle.is === "object" ? handle.object : await client.create(standIn(handle));
  const { name, uid, resourceVersion } = object.metadata;
  const resource = resourceOf(object);
  const consent = (value: string | null, only: object): Promise<unknown> => {
    const metadata = {
      ...only,
      annotations: { [VOLUME_ANNOTATION.reclaim]: value, [VOLUME_ANNOTATION.reclaimOnce]: value },
    };
    return client.patch(resource, { name }, "merge", { metadata });
  };
  try {
    // The node updates a new object's status at once, so a resourceVersion precondition works only for an existing object.
    await consent(uid, handle.is === "object" ? { resourceVersion } : { uid });
    await untilRemoved(client, object, waitMs, signal);
  } catch (error) {
    // Deleting alone would leave the consent on an object that a finalizer keeps.
    const undo = unlessAbsent(consent(null, { uid })).then(
      () => handle.is === "data" && client.delete(resource, { name }, { uid }),
    );
    await undo.catch((cause: unknown) => {
      const remedy = `take the annotation ${VOLUME_ANNOTATION.reclaim} off LogicalVolume ${name}, or the node will remove it`;
      throw new Error(`${messageOf(error)}; and the request could not be taken back (${messageOf(cause)}): ${remedy}`);
    });
    if (error instanceof Refusal) throw error;
    throw new Error(`${messageOf(error)}; the request is taken back, and the data stays unless the node had begun`);
  }
}

function standIn({ driver, node, orphan }: Extract<Handle, { is: "data" }>): LogicalVolume {
  const { id, deviceClass, sizeBytes } = orphan;
  return {
    apiVersion: `${driver}/v1`,
    kind: "LogicalVolume",
    metadata: { name: id, annotations: { [VOLUME_ANNOTATION.id]: id } },
    spec: { name: id, nodeName: node, deviceClass, size: String(sizeBytes) },
  };
}

async function untilRemoved(
  client: KubeClient,
  object: Stored<LogicalVolume>,
  waitMs: number,
  signal: AbortSignal,
): Promise<void> {
  const { name, uid } = object.metadata;
  const deadline = systemClock.now() + waitMs;
  do {
    await sleep(systemClock, POLL_MS, signal);
    const now = (await client.get(resourceOf(object), { name })) as Stored<LogicalVolume> | undefined;
    if (now?.metadata.uid !== uid) return;
    if (hasFailedTo("remove", now)) throw new Refusal(now.status?.message);
    signal.throwIfAborted();
  } while (systemClock.now() < deadline);
  throw new Error(`${object.spec.nodeName} did not answer within --timeout`);
}
