/** Whether DRBD can run on a node. */

import { loaderFailure } from "../../decide/nodes/loader.ts";
import { moduleFault } from "../../decide/nodes/module-faults.ts";
import { imageOf } from "../../decide/versions.ts";
import { imageRelease } from "../../kube/model/release.ts";
import type { Container, Pod, PodSpec } from "../../kube/model/types.generated.ts";
import { diagnosis } from "../../reasons/catalogue.ts";
import { COMPONENT } from "../../render/names.ts";
import { MODULE_LOADER } from "../../render/platform.ts";
import type { HostFacts } from "./host-facts.ts";
import type { NodeRequirements } from "./needs.ts";
import { about, type CheckResult, type Reporter } from "./result.ts";

/** What was read on a node, or why nothing was. `hint` says how to see more. */
export type HostInspection = { facts?: HostFacts | undefined; why: string; hint?: string | undefined };

/** The host paths without which the kubelet does not start the pod. */
export function requiredPaths(pod: PodSpec | undefined): string[] {
  return (pod?.volumes ?? []).flatMap(({ hostPath }) =>
    hostPath?.type && !hostPath.type.endsWith("OrCreate") ? [hostPath.path] : [],
  );
}

export function* checkKernel(
  needs: NodeRequirements,
  satellitePod: Pod | undefined,
  inspection: HostInspection,
): Iterable<CheckResult> {
  if (!needs.satellite?.pod) return;
  const say = about("node", needs.name);
  const { facts, why, hint } = inspection;
  const loader = needs.satellite.pod.initContainers?.find(({ name }) => name === MODULE_LOADER);
  const failure = loader && satellitePod && loaderFailure(satellitePod);
  if (failure) {
    const message = [`The ${failure.problem}.`, ...failure.log].join("\n");
    yield say("module", "error", { reason: "ModuleLoaderFailed", message, remedy: failure.remedy });
  }
  const { deviceLayers, conditions, drbdModule } = needs.satellite.live?.status ?? {};
  // The report of a satellite that is offline may be from before a reboot.
  const offline = conditions?.some(({ type, status }) => type === "Available" && status !== "True");
  const works = deviceLayers?.includes("DRBD") && !offline;
  const linstor = imageRelease(imageOf(needs.satellite.pod, COMPONENT.satellite));
  const fault = moduleFault(facts?.drbd?.version ?? (works ? drbdModule?.loaded : undefined), linstor);
  if (fault)
    yield say("module", "warning", diagnosis(loader ? "ModuleUnsafe" : "ModuleUnsafe.host", { detail: fault }));
  if (facts?.drbd) {
    yield* checkLoaded(say, facts.drbd);
    if (loader && builds(loader) && facts.headers === false) {
      yield say("headers", "warning", diagnosis("HeadersMissing.loaded", { release: facts.release }));
    }
  } else if (!facts && works && !failure) {
    yield say("module", "ok", "loaded, by LINSTOR's last report");
  } else if (!facts) {
    const open = loader ? (["module", "secure-boot", "headers"] as const) : (["module"] as const);
    for (const check of open) if (check !== "module" || !failure) yield say(check, "unseen", why, hint);
  } else if (!loader) {
    yield say("module", "error", diagnosis("ModuleNotLoaded", {}));
  } else if (facts.modulesDisabled) {
    yield say("module", "error", diagnosis("ModuleNotLoaded.disabled", {}));
  } else {
    if (!failure) yield say("module", "ok", "left to the loader");
    yield checkSigning(say, loader, facts, inspection);
    if (builds(loader)) yield checkHeaders(say, facts, inspection);
  }
}

const setting = ({ env }: Container, name: string) => env?.find((variable) => variable.name === name);
const builds = (loader: Container): boolean => (setting(loader, "LB_HOW")?.value ?? "compile") === "compile";

function* checkLoaded(say: Reporter, { version, helper }: NonNullable<HostFacts["drbd"]>): Iterable<CheckResult> {
  if (!(Number.parseInt(version, 10) >= 9)) {
    yield say("module", "error", diagnosis("ModuleTooOld", { version }));
  } else if (helper !== undefined && helper !== "disabled") {
    yield say("module", "error", diagnosis("ModuleHasHelper", { helper }));
  } else {
    yield say("module", "ok", `${version} is loaded`);
  }
}

function checkSigning(say: Reporter, loader: Container, facts: HostFacts, { why, hint }: HostInspection): CheckResult {
  const { secureBoot, signedOnly } = facts;
  // Most distributions lock the kernel down under Secure Boot, but a kernel that says otherwise is believed.
  const enforced = signedOnly ?? secureBoot;
  if (enforced === undefined) return say("secure-boot", "unseen", why, hint);
  if (!enforced)
    return say("secure-boot", "ok", secureBoot ? "on, but unsigned modules load" : "unsigned modules load");
  const cause = secureBoot ? "Secure Boot is on" : "The kernel takes only signed modules";
  if (!builds(loader) || loader.env?.some(({ name }) => name === "LB_SIGN")) {
    const remedy = "Look for the key in `mokutil --list-enrolled` on the node.";
    return say("secure-boot", "note", `${cause}, so DRBD loads only if the key that signs it is enrolled.`, remedy);
  }
  return say(
    "secure-boot",
    "error",
    diagnosis("ModuleUnsigned", { cause, enforcement: secureBoot ? "Secure Boot" : "the enforcement" }),
  );
}

function checkHeaders(say: Reporter, { headers, release }: HostFacts, { why, hint }: HostInspection): CheckResult {
  if (headers === undefined) return say("headers", "unseen", why, hint);
  if (headers) return say("headers", "ok", "installed");
  return say("headers", "error", diagnosis("HeadersMissing", { release }));
}

const SPECIAL_PATHS = [
  [/^\/(usr\/src|lib\/modules)/, "HostPathMissing.headers"],
  [/^\/run\/(systemd|dbus|udev)/, "HostPathMissing.systemd"],
] as const;

/** `started` means that the pods run, so their host paths must exist. */
export function* checkPaths(
  node: string,
  paths: string[],
  started: boolean,
  inspection: HostInspection,
): Iterable<CheckResult> {
  const say = about("node", node);
  const missing = paths.filter((path) => inspection.facts?.paths.get(path) === false);
  for (const path of missing) {
    const key = SPECIAL_PATHS.find(([pattern]) => pattern.test(path))?.[1] ?? "HostPathMissing";
    yield say("host-paths", "error", diagnosis(key, { path }));
  }
  if (paths.length === 0 || missing.length > 0) return;
  const observed = started || paths.every((path) => inspection.facts?.paths.has(path));
  yield observed ? say("host-paths", "ok", "all exist") : say("host-paths", "unseen", inspection.why, inspection.hint);
}
