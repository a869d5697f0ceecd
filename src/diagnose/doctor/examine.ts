/** Runs every check of `zea doctor`. */

import { chooseFrom } from "../../api/problem.ts";
import type { Source } from "../../cluster/connection.ts";
import { readClusterState } from "../../cluster/state.ts";
import { noteIn, type Unseen } from "../../cluster/unseen.ts";
import type { KubeObject } from "../../kube/model/object.ts";
import { isOlder } from "../../kube/model/release.ts";
import { kinds } from "../../kube/resources.ts";
import { diagnosis } from "../../reasons/catalogue.ts";
import { controllerProblems } from "../controllers.ts";
import { checkCertificates, type SecretOrConfigMap } from "./certificates.ts";
import { checkClasses } from "./classes.ts";
import { desiredState, PARTS } from "./needs.ts";
import { checkNodes, type ProbeOptions } from "./nodes.ts";
import { about, type CheckResult, merged } from "./result.ts";
import type { Trial } from "./trial/trial.ts";
import { type TrialOptions, tryVolumes } from "./trial/try-volumes.ts";

const OLDEST_KUBERNETES = "1.30.0";

export type DoctorOptions = {
  /** Valid manifests, which stand in for live objects of the same name. */
  given: readonly KubeObject[];
  /** The nodes to look at; all if empty. */
  only: readonly string[];
  probing?: ProbeOptions | undefined;
  trying?: TrialOptions | undefined;
  timeoutMs?: number | undefined;
  signal: AbortSignal;
};

export type Report = {
  namespace: string;
  assumptions: string[];
  findings: CheckResult[];
  unseen: Unseen[];
  trials?: Trial[];
};

/** Helm's records are large, and hold no certificate that Zea uses. */
export function listSecrets({ client, namespace }: Source, signal: AbortSignal): Promise<SecretOrConfigMap[]> {
  return client.list(kinds.Secret, { namespace, fieldSelector: "type!=helm.sh/release.v1" }, { signal });
}

export async function examine(
  source: Source,
  { given, only, probing, trying, timeoutMs, signal }: DoctorOptions,
): Promise<Report> {
  const { client, namespace } = source;
  const observed = await readClusterState(source, PARTS, { timeoutMs, signal });
  const wanted = desiredState(observed, given);
  const names = wanted.nodes.map(({ name }) => name);
  const unknown = observed.nodes && only.find((name) => !names.includes(name));
  if (unknown) throw new Error(`there is no node ${unknown}; ${chooseFrom(unknown, names)}`);
  const chosen = wanted.nodes.filter(({ name }) => only.length === 0 || only.includes(name));

  const unseen = [...observed.unseen];
  const [server, secrets = [], onNodes] = await Promise.all([
    client
      .json<{ gitVersion: string }>({ method: "GET", path: "/version", signal })
      .catch(noteIn(unseen, "version", "the version")),
    listSecrets(source, signal).catch(noteIn(unseen, "secrets", "certificates")),
    checkNodes(chosen, wanted.nodes, { client, observed, probing, signal }),
  ]);
  signal.throwIfAborted();
  const tried = trying && (await tryVolumes(source, trying, only, signal));
  const findings = merged([
    ...checkVersion("control plane", "", server?.gitVersion),
    ...chosen.flatMap(({ name, node }) => checkVersion("node", name, node.status?.nodeInfo?.kubeletVersion)),
    ...controllerProblems(observed).map(({ kind, name, severity, reason, message, command }) =>
      about(kind, name)("controllers", severity, { reason, message, remedy: `See \`${command}\`.` }),
    ),
    ...wanted.findings,
    ...onNodes,
    ...checkClasses(wanted, observed),
    ...checkCertificates([...secrets, ...(observed.configMaps ?? [])], observed.at),
    ...(tried?.findings ?? []),
  ]);
  return { namespace, assumptions: wanted.assumptions, findings, unseen, ...(tried && { trials: tried.trials }) };
}

export function checkVersion(kind: string, name: string, version: string | undefined): CheckResult[] {
  const release = /\d+\.\d+\.\d+/.exec(version ?? "")?.[0];
  if (!release) return [];
  const say = about(kind, name);
  if (!isOlder(release, OLDEST_KUBERNETES)) return [say("kubernetes", "ok", release)];
  return [say("kubernetes", "error", diagnosis("KubernetesTooOld", { release, oldest_supported: OLDEST_KUBERNETES }))];
}
