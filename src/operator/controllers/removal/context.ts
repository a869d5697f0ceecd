import type { Removal } from "../../../api/removal.ts";
import type { Next } from "../../../kube/queue.ts";
import type { Cluster, Context, Satellite, State } from "../../manager/context.ts";
import type { Machines } from "./machines.ts";
import type { Records } from "./records.ts";

/** The last call to evacuate a node. Forgetting it costs one more call, which is judged like any other. */
export type Attempt = { situation: string; atMs: number; answer: string };

/** What the removal of every node shares. */
export type RemovalContext = Context & {
  records: Records;
  machines: Machines;
  attempts: Map<string, Attempt>;
  /** Runs one removal's step at a time, so that two nodes are never each removed because the other has a copy. */
  exclusively<T>(work: () => Promise<T>): Promise<T>;
};

/** What the plans of a removal may read. */
export type RemovalState = State & { records: Pick<Records, "get"> };

/** One node. LINSTOR may know it although it has no satellite. */
export type RemovalSubject = {
  name: string;
  cluster: Cluster;
  satellite: Satellite | undefined;
  unwanted: boolean;
  machineDeleted: boolean;
};

/** A node with the removal that is under way. */
export type Job = RemovalSubject & { removal: Removal };

/** There is no watch for resyncs or attachments, so a removal polls. It polls fast only while data is moving. */
export function pollAgain({ options }: Context, pace: "soon" | "later", leastMs = 0): Next {
  return { afterMs: Math.min(options.resyncMs, Math.max(leastMs, pace === "soon" ? 3_000 : 15_000)) };
}
