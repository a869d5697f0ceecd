/** CEL for rules about what an update may change, in no later dialect than that of Kubernetes 1.30. */

export const USER = "request.userInfo.?username.orValue('')";

/** A field after and before the change. Without `dyn`, the server warns of each use of a typed object as a map. */
export const both = (path: string, absent: string): [string, string] => [
  `dyn(object).?${path}.orValue(${absent})`,
  `dyn(oldObject).?${path}.orValue(${absent})`,
];

/** Whether the map at `path` differs only in keys `k` for which `mayChange` holds. */
export function changesOnly(path: string, mayChange: string): string {
  const [now, before] = both(path, "{}");
  const kept = (one: string, other: string): string =>
    `${one}.all(k, ${mayChange} || ${other}[?k] == optional.of(${one}[k]))`;
  return `${kept(now, before)} && ${kept(before, now)}`;
}

export const listOf = (texts: string[]): string => `[${texts.map((text) => `'${text}'`).join(", ")}]`;
export const among = (...keys: string[]): string => `k in ${listOf(keys)}`;
export const metadataOnly = (...keys: string[]): string => changesOnly("metadata", among("managedFields", ...keys));
