/** Looks at a node's disks from a terminal, through whichever of Zea's pods runs there. */
import type { DeviceClass } from "../../api/lvmd/config.ts";
import type { LinstorSatellite } from "../../api/satellite.ts";
import type { Connection } from "../../cluster/connection.ts";
import { listPhysicalVolumes } from "../../cluster/disks/backends.ts";
import type { Run } from "../../cluster/disks/devices.ts";
import { surveyDisks } from "../../cluster/disks/inventory.ts";
import { identify } from "../../decide/disks/failures.ts";
import type { NodeDisks } from "../../decide/disks/judge.ts";
import { classUser, poolUser, usersOf } from "../../decide/disks/users.ts";
import { localSets, runsOn } from "../../diagnose/doctor/needs.ts";
import { execTarget } from "../../diagnose/doctor/nodes.ts";
import type { Named } from "../../kube/model/object.ts";
import type { ConfigMap, DaemonSet, Node } from "../../kube/model/types.generated.ts";
import { kinds } from "../../kube/resources.ts";
import { exec } from "../../kube/streams.ts";
import { COMPONENT } from "../../render/names.ts";

export async function runnerOn({ client, namespace }: Connection, node: string): Promise<Run> {
  const way = execTarget(await client.list(kinds.Pod, { namespace, fieldSelector: `spec.nodeName=${node}` }));
  // The agent does not see the host's /dev.
  if (!way || way.component === COMPONENT.haController)
    throw new Error("neither a satellite nor the local driver runs there");
  return (command) => exec(client, way.target, command);
}

/** Gives the device classes that these objects give to a node. */
export function classesIn(configMaps: (ConfigMap & Named)[], daemonSets: DaemonSet[]): (node: Node) => DeviceClass[] {
  const sets = localSets(configMaps, daemonSets, []);
  return (node) => sets.find(({ pod }) => !pod || runsOn(pod, node))?.classes ?? [];
}

/** `settled` names the pools and classes whose selector has had its look, beside those that have disks. */
export async function surveyNode(
  connection: Connection,
  node: Node & Named,
  satellite: LinstorSatellite | undefined,
  classes: DeviceClass[],
  settled: string[] = [],
): Promise<NodeDisks> {
  const run = await runnerOn(connection, node.metadata.name);
  const survey = await surveyDisks(run, connection.client, node, usersOf(satellite?.spec?.storagePools, classes));
  const groups = classes.flatMap((one) => ("group" in one ? [one] : []));
  const physicals = groups.length > 0 ? await listPhysicalVolumes(run) : [];
  for (const user of survey.users) {
    const group = groups.find(({ name }) => classUser(name) === user.name)?.group;
    const own = physicals.flatMap(([path = "", owner]) => (group && owner === group ? [path] : []));
    const disks = satellite?.status?.disks?.filter(({ pool }) => poolUser(pool) === user.name) ?? [];
    user.members = [...identify(own, survey.disks), ...disks].map(({ name }) => name);
    user.settled = user.members.length > 0 || settled.includes(user.name);
  }
  return survey;
}
