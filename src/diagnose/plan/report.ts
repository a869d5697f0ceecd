import type { Unseen } from "../../cluster/unseen.ts";
import type { Forecast } from "../../decide/forecast.ts";
import { censored, describeEdit, type ObjectChange } from "./diff.ts";

/** What is wrong with the files, or worth knowing about them. An error is a refusal. */
export type Remark = { severity: "error" | "warning" | "note"; text: string };

/** docs/reference/json.md describes it. */
export type Plan = Omit<Forecast, "objects" | "backlog"> & {
  changes: boolean;
  findings: Remark[];
  /** What the user's command changes. */
  applied: ObjectChange[];
  /** What the operator then writes. */
  objects: ObjectChange[];
  notes: string[];
  unseen: Unseen[];
};

export const NOTHING: Forecast = {
  objects: [],
  restarts: [],
  satellites: [],
  rollout: { swapped: [], repaired: [], waves: [] },
  linstor: [],
  formats: [],
  volumes: [],
  workloads: [],
  problems: [],
  backlog: [],
};

/** Makes a forecast fit to be shown: nothing leaves here with a secret in it. */
export function planOf(
  { objects, linstor, backlog: _, ...rest }: Forecast,
  context: Pick<Plan, "findings" | "applied" | "notes" | "unseen">,
): Plan {
  const { findings, applied, notes, unseen } = context;
  const hidden = ({ key, before, after }: { key: string; before?: unknown; after?: unknown }) =>
    ({ key, before: censored(before, key), after: censored(after, key) }) as {
      key: string;
      before?: string;
      after?: string;
    };
  return {
    changes: applied.length > 0 || rest.formats.some(({ local }) => local),
    findings,
    applied,
    objects: objects.map(describeEdit),
    ...rest,
    linstor: linstor.map(({ properties = [], ...change }) => ({ ...change, properties: properties.map(hidden) })),
    notes,
    unseen,
  };
}
