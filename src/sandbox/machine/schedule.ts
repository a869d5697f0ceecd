import { RUN_REQUEST } from "../../api/schedule.ts";
import { SCHEDULES } from "../../cluster/kinds.ts";
import type { KubeObject } from "../../kube/model/object.ts";
import type { Sandbox } from "../sandbox.ts";
import { until } from "../until.ts";

/** Applies the schedule, has it run at once, and says what happened. */
export async function trySchedule(
  { client, apply }: Sandbox,
  schedule: KubeObject,
  waiting: { timeoutMs: number; signal: AbortSignal },
): Promise<string> {
  const { name, namespace } = schedule.metadata;
  const key = `${namespace}/${name}`;
  await apply({ ...schedule, metadata: { ...schedule.metadata, annotations: { [RUN_REQUEST]: "first" } } });
  async function outcome(): Promise<string | undefined> {
    const { status } = (await client.get(SCHEDULES, { name, namespace })) ?? {};
    if (status?.lastSuccessfulTime)
      return `VolumeSchedule ${key} took a real snapshot of it, through a stand-in for the snapshot controller. See \`zea schedules\`.`;
    const fault = status?.failures?.[0]?.message ?? status?.waitingFor;
    return fault && `VolumeSchedule ${key} has taken no snapshot of it. ${fault}`;
  }
  return until(outcome, { what: `VolumeSchedule ${key} to run`, ...waiting });
}
