/** Which pools are full soon. `zea status` and `zea capacity` both warn of them. */
import { type History, historyIn } from "../../cluster/capacity/history.ts";
import { localStores } from "../../cluster/capacity/local-stores.ts";
import { replicatedStores } from "../../cluster/capacity/replicated-stores.ts";
import { type PoolCapacity, poolCapacities } from "../../cluster/capacity/usage.ts";
import type { ClusterState } from "../../cluster/state.ts";
import { DAY_MS, WARNING_DAYS } from "../../decide/pools/trend.ts";
import { brief } from "../../reasons/catalogue.ts";
import type { Problem } from "../status/problem.ts";
import { sizeText } from "../words.ts";
import { forecastText } from "./text.ts";

type Observed = ClusterState<"poolHistory" | "classHistory" | "pools" | "nodes" | "logicalVolumes">;

export function poolsFillingSoon(state: Observed): PoolCapacity[] {
  // A forecast needs no replica, and there may be tens of thousands.
  const poolsAlone = { ...state, resources: undefined, definitions: undefined, linstorSnapshots: undefined };
  const stores = [...replicatedStores(poolsAlone), ...localStores(state)];
  return poolCapacities(stores, historyOf(state), state.at).filter((pool) => fillsSoon(pool, state.at));
}

export function historyOf({ poolHistory, classHistory }: Observed): History | string {
  if (!poolHistory || !classHistory) return "its history was not seen";
  const [pools, classes] = [historyIn(poolHistory[0]), historyIn(classHistory[0])];
  return pools && classes ? new Map([...pools, ...classes]) : "a later release of Zea has written its history";
}

export function fillsSoon({ forecast }: PoolCapacity, now: Date): boolean {
  return forecast.state === "Filling" && Date.parse(forecast.fullAt) - now.getTime() < WARNING_DAYS * DAY_MS;
}

export function forecastProblem(pool: PoolCapacity, now: Date): Problem[] {
  const { kind, node, name, forecast } = pool;
  if (forecast.state !== "Filling" || !fillsSoon(pool, now)) return [];
  const found = brief("PoolFillsSoon", { rate: sizeText(forecast.bytesPerDay), when: forecastText(forecast, now) });
  const subject = { kind: kind === "local" ? "device class" : "pool", name: `${node}/${name}` };
  return [{ severity: "warning", ...subject, ...found, command: "zea capacity --by volume" }];
}
