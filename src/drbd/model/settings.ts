import { UntrustedState } from "./events.ts";
import type { Resource, Settings } from "./state.ts";

type Options = Record<string, unknown> | null;
type Shown = { resource?: unknown; options?: Options; connections?: unknown } | null;

/** DRBD counts in tenths of a second. What cannot be read counts as none, which only makes a fail-over later. */
function pingTimeoutMsOf(connections: unknown): number {
  const all = Array.isArray(connections) ? (connections as ({ net?: Options } | null)[]) : [];
  const tenths = all.map((one) => one?.net?.["ping-timeout"]).map((text) => (typeof text === "string" ? +text : 0));
  const least = tenths.reduce((a, b) => Math.min(a, b), Infinity);
  return Number.isFinite(least) ? Math.max(least, 0) * 100 : 0;
}

/** Reads `drbdsetup show --json`. It holds shared secrets, so no part of it is kept or quoted. */
export function parseSettings(text: string): Map<string, Settings> {
  let shown: unknown;
  try {
    shown = JSON.parse(text);
  } catch {
    shown = undefined;
  }
  if (!Array.isArray(shown)) throw new UntrustedState("show --json printed no JSON list");
  const settings = new Map<string, Settings>();
  for (const item of shown as Shown[]) {
    if (typeof item?.resource !== "string") continue;
    const { quorum = "off", "on-no-quorum": onNoQuorum = "suspend-io" } = item.options ?? {};
    if (typeof quorum === "object" || typeof onNoQuorum === "object") {
      throw new UntrustedState("show --json printed a quorum setting that is not a word");
    }
    const pingTimeoutMs = pingTimeoutMsOf(item.connections);
    settings.set(item.resource, { quorum: String(quorum), onNoQuorum: String(onNoQuorum), pingTimeoutMs });
  }
  return settings;
}

/** The nodes that have a disk, or may have one. */
export function voters({ devices, peers }: Resource): number {
  const own = [...devices.values()].some(({ client }) => client) ? 0 : 1;
  return own + [...peers.values()].filter(({ client }) => !client).length;
}

/** Whether quorum on this side rules out quorum on the other. A number does so only above half of the voters. */
export function quorumFences(resource: Resource, { quorum }: Settings): boolean {
  return quorum === "majority" || quorum === "all" || (/^\d+$/.test(quorum) && Number(quorum) * 2 > voters(resource));
}
