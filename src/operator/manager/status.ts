import { isDeepStrictEqual } from "node:util";
import type { ClusterStatus } from "../../api/cluster.ts";
import type { SatelliteStatus } from "../../api/satellite.ts";
import { unlessAbsent } from "../../kube/client.ts";
import type { Informer } from "../../kube/informer.ts";
import { type ConditionResult, withConditions } from "../../kube/model/conditions.ts";
import { compareText, type Named } from "../../kube/model/object.ts";
import type { Condition } from "../../kube/model/types.generated.ts";
import { FIELD_MANAGER } from "../../render/names.ts";
import { InTurn } from "../../runtime/in-turn.ts";
import { type Context, perTerm } from "./context.ts";
import { Listeners } from "./listeners.ts";

type WithStatus = { status?: { conditions?: Condition[] | undefined } | undefined };

/** These reasons clear by themselves, so they get no Warning event. */
const PASSING = new Set(["Waiting", "PodNotReady", "RestartPending", "NotRegistered", "InProgress"]);

/** What one controller adds to a status that another writes. A field or condition given as undefined is removed. */
export type StatusPart<Status> = {
  findings?: Record<string, ConditionResult | undefined>;
  fields?: Status;
  /** Keeps the object from being `Ready`. */
  unready?: ConditionResult | undefined;
};

/** The parts of the statuses of one kind, by queue key and then by the controller that owns the part. */
export class StatusParts<Status> {
  /** Gets the key whose parts have changed. */
  readonly changed = new Listeners<[key: string]>();
  readonly #parts = new Map<string, Map<string, StatusPart<Status>>>();

  get(key: string, owner: string): StatusPart<Status> | undefined {
    return this.#parts.get(key)?.get(owner);
  }

  set(key: string, owner: string, part: StatusPart<Status> | undefined): void {
    if (isDeepStrictEqual(this.get(key, owner), part)) return;
    const parts = this.#parts.get(key) ?? new Map();
    if (part) this.#parts.set(key, parts.set(owner, part));
    else parts.delete(owner);
    this.changed.notify(key);
  }

  forget(key: string): void {
    this.#parts.delete(key);
  }

  merged(
    key: string,
  ): Required<Pick<StatusPart<Partial<Status>>, "findings" | "fields">> & { unready: ConditionResult[] } {
    const all = [...(this.#parts.get(key) ?? [])].sort(([a], [b]) => compareText(a, b)).map(([, part]) => part);
    return {
      findings: Object.assign({}, ...all.map(({ findings }) => findings)),
      fields: Object.assign({}, ...all.map(({ fields }) => fields)),
      unready: all.flatMap(({ unready }) => unready ?? []),
    };
  }
}

/** Its one key is `ALL`. The `summary` controller writes it. */
export const clusterStatus = perTerm(() => new StatusParts<ClusterStatus>());
/** By node. The `registration` controller writes it. */
export const satelliteStatus = perTerm(() => new StatusParts<SatelliteStatus>());

const writes = perTerm(() => new InTurn());

/**
 * Sets `fields` and the conditions in `findings`, unless the status says just that already. A write replaces the whole
 * status, so those to one object take turns: the summary's must not land on a wave that was published after it began.
 */
export function writeStatus<T extends WithStatus>(...write: Parameters<typeof writeNow<T>>): Promise<void> {
  const [context, , { kind, metadata }] = write;
  return writes(context).run([`${kind}/${metadata.name}`], () => writeNow(...write));
}

async function writeNow<T extends WithStatus>(
  { client, clock, events, log, signal }: Context,
  cache: Informer<T>,
  object: Named,
  findings: Record<string, ConditionResult | undefined>,
  fields: Partial<T["status"]> = {},
): Promise<void> {
  const { name, uid, generation } = object.metadata;
  const before = cache.get(name)?.status;
  const conditions = withConditions(before?.conditions, findings, generation, clock.date());
  // As the server will return it: without undefined fields.
  const status: unknown = JSON.parse(JSON.stringify({ ...before, ...fields, conditions }));
  if (isDeepStrictEqual(status, before) || cache.get(name)?.metadata.uid !== uid) return;

  const patch = [
    { op: "test", path: "/metadata/uid", value: uid },
    { op: "add", path: "/status", value: status },
  ];
  const write = { subresource: "status", manager: FIELD_MANAGER, signal };
  const stored = await unlessAbsent(client.patch(cache.resource, { name }, "json", patch, write));
  if (!stored) return;
  cache.note(stored);

  for (const [type, finding] of Object.entries(findings)) {
    if (!finding) continue;
    const { status, reason, message } = finding;
    const old = before?.conditions?.find((condition) => condition.type === type);
    if (old?.status === status && old.reason === reason) continue;
    const warn = status === "False" && type !== "Ready" && !PASSING.has(reason);
    const level = warn ? "warn" : type === "Ready" ? "info" : "debug";
    log[level]({ kind: object.kind, name, type, status, reason }, message);
    if (warn) events.record(object, { type: "Warning", reason, message }, signal);
  }
}
