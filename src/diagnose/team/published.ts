/** Reads the summaries on claims, and finds out whether their writers still keep them current. */
import { type ClaimSummary, type Health, summaryOf, vouchesFor } from "../../api/claim-summary.ts";
import { serverTime } from "../../cluster/state.ts";
import { type Unseen, unseenOf } from "../../cluster/unseen.ts";
import type { Call, KubeClient } from "../../kube/client.ts";
import type { Named } from "../../kube/model/object.ts";
import type { Lease, PersistentVolumeClaim } from "../../kube/model/types.generated.ts";
import { kinds } from "../../kube/resources.ts";
import { mapAtOnce } from "../../runtime/at-once.ts";
import { isHeld } from "../controllers.ts";

type Claim = Named & PersistentVolumeClaim;

/** `health` is the summary's own only while that is current. */
export type Published = { summary: ClaimSummary; health: Health };

const UNVERIFIED = "whether the claims' summaries are current";
/** Zea has two. The rest of them would be forged. */
const MAX_LEASES = 8;

/** By the claim's UID. One without a summary of its own volume is left out. */
export async function readPublished(
  client: KubeClient,
  claims: readonly Claim[],
  unseen: Unseen[],
  call: Call = {},
): Promise<Map<string, Published>> {
  const summaries = claims.flatMap((claim) => {
    const summary = summaryOf(claim);
    return summary && summary.volume === claim.spec?.volumeName && claim.status?.phase !== "Lost" ? [summary] : [];
  });
  if (summaries.length === 0) return new Map();
  const names = [...new Set(summaries.map(({ lease }) => lease))].slice(0, MAX_LEASES);

  /** Null if it does not exist, and undefined if it cannot be seen. */
  async function read(path: string | undefined): Promise<Lease | null | undefined> {
    const [namespace, name = ""] = path?.split("/") ?? [];
    try {
      if (!path) throw new Error("Zea runs without leader election");
      return (await client.get(kinds.Lease, { name, namespace }, call)) ?? null;
    } catch (error) {
      if (!unseen.some(({ what }) => what === UNVERIFIED)) unseen.push(unseenOf("summaries", UNVERIFIED, error));
      return undefined;
    }
  }
  const [found, now] = await Promise.all([mapAtOnce(names, MAX_LEASES, read), serverTime(client, call)]);
  const leases = new Map(names.map((name, index) => [name, found[index]]));
  return new Map(
    summaries.map((summary) => {
      const lease = leases.has(summary.lease) ? leases.get(summary.lease) : null;
      return [summary.uid, { summary, health: healthOf(summary, lease, now ?? new Date()) }];
    }),
  );
}

function healthOf(summary: ClaimSummary, lease: Lease | null | undefined, now: Date): Health {
  const { state, message, syncPercent, replicas, kind, uid } = summary;
  const isRunning = lease && isHeld(lease, now);
  if (lease === undefined || (isRunning && vouchesFor(lease, uid)))
    return { state, ...(message && { message }), ...(syncPercent !== undefined && { syncPercent }), replicas };
  const writer = kind === "local" ? "Zea's local controller" : "Zea's operator";
  const why = isRunning ? `${writer} has no current word on it` : `${writer} is not running`;
  return {
    state: "Unknown",
    message: `${why}; it was last seen ${state}`,
    replicas: replicas.map(({ node, diskful }) => ({ node, diskful, state: "unknown", healthy: false })),
  };
}
