/** Writes the Secrets of the operator's two CAs. All progress is in them, so a renewal resumes wherever it stopped. */

import { met, unmet } from "../../../decide/findings.ts";
import { deploymentGap, hasFinished } from "../../../decide/pods.ts";
import { controllerUid } from "../../../kube/applier.ts";
import type { ConditionResult } from "../../../kube/model/conditions.ts";
import type { Secret } from "../../../kube/model/types.generated.ts";
import type { Next } from "../../../kube/queue.ts";
import { kinds, type Stored } from "../../../kube/resources.ts";
import { issuedFor } from "../../../render/auto-tls.ts";
import { KEPT } from "../../../render/kept.ts";
import { AUTO_TLS, COMPONENT, FIELD_MANAGER, LABEL } from "../../../render/names.ts";
import { annotationOf, TEMPLATE_ANNOTATION, type Workload } from "../../../render/pod-template.ts";
import { messageOf } from "../../../runtime/errors.ts";
import { some } from "../../../runtime/model/words.ts";
import type { Cluster, Context } from "../../manager/context.ts";
import { ALL } from "../../manager/manager.ts";
import { isInvalid } from "../../manager/objects.ts";
import { clusterStatus } from "../../manager/status.ts";
import { certificatesDigest } from "./digests.ts";
import { type Content, type Facts, nextStep, type Role, type Secrets, type Side, type Step } from "./plan.ts";

const SIDES: Side[] = ["api", "internal"];
const ROLES: Role[] = ["authority", "controller", "peers"];
const RENEWAL = "zea.piraeus.io/renewal";
const FORMAT = { "zea.piraeus.io/format-version": "1" };
const HOUR_MS = 3_600_000;

export async function reconcileCertificates(context: Context): Promise<Next> {
  const { caches, options } = context;
  const cluster = caches.cluster();
  if (!cluster || isInvalid(cluster)) return "onChange";
  const report = (finding: ConditionResult | undefined, unready = false): void =>
    clusterStatus(context).set(ALL, "certificates", {
      findings: { CertificatesIssued: finding },
      unready: unready ? finding : undefined,
    });
  const sides = SIDES.filter((side) => issuedFor(cluster.spec)[side]);
  let steps: Step[];
  try {
    steps = await advance(context, cluster, sides);
  } catch (error) {
    report(unmet("Error", `cannot issue LINSTOR's certificates: ${messageOf(error)}`), true);
    throw error;
  }
  const [wait] = steps.flatMap((step) => (step.act === "wait" ? step.why : []));
  if (wait) {
    report(unmet("InProgress", `the certificates are being renewed; ${wait}`), true);
    return { afterMs: Math.min(3_000, options.resyncMs) };
  }
  const lost = sides.filter((_, index) => steps[index]?.act === "none" && steps[index].authorityLost);
  if (lost.length > 0) {
    const names = lost.map((side) => AUTO_TLS[side].authority).join(" and ");
    const remedy =
      "Restore it, or set spec.autoTLS.renewal at a quiet time: LINSTOR is then down until its pods have restarted";
    const why = `the CA in Secret ${names} is gone, so its certificates cannot be renewed in order`;
    report(unmet("AuthorityLost", `${why}. ${remedy}`));
  } else report(sides.length > 0 ? met("the operator's certificates are valid") : undefined);
  return { afterMs: HOUR_MS };
}

/** Takes the CAs forward side by side, so that they share their restarts, until neither has anything to write. */
async function advance(context: Context, cluster: Cluster, sides: Side[]): Promise<Step[]> {
  const { client, caches, options, clock, signal } = context;
  const stored = new Map<string, Stored<Secret>>();
  const keep = (secret: Stored<Secret>): void => {
    stored.set(secret.metadata.name, secret);
    // The gaps are judged by the cache, which must not be behind what is known here.
    caches.secrets.note(secret);
  };
  for (const name of sides.flatMap((side) => Object.values(AUTO_TLS[side]))) {
    const secret = await client.get(kinds.Secret, { name, namespace: options.namespace }, { signal });
    if (secret) keep(secret);
  }
  const secretsOf = (side: Side): Secrets =>
    Object.fromEntries(ROLES.map((role) => [role, contentOf(stored.get(AUTO_TLS[side][role]))]));
  for (;;) {
    const renewal = cluster.spec?.autoTLS?.renewal ?? "";
    const facts = { ...gaps(context, cluster), namespace: options.namespace, now: clock.date(), renewal };
    const steps = await Promise.all(sides.map((side) => nextStep(secretsOf(side), { ...facts, side })));
    if (steps.every(({ act }) => act !== "write")) return steps;
    for (const [index, side] of sides.entries()) {
      const step = steps[index];
      if (step?.act !== "write") continue;
      const name = AUTO_TLS[side][step.role];
      keep(await write(context, name, step.content, stored.get(name)));
      context.log.info({ secret: name, why: step.why }, "wrote a certificate");
    }
  }
}

