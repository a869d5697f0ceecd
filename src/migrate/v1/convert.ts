/** Operator v1's objects in, Zea's out, with a note on everything that does not carry over as it is. */
import { clusterKind } from "../../api/cluster.ts";
import { type ConfigurationSpec, configurationKind } from "../../api/configuration.ts";
import { apiVersion } from "../../api/fields.ts";
import type { KubeObject } from "../../kube/model/object.ts";
import { matchesAffinity } from "../../kube/model/scheduling.ts";
import type { Node, PersistentVolume, StorageClass } from "../../kube/model/types.generated.ts";
import { mergeTolerations } from "../../render/pod.ts";
import { some } from "../../runtime/model/words.ts";
import { labelProperties, placementLabels, unaskedChanges } from "./changes.ts";
import { convertClientSecrets, convertEndpoints } from "./clients.ts";
import { convertController, convertControllerSecrets, DATABASE_GUARD } from "./controller.ts";
import { convertCsi } from "./csi.ts";
import { type Draft, settingsFor } from "./draft.ts";
import { compact, type Note, type Written } from "./fields.ts";
import { sortParts } from "./parts.ts";
import { type Choice, mayOverlap, type Placed, placementOf, union, without } from "./placement.ts";
import { convertSatellites } from "./satellites.ts";

export type ClusterContext = {
  /** Where Zea runs. */
  namespace: string;
  storageClasses?: StorageClass[] | undefined;
  /** Known only in a live cluster. */
  volumes?: PersistentVolume[] | undefined;
  /** Known only in a live cluster: each node that runs a satellite, and the name of its set. */
  running?: { node: Node; set: string }[] | undefined;
};

export type Conversion = {
  /** Not to be used if any note is an error. */
  objects: KubeObject[];
  notes: Note[];
  /** It may hold a password. */
  databaseUrl: string | undefined;
  mustMoveDatabase: boolean;
  /** What the new pods read from their namespace, as `Kind/name`. */
  needs: string[];
};

export function convert(written: Written[], surroundings: ClusterContext): Conversion {
  const { namespace, storageClasses, volumes, running } = surroundings;
  const notes: Note[] = [];
  const draft: Draft = { cluster: {}, settings: settingsFor(namespace), notes, needs: new Set() };
  const { cluster } = draft;
  const { controller, csi, sets, roots } = sortParts(written, notes);

  const placed = sets.map(placementOf);
  const tolerations = mergeTolerations(...placed.map((set) => set.tolerations));
  Object.assign(cluster, compact({ nodeAffinity: union(placed.map(({ choice }) => choice)), tolerations }));
  convertEndpoints(draft, controller, [...sets, ...(csi ? [csi] : [])], running !== undefined);
  if (controller) convertControllerSecrets(draft, controller);
  convertClientSecrets(draft, controller, sets, csi);
  const database = controller && convertController(draft, controller);
  if (csi) convertCsi(draft, csi);

  const labels = storageClasses && placementLabels(storageClasses, volumes ?? []);
  const configurations = placed.map((set) => {
    const spec: ConfigurationSpec = {
      ...convertSatellites(draft, set.part, apartFromOthers(set, placed, running)),
      ...compact({ properties: labelProperties(labels ?? []) }),
    };
    return { apiVersion, kind: configurationKind.kind, metadata: { name: set.part.name }, spec };
  });
  for (const root of roots) root.finish();

  const missing = (message: string, remedy: string): number =>
    notes.push({ severity: "warning", path: [], message, remedy });
  if (!controller && !cluster.externalController) {
    cluster.controller = { podTemplate: { spec: { initContainers: [DATABASE_GUARD] } } };
    const message =
      "no LinstorController is given, so its database, passphrase and TLS are unknown; the new controller starts only on a database in Kubernetes";
    missing(message, "convert all of the installation's objects together");
  }
  if (sets.length === 0) {
    const message =
      "no LinstorSatelliteSet is given, so every node gets a satellite, on the host's network, with no pools";
    missing(message, "convert all of the installation's objects together");
    const spec = { hostNetwork: true };
    configurations.push({ apiVersion, kind: configurationKind.kind, metadata: { name: "host-network" }, spec });
  }
  if (!csi)
    missing("no LinstorCSIDriver is given, so the CSI driver runs with Zea's defaults", "check kubeletDirectory");
  notes.push(...unaskedChanges(draft, labels, volumes));

  // The configurations come first, so that no satellite ever starts without its own.
  const objects = [
    ...configurations,
    { apiVersion, kind: clusterKind.kind, metadata: { name: "linstorcluster" }, spec: cluster },
  ];
  // The copy has no undefined fields, and shares no parts.
  return {
    objects: JSON.parse(JSON.stringify(objects)),
    notes,
    databaseUrl: database?.url,
    mustMoveDatabase: database?.mustMove ?? false,
    needs: [...draft.needs].sort(),
  };
}

/** In v1 a node ran one set's satellite, as they all claim the same port. Zea would merge all that match. */
function apartFromOthers({ part, choice }: Placed, all: Placed[], running: ClusterContext["running"]): Choice {
  const others = all.filter((other) => other.part !== part && mayOverlap(choice, other.choice));
  if (others.length === 0) return choice;
  const taken = (running ?? [])
    .filter(({ node, set }) => set !== part.name && (!choice || matchesAffinity(choice, node)))
    .map(({ node }) => node.metadata?.name ?? "")
    .sort();
  const names = some(others.map((other) => other.part.name));
  const kept = taken.length > 0 ? `. It is kept off ${some(taken)}, where another set runs now` : "";
  const message = `a node can match both this and ${names}, and then gets the pools and devices of both, with the later name winning on equal settings${kept}`;
  part.spec.say("warning", "affinity", message, "give the configurations node affinities that exclude each other");
  return without(choice, taken);
}
