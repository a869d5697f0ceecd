import type { Property } from "../api/properties.ts";
import { knowsProperty } from "../api/rules/since.ts";
import type { Properties } from "../linstor/model/objects.ts";
import {
  normaliseKey,
  ON_SUSPENDED_PRIMARY,
  RESYNC_WITHOUT_REPLICATION,
  sameValue,
} from "../linstor/model/properties.ts";
import { parsedOrUndefined } from "../runtime/model/json.ts";

/** Lists the keys that the operator set. No other key is ever deleted. */
export const LAST_APPLIED = "Aux/piraeus.io/last-applied";
export const MANAGED_BY: Properties = { "Aux/piraeus.io/managed-by": "piraeus-operator" };

/**
 * DRBD then notices a dead peer after 3.5 to 4.5 s, and keeps most connections through a stall of 3 s. By itself it takes
 * up to 11 s, and gives up on a ping after 0.5 s, so that a stall costs resyncs. Timeouts are in tenths of a second.
 */
const DETECTION: Properties = {
  "DrbdOptions/Net/ping-int": "1",
  "DrbdOptions/Net/ping-timeout": "35",
  // Each new connection waits this long, by default for the whole `ping-timeout`.
  "DrbdOptions/Net/socket-check-timeout": "5",
};

const CONTROLLER_DEFAULTS: Properties = {
  ...DETECTION,
  "DrbdOptions/Net/rr-conflict": "retry-connect",
  [ON_SUSPENDED_PRIMARY]: "force-secondary",
  "DrbdOptions/Resource/on-no-data-accessible": "suspend-io",
  "DrbdOptions/Resource/on-no-quorum": "suspend-io",
  "DrbdOptions/AutoEvictAllowEviction": "false",
};

/**
 * DRBD 9.3 may stop replicating to a replica while it resyncs. A diskless Primary is not always told to start again, and
 * what it writes in the last moments of the resync then never reaches that replica, which becomes `UpToDate` all the same.
 * DRBD 9.2 always replicates, and ignores the option.
 */
const REPLICATE_DURING_RESYNC: Properties = { [RESYNC_WITHOUT_REPLICATION]: "no" };

export type PropertyDifference = { override_props: Properties; delete_props: string[] };

export function asProperties(list: readonly Property[] | undefined): Properties {
  return Object.fromEntries(list?.map(({ name, value = "" }) => [name, value]) ?? []);
}

/** `version` is the controller's: it refuses a property that it does not know. */
export function controllerProperties(list: readonly Property[] | undefined, version: string): Properties {
  const resync = knowsProperty(version, RESYNC_WITHOUT_REPLICATION) ? REPLICATE_DURING_RESYNC : {};
  return { ...CONTROLLER_DEFAULTS, ...resync, ...asProperties(list), ...MANAGED_BY };
}

/** A JSON list of names, as the bookkeeping properties hold; undefined if it is anything else. */
export function readNames(text: string | undefined): string[] | undefined {
  const names = parsedOrUndefined(text ?? "");
  return Array.isArray(names) && names.every((name) => typeof name === "string") ? names : undefined;
}

export function writeNames(names: Iterable<string>): string {
  return JSON.stringify([...names].sort());
}

function byStoredKey(wanted: Properties): Map<string, string> {
  const entries = new Map(Object.entries(wanted).map(([key, value]) => [normaliseKey(key), value]));
  entries.delete(LAST_APPLIED);
  return entries;
}

/** The properties of a new object: `wanted` and the record of its keys. */
export function recorded(wanted: Properties): Properties {
  return propertyDifference(wanted, {})?.override_props ?? {};
}

/** The write that turns `stored` into `wanted`, or undefined if they agree. */
export function propertyDifference(wanted: Properties, stored: Properties): PropertyDifference | undefined {
  const entries = byStoredKey(wanted);
  const current = new Map(Object.entries(stored));
  const listed = new Set(readNames(current.get(LAST_APPLIED))?.map(normaliseKey));

  const overrides = [...entries].filter(([key, value]) => !sameValue(key, value, current.get(key)));
  const listIsRight = listed.size === entries.size && [...listed].every((key) => entries.has(key));
  if (entries.size > 0 && !listIsRight) overrides.push([LAST_APPLIED, writeNames(entries.keys())]);

  // LINSTOR refuses to delete a key that it does not know, so only stored ones are named.
  const deletions = [...listed].filter((key) => key !== LAST_APPLIED && !entries.has(key) && current.has(key));
  if (entries.size === 0 && current.has(LAST_APPLIED)) deletions.push(LAST_APPLIED);

  if (overrides.length + deletions.length === 0) return undefined;
  return { override_props: Object.fromEntries(overrides), delete_props: deletions };
}
