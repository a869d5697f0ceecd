/** The disks that the device classes in the files would take. */
import type { Connection } from "../../cluster/connection.ts";
import { SATELLITES } from "../../cluster/kinds.ts";
import { type Unseen, unseenOf } from "../../cluster/unseen.ts";
import { selectDisks } from "../../decide/disks/judge.ts";
import { ANY_SELECTED, classUser } from "../../decide/disks/users.ts";
import type { Format } from "../../decide/forecast.ts";
import type { KubeObject } from "../../kube/model/object.ts";
import type { ConfigMap, DaemonSet } from "../../kube/model/types.generated.ts";
import { kinds } from "../../kube/resources.ts";
import { mapAtOnce } from "../../runtime/at-once.ts";
import { classesIn, surveyNode } from "../node/survey.ts";

export async function localFormats(connection: Connection, objects: KubeObject[], unseen: Unseen[]): Promise<Format[]> {
  const { client } = connection;
  const ofKind = <T>(wanted: string) => objects.filter(({ kind }) => kind === wanted) as (KubeObject & T)[];
  const configMaps = ofKind<ConfigMap>("ConfigMap").filter(({ data }) => data?.["lvmd.yaml"]);
  if (configMaps.length === 0) return [];
  const classesOf = classesIn(configMaps, ofKind<DaemonSet>("DaemonSet"));
  const found = await mapAtOnce(await client.list(kinds.Node), 8, async (node) => {
    const [{ name }, classes] = [node.metadata, classesOf(node)];
    const selecting = classes.filter((one) => "selector" in one);
    if (selecting.length === 0) return [];
    const survey = await client
      .get(SATELLITES, { name })
      .then((satellite) => surveyNode(connection, node, satellite, classes))
      .catch((error: unknown) => void unseen.push(unseenOf("devices", `the disks of ${name}`, error)));
    return selecting.flatMap(({ name: pool }) => {
      const { devices, refusal, final } = survey
        ? selectDisks(classUser(pool), survey)
        : { devices: [], refusal: "unseen" };
      const probed = !refusal || final === true;
      return (probed ? devices : [ANY_SELECTED]).map((device) => ({ node: name, device, pool, probed, local: true }));
    });
  });
  return found.flat();
}
