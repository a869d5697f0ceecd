import { perTerm } from "../../manager/context.ts";

/** By node, the UID of the satellite's pod that LINSTOR has been seen connected to. */
export const connectedPods = perTerm(() => new Map<string, string>());
