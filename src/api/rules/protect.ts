// The kinds of zea.piraeus.io in a manifest, which no API server has checked.
import { isRecord } from "../../kube/model/object.ts";
import { schemaOf } from "../crds.ts";
import type { KindDefinition } from "../fields.ts";
import { error, type Problem } from "../problem.ts";
import { type ScheduleSpec, scheduleKind } from "../schedule.ts";
import { conform } from "../structure.ts";
import { ALTERNATIVES, restoreKind } from "../volume-backups.ts";
import { checkSchedule } from "./schedule.ts";

export function validateProtect(definition: KindDefinition, { spec }: Record<string, unknown>): Problem[] {
  const { value, faults, unknownFields } = conform(spec ?? {}, schemaOf(definition).properties?.spec ?? {}, ["spec"]);
  return [...unknownFields, ...(faults.length > 0 || !isRecord(value) ? faults : checkSpec(definition, value))];
}

function* checkSpec(definition: KindDefinition, spec: Record<string, unknown>): Iterable<Problem> {
  if (definition === scheduleKind) return yield* checkSchedule(spec as ScheduleSpec);
  const fields = ALTERNATIVES[definition.kind as keyof typeof ALTERNATIVES];
  const given = fields.filter((field) => field in spec);
  if (given.length !== 1)
    yield error(
      ["spec"],
      `it has ${given.join(" and ") || "no source or place"}`,
      `set exactly one of ${fields.join(", ")}`,
    );
  if (definition !== restoreKind) return;
  if (Boolean(spec.into) === Boolean(spec.test))
    yield error(["spec"], "a restore fills a claim or is a test", "set either into or test");
  else if (spec.test && spec.snapshotName)
    yield error(["spec", "test"], "only a backup can be tested", "name one with backupName");
}
