/** `zea capacity`, with the words that it prints. */
import { isBearable } from "../../decide/repair/node-loss.ts";
import { fillsSoon } from "../../diagnose/capacity/forecast.ts";
import { forecastText, nodeLossText } from "../../diagnose/capacity/text.ts";
import { fullnessTone } from "../../diagnose/status/storage.ts";
import type { Look } from "../look.ts";

export function capacityOf({ capacity }: Look) {
  const { at, pools, namespaces, volumes, nodeLoss, unseen } = capacity();
  const now = new Date(at);
  return {
    pools: pools.map((pool) => ({
      ...pool,
      tone: fullnessTone(pool.percent ?? 0),
      runsOut: forecastText(pool.forecast, now),
      isShort: fillsSoon(pool, now) || pool.forecast.state === "Full",
    })),
    nodeLoss: nodeLoss && {
      fits: isBearable(nodeLoss),
      text: nodeLossText(nodeLoss),
    },
    namespaces,
    volumes,
    unseen,
  };
}

export type Capacity = ReturnType<typeof capacityOf>;
