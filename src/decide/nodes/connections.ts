import type { LinstorNodeConnection, PairExpression } from "../../api/connection.ts";
import { byName, compareText } from "../../kube/model/object.ts";
import { sameName } from "../../linstor/model/address.ts";
import type { NodeConnection, Properties } from "../../linstor/model/objects.ts";
import { asProperties, type PropertyDifference, propertyDifference } from "../properties.ts";

/** A node with a satellite. `interfaces` are LINSTOR's, and are known only while the satellite is connected. */
export type Peer = { name: string; labels: Record<string, string>; interfaces: string[] | undefined };

export type ConnectionPlan = {
  writes: { a: string; b: string; difference: PropertyDifference; resources: string[] }[];
  /** By resource: how many pairs it matches, and what holds it up. */
  progress: Map<string, { pairs: number; waitingFor: Set<string>; missingInterfaces: Set<string> }>;
};

/** Runs for every pair of nodes, so it allocates nothing. */
function holds({ key, op = "Exists", values = [] }: PairExpression, a: Peer, b: Peer): boolean {
  const hasFirst = Object.hasOwn(a.labels, key);
  const hasSecond = Object.hasOwn(b.labels, key);
  const first = (hasFirst && a.labels[key]) || "";
  const second = (hasSecond && b.labels[key]) || "";
  switch (op) {
    case "Exists":
      return hasFirst && hasSecond;
    case "DoesNotExist":
      return !hasFirst && !hasSecond;
    case "In":
      return values.includes(first) && values.includes(second);
    case "NotIn":
      return !values.includes(first) && !values.includes(second);
    case "Same":
      return first === second;
    case "NotSame":
      return first !== second;
  }
}

export function matchesPair({ spec }: LinstorNodeConnection, a: Peer, b: Peer): boolean {
  const terms = spec?.selector ?? [];
  return terms.length === 0 || terms.some(({ matchLabels }) => matchLabels.every((test) => holds(test, a, b)));
}

/** By either node in lower case, and then by the other: LINSTOR ignores case, and may name either first. */
export function byPair(stored: NodeConnection[]): Map<string, Map<string, Properties>> {
  const pairs = new Map<string, Map<string, Properties>>();
  for (const { node_a, node_b, props } of stored) {
    const [a, b] = [node_a.toLowerCase(), node_b.toLowerCase()];
    pairs.set(a, (pairs.get(a) ?? new Map()).set(b, props));
    pairs.set(b, (pairs.get(b) ?? new Map()).set(a, props));
  }
  return pairs;
}

/**
 * The writes that give each pair of peers the settings of its resources, of which the later by name wins. A pair with
 * a node that has no satellite is left as it is, since that node may come back to its replicas.
 */
export function planConnections(all: LinstorNodeConnection[], peers: Peer[], stored: NodeConnection[]): ConnectionPlan {
  const steps = planningSteps(all, peers, stored);
  let step = steps.next();
  while (!step.done) step = steps.next();
  return step.value;
}

/**
 * `planConnections` one node at a time. A large cluster takes seconds, and the leader must renew its Lease meanwhile.
 */
export function* planningSteps(
  all: LinstorNodeConnection[],
  peers: Peer[],
  stored: NodeConnection[],
): Generator<void, ConnectionPlan> {
  const plan: ConnectionPlan = { writes: [], progress: new Map() };
  const resources = all
    .toSorted(byName)
    .map((resource) => ({ resource, pairs: 0, waitingFor: new Set<string>(), missingInterfaces: new Set<string>() }));
  const storedByPair = byPair(stored);
  const sorted = peers.toSorted((a, b) => compareText(a.name, b.name));

  for (const [index, a] of sorted.entries()) {
    yield;
    const storedWithA = storedByPair.get(a.name.toLowerCase());
    for (const b of sorted.slice(index + 1)) {
      const matching = resources.filter(({ resource }) => matchesPair(resource, a, b));
      const current = storedWithA?.get(b.name.toLowerCase());
      if (matching.length === 0 && !current) continue;

      const offline = [a, b].filter(({ interfaces }) => !interfaces);
      let wanted: Properties = {};
      for (const entry of matching) {
        entry.pairs++;
        wanted = { ...wanted, ...asProperties(entry.resource.spec?.properties) };
        for (const path of entry.resource.spec?.paths ?? []) {
          const keys = [a, b].map(({ name }) => `Paths/${path.name}/${name}`);
          const lacking = [a, b].filter(({ interfaces }) =>
            interfaces?.every((name) => !sameName(name, path.interface)),
          );
          for (const { name } of lacking) entry.missingInterfaces.add(`${path.interface} on ${name}`);
          // LINSTOR would refuse the path, and with it the pair's other settings. A path that is set stays as it is.
          for (const key of keys) {
            const value = lacking.length === 0 ? path.interface : current?.[key];
            if (value !== undefined) wanted[key] = value;
          }
        }
      }

      const difference = propertyDifference(wanted, current ?? {});
      if (!difference) continue;
      for (const entry of matching) for (const { name } of offline) entry.waitingFor.add(name);
      const names = matching.map(({ resource }) => resource.metadata.name);
      if (offline.length === 0) plan.writes.push({ a: a.name, b: b.name, difference, resources: names });
    }
  }
  for (const { resource, ...progress } of resources) plan.progress.set(resource.metadata.name, progress);
  return plan;
}
