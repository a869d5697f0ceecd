/**
 * Who uses the operator's certificates. The controller goes first, and clients and satellites follow its Deployment as
 * it is written. Nothing is remembered, so an interrupted switch goes on from what is there.
 */

import { met, unmet } from "../../../decide/findings.ts";
import { hasFinished, hasSecurePort } from "../../../decide/pods.ts";
import type { ConditionResult } from "../../../kube/model/conditions.ts";
import type { KubeObject } from "../../../kube/model/object.ts";
import type { DaemonSet, Pod } from "../../../kube/model/types.generated.ts";
import { parseControllerUrls } from "../../../linstor/model/urls.ts";
import type { ReasonCode } from "../../../reasons/catalogue.ts";
import {
  type AutoTls,
  autoTlsOf,
  controllerIn,
  isSatelliteCertificate,
  issuedFor,
  issuedVariable,
  mountsSecret,
  secureClients,
  secureController,
  secureSatellite,
  wantedAutoTls,
} from "../../../render/auto-tls.ts";
import { AUTO_TLS, COMPONENT, LABEL } from "../../../render/names.ts";
import type { Rendered } from "../../../render/rendered.ts";
import { isWorkload } from "../../../render/unstructured.ts";
import { some } from "../../../runtime/model/words.ts";
import type { Cluster, Satellite, State } from "../../manager/context.ts";
import { clusterResult } from "../cluster/results.ts";
import { rolloutResult } from "../rollout/results.ts";

const isTakenOver = ({ settings }: State): boolean => settings.current.images.inheritance?.held !== undefined;
const hasAutoTls = (satellite: KubeObject): boolean => mountsSecret(satellite, AUTO_TLS.internal.peers);
const runningSides = ({ caches }: State): AutoTls => autoTlsOf(caches.deployments.get(COMPONENT.controller));

/** What the controller is to have in the end. */
function wantedSides(state: State, { spec }: Cluster): AutoTls {
  const [wanted, running] = [wantedAutoTls(spec), runningSides(state)];
  const may = !isTakenOver(state);
  return { api: wanted.api && (may || running.api), internal: wanted.internal && (may || running.internal) };
}

/** Set until the Secrets exist that the first pods with TLS will need. Nothing is to be written without them. */
export function awaitedSecrets(state: State, cluster: Cluster | undefined): ConditionResult | undefined {
  const { caches } = state;
  // Nobody issues them in a dry run.
  if (!cluster || state.dryRun) return undefined;
  const [wanted, running] = [wantedSides(state, cluster), runningSides(state)];
  const missing = (["api", "internal"] as const)
    .flatMap((side) => (wanted[side] && !running[side] ? [AUTO_TLS[side].controller, AUTO_TLS[side].peers] : []))
    .filter((name) => !caches.secrets.get(name));
  return missing.length > 0 ? unmet("Waiting", `waiting for the operator to issue ${some(missing)}`) : undefined;
}

/** Why a running cluster may not begin to switch. A client that cannot follow would be cut off from the API. */
function obstacle(state: State, { spec }: Cluster, { blocked }: Rendered): string | undefined {
  const { caches } = state;
  if (spec?.rollout?.paused) return "spec.rollout.paused is set";
  if (blocked.length > 0) return "some objects cannot be written; see the condition Applied";
  const names = caches.satellites.list().map(({ metadata }) => metadata.name);
  // Kubernetes does not update a DaemonSet past a node that is down.
  const down = names.filter((name) => caches.nodes.get(name) && !caches.isNodeUp(name));
  if (down.length > 0) return `node ${some(down.sort())} is down; bring it back, or give it up with \`zea node lost\``;
  // A restarted satellite's I/O is paused until the controller has told its peers the new address.
  const { restarting } = rolloutResult(state);
  return restarting?.length ? `the rollout is restarting ${some(restarting)}` : undefined;
}

export const ALL_AT_ONCE = "100%";

/**
 * A node plugin from before the API has moved can mount nothing. Replaced one by one, most would stay so for long, and
 * all that come after a node whose satellite is offline would stay so for good.
 */
function replaceCutOffPlugins({ caches }: State, objects: KubeObject[]): void {
  const plugin = objects.find(({ kind, metadata }) => kind === "DaemonSet" && metadata.name === COMPONENT.csiNode);
  const spec = (plugin as DaemonSet | undefined)?.spec;
  if (!spec?.template) return;
  const hasTls = (pod: Pick<Pod, "spec">): boolean => pod.spec?.containers?.some(issuedVariable) ?? false;
  const pods = caches.componentPods(COMPONENT.csiNode).filter(({ metadata }) => !metadata.deletionTimestamp);
  if (pods.some((pod) => hasTls(pod) !== hasTls(spec.template)))
    spec.updateStrategy = { type: "RollingUpdate", rollingUpdate: { maxUnavailable: ALL_AT_ONCE } };
}

/**
 * Adds TLS to the rendered objects, as far as is due. `waits` says what the rest waits for. `kept` must not be
 * written, since they fit a Deployment that stays as it is.
 */
