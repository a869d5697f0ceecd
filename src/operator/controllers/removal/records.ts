import { isDeepStrictEqual } from "node:util";
import type { SatelliteStatus } from "../../../api/satellite.ts";
import type { ConditionResult } from "../../../kube/model/conditions.ts";
import type { State } from "../../manager/context.ts";
import { satelliteStatus } from "../../manager/status.ts";

const FEATURE = "removal";
const CONDITIONS = ["SatelliteEvacuated", "SatelliteDeleted", "SatelliteRestored", "MachineHooks"] as const;

type Fields = Pick<SatelliteStatus, "removal" | "restoration" | "machine">;
type ConditionResults = { [Type in (typeof CONDITIONS)[number]]?: ConditionResult | undefined };
export type NodeRecord = Fields & { findings: ConditionResults };

/**
 * Each node's part of its satellite's status: as stored, or as it is about to be. A step that must survive a restart
 * waits until the satellite itself shows it.
 */
export class Records {
  readonly #context: State;
  readonly #unstored = new Map<string, NodeRecord>();

  constructor(context: State) {
    this.#context = context;
  }

  get(node: string): NodeRecord {
    const pending = this.#unstored.get(node);
    if (pending) return pending;
    const { removal, restoration, machine, conditions } = this.#context.caches.satellites.get(node)?.status ?? {};
    const findings: ConditionResults = {};
    for (const type of CONDITIONS) {
      const found = conditions?.find((condition) => condition.type === type);
      const { status, reason, message } = found ?? {};
      if (found) findings[type] = { status, reason, message } as ConditionResult;
    }
    return { removal, restoration, machine, findings };
  }

  /** What is given as undefined is removed, and what is left out stays. */
  update(node: string, { findings, ...fields }: Partial<NodeRecord>): void {
    const before = this.get(node);
    const record = { ...before, ...fields, findings: { ...before.findings, ...findings } };
    const plain = (value: NodeRecord): unknown => JSON.parse(JSON.stringify(value));
    const unchanged = isDeepStrictEqual(plain(record), plain(before));
    if (unchanged && (this.#unstored.has(node) || !Object.values(record.findings).some(Boolean))) return;
    // Even if unchanged, since a condition has to follow the satellite's generation.
    this.#unstored.set(node, record);
    const { findings: all, ...status } = record;
    if (this.#context.caches.satellites.get(node))
      satelliteStatus(this.#context).set(node, FEATURE, { fields: status, findings: all });
  }

  /** For a satellite that has gone, or is a new one of that name. */
  forget(node: string): void {
    this.#unstored.delete(node);
    satelliteStatus(this.#context).set(node, FEATURE, undefined);
  }
}
