import { LEGACY_LOCAL_DRIVER, LOCAL_DRIVERS } from "../../api/local-names.ts";
import { parseConfig } from "../../api/lvmd/config.ts";
import { hasFinished } from "../../decide/pods.ts";
import type { PodSpec } from "../../kube/model/types.generated.ts";
import { messageOf } from "../../runtime/errors.ts";
import { counted, some } from "../../runtime/model/words.ts";
import { issue, kubectl, type MigrationIssue } from "./issue.ts";
import { capacityResourceOf, flagOf, type Program, topolvmProgram } from "./programs.ts";
import { isStopped, stillRunning, stopCommand } from "./running.ts";
import type { Snapshot, Workload } from "./snapshot.ts";

export function* checkTopolvm(snapshot: Snapshot): Iterable<MigrationIssue> {
  const runs = (name: Program["name"], spec: PodSpec | undefined): boolean => topolvmProgram(spec)?.name === name;
  const workloadsOf = (name: Program["name"]): Workload[] =>
    snapshot.workloads.filter(({ spec }) => runs(name, spec?.template?.spec));
  const running = (name: Program["name"], message: string): MigrationIssue[] =>
    stillRunning(
      "topolvm-running",
      workloadsOf(name),
      snapshot.pods.filter(({ spec }) => runs(name, spec)),
      message,
    );

  for (const configuration of snapshot.webhooks) {
    const isTopolvm = ({ name }: { name: string }): boolean =>
      LOCAL_DRIVERS.some((driver) => name.endsWith(`-hook.${driver}`));
    if (!configuration.webhooks?.some(isTopolvm)) continue;
    const message =
      "without TopoLVM's controller, its webhook blocks the creation of pods or claims. Delete it before you stop that";
    yield issue("error", "webhook-left", configuration, message, kubectl("delete", configuration));
  }
  yield* running(
    "topolvm-node",
    "TopoLVM's node plugin still runs. Zea waits for it, and it destroys the data of every LogicalVolume that is deleted",
  );
  yield* running("topolvm-controller", "TopoLVM's controller still runs, and Zea waits until it has stopped");
  for (const lvmd of workloadsOf("lvmd").filter((one) => !isStopped(one))) {
    const message = "Zea's node plugin runs LVM itself, so this is not needed once TopoLVM's has stopped";
    yield issue("warning", "lvmd-running", lvmd, message, stopCommand(lvmd));
  }
  for (const extender of workloadsOf("topolvm-scheduler")) {
    const message =
      "Zea has no scheduler extender. Take it out of kube-scheduler's configuration first, as docs/migrate/leave-the-extender.md shows, or pods that it is asked about stay Pending";
    yield issue("error", "scheduler-extender", extender, message, kubectl("delete", extender));
  }
  yield* checkCapacityPods(snapshot);
  for (const controller of workloadsOf("topolvm-controller")) {
    const program = topolvmProgram(controller.spec?.template?.spec);
    if (program && /^(1|t|true)$/i.test(flagOf(program.container, "skip-node-finalize") ?? "")) continue;
    const message =
      "TopoLVM deletes the claims and volumes of a deleted Node, and Zea by default keeps them. For the old behaviour, add to `helm install`";
    yield issue("warning", "node-cleanup", controller, message, "--set local.controller.nodeCleanup=true");
  }
  yield* checkVolumes(snapshot);
  for (const configMap of snapshot.configMaps) yield* checkLvmd(configMap);
}

function* checkLvmd(configMap: Snapshot["configMaps"][number]): Iterable<MigrationIssue> {
  const text = configMap.data?.["lvmd.yaml"];
  if (text === undefined) return;
  const found = (severity: "error" | "warning", message: string): MigrationIssue =>
    issue(severity, "lvmd-config", configMap, message, kubectl("edit", configMap));
  try {
    const { classes, warnings } = parseConfig(text, "lvmd.yaml");
    const unusable = classes.flatMap((one) => (one.type === "unusable" ? one.problem : []));
    for (const message of new Set([...unusable, ...warnings]))
      yield found(unusable.includes(message) ? "error" : "warning", message);
  } catch (error) {
    yield found("error", messageOf(error));
  }
}

function* checkCapacityPods({ pods }: Snapshot): Iterable<MigrationIssue> {
  const marked = pods.filter((pod) => !hasFinished(pod) && capacityResourceOf(pod.spec));
  for (const pod of marked.filter(({ spec }) => !spec?.nodeName)) {
    const message = `it asks for ${capacityResourceOf(pod.spec)}, which no node has, so only the extender can schedule it. Make it again once the webhook is gone`;
    yield issue("warning", "capacity-resource", pod, message, kubectl("delete", pod));
  }
  const placed = marked.filter(({ spec }) => spec?.nodeName);
  const [first] = placed;
  if (!first) return;
  const names = some(placed.map(({ metadata }) => `${metadata.namespace}/${metadata.name}`));
  const message = `${counted(placed.length, "running pod")} with ${capacityResourceOf(first.spec)} (${names}): they keep running, and their successors will not have it`;
  yield issue("note", "capacity-resource", first, message);
}

function* checkVolumes({ volumes, storageClasses }: Snapshot): Iterable<MigrationIssue> {
  const [legacy, current] = [true, false].map((wanted) => [
    ...volumes.filter(({ apiVersion }) => apiVersion.startsWith(`${LEGACY_LOCAL_DRIVER}/`) === wanted),
    ...storageClasses.filter(({ provisioner }) => provisioner === LOCAL_DRIVERS[Number(wanted)]),
  ]);
  const [old] = legacy ?? [];
  if (old) {
    const both = current?.length ? ". The other name is in use too, and one installation serves only one" : "";
    const message = `it goes by the name ${LEGACY_LOCAL_DRIVER}, which a volume keeps for good${both}. Add to \`helm install\``;
    yield issue("warning", "legacy-name", old, message, "--set local.useLegacy=true");
  }
  for (const volume of volumes.filter(({ metadata }) => metadata.deletionTimestamp)) {
    const resource = { kind: `logicalvolumes.${volume.apiVersion.split("/")[0]}`, metadata: volume.metadata };
    const message =
      "it is being deleted. TopoLVM destroys its data, whereas Zea may leave it on the node; if the deletion is meant, let it finish first";
    yield issue("warning", "volume-deleting", volume, message, kubectl("wait", resource, "--for=delete"));
  }
}
