/** A class's rules on where replicas go. LINSTOR judges them by its nodes' properties, and never sees a label. */
import { parameterEntry, parameterRules, wordsOf } from "../../api/rules/storage-class.ts";
import { getField } from "../../kube/model/fields.ts";
import type { StorageClass } from "../../kube/model/types.generated.ts";
import { parseYaml } from "../../kube/model/yaml.ts";
import type { Properties } from "../../linstor/model/objects.ts";
import { groupBy } from "../../runtime/model/group.ts";
import { counted, some } from "../../runtime/model/words.ts";
import type { Seen, Wanted } from "./needs.ts";

type Fault = { severity: "error" | "warning"; message: string; remedy: string };
type Nodes = ReadonlyMap<string, Properties>;

/** What each node has in LINSTOR, and what its configurations give it. */
export function propertiesOf(names: string[], { nodes }: Wanted, { linstorNodes }: Seen): Nodes {
  const registered = new Map(linstorNodes?.map(({ name, props }) => [name.toLowerCase(), props]));
  const configured = new Map(nodes.map(({ name, satellite }) => [name, satellite?.properties]));
  return new Map(names.map((name) => [name, { ...registered.get(name), ...configured.get(name) }]));
}

/** A rule is `KEY` or `KEY=VALUE`, and linstor-csi puts its prefix before a key that has none. */
function parseRule(rule: string, nodes: Nodes) {
  const [key = "", ...rest] = rule.split("=");
  const property = key.startsWith("Aux/") ? key : `Aux/topology/${key}`;
  const found = [...nodes].map(([node, properties]) => ({ node, value: getField(properties, property) }));
  return {
    key,
    property,
    named: rest.length > 0 ? rest.join("=") : undefined,
    groups: groupBy(
      found.filter(({ value }) => value !== undefined),
      ({ value = "" }) => value,
    ),
    without: found.flatMap(({ node, value }) => (value === undefined ? node : [])),
    remedy: `Correct the key, or set ${property} in a LinstorSatelliteConfiguration's properties. Of a Node's labels, only hostname, region and zone are copied.`,
  };
}

/** `nodes` are those that have one of the class's pools. */
export function* topologyFaults(storageClass: StorageClass, replicas: number, nodes: Nodes): Iterable<Fault> {
  const parameter = (name: string): string | undefined => parameterEntry(storageClass, name)?.[1];
  for (const rule of wordsOf(parameter("replicasOnSame"))) {
    const { property, named, groups, remedy } = parseRule(rule, nodes);
    const most = Math.max(0, ...[...groups].map(([value, all]) => ((named ?? value) === value ? all.length : 0)));
    const message = `It wants ${counted(replicas, "replica")} on the same ${rule}, and ${property} allows ${most}.`;
    if (most < replicas) yield { severity: "error", message, remedy };
  }

  const text = parameter("xReplicasOnDifferent");
  const limits = (text && parameterRules.xReplicasOnDifferent?.holds(text) ? parseYaml(text) : {}) as Record<
    string,
    number
  >;
  for (const rule of new Set([...wordsOf(parameter("replicasOnDifferent")), ...Object.keys(limits ?? {})])) {
    const { key, property, named, groups, without, remedy } = parseRule(rule, nodes);
    const limit = getField(limits, key) ?? 1;
    // LINSTOR puts no limit on nodes that lack the property.
    const room = [...groups].reduce(
      (sum, [value, all]) => sum + (value === named ? 0 : Math.min(all.length, limit)),
      without.length,
    );
    if (room < replicas) {
      const message = `It wants ${counted(replicas, "replica")} on different ${rule}, and its nodes have room for ${room}.`;
      yield { severity: "error", message, remedy: "Add nodes with another value, or lower placementCount." };
    } else if (groups.size === 0 && replicas > limit) {
      const message = `None of its nodes has the property ${property}, so replicas are not kept on different ${key}.`;
      yield { severity: "error", message, remedy };
    } else if (without.length > 0 && replicas > limit) {
      const message = `The property ${property} is missing on ${some(without)}, so replicas there may share a ${key} with others.`;
      yield { severity: "warning", message, remedy };
    }
  }
}
