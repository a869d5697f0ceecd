import { formatProblem, isError } from "../../api/problem.ts";
import { validate } from "../../api/validate.ts";
import { hasFinished } from "../../decide/pods.ts";
import { managerOf, OPERATOR_COMPONENTS } from "../../decide/predecessor.ts";
import { runningImages } from "../../decide/running-images.ts";
import { DIGEST_ANNOTATION } from "../../kube/applier.ts";
import type { Named } from "../../kube/model/object.ts";
import { imageRelease, isOlder, releaseOf } from "../../kube/model/release.ts";
import type { Container } from "../../kube/model/types.generated.ts";
import { renderAll } from "../../render/all.ts";
import { LINSTOR } from "../../render/default-images.ts";
import type { HeldImages } from "../../render/held-images.ts";
import { loadImages } from "../../render/images.ts";
import { COMPONENT, IMAGE_CONFIG_MAP, LABEL, MANAGED_BY, WEBHOOK_CONFIGURATION } from "../../render/names.ts";
import { placeSatellite } from "../../render/placement.ts";
import { shellWord, some } from "../../runtime/model/words.ts";
import { issue, kubectl, type MigrationIssue } from "./issue.ts";
import { flagOf } from "./programs.ts";
import { stillRunning } from "./running.ts";
import type { Snapshot, Workload } from "./snapshot.ts";

/** The first release of Piraeus Operator that came after this Zea's. */
const UNKNOWN_OPERATOR = "2.13.0";

const isOperator = ({ metadata }: Named): boolean =>
  OPERATOR_COMPONENTS.includes(metadata.labels?.[LABEL.component] ?? "");

export function* checkPiraeus(snapshot: Snapshot): Iterable<MigrationIssue> {
  const operators = snapshot.workloads.filter((one) => isOperator(one) && managerOf(one.spec?.template?.spec));
  const pods = snapshot.pods.filter((pod) => isOperator(pod) && managerOf(pod.spec));
  yield* stillRunning(
    "operator-running",
    operators,
    pods,
    "Piraeus Operator still runs, and Zea waits until it has stopped",
  );
  for (const operator of operators) yield* checkSettings(operator, snapshot);

  for (const configuration of snapshot.webhooks.filter(({ metadata }) => metadata.name !== WEBHOOK_CONFIGURATION)) {
    // By path, since a policy engine's webhook may have rules for the same kinds.
    const hooks = (configuration.webhooks ?? []).filter(({ clientConfig: { service, url } }) =>
      /\/validate-piraeus-io-v1-/.test(service?.path ?? url ?? ""),
    );
    if (hooks.length === 0) continue;
    const blocks = hooks.some(({ failurePolicy }) => failurePolicy !== "Ignore");
    const message = `without the old operator, its webhook ${blocks ? "blocks" : "delays"} every write to the Linstor kinds and to any StorageClass`;
    yield issue(blocks ? "error" : "warning", "webhook-left", configuration, message, kubectl("delete", configuration));
  }
  if (snapshot.hasV1) {
    const about = { kind: "CustomResourceDefinition", metadata: { name: "linstorcontrollers.piraeus.linbit.com" } };
    const message =
      "Piraeus Operator v1 is or was installed, and cannot be taken over in place; this shows its conversion";
    yield issue("warning", "operator-v1", about, message, "zea migrate v1");
  }
  yield* checkInstallation(snapshot, operators);
}

/** The old operator's flags and environment variables that Zea's operator needs too. */
function* checkSettings(operator: Workload, { configMaps }: Snapshot): Iterable<MigrationIssue> {
  const manager = managerOf(operator.spec?.template?.spec) as Container;
  const variables = manager.env ?? [];
  const setting = (flag: string, variable: string): string | undefined => {
    const given = flagOf(manager, flag);
    return given && !given.startsWith("$(") ? given : variables.find(({ name }) => name === variable)?.value;
  };
  const images = setting("image-config-map-name", "IMAGE_CONFIG_MAP_NAME");
  const overrides = configMaps.some(
    ({ metadata, data = {} }) => metadata.name === images && Object.keys(data).some((key) => !key.startsWith("0_")),
  );
  const wanted = [
    { name: "PULL_SECRET", value: setting("pull-secret", "PULL_SECRET") },
    { name: "CLUSTER_API_KUBECONFIG", value: setting("cluster-api-kubeconfig", "CLUSTER_API_KUBECONFIG") },
    { name: "IMAGE_CONFIG_MAP_NAME", value: overrides && images !== IMAGE_CONFIG_MAP ? images : undefined },
    ...variables.filter(({ name }) => name.startsWith("RELATED_IMAGE_")),
  ].filter(({ value }) => value);
  if (wanted.length === 0) return;
  const message = `it runs with ${some(wanted.map(({ name }) => name))}, which Zea's operator needs as well; add to \`helm install\``;
  const values = `replicated.operator.env=${JSON.stringify(wanted)}`;
  yield issue("warning", "operator-settings", operator, message, `--set-json ${shellWord(values)}`);
}

