/** What Zea keeps in LINSTOR about a volume's replicas, so that a restart of the operator loses nothing. */
import * as z from "zod";
import type { LinstorResource, Properties } from "./objects.ts";
import { SKIP_DISK } from "./properties.ts";
import type { PropertyChange } from "./requests.ts";

/** On the resource definition. */
const RECORD = "Aux/zea.piraeus.io/replicas/v1";
/** Every hour, LINSTOR adds and deletes replicas to match the resource group's count. */
const BALANCING = "BalanceResourcesEnabled";

/**
 * On a replica whose pool has failed. The satellite leaves its disk alone, and so cannot bring it back blank. Once the
 * pool works again and a current replica is connected, the repair controller removes both, which refills the disk.
 */
export const AWAITS_POOL = "Aux/zea.piraeus.io/awaits-pool/v1";
export const SET_ASIDE: Properties = { [SKIP_DISK]: "True", [AWAITS_POOL]: "true" };

/**
 * On a replica that gives up its disk. DRBD on the other nodes then forgets it, and leaves it out of their quorum: it
 * looks like a tie-breaker, yet the loss of one disk freezes the other. They count it again once it has connected anew,
 * or has written as Primary. The value is `true` until it has connected anew, and then `RECONNECTED`.
 */
export const HAD_DISK = "Aux/zea.piraeus.io/had-disk/v1";
export const RECONNECTED = "reconnected";

/**
 * Whether a diskless replica has to connect anew, whoever removed its disk, and whenever. LINSTOR sets `INITIALIZED` once
 * it has made a replica, and loses that flag for good when it adds or removes the replica's disk.
 */
export function awaitsReconnect({ props, layer_object }: LinstorResource): boolean {
  if (HAD_DISK in props) return props[HAD_DISK] !== RECONNECTED;
  const flags = layer_object?.drbd?.flags ?? [];
  return flags.includes("DISKLESS") && !flags.includes("INITIALIZED") && !flags.includes("CLIENT");
}

const recordSchema = z.object({
  /** From the claim's annotation. */
  count: z.int().positive().optional(),
  /** The class's `nodeList`, of which the resource group knows nothing. */
  nodes: z.array(z.string()).optional(),
  /** Set while Zea changes the replicas. Only then does it remove a surplus one. `voters` is from the start. */
  work: z
    .object({
      why: z.enum(["Repair", "Scale", "Move", "Shed", "Rebalance"]),
      voters: z.int(),
      /** How many disks it had at the start, if that is more than its count, or it has no count. */
      disks: z.int().positive().optional(),
      from: z.string().optional(),
      to: z.string().optional(),
    })
    .optional(),
  /** Zea has switched LINSTOR's balancing off, and will switch it on again. */
  paused: z.boolean().optional(),
});
export type ReplicaRecord = z.output<typeof recordSchema>;

export function recordIn(props: Properties): ReplicaRecord {
  const text = props[RECORD];
  try {
    return text ? recordSchema.parse(JSON.parse(text)) : {};
  } catch {
    return {};
  }
}

/** The write that stores `wanted` in a definition with these `props`. Undefined if it is there already. */
export function recordChange(props: Properties, { count, nodes, work }: ReplicaRecord): PropertyChange | undefined {
  const before = recordIn(props);
  const isKept = Boolean(count || nodes || work);
  if (!isKept) return RECORD in props ? { delete_props: before.paused ? [RECORD, BALANCING] : [RECORD] } : undefined;
  const paused = before.paused || props[BALANCING] !== "false" || undefined;
  const text = JSON.stringify(recordSchema.parse({ count, nodes, work, paused }));
  return text === props[RECORD] ? undefined : { override_props: { [RECORD]: text, [BALANCING]: "false" } };
}
