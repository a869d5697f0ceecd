/** What patches may not do. Each guard corrects the patched object, or says that it cannot be used. */
import { isDeepStrictEqual } from "node:util";
import { asWarning, error, formatPath, type Problem, warning } from "../api/problem.ts";
import { builtInSchema } from "../api/shapes.ts";
import { conform } from "../api/structure.ts";
import { compareText, type KubeObject } from "../kube/model/object.ts";
import { nearest } from "../kube/model/suggest.ts";
import { quoted } from "../patch/failure.ts";
import { nodePin } from "./components/satellite.ts";
import { COMPONENT, NFS_SERVICE, RENDERED_KINDS } from "./names.ts";
import type { FieldPath } from "./rendered.ts";
import { CONTAINER_LISTS, containersOf, ensureMap, mapAt, mapsIn, podOf, type Unstructured } from "./unstructured.ts";

/** Finds the last patch that made `faulty` true, and returns the object as it was before that patch. */
export type Blame = (faulty: (object: KubeObject) => boolean) => { path: FieldPath; before: KubeObject };

/** `object` is a patched copy of `base`, which a guard may change. */
export type Guard = (object: KubeObject, base: KubeObject, blame: Blame) => Problem[];

export const knownKind: Guard = (object, _base, blame) => {
  const unknown = ({ apiVersion, kind }: KubeObject): boolean =>
    !RENDERED_KINDS.some((known) => known.apiVersion === apiVersion && known.kind === kind);
  if (!unknown(object)) return [];
  const message = `it becomes a ${quoted(`${object.apiVersion} ${object.kind}`)}, which the operator cannot manage`;
  return [error(blame(unknown).path, message, "Leave apiVersion and kind as they are.")];
};

const LEFTOVER_DIRECTIVE =
  "A patch replaces a list without a merge key whole, so write out the items to keep, or use a JSON patch.";

function schemaProblems(object: KubeObject): Problem[] {
  const schema = builtInSchema(object.kind);
  if (!schema) return [];
  const { faults, unknownFields } = conform(object, schema, []);
  // The cluster's Kubernetes may know a field that Zea does not, but none whose name starts with `$`.
  const unknown = unknownFields.map((problem) =>
    String(problem.path.at(-1)).startsWith("$") ? { ...problem, remedy: LEFTOVER_DIRECTIVE } : asWarning(problem),
  );
  return [...faults, ...unknown.sort((a, b) => compareText(a.severity, b.severity))];
}

/** Finding the patch to blame takes a pass over all patches for each problem. */
const SCHEMA_PROBLEMS_REPORTED = 5;
const MOUNTS_REPORTED = 10;

export const fitsSchema: Guard = (object, _base, blame) =>
  schemaProblems(object)
    .slice(0, SCHEMA_PROBLEMS_REPORTED)
    .map((problem) => {
      // Compare only the end of the path, because later patches move the items of lists.
      const same = ({ message, path }: Problem): boolean =>
        message === problem.message && path.at(-1) === problem.path.at(-1);
      const { path } = blame((state) => schemaProblems(state).some(same));
      return { ...problem, path, message: `at ${formatPath(problem.path)}: ${problem.message}` };
    });

function adviceOnContainer(name: string, base: KubeObject, list: string): string {
  if (name === "csi-health-monitor") return "That sidecar no longer exists; remove it from the patch.";
  if (name === "ktls-utils") return "It runs only where internalTLS.tlsHandshakeDaemon is set.";
  const namesIn = (field: string): string[] => mapsIn(podOf(base)?.[field]).map((each) => String(each.name));
  if (namesIn(list).includes(name)) return "An earlier patch deletes it; remove it from this one.";
  const other = list === "containers" ? "initContainers" : "containers";
  if (namesIn(other).includes(name)) return `Move it from ${list} to ${other}.`;
  const meant = nearest(name, namesIn(list));
  if (meant) return `Did you mean ${quoted(meant)}?`;
  return `Give it an image, or name one of its ${list}: ${namesIn(list).join(", ") || "it has none"}.`;
}

/**
 * A patch for a container that is not there adds one with no image, and the API server would refuse the whole workload.
 * Files written for an older release do that, so it is only a warning: that part of the patch matched nothing.
 */
