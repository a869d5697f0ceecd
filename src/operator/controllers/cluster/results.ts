import { perTerm } from "../../manager/context.ts";
import type { AppliedResult } from "../../manager/objects.ts";

/** `tlsWait` says why the switch to TLS has not begun. */
export type ClusterResult = AppliedResult & { tlsWait?: string | undefined };

export const clusterResult = perTerm((): { current?: ClusterResult } => ({}));
