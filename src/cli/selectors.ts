// Users expect a selector on a configuration to decide where satellites run. Only the cluster's does.
import type { LinstorCluster } from "../api/cluster.ts";
import type { LinstorSatelliteConfiguration } from "../api/configuration.ts";
import { type Path, warning } from "../api/problem.ts";
import { type ObjectRef, refOf } from "../kube/model/object.ts";
import { matchesNode, type NodeChoice } from "../kube/model/scheduling.ts";
import { some } from "../runtime/model/words.ts";
import { exampleNodes, type NamedNode } from "./example-nodes.ts";
import type { FileProblem } from "./file-problem.ts";

type Remark = Omit<FileProblem, "file"> & { source: ObjectRef };

/** `nodes` are those that get a satellite; unless they are `real`, they were made to fit the selectors. */
export function* explainSelectors(
  cluster: LinstorCluster,
  configurations: readonly LinstorSatelliteConfiguration[],
  nodes: readonly NamedNode[],
  real: boolean,
): Iterable<Remark> {
  if (nodes.length === 0) {
    const problem = real
      ? warning(selectorPath(cluster.spec), "no Node in the files gets a satellite", "check their labels and taints")
      : warning(selectorPath(cluster.spec), "no node can match", "check nodeSelector against nodeAffinity");
    yield { ...problem, source: refOf(cluster) };
    return;
  }

  const possible = real ? nodes : [...nodes, ...exampleNodes(cluster.spec ?? {}, [])];
  for (const configuration of configurations) {
    const choice = configuration.spec ?? {};
    const others = possible.filter((node) => !matchesNode(choice, node));
    const [source, path] = [refOf(configuration), selectorPath(choice)];
    if (others.length === possible.length) {
      const message = `this matches none of the nodes that ${real ? "get" : "can get"} a satellite, so nothing here applies`;
      yield {
        ...warning(path, message, "check it against the nodes' labels and the LinstorCluster's selector"),
        source,
      };
    } else if (others.length > 0) {
      const elsewhere = real ? some(others.map(({ metadata }) => metadata.name)) : "the cluster's other nodes";
      yield {
        severity: "note",
        source,
        path,
        message: `this selector chooses which satellites get these settings, and does not limit where satellites run: they still run on ${elsewhere}`,
        remedy: "to keep satellites off a node, set spec.nodeSelector or spec.nodeAffinity on the LinstorCluster",
      };
    }
  }
}

function selectorPath(choice: NodeChoice | undefined): Path {
  if (Object.keys(choice?.nodeSelector ?? {}).length > 0) return ["spec", "nodeSelector"];
  return choice?.nodeAffinity ? ["spec", "nodeAffinity"] : [];
}
