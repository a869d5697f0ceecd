import type { PersistentVolume } from "../../kube/model/types.generated.ts";
import type { LinstorResource, ResourceDefinition } from "../../linstor/model/objects.ts";
import { groupBy } from "../../runtime/model/group.ts";
import { pause, SLICE_LENGTH } from "../../runtime/slices.ts";
import { idOf } from "../volume-ids.ts";

type Volumes<P> = { definitions: ResourceDefinition[]; resources: LinstorResource[]; pvs: P[] };

/**
 * Gives a few volumes at a time, each with all its objects, and pauses in between. What is made of one slice and
 * dropped costs no lasting memory.
 */
export async function* slicesOf<P extends PersistentVolume>({
  definitions = [],
  resources = [],
  pvs = [],
}: { [K in keyof Volumes<P>]?: Volumes<P>[K] | undefined }): AsyncIterable<Volumes<P>> {
  const slices: Volumes<P>[] = [];
  const byId = new Map<string, Volumes<P>>();
  function sliceFor(handle: string | undefined): Volumes<P> {
    const id = idOf(handle);
    let slice = byId.get(id);
    if (!slice) {
      slice = slices[Math.floor(byId.size / SLICE_LENGTH)] ??= { definitions: [], resources: [], pvs: [] };
      byId.set(id, slice);
    }
    return slice;
  }
  for (const one of definitions) sliceFor(one.name).definitions.push(one);
  for (const one of resources) sliceFor(one.name).resources.push(one);
  for (const one of pvs) sliceFor(one.spec?.csi?.volumeHandle).pvs.push(one);
  byId.clear();
  for (const slice of slices) {
    if (slices.length > 1) await pause();
    yield slice;
  }
}

/** Looks volumes up by their ids. */
export function volumeLookup<P extends PersistentVolume>(all: Volumes<P>): (ids: Iterable<string>) => Volumes<P> {
  const definitions = groupBy(all.definitions, ({ name }) => idOf(name));
  const resources = groupBy(all.resources, ({ name }) => idOf(name));
  const pvs = groupBy(all.pvs, ({ spec }) => idOf(spec?.csi?.volumeHandle));
  return (ids) => {
    const among = <T>(index: Map<string, T[]>): T[] => [...new Set(ids)].flatMap((id) => index.get(id) ?? []);
    return { definitions: among(definitions), resources: among(resources), pvs: among(pvs) };
  };
}
