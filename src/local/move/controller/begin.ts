/** Begins the move that a claim asks for. */
import { copyNameFor, MOVING, type MoveRecord } from "../../../api/local-move.ts";
import { homeOf } from "../../../api/local-names.ts";
import { currentBytesOf } from "../../../api/logical-volume.ts";
import { deviceClassOf } from "../../../api/storage-report.ts";
import { conditionOf } from "../../../kube/model/conditions.ts";
import type { Next } from "../../../kube/queue.ts";
import { type Diagnosis, diagnosis } from "../../../reasons/catalogue.ts";
import { handleOf, volumeOf } from "../../controller/lookup.ts";
import type { Pv } from "../../controller/objects.ts";
import { claimOf, say, wishOf } from "./claim.ts";
import { destinationsFor, whyNotMovable } from "./destination.ts";
import { type Moves, nodeProblem } from "./moves.ts";
import { createCopy, LATER } from "./record.ts";
import { readUsers } from "./users.ts";

const NO_NODE_RETRY: Next = { afterMs: 15_000 };

/** Undefined if the claim asks for none. */
export async function beginMove({ context, turns }: Moves, pv: Pv, signal: AbortSignal): Promise<Next | undefined> {
  const { client, volumes, pvs, storageClasses, log } = context;
  const claim = claimOf(context, pv.spec?.claimRef);
  const from = homeOf(pv);
  if (!claim || !from) return undefined;
  const wish = wishOf(claim);
  if (wish.from !== from) {
    if (conditionOf(claim, MOVING, "True"))
      await say(context, claim.metadata, diagnosis("MoveCancelled", { from }), signal, "False");
    return undefined;
  }
  const { namespace = "", name, uid } = claim.metadata;
  const source = await volumeOf(context, pv, signal);
  const departure = {
    pv,
    source,
    storageClass: storageClasses.get(pv.spec?.storageClassName ?? ""),
    users: await readUsers(client, { namespace, name }, signal),
    twins: pvs
      .indexed(handleOf(pv))
      .flatMap(({ metadata }) => (metadata.name === pv.metadata.name ? [] : metadata.name)),
  };
  const record: MoveRecord = {
    version: 1,
    phase: "Copying",
    round: 1,
    claim: { namespace, name, uid },
    from,
    sourceId: handleOf(pv),
    sourceClass: deviceClassOf(source),
    sizeBytes: currentBytesOf(source),
  };

  async function start(): Promise<Diagnosis | undefined> {
    const places =
      whyNotMovable(volumes, departure) ?? (await destinationsFor(volumes, [departure], { wanted: wish.to, signal }));
    if (!Array.isArray(places)) return places;
    const discarded = volumes.objects.get(copyNameFor(record.sourceId));
    if (discarded) {
      // If its node is away, what it has of the earlier copy shows as an orphan when it returns.
      if (nodeProblem(context, discarded.spec.nodeName)) await volumes.forget(discarded, { client, signal });
      return undefined;
    }
    for (const place of places) {
      await createCopy(context, { pv, source, record }, place, signal);
      log.info({ volume: pv.metadata.name, from, to: place.node }, "began a move");
    }
    return undefined;
  }
  // One at a time, so that each sees where the others go.
  const refusal = await turns.run(["begin"], start);
  if (!refusal) return LATER;
  await say(context, claim.metadata, refusal, signal);
  return NO_NODE_RETRY;
}
