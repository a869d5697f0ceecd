import { type PlacedVolume, placedVolumes } from "../../decide/repair/volumes.ts";
import type { CallOptions, LinstorClient } from "../../linstor/client.ts";
import type { LinstorResource, ResourceDefinition } from "../../linstor/model/objects.ts";
import { viewWithoutHanging } from "./replicas.ts";
import { slicesOf } from "./slices.ts";

export type ReadVolumes = { resources: LinstorResource[]; definitions: ResourceDefinition[] };

/** The named volumes, or all, as the repair planner wants them. */
export async function readPlacedVolumes(
  client: LinstorClient,
  names: string[] | undefined,
  call: CallOptions,
): Promise<Map<string, PlacedVolume>> {
  const [resources, definitions] = await Promise.all([
    viewWithoutHanging(client, { ...call, resources: names }, (options) => client.viewResources(options)),
    client.listResourceDefinitions({ ...call, names }),
  ]);
  return withRules(client, { resources, definitions }, call);
}

/** The same, for volumes that have been read already. It asks no satellite. */
export async function withRules(
  client: LinstorClient,
  read: ReadVolumes,
  call: CallOptions,
): Promise<Map<string, PlacedVolume>> {
  const [resourceGroups, linstorProperties] = await Promise.all([
    client.listResourceGroups(call),
    client.controllerProperties(call),
  ]);
  const volumes = new Map<string, PlacedVolume>();
  for await (const slice of slicesOf(read))
    for (const [name, volume] of placedVolumes({ ...slice, resourceGroups, linstorProperties }))
      volumes.set(name, volume);
  return volumes;
}