function* checkInstallation(snapshot: Snapshot, operators: Workload[]): Iterable<MigrationIssue> {
  const { clusters, configurations, satellites, connections, storageClasses, nodes } = snapshot;
  const edit = (object: Pick<Named, "kind" | "metadata">): string => kubectl("edit", object);
  let valid = true;
  for (const object of [...clusters, ...configurations, ...connections, ...storageClasses]) {
    for (const problem of validate(object).filter(isError)) {
      const isClass = object.kind === "StorageClass";
      valid &&= isClass;
      const effect = isClass ? "" : ". Until it is mended, Zea leaves what this object affects as it is";
      yield issue(
        isClass ? "warning" : "error",
        "invalid-object",
        object,
        formatProblem(problem).replace(/\.$/, "") + effect,
        edit(object),
      );
    }
  }

  const [cluster] = clusters;
  const workloads = snapshot.workloads.filter(({ metadata }) => metadata.labels?.[LABEL.managedBy] === MANAGED_BY);
  const inherited = workloads.filter(({ metadata }) => !metadata.annotations?.[DIGEST_ANNOTATION]);
  const home = inherited[0]?.metadata.namespace;
  if (!cluster || !home) return;
  const held = runningImages({ cluster, satellites, nodes, workloads, csiRules: [] });
  yield* checkVersions(snapshot, cluster, held, [
    ...inherited.map(({ metadata }) => releaseOf(metadata.labels?.[LABEL.version])),
    ...operators.map(({ spec }) => imageRelease(managerOf(spec?.template?.spec)?.image)),
  ]);
  const images = [...Object.values(held.images), ...held.loaders.map(({ image }) => image)];
  const kept = `install Zea in namespace ${home}. Until spec.takeOver.upgradeImages is set, it keeps ${[...new Set(images)].sort().join(", ")}`;
  yield issue("note", "images-held", cluster, kept);
  if (!valid) return;

  const placed = nodes.filter((node) => satellites.some(({ metadata }) => metadata.name === node.metadata.name));
  for (const node of placed) {
    const { selected, summary } = placeSatellite(cluster, node, true);
    if (!selected) yield issue("warning", "satellite-unwanted", node, summary, edit(cluster));
  }
  const settings = {
    namespace: home,
    operatorVersion: "",
    images: loadImages({}, {}, IMAGE_CONFIG_MAP, { held, upgrade: false }),
  };
  for (const problem of renderAll({ clusters, configurations, nodes }, settings).problems) {
    const about = { kind: problem.source.kind, metadata: { name: problem.source.name } };
    yield issue(problem.severity, "render-problem", about, formatProblem(problem), edit(about));
  }
}

function* checkVersions(
  { pods }: Snapshot,
  cluster: Named,
  held: HeldImages,
  operatorReleases: (string | undefined)[],
): Iterable<MigrationIssue> {
  const newer = operatorReleases.find((release) => release && !isOlder(release, UNKNOWN_OPERATOR));
  if (newer) {
    const message = `Piraeus Operator ${newer} is newer than this Zea knows, which would undo what that release added to the pods; use a newer Zea`;
    yield issue("error", "piraeus-newer", cluster, message);
  }
  const [running, own] = [imageRelease(held.images[COMPONENT.controller]), releaseOf(LINSTOR.tag)];
  if (running && own && isOlder(own, running)) {
    const message = `LINSTOR ${running} is newer than this Zea's ${own}. It keeps running, but name it before you ask for Zea's images`;
    const patch = JSON.stringify({ spec: { imageSource: { tag: `v${running}` } } });
    yield issue("warning", "linstor-newer", cluster, message, kubectl("patch", cluster, "--type=merge", "-p", patch));
  }
  const bare = pods.find((pod) => !hasFinished(pod) && pod.metadata.ownerReferences?.[0]?.kind === "LinstorSatellite");
  if (bare && bare.metadata.labels?.[LABEL.component] === COMPONENT.satellite) {
    const message = "satellites are bare pods, as before Piraeus Operator 2.4; upgrade that first";
    yield issue("error", "piraeus-older", bare, message);
  }
}