export const containersHaveImages: Guard = (object, base, blame) => {
  const pod = podOf(object);
  if (!pod) return [];
  return CONTAINER_LISTS.flatMap((list) => {
    const bare = mapsIn(pod[list]).filter(({ image }) => !image);
    if (bare.length > 0) pod[list] = mapsIn(pod[list]).filter(({ image }) => image);
    return bare.map(({ name }) => {
      const find = (state: KubeObject): Unstructured | undefined =>
        mapsIn(podOf(state)?.[list]).find((c) => c.name === name);
      const { path, before } = blame((state) => Boolean(find(state)) && !find(state)?.image);
      const container = `container ${quoted(String(name))}`;
      if (find(before)) return error(path, `${container} is left with no image`, "Give it one, or delete it whole.");
      const message = `there is no ${container} in ${list} and the patch gives it no image, so that part is left out`;
      return warning(path, message, adviceOnContainer(String(name), base, list));
    });
  });
};

function missingVolumes(object: KubeObject): { container: string; volume: string }[] {
  const volumes = new Set(mapsIn(podOf(object)?.volumes).map(({ name }) => name));
  return containersOf(object).flatMap((container) =>
    mapsIn(container.volumeMounts)
      .filter(({ name }) => !volumes.has(name))
      .map(({ name }) => ({ container: String(container.name), volume: String(name) })),
  );
}

export const mountsHaveVolumes: Guard = (object, _base, blame) =>
  missingVolumes(object)
    .slice(0, MOUNTS_REPORTED)
    .map((missing) =>
      error(
        blame((state) => missingVolumes(state).some((each) => isDeepStrictEqual(each, missing))).path,
        `container ${quoted(missing.container)} mounts volume ${quoted(missing.volume)}, which the pod does not have`,
        "Add the volume, or delete the mount too (by its mountPath, with $patch: delete).",
      ),
    );

export const nfsServiceHasNoSelector: Guard = (object, base, blame) => {
  const selects = (state: KubeObject): boolean => mapAt(state, "spec", "selector") !== undefined;
  if (base.metadata.name !== NFS_SERVICE || !selects(object)) return [];
  delete ensureMap(object, "spec").selector;
  const message = "a selector is ignored, because it would send NFS clients to pods that do not serve their volume";
  return [warning(blame(selects).path, message, "Aim the patch at another Service by name, or remove the selector.")];
};

function isSatellite({ kind, metadata }: KubeObject): boolean {
  return kind === "DaemonSet" && metadata.name === COMPONENT.satellite;
}

export const restartsOnDelete: Guard = (object, base, blame) => {
  const wanted = { type: "OnDelete" };
  const changed = (state: KubeObject): boolean => !isDeepStrictEqual(mapAt(state, "spec", "updateStrategy"), wanted);
  if (!isSatellite(base) || !changed(object)) return [];
  ensureMap(object, "spec").updateStrategy = wanted;
  const message = "updateStrategy stays OnDelete, because the operator decides when a satellite may restart";
  return [warning(blame(changed).path, message, "Remove updateStrategy from the patch.")];
};

/** A patch that sets node affinity replaces the list that holds the pin, and the pod would start on other nodes too. */
export function staysOnNode(nodeName: string): Guard {
  const pin = nodePin(nodeName);
  const required = ["affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution"];
  const termsOf = (state: KubeObject): Unstructured[] => {
    const terms = mapsIn(mapAt(podOf(state), ...required)?.nodeSelectorTerms);
    return terms.length > 0 ? terms : [{}];
  };
  const pinned = (term: Unstructured): boolean =>
    mapsIn(term.matchFields).some((field) => isDeepStrictEqual(field, pin));
  const isUnpinned = (state: KubeObject): boolean => !termsOf(state).every(pinned);
  return (object, base, blame) => {
    if (!isSatellite(base) || !isUnpinned(object)) return [];
    const terms = termsOf(object).map((term) =>
      pinned(term) ? term : { ...term, matchFields: [...mapsIn(term.matchFields), pin] },
    );
    ensureMap(object, "spec", "template", "spec", ...required).nodeSelectorTerms = terms;
    const remedy = "Choose the nodes that get a satellite with the LinstorCluster's nodeSelector or nodeAffinity.";
    return [
      warning(blame(isUnpinned).path, "the pod stays tied to its own node, whatever its node affinity says", remedy),
    ];
  };
}

export const keepsItsName: Guard = (object, base, blame) => {
  const renamed = (state: KubeObject): boolean => state.metadata.name !== base.metadata.name;
  if (!renamed(object)) return [];
  return [error(blame(renamed).path, "it has to be named after its node", "Leave metadata.name as it is.")];
};
