/** Forecasts and the loss of a node, in words. */
import { DAY_MS, type PoolForecast } from "../../decide/pools/trend.ts";
import type { NodeLoss } from "../../decide/repair/node-loss.ts";
import { counted } from "../../runtime/model/words.ts";
import { sizeText } from "../words.ts";

export function forecastText(forecast: PoolForecast, now: Date): string {
  if (forecast.state !== "Filling") return { Unknown: "not known yet", Steady: "steady", Full: "now" }[forecast.state];
  const days = (Date.parse(forecast.fullAt) - now.getTime()) / DAY_MS;
  if (days < 2) return `in ${counted(Math.max(Math.floor(24 * days), 1), "hour")}`;
  return `in ${days < 90 ? counted(Math.floor(days), "day") : counted(Math.floor(days / 30), "month")}`;
}

export function nodeLossText({ node, replicas, bytes, noRoom, noRoomBytes, noNode, onlyCopies }: NodeLoss): string {
  const all = counted(replicas, "replica");
  const sentences = [
    replicas > 0 &&
      noRoom + noNode === 0 &&
      `The other nodes have room for the ${all} of ${node} (${sizeText(bytes)}).`,
    noRoom > 0 && `The other nodes lack room for ${noRoom} of the ${all} of ${node} (${sizeText(noRoomBytes)}).`,
    noNode > 0 && `No other node or zone may take ${noNode} of the ${all} of ${node}.`,
    onlyCopies > 0 && `${node} has the only good copy of ${counted(onlyCopies, "volume")}.`,
  ];
  return sentences.filter(Boolean).join(" ") || `${node} has nothing that would have to be copied.`;
}
