import type { Kind } from "../api/claim-summary.ts";
import { isLocalDriver } from "../api/local-names.ts";
import { resourceOfHandle } from "../linstor/model/handle.ts";
import { CSI_DRIVER } from "../render/names.ts";

export function kindOf(driver: string | undefined): Kind | undefined {
  return driver === CSI_DRIVER ? "replicated" : isLocalDriver(driver) ? "local" : undefined;
}

/** LINSTOR ignores case. */
export function idOf(handle = ""): string {
  return resourceOfHandle(handle).toLowerCase();
}
