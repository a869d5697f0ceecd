/** How LINSTOR stores a property, so that comparing wanted with stored does not lead to a write on every pass. */

export const MAX_KEY_LENGTH = 255;
/** The limit of the SQL databases. */
export const MAX_VALUE_LENGTH = 4096;

/** The host name of the satellite that a node last connected to. */
export const NODE_UNAME = "NodeUname";
/** A pool's volume group, `<group>/<thin pool>`, zpool or directory. */
export const POOL_BACKEND = "StorDriver/StorPoolName";
/** In KiB. LINSTOR rounds the size of each disk in the pool up to it. */
export const POOL_UNIT = "StorDriver/internal/AllocationGranularity";

/** Values under these are the user's own text, which LINSTOR neither checks nor rewrites. */
const FREE_FORM = /^(Aux|Paths|EBS\/Tags|Cluster\/Remote)(\/|$)/;

/** The key under which a property comes back: empty path segments are dropped, and case is kept. */
export function normaliseKey(key: string): string {
  const path = key.split("/").filter(Boolean).join("/");
  return key.startsWith("/") ? `/${path}` : path;
}

/** What LINSTOR stores for one of its own switches; undefined if it would refuse the value. */
export function asTrueOrFalse(value: string): "true" | "false" | undefined {
  if (/^(true|yes)$/i.test(value)) return "true";
  return /^(false|no)$/i.test(value) ? "false" : undefined;
}

/** What LINSTOR stores for one of DRBD's switches; undefined if it would refuse the value. */
export function asYesOrNo(value: string): string | undefined {
  return /^(yes|no)$/i.test(value) ? value.toLowerCase() : undefined;
}

/**
 * Whether `stored` is what LINSTOR keeps when given `wanted`. It rewrites only switches. Which keys are switches
 * changes with every release, so the stored value decides and not a list: a key missing from a list would be written
 * for ever.
 */
export function sameValue(key: string, wanted: string, stored: string | undefined): boolean {
  if (stored === undefined) return false;
  if (stored === wanted) return true;
  return !FREE_FORM.test(key) && (stored === asTrueOrFalse(wanted) || stored === asYesOrNo(wanted));
}

/** The controller reports success for this deprecated key and stores nothing; its successor is returned. */
export function discardedByController(key: string): { useInstead: string } | undefined {
  return key === "DrbdOptions/auto-quorum" ? { useInstead: "DrbdOptions/Resource/quorum" } : undefined;
}

/** Whether a property's value must be kept out of logs, events and status. */
export function isSecretKey(key: string): boolean {
  return /passw|passphrase|secret|privkey|token$|^(encrypted|SED)\//i.test(key);
}

/** The controller sets it on a replica whose disk has failed. */
export const SKIP_DISK = "DrbdOptions/SkipDisk";
export const ON_SUSPENDED_PRIMARY = "DrbdOptions/Resource/on-suspended-primary-outdated";

export const RESYNC_WITHOUT_REPLICATION = "DrbdOptions/PeerDevice/resync-without-replication";

/** A random UUID that LINSTOR gives its database once. It stays through a move and a restore. */
export const LOCAL_ID = "Cluster/LocalID";