export function switchCluster(
  state: State,
  cluster: Cluster,
  rendered: Rendered,
  controllerIsHeld: boolean,
): { waits: string | undefined; kept: KubeObject[] } {
  const isNew = !state.caches.deployments.get(COMPONENT.controller);
  const [wanted, running] = [wantedSides(state, cluster), runningSides(state)];
  const begins = !isNew && ((wanted.api && !running.api) || (wanted.internal && !running.internal));
  const why = controllerIsHeld ? "the upgrade of LINSTOR comes first" : obstacle(state, cluster, rendered);
  const waits = begins ? why : undefined;
  const stays = (side: keyof AutoTls): boolean => running[side] && issuedFor(cluster.spec)[side];
  const sides = secureController(rendered.objects, {
    api: wanted.api && (running.api || !waits),
    // With its keystore, the controller talks to satellites of either kind. So it keeps that when TLS is turned off.
    internal: (wanted.internal && !waits) || stays("internal"),
  });
  if (isNew ? sides.api : stays("api")) secureClients(rendered.objects);
  replaceCutOffPlugins(state, rendered.objects);
  const isStuck = running.api && (controllerIsHeld || !controllerIn(rendered.objects));
  const kept = rendered.objects.filter(
    ({ kind, metadata }) =>
      isStuck && ["ConfigMap", "Service"].includes(kind) && metadata.labels?.[LABEL.component] === COMPONENT.controller,
  );
  return { waits, kept };
}

/** Adds TLS to a satellite's objects, once the controller's Deployment has it. The rollout restarts the pod. */
export function switchSatellite(state: State, satellite: Satellite, rendered: Rendered): void {
  const { objects, blocked } = rendered;
  // A DaemonSet that stays as it is needs the keys that TLS has added to its ConfigMap.
  if (blocked.some(isWorkload) && state.caches.daemonSets.indexed(satellite.metadata.uid).some(hasAutoTls))
    rendered.objects = objects.filter(({ kind }) => kind !== "ConfigMap");
  const cluster = state.caches.cluster();
  if (!cluster || satellite.spec?.internalTLS || !wantedSides(state, cluster).internal) return;
  if (runningSides(state).internal || !state.caches.deployments.get(COMPONENT.controller)) secureSatellite(objects);
}

function nodesWithAutoTls({ caches }: State): string[] {
  return caches.pods
    .list()
    .flatMap((pod) => (pod.spec?.volumes?.some(isSatelliteCertificate) ? (pod.spec.nodeName ?? []) : []));
}

/** The condition `TLS`: whether the ports are closed in the pods that run now. */
export function judgeTls(state: State, { spec = {} }: Cluster): ConditionResult {
  const { caches } = state;
  // Admission goes by this reason. A pod on a node that is down serves nothing, and must not hold the user up.
  const lingering =
    spec.autoTLS?.enabled === false ? nodesWithAutoTls(state).filter((node) => caches.isNodeUp(node)) : [];
  if (lingering.length > 0)
    return unmet(
      "InProgress",
      `TLS is being turned off; the satellite on ${some(lingering.sort())} still has to restart`,
    );
  const controller = caches.deployments.get(COMPONENT.controller);
  const running = runningSides(state);
  const external = spec.externalController && parseControllerUrls(spec.externalController.url, Boolean(spec.apiTLS));
  const hasPort = hasSecurePort(controller?.spec?.template ?? {});
  const hasOldPod = caches.componentPods(COMPONENT.controller).some((pod) => !hasSecurePort(pod) && !hasFinished(pod));
  const apiIsOpen = external
    ? !spec.apiTLS || external.some(({ secure }) => !secure)
    : controller && (!hasPort || hasOldPod);
  const nodes = caches.satelliteNodesWhere((pod) => !hasSecurePort(pod));
  const open = [
    apiIsOpen && "LINSTOR's API",
    nodes.length > 0 && `the satellite's port on ${some(nodes.sort())}`,
  ].filter(Boolean);
  if (open.length === 0) return met("LINSTOR's API and the satellites ask for a client certificate");

  const say = (reason: ReasonCode, rest: string): ConditionResult =>
    unmet(reason, `${open.join(" and ")} ${open.length > 1 ? "are" : "is"} open to any pod${rest}`);
  if (external) return say("ExternalController", "; with an external controller, set apiTLS and internalTLS yourself");
  if (spec.autoTLS?.enabled === false) return say("Disabled", ", since spec.autoTLS.enabled is false");
  if (isTakenOver(state)) return say("TakenOver", " until spec.takeOver.upgradeImages is set, and LINSTOR is upgraded");
  const tlsWait = clusterResult(state).current?.tlsWait;
  if (tlsWait) return say("Waiting", `; the switch to TLS waits, since ${tlsWait}`);
  const isDue = (node: string): boolean => {
    const [daemonSet] = caches.daemonSets.indexed(caches.satellites.get(node)?.metadata.uid ?? "");
    return hasSecurePort(daemonSet?.spec?.template ?? {});
  };
  if ((!apiIsOpen || hasPort) && nodes.every(isDue))
    return say("InProgress", " until the pods have restarted with TLS");
  if (spec.internalTLS && !apiIsOpen)
    return say("NotConfigured", "; the cluster has internalTLS, so give each satellite internalTLS too");
  const where = running.api || running.internal ? "a satellite's" : "the controller's";
  return say(
    "NotConfigured",
    `; TLS cannot be added while a patch keeps ${where} TOML file out of its ConfigMap, or breaks it`,
  );
}
