/** Whether a StorageClass's volumes can be placed on the nodes that exist. `status`, `why` and `doctor` all ask here. */

import { isLocalDriver, type LocalDriver, localNames } from "../api/local-names.ts";
import { checkStorageClass, parameterEntry, parameterRules, replicasOf, wordsOf } from "../api/rules/storage-class.ts";
import { THIN_FULL_PERCENT } from "../api/storage-report.ts";
import { joinNodes, localReports } from "../cluster/nodes.ts";
import type { ClusterState } from "../cluster/state.ts";
import { getField } from "../kube/model/fields.ts";
import { nearest } from "../kube/model/suggest.ts";
import type { Node, StorageClass } from "../kube/model/types.generated.ts";
import { parseYaml } from "../kube/model/yaml.ts";
import type { Properties } from "../linstor/model/objects.ts";
import { type Diagnosis, diagnosis } from "../reasons/catalogue.ts";
import { groupBy } from "../runtime/model/group.ts";
import { counted, some } from "../runtime/model/words.ts";

/** `blocks` if no volume can be made. Otherwise volumes are made, but not where the class means them to be. */
type ClassFault = Diagnosis & { severity: "error" | "warning"; blocks: boolean };
type StorageNode = { name: string; pools: string[]; properties: Properties };
type Configured = { pools: { name: string }[]; properties: Properties };
type DeviceClass = { name: string; default?: boolean | undefined; problem?: string | undefined };
export type OfferedClass = DeviceClass & { node: Node };

const blocking = (found: Diagnosis): ClassFault => ({ ...found, severity: "error", blocks: true });
const warning = (found: Diagnosis): ClassFault => ({ ...found, severity: "warning", blocks: false });
const lower = (name: string): string => name.toLowerCase();
const listIn = (storageClass: StorageClass, name: string): string[] => wordsOf(parameterEntry(storageClass, name)?.[1]);

/**
 * Each node's pools and properties, as LINSTOR has them and as they are configured. A configured pool counts even if it
 * could not be made yet. `planned` takes the place of the LinstorSatellites.
 */
export function storageNodes(state: ClusterState, planned?: Map<string, Configured | undefined>): StorageNode[] {
  return [...joinNodes(state)].map(([name, { satellite, linstorNode, pools }]) => {
    const configured = planned ? planned.get(name) : { pools: satellite?.spec?.storagePools, properties: {} };
    return {
      name,
      pools: [...pools.map((pool) => pool.storage_pool_name), ...(configured?.pools ?? []).map((pool) => pool.name)],
      properties: { ...linstorNode?.props, ...configured?.properties },
    };
  });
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

type Requirement = { key: string; values: string[] };

const termsOf = ({ allowedTopologies = [] }: StorageClass): Requirement[][] =>
  allowedTopologies.map(({ matchLabelExpressions = [] }) => matchLabelExpressions);
const meets = ({ metadata }: Node, { key, values }: Requirement): boolean =>
  values.some((value) => value === getField(metadata?.labels, key));

/** Whether the class's `allowedTopologies` admit the node. */
export function admits(storageClass: StorageClass, node: Node, terms = termsOf(storageClass)): boolean {
  return terms.length === 0 || terms.some((term) => term.every((one) => meets(node, one)));
}

/** Undefined if they admit one of `nodes`. */
export function topologyFault(storageClass: StorageClass, nodes: Node[]): Diagnosis | undefined {
  const labels = nodes.map(({ metadata }) => metadata?.labels ?? {});
  const keys = new Set(labels.flatMap(Object.keys));
  const terms = termsOf(storageClass).map((term) => term.filter(({ key }) => keys.has(key) || !DRIVER_LABEL.test(key)));
  if (terms.length === 0 || nodes.some((node) => admits(storageClass, node, terms))) return undefined;

  const unmet = terms.flat().find((one) => !nodes.some((node) => meets(node, one)));
  if (!unmet) return diagnosis("TopologyUnmatched", { hint: "No node has all of its labels." });
  const { key, values } = unmet;
  const actual = [...new Set(labels.flatMap((own) => getField(own, key) ?? []))];
  const hint = keys.has(key)
    ? `No node has ${key}=${values.join(" or ")}. ${suggestion(values[0] ?? "", actual, "The values are")}`
    : `No node has the label ${key}. ${suggestion(key, [...keys], "The labels are")}`;
  return diagnosis("TopologyUnmatched", { hint });
}

export function parameterFault(storageClass: StorageClass): Diagnosis | undefined {
  const problem = [...checkStorageClass(storageClass)].find(({ severity }) => severity === "error");
  const detail = `StorageClass ${storageClass.metadata?.name}: ${problem?.message}; ${problem?.remedy}`;
  return problem && diagnosis("ClassInvalid", { detail });
}

/** The code for a device class that reports a problem. */
export function deviceClassReason(...percents: (number | undefined)[]): "ThinPoolFull" | "DeviceClassFailed" {
  return percents.some((percent = 0) => percent >= THIN_FULL_PERCENT) ? "ThinPoolFull" : "DeviceClassFailed";
}

/** For a local class that names the device class `wanted`, or none, and finds no match among `offered`. */
export function unknownDeviceClass(wanted: string | undefined, offered: DeviceClass[]): Diagnosis {
  const known = some([...new Set(offered.map(({ name }) => name))]) || "none";
  return wanted ? diagnosis("DeviceClassUnknown", { wanted, known }) : diagnosis("DeviceClassUnknown.default", {});
}

/** For a class of a local driver. `offered` are the device classes of all nodes. */
export function localFault(
  storageClass: StorageClass,
  driver: LocalDriver,
  offered: OfferedClass[],
): Diagnosis | undefined {
  const wanted = storageClass.parameters?.[localNames(driver).deviceClass];
  const matching = offered.filter((one) => (wanted ? one.name === wanted : one.default));
  const nodes = matching.flatMap(({ node, problem }) => (problem ? [] : node));
  if (nodes.length > 0) return topologyFault(storageClass, nodes);
  const detail = matching[0]?.problem;
  return detail ? diagnosis("DeviceClassFailed.everywhere", { detail }) : unknownDeviceClass(wanted, offered);
}

export function reportedClasses(node: Node, driver: LocalDriver): OfferedClass[] {
  const classes = localReports(node).find((one) => one.driver === driver)?.report.classes ?? [];
  return classes.map((one) => ({ ...one, node }));
}

/** The first reason why the class can make no volume at all. What was not read is left undefined, and is not judged. */
export function blockingFault(
  storageClass: StorageClass,
  nodes: Node[] | undefined,
  storage: StorageNode[] | undefined,
): Diagnosis | undefined {
  const driver = storageClass.provisioner;
  if (isLocalDriver(driver)) {
    const offered = nodes?.flatMap((node) => reportedClasses(node, driver)) ?? [];
    return offered.length > 0 ? localFault(storageClass, driver, offered) : undefined;
  }
  const unplaced = storage && [...placementFaults(storageClass, storage)].find(({ blocks }) => blocks);
  return parameterFault(storageClass) ?? unplaced ?? (nodes && topologyFault(storageClass, nodes));
}
