/** The files of a support archive. */

import type { Source } from "../../cluster/connection.ts";
import { type ClusterState, readClusterState } from "../../cluster/state.ts";
import { noteIn, type Unseen, unseenOf } from "../../cluster/unseen.ts";
import { kindOf } from "../../cluster/volumes.ts";
import { isReady } from "../../decide/pods.ts";
import type { Named } from "../../kube/model/object.ts";
import type { Event, Pod } from "../../kube/model/types.generated.ts";
import { version } from "../../runtime/version.ts";
import { type DoctorOptions, listSecrets, type Report } from "./examine.ts";
import { fewAtOnce, isOurs, readLog } from "./pods.ts";
import { Redactor } from "./redact.ts";

const MAX_PODS = 100;
const LOG_QUERY = { tailLines: 2_000, limitBytes: 1 << 20, timestamps: true };

const OBJECTS = [
  ...(["clusters", "satellites", "configurations", "connections", "logicalVolumes", "nodes", "csiNodes"] as const),
  ...(["csiDrivers", "storageClasses", "pvs", "claims", "attachments", "events"] as const),
  ...(["ownPods", "deployments", "daemonSets", "configMaps"] as const),
];
const VIEWS = [
  "linstorVersion",
  "linstorNodes",
  "pools",
  "resources",
  "definitions",
  "resourceGroups",
  "linstorSnapshots",
  "linstorProperties",
  "linstorConnections",
  "errorReports",
] as const;
const FILE_NAMES: Record<string, string> = { linstorProperties: "properties", linstorConnections: "nodeConnections" };

/** Each file is a text, or a value to be written as JSON. */
export type Bundle = { files: Map<string, unknown>; unseen: Unseen[] };

export async function collectBundle(source: Source, report: Report, options: DoctorOptions): Promise<Bundle> {
  const { signal, timeoutMs } = options;
  const observed: ClusterState = await readClusterState(source, [...OBJECTS, ...VIEWS], { signal, timeoutMs });
  const unseen = [...observed.unseen];
  const contents = new Map<string, unknown>();
  const narrowed = { ...observed, ...aboutZea(observed) };
  for (const part of OBJECTS) contents.set(`objects/${part}.json`, narrowed[part]);
  for (const part of VIEWS) contents.set(`linstor/${FILE_NAMES[part] ?? part}.json`, observed[part]);

  const redactor = new Redactor();
  const secrets = await listSecrets(source, signal).catch(
    noteIn(unseen, "secrets", "Secrets, to look for their values in logs"),
  );
  for (const [key, value] of (secrets ?? []).flatMap(({ data = {} }) => Object.entries(data))) {
    if (!/\.crt$|^namespace$|user(name)?$/i.test(key)) redactor.remember(Buffer.from(value, "base64").toString());
  }
  const listed = secrets?.map(({ metadata, data = {} }) => ({ name: metadata.name, keys: Object.keys(data) }));
  contents.set("objects/secretNames.json", listed);

  const logs = await collectLogs(source, narrowed.ownPods ?? [], options, unseen);
  signal.throwIfAborted();
  contents.set("doctor.json", { zea: version, at: observed.at.toISOString(), ...report, notCollected: unseen });

  const cleaned = [
    ...[...contents].flatMap(([name, value]) => (value ? [{ name, value: redactor.object(value) }] : [])),
    ...[...logs].map(([name, text]) => ({ name, value: redactor.text(text, false) })),
  ];
  return { files: new Map(cleaned.map(({ name, value }) => [name, redactor.finish(value)])), unseen };
}

/** Leaves out other people's objects, and their events. */
function aboutZea(observed: ClusterState): Partial<ClusterState> {
  const storageClasses = observed.storageClasses?.filter(({ provisioner }) => kindOf(provisioner));
  const pvs = observed.pvs?.filter(({ spec }) => kindOf(spec?.csi?.driver));
  const namesOf = (objects: Named[] = []): Set<string | undefined> => new Set(objects.map((one) => one.metadata.name));
  const [classNames, pvNames] = [namesOf(storageClasses), namesOf(pvs)];
  const claims = observed.claims?.filter(
    ({ spec }) => classNames.has(spec?.storageClassName) || pvNames.has(spec?.volumeName),
  );
  const uids = new Set([...(claims ?? []), ...(pvs ?? [])].map(({ metadata }) => metadata.uid));
  const concerns = ({ involvedObject: { uid = "", kind = "", namespace }, reason = "" }: Event): boolean =>
    namespace === observed.namespace ||
    uids.has(uid) ||
    /^(Node$|Linstor|LogicalVolume)/.test(kind) ||
    (kind === "Pod" && /Mount|Attach|Volume|Quorum|FailOver/i.test(reason));
  return {
    storageClasses,
    pvs,
    claims,
    attachments: observed.attachments?.filter(({ spec }) => kindOf(spec.attacher)),
    events: observed.events?.filter(concerns),
    ownPods: observed.ownPods?.filter(isOurs),
    deployments: observed.deployments?.filter(isOurs),
    daemonSets: observed.daemonSets?.filter(isOurs),
    configMaps: observed.configMaps?.filter((one) => isOurs(one) || one.metadata.name.endsWith("image-config")),
  };
}

async function collectLogs(
  { client }: Source,
  pods: (Pod & Named)[],
  { only, signal }: DoctorOptions,
  unseen: Unseen[],
): Promise<Map<string, string>> {
  const perNode = ({ metadata }: Named): boolean => metadata.ownerReferences?.[0]?.kind === "DaemonSet";
  // The controllers come first, then what is in trouble.
  const rank = (pod: Pod & Named): number => (perNode(pod) ? 1 + Number(isReady(pod)) : 0);
  const chosen = pods
    .filter((pod) => only.length === 0 || !perNode(pod) || only.includes(pod.spec?.nodeName ?? ""))
    .sort((a, b) => rank(a) - rank(b));
  if (chosen.length > MAX_PODS) {
    const why = `an archive takes those of ${MAX_PODS}; choose nodes with --node`;
    unseen.push(unseenOf("logs", `the logs of ${chosen.length - MAX_PODS} pods`, why));
  }
  const logs = new Map<string, string>();
  const failures: unknown[] = [];
  await fewAtOnce(chosen.slice(0, MAX_PODS), async (pod) => {
    const { initContainerStatuses = [], containerStatuses = [] } = pod.status ?? {};
    try {
      for (const { name: container, state, lastState } of [...initContainerStatuses, ...containerStatuses]) {
        const path = `logs/${pod.metadata.name}/${container}`;
        const read = (previous: boolean) => readLog(client, pod, { ...LOG_QUERY, container, previous }, signal);
        if (state?.running || state?.terminated) logs.set(`${path}.log`, await read(false));
        if (lastState?.terminated) logs.set(`${path}.previous.log`, await read(true));
      }
    } catch (error) {
      failures.push(error);
    }
  });
  if (failures.length > 0) unseen.push(unseenOf("logs", `the logs of ${failures.length} of the pods`, failures[0]));
  return logs;
}
