import type { LinstorClient, ViewOptions } from "../../linstor/client.ts";
import { measurePools } from "../../linstor/measure.ts";
import type { LinstorPool } from "../../linstor/model/objects.ts";
import { some } from "../../runtime/model/words.ts";
import { type Unseen, unseenOf } from "../unseen.ts";

/** The pools as they are now. Nodes whose figures may be old are added to `unseen`. */
export async function currentPools(client: LinstorClient, call: ViewOptions, unseen: Unseen[]): Promise<LinstorPool[]> {
  const { pools, late } = await measurePools(client, call);
  const why = "no answer in time, so these figures are the last that LINSTOR got";
  if (late.length > 0) unseen.push(unseenOf("poolFigures", `the present state of thin pools on ${some(late)}`, why));
  return pools;
}
