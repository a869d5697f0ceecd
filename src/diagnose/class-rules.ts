/** Whether a StorageClass's volumes can be placed on the nodes that exist. `status`, `why` and `doctor` all ask here. */
import { parameterEntry, parameterRules, provisioner, replicasOf, wordsOf } from "../api/rules/storage-class.ts";
import type { LinstorSatellite } from "../api/satellite.ts";
import { getField } from "../kube/model/fields.ts";
import { nearest } from "../kube/model/suggest.ts";
import type { Node, StorageClass } from "../kube/model/types.generated.ts";
import { parseYaml } from "../kube/model/yaml.ts";
import type { LinstorNode, LinstorPool, Properties } from "../linstor/model/objects.ts";
import { type Diagnosis, diagnosis } from "../reasons/catalogue.ts";
import { groupBy } from "../runtime/model/group.ts";
import { counted, some } from "../runtime/model/words.ts";

/** `blocks` if no volume can be made. Otherwise volumes are made, but not where the class means them to be. */
type ClassFault = Diagnosis & { severity: "error" | "warning"; blocks: boolean };
type StorageNode = { name: string; pools: string[]; properties?: Properties | undefined };

const blocking = (found: Diagnosis): ClassFault => ({ ...found, severity: "error", blocks: true });
const warning = (found: Diagnosis): ClassFault => ({ ...found, severity: "warning", blocks: false });
const lower = (name: string): string => name.toLowerCase();
const listIn = (storageClass: StorageClass, name: string): string[] => wordsOf(parameterEntry(storageClass, name)?.[1]);

export function configuredOn({ metadata, spec }: LinstorSatellite): StorageNode {
  return { name: metadata.name, pools: spec?.storagePools?.map(({ name }) => name) ?? [] };
}

/** Joins what is configured with what LINSTOR has. A configured pool counts even if it could not be made yet. */
export function storageNodes(
  configured: StorageNode[],
  registered: LinstorNode[],
  pools: LinstorPool[],
): StorageNode[] {
  const all: StorageNode[] = [
    ...registered.map(({ name, props }) => ({ name, pools: [], properties: props })),
    ...pools.flatMap((one) =>
      one.provider_kind === "DISKLESS" ? [] : { name: one.node_name, pools: [one.storage_pool_name] },
    ),
    ...configured,
  ];
  return [...groupBy(all, ({ name }) => lower(name))].map(([name, parts]) => ({
    name,
    pools: parts.flatMap((part) => part.pools),
    properties: Object.assign({}, ...parts.map((part) => part.properties)),
  }));
}

export function usesPool(storageClass: StorageClass): (pool: string) => boolean {
  const named = listIn(storageClass, "storagePool").map(lower);
  return (pool) => named.length === 0 || named.includes(lower(pool));
}

/** For a class of the replicated driver. */
export function* placementFaults(storageClass: StorageClass, all: StorageNode[]): Iterable<ClassFault> {
  const isUsed = usesPool(storageClass);
  const nodes = all.filter(({ pools }) => pools.some(isUsed));
  const names = nodes.map(({ name }) => name);
  const existing = [...new Set(all.flatMap(({ pools }) => pools))];
  const unknown = listIn(storageClass, "storagePool").filter((pool) => !existing.map(lower).includes(lower(pool)));
  for (const pool of unknown) {
    const found = diagnosis("PoolUnknown", { pool, hint: suggestion(pool, existing, "The pools are") });
    yield nodes.length > 0 ? warning(found) : blocking(found);
  }
  const replicas = replicasOf(storageClass) ?? 1;
  const lacking = listIn(storageClass, "nodeList").filter((node) => !names.includes(lower(node)));
  if (nodes.length === 0) {
    if (unknown.length === 0) yield blocking(diagnosis("PoolUnknown.none", {}));
  } else if (lacking.length > 0) {
    yield blocking(diagnosis("NodeListWithoutPool", { nodes: some(lacking) }));
  } else if (nodes.length < replicas) {
    const counts = { replicas: counted(replicas, "replica"), count: counted(nodes.length, "node") };
    yield blocking(diagnosis("TooFewNodes", { ...counts, nodes: some(names) }));
  } else {
    yield* spreadFaults(storageClass, replicas, nodes);
  }
}

export function suggestion(word: string, choices: string[], listing: string): string {
  const near = nearest(word, choices);
  return near ? `Did you mean ${near}?` : `${listing}: ${some(choices) || "none"}.`;
}

