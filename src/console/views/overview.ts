/** `zea status`, cut down to a size that does not grow with the volumes. */
import { activeCluster } from "../../cluster/active-cluster.ts";
import { historyKey } from "../../cluster/capacity/history.ts";
import { poolsFillingSoon } from "../../diagnose/capacity/forecast.ts";
import { forecastText } from "../../diagnose/capacity/text.ts";
import { groupProblems, type Problem } from "../../diagnose/status/problem.ts";
import { isUp } from "../../diagnose/status/storage.ts";
import { remedyFor } from "../../reasons/catalogue.ts";
import { type Change, labelOf } from "../changes.ts";
import type { Host } from "../host.ts";
import type { Look } from "../look.ts";
import { poolsOf } from "./nodes.ts";
import { resyncsOf } from "./resyncs.ts";

const SHOWN = { names: 6, problems: 50, resyncs: 6, changes: 30, pools: 5 };

export function overviewOf({ typed }: Host, look: Look, changes: Change[], isPartial = false) {
  const { status, state } = look;
  const details = new Map(status.volumes?.unhealthy.map((one) => [labelOf(one), one.message]));
  const groups = groupProblems(status.problems);
  const count = (wanted: Problem["severity"]): number =>
    status.problems.filter(({ severity }) => severity === wanted).length;
  const resyncs = resyncsOf(look);
  const cluster = activeCluster(state.clusters ?? []);
  const short = poolsFillingSoon(state);
  const runsOut = new Map(short.map((pool) => [historyKey(pool), forecastText(pool.forecast, state.at)]));
  return {
    isPartial,
    errors: count("error"),
    warnings: count("warning"),
    problems: groups.slice(0, SHOWN.problems).map((group) => {
      const [first] = group;
      return {
        ...first,
        command: first.command && typed(first.command),
        remedy: remedyFor(first.reason),
        detail: first.kind === "volume" && group.length === 1 ? details.get(first.name) : undefined,
        names: group.slice(0, SHOWN.names).map(({ name }) => name),
        count: group.length,
      };
    }),
    moreProblems: groups.slice(SHOWN.problems).flat().length,
    activities: status.activities,
    resyncs: { count: resyncs.length, first: resyncs.slice(0, SHOWN.resyncs) },
    rollout: cluster && { cluster: cluster.metadata.name, paused: cluster.spec?.rollout?.paused === true },
    nodes: {
      total: status.nodes.length,
      // Without the data, a count would take unread nodes to be down.
      up: status.nodes.some((one) => one.state === "Unknown") ? undefined : status.nodes.filter(isUp).length,
    },
    volumes: status.volumes && { total: status.volumes.total, states: status.volumes.states },
    pools: status.nodes
      .flatMap((node) => poolsOf(node, state).map((pool) => ({ node: node.name, ...pool })))
      .map((pool) => ({ ...pool, runsOut: runsOut.get(historyKey(pool)) }))
      .sort(
        (a, b) => Number(Boolean(b.runsOut)) - Number(Boolean(a.runsOut)) || (b.percent ?? 101) - (a.percent ?? 101),
      )
      .slice(0, SHOWN.pools),
    orphans: status.orphans && { ...status.orphans, command: typed("zea volumes --orphans") },
    linstorVersion: status.linstorVersion,
    changes: changes
      .slice(0, SHOWN.changes)
      .map((one) => ({ ...one, names: one.names.slice(0, 3), count: one.names.length })),
    unseen: status.unseen,
  };
}

export type Overview = ReturnType<typeof overviewOf>;
