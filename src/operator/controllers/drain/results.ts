import { perTerm } from "../../manager/context.ts";
import { Listeners } from "../../manager/listeners.ts";

/** `draining` are the nodes that have been allowed to drain, and so may go down at any moment. */
export const drainResult = perTerm(() => ({ draining: new Set<string>(), changed: new Listeners() }));
