// What the operator would make of a set of files, and everything worth saying about it. `check` and `render` share it.
import { clusterKind, type LinstorCluster } from "../api/cluster.ts";
import { configurationKind, type LinstorSatelliteConfiguration } from "../api/configuration.ts";
import { connectionKind } from "../api/connection.ts";
import { apiVersion } from "../api/fields.ts";
import { newerInStorageClass } from "../api/rules/since.ts";
import { type LinstorSatellite, satelliteKind } from "../api/satellite.ts";
import { type KubeObject, refOf } from "../kube/model/object.ts";
import type { ConfigMap, StorageClass } from "../kube/model/types.generated.ts";
import { distinct, renderAll } from "../render/all.ts";
import { releasesIn } from "../render/compatibility.ts";
import { loadImages } from "../render/images.ts";
import type { RenderProblem } from "../render/rendered.ts";
import { renderSatellite } from "../render/satellite.ts";
import type { RenderSettings } from "../render/settings.ts";
import { version } from "../runtime/version.ts";
import { exampleNodes, type NamedNode } from "./example-nodes.ts";
import type { FileProblem } from "./file-problem.ts";
import { checkLocal } from "./local-manifests.ts";
import { type Manifest, type Manifests, objectsOf } from "./manifests.ts";
import { checkPoolNames } from "./pool-names.ts";
import { explainSelectors } from "./selectors.ts";
import { checkVolumeBackups } from "./volume-backups.ts";
import { findingAt } from "./written-objects.ts";

export type Preview = {
  objects: KubeObject[];
  /** Those in the files, or else made-up ones. */
  nodes: NamedNode[];
  /** Those from reading the files too, in the order of files and lines. */
  findings: FileProblem[];
  /** What was made up because the files do not say. */
  assumptions: string[];
};

const DEFAULT_CLUSTER: LinstorCluster = { apiVersion, kind: clusterKind.kind, metadata: { name: "linstorcluster" } };

export function preview(read: Manifests, namespace: string): Preview {
  const { manifests, refused } = read;
  const findings = [...read.findings, ...checkLocal(read.local, read.claims)];
  // Rendering without one of its inputs would report faults that the complete files do not have.
  const incomplete = refused.some((kind) => kind !== "StorageClass" && kind !== connectionKind.kind);
  if (incomplete) return { objects: [], nodes: [], findings: inOrder(findings), assumptions: [] };

  const [cluster = DEFAULT_CLUSTER, ...surplus] = objectsOf<LinstorCluster>({ manifests }, clusterKind.kind);
  const configurations = objectsOf<LinstorSatelliteConfiguration>({ manifests }, configurationKind.kind);
  const givenNodes = objectsOf<NamedNode>({ manifests }, "Node");
  const choices = configurations.map(({ spec }) => spec ?? {});
  const nodes = givenNodes.length > 0 ? givenNodes : exampleNodes(cluster.spec ?? {}, choices);

  const imageConfig = objectsOf<ConfigMap>({ manifests }, "ConfigMap").at(-1);
  const images = loadImages(imageConfig?.data, {}, imageConfig?.metadata?.name);
  const settings: RenderSettings = { namespace, operatorVersion: version, images };
  const rendered = renderAll({ clusters: [cluster, ...surplus], configurations, nodes }, settings);
  const selected = new Set(rendered.placements.filter(({ selected }) => selected).map(({ node }) => node));

  // A satellite that has an owner is the operator's own, from the output of `kubectl get`.
  const handWritten = objectsOf<LinstorSatellite>({ manifests }, satelliteKind.kind)
    .filter(({ metadata }) => !metadata.ownerReferences?.length && !selected.has(metadata.name))
    .map((satellite) => {
      const { name } = satellite.metadata;
      return renderSatellite(
        satellite,
        nodes.find((node) => node.metadata.name === name) ?? { metadata: { name } },
        settings,
      );
    });

  const parts = [rendered, ...handWritten];
  const satelliteNodes = nodes.filter(({ metadata }) => selected.has(metadata.name));
  const releases = releasesIn(rendered.objects);
  const problems = [
    ...distinct(parts.flatMap((part) => part.problems)),
    ...objectsOf<KubeObject & StorageClass>({ manifests }, "StorageClass").flatMap((one) =>
      newerInStorageClass(one, releases).map((problem) => ({ ...problem, source: refOf(one) })),
    ),
    ...explainSelectors(cluster, configurations, satelliteNodes, givenNodes.length > 0),
  ];
  const sources = new Map(manifests.map((manifest) => [manifest.subject, manifest]));
  const objects = parts.flatMap((part) => part.objects);
  return {
    objects,
    nodes,
    findings: inOrder([
      ...findings,
      ...checkVolumeBackups(read, objects, namespace),
      ...checkPoolNames(manifests, objects),
      ...problems.map((problem) => place(problem, sources)),
    ]),
    assumptions: [
      ...(cluster === DEFAULT_CLUSTER
        ? ["the files hold no LinstorCluster, so one with an empty spec is assumed"]
        : []),
      ...(givenNodes.length === 0
        ? [`the files hold no Nodes, so these are made up: ${[...selected].join(", ") || "none"}`]
        : []),
    ],
  };
}

/** An object that is in no file is the assumed cluster, or a satellite that the operator would write. */
function place(
  { source, ...problem }: Omit<RenderProblem, "severity"> & Pick<FileProblem, "severity">,
  sources: Map<string | undefined, Manifest>,
): FileProblem {
  const subject = `${source.kind}/${source.name}`;
  const manifest = sources.get(subject);
  if (manifest) return findingAt(manifest, problem);
  return { ...problem, file: source.kind === clusterKind.kind ? "<default cluster>" : "<rendered>", subject };
}

function inOrder(findings: FileProblem[]): FileProblem[] {
  const files = new Map([...new Set(findings.map(({ file }) => file))].map((file, index) => [file, index]));
  const rank = ({ file }: FileProblem): number => files.get(file) ?? 0;
  return findings.toSorted((a, b) => rank(a) - rank(b) || (a.position?.line ?? 0) - (b.position?.line ?? 0));
}