/** A rule is `KEY` or `KEY=VALUE`. LINSTOR judges it by its nodes' properties, and never sees a label. */
function parseRule(rule: string, nodes: StorageNode[]) {
  const [key = "", ...rest] = rule.split("=");
  const property = key.startsWith("Aux/") ? key : `Aux/topology/${key}`;
  const groups = groupBy(nodes, ({ properties }) => getField(properties, property));
  const without = groups.get(undefined)?.map(({ name }) => name) ?? [];
  groups.delete(undefined);
  return { key, property, named: rest.length > 0 ? rest.join("=") : undefined, groups, without };
}

function* spreadFaults(storageClass: StorageClass, count: number, nodes: StorageNode[]): Iterable<ClassFault> {
  const replicas = counted(count, "replica");
  for (const rule of listIn(storageClass, "replicasOnSame")) {
    const { property, named, groups } = parseRule(rule, nodes);
    const most = Math.max(0, ...[...groups].map(([value, all]) => ((named ?? value) === value ? all.length : 0)));
    if (most < count) yield blocking(diagnosis("TooFewNodes.same", { replicas, rule, property, most }));
  }

  const text = parameterEntry(storageClass, "xReplicasOnDifferent")?.[1];
  const parsed = text && parameterRules.xReplicasOnDifferent?.holds(text) ? parseYaml(text) : undefined;
  const limits = (parsed ?? {}) as Record<string, number>;
  for (const rule of new Set([...listIn(storageClass, "replicasOnDifferent"), ...Object.keys(limits)])) {
    const { key, property, named, groups, without } = parseRule(rule, nodes);
    const limit = getField(limits, key) ?? 1;
    // LINSTOR puts no limit on nodes that lack the property.
    const room = [...groups].reduce(
      (sum, [value, all]) => sum + (value === named ? 0 : Math.min(all.length, limit)),
      without.length,
    );
    if (room < count) yield blocking(diagnosis("TooFewNodes.different", { replicas, rule, room }));
    else if (count <= limit) continue;
    else if (groups.size === 0)
      yield { ...warning(diagnosis("ReplicasNotSpread", { property, key })), severity: "error" };
    else if (without.length > 0)
      yield warning(diagnosis("ReplicasNotSpread.some", { property, key, nodes: some(without) }));
  }
}

/** Labels that the CSI drivers set. Until a driver runs, no node has them, so any node may turn out to match. */
const DRIVER_LABEL = /^linbit\.com\/(hostname$|sp-)|^topology\.topolvm\.(io|cybozu\.com)\/node$/;

/** Undefined if the class's `allowedTopologies` admit one of `nodes`. */
export function topologyFault({ allowedTopologies }: StorageClass, nodes: Node[]): Diagnosis | undefined {
  if (!allowedTopologies?.length) return undefined;
  const labels = nodes.map(({ metadata }) => metadata?.labels ?? {});
  const keys = new Set(labels.flatMap(Object.keys));
  const terms = allowedTopologies.map(({ matchLabelExpressions = [] }) =>
    matchLabelExpressions.filter(({ key }) => keys.has(key) || !DRIVER_LABEL.test(key)),
  );
  const matches = (own: Record<string, string>, { key, values }: { key: string; values: string[] }): boolean =>
    values.some((value) => value === getField(own, key));
  if (labels.some((own) => terms.some((term) => term.every((one) => matches(own, one))))) return undefined;

  const unmet = terms.flat().find((one) => !labels.some((own) => matches(own, one)));
  if (!unmet) return diagnosis("TopologyUnmatched", { hint: "No node has all of its labels." });
  const { key, values } = unmet;
  const actual = [...new Set(labels.flatMap((own) => getField(own, key) ?? []))];
  const hint = keys.has(key)
    ? `No node has ${key}=${values.join(" or ")}. ${suggestion(values[0] ?? "", actual, "The values are")}`
    : `No node has the label ${key}. ${suggestion(key, [...keys], "The labels are")}`;
  return diagnosis("TopologyUnmatched", { hint });
}

/** The first reason why the class can make no volume at all. What was not read is left undefined, and is not judged. */
export function blockingFault(
  storageClass: StorageClass,
  nodes: Node[] | undefined,
  storage: StorageNode[] | undefined,
): Diagnosis | undefined {
  const faults = storage && storageClass.provisioner === provisioner ? [...placementFaults(storageClass, storage)] : [];
  return faults.find(({ blocks }) => blocks) ?? (nodes && topologyFault(storageClass, nodes));
}
