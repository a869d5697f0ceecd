/** Whether a node has to be let in without the mark. Only two things justify that, since its pods may then get in too. */
import { readFile } from "node:fs/promises";
import type { Reflection } from "./addresses.ts";
import { VOLUME_PORTS } from "./rules.ts";

/** `renewals` counts the times that the node's rules were written. `isFailing` is of the last attempt. */
export type Observation = { answer: Reflection | undefined; renewals: number; isFailing: boolean; hasMounts: boolean };
export type Marking = {
  /** `renewals` when the mark was first missed. Something may only have flushed the rules. */
  missedAt?: number | undefined;
  /** The mark was missed again under new rules. This stays, since it may be lost on the way to only some servers. */
  isLostOnTheWay?: boolean | undefined;
  isExempt?: boolean;
};

export function nextMarking(before: Marking, { answer, renewals, isFailing, hasMounts }: Observation): Marking {
  const isMissed = answer?.isMarked === false && !isFailing;
  const missedAt = isMissed ? (before.missedAt ?? renewals) : undefined;
  const isLostOnTheWay = before.isLostOnTheWay || (missedAt !== undefined && renewals > missedAt);
  // A mount that is up has to reconnect when its server moves.
  const mountsNeedIt = isFailing && hasMounts && !answer?.isMarked;
  return { missedAt, isLostOnTheWay, isExempt: isLostOnTheWay || mountsNeedIt };
}

/** Whether the kernel has mounted such a volume in this network namespace. It lists ports in hexadecimal. */
export async function hasMounts(): Promise<boolean> {
  const servers = await readFile("/proc/net/nfsfs/servers", "utf8").catch(() => "");
  return [...servers.matchAll(/^v4 +\S+ +([\da-f]+) /gm)]
    .map(([, port = ""]) => Number.parseInt(port, 16))
    .some((port) => port >= VOLUME_PORTS.first && port <= VOLUME_PORTS.last);
}
