import { perTerm } from "../../manager/context.ts";

/** The nodes that LINSTOR has been seen to have, in lower case. Some may have left since. */
export const registeredNodes = perTerm(() => new Set<string>());
