import { isOlder, releaseOf } from "../../kube/model/release.ts";
import { unsafeResync } from "../../render/compatibility.ts";

/**
 * Why a loaded DRBD should be replaced, if it should. By their release notes, 9.2.20 and 9.3.4 mend several races in a
 * resync that leave two replicas `UpToDate` with different data. 9.3.3 lost an acknowledged write that way on the bed.
 */
export function moduleFault(version: string | undefined, linstorVersion?: string): string | undefined {
  const release = releaseOf(version);
  // DRBD 8 is refused for a reason of its own.
  if (!release || isOlder(release, "9.0.0")) return undefined;
  const pair = unsafeResync(release, releaseOf(linstorVersion));
  if (pair) return `${pair.message}; ${pair.remedy}`;
  const mended = isOlder(release, "9.3.0") ? "9.2.20" : "9.3.4";
  return isOlder(release, mended)
    ? `DRBD ${release} can lose acknowledged writes in a resync; load ${mended} or later`
    : undefined;
}