function contentOf(secret: Stored<Secret> | undefined): Content | undefined {
  if (!secret) return undefined;
  const files = Object.entries(secret.data ?? {}).map(([key, value]) => [key, Buffer.from(value, "base64").toString()]);
  return { files: Object.fromEntries(files), renewal: secret.metadata.annotations?.[RENEWAL] ?? "" };
}

/** The Secrets have no owner: pods that outlive the LinstorCluster still need them. */
function write(
  { client, options: { namespace }, signal }: Context,
  name: string,
  { files, renewal }: Content,
  present: Stored<Secret> | undefined,
): Promise<Stored<Secret>> {
  const data = Object.fromEntries(
    Object.entries(files).map(([key, text]) => [key, Buffer.from(text).toString("base64")]),
  );
  const annotations = { ...present?.metadata.annotations, ...FORMAT, [RENEWAL]: renewal };
  const how = { manager: FIELD_MANAGER, signal };
  if (present) return client.replace({ ...present, metadata: { ...present.metadata, annotations }, data }, how);
  const metadata = { name, namespace, labels: { [LABEL.name]: "zea", ...KEPT.labels }, annotations };
  return client.create({ apiVersion: "v1", kind: "Secret", metadata, type: "kubernetes.io/tls", data }, how);
}

function gaps(
  context: Context,
  { spec, status }: Cluster,
): Pick<Facts, "restartObstacle" | "controllerGap" | "peersGap"> {
  const { deployments, daemonSets } = context.caches;
  const controller = deployments.get(COMPONENT.controller);
  const waitFor = (workloads: Stored<Workload>[]): string | undefined => {
    const names = workloads.filter((one) => isBehind(context, one)).map(({ metadata }) => metadata.name);
    return names.length > 0 ? `waiting for ${some(names.sort())} to restart` : undefined;
  };
  const gap = controller && deploymentGap(controller);
  const { phase, nodes = [] } = status?.rollout ?? {};
  const wave = phase === "Rolling" && nodes.length > 0 ? `waiting for the restart of ${some(nodes)}` : undefined;
  return {
    // A restarted satellite's I/O is paused until the controller has told its peers the new address.
    restartObstacle: spec?.rollout?.paused ? "spec.rollout.paused is set" : wave,
    controllerGap: controller && (waitFor([controller]) ?? (gap && `waiting for the controller, which ${gap}`)),
    peersGap: waitFor([...deployments.list(), ...daemonSets.list()].filter((one) => one !== controller)),
  };
}

/** Whether its template or one of its pods has other certificates than its Secrets. A node that is down gets them later. */
function isBehind(context: Context, workload: Stored<Workload>): boolean {
  const { caches } = context;
  const annotated = annotationOf(workload, TEMPLATE_ANNOTATION.certificates);
  const own = caches.ownConfigMaps.indexed(controllerUid(workload) ?? "");
  const { digest, complete } = certificatesDigest(context, workload, own);
  if (complete && digest !== annotated) return true;
  const labels = workload.spec?.template?.metadata?.labels ?? {};
  const satellite = labels[LABEL.satellite];
  const pods = satellite ? caches.pods.indexed(satellite) : caches.componentPods(labels[LABEL.component] ?? "");
  return pods.some(
    (pod) =>
      pod.metadata.annotations?.[TEMPLATE_ANNOTATION.certificates] !== annotated &&
      !hasFinished(pod) &&
      caches.isNodeUp(pod.spec?.nodeName ?? ""),
  );
}
