/** Whether DRBD can run on a node. */
import { loaderFailure } from "../../decide/nodes/loader.ts";
import { moduleFault } from "../../decide/nodes/module-faults.ts";
import type { Container, Pod, PodSpec } from "../../kube/model/types.generated.ts";
import { MODULE_LOADER } from "../../render/platform.ts";
import type { HostFacts } from "./host-facts.ts";
import type { NodeNeeds } from "./needs.ts";
import { about, type CheckResult, type Reporter } from "./result.ts";

/** What was read on a node, or why nothing was. `hint` says how to see more. */
export type Sight = { facts?: HostFacts | undefined; why: string; hint?: string | undefined };

const OWN_MODULE = "install DRBD 9 on the host and set moduleLoader: false";

const RELOAD =
  "Give the loader such an image, as by default. Then reboot the node, or drain it under spec.moduleUpgrade: WhenCordoned.";

/** The host paths without which the kubelet does not start the pod. */
export function requiredPaths(pod: PodSpec | undefined): string[] {
  return (pod?.volumes ?? []).flatMap(({ hostPath }) =>
    hostPath?.type && !hostPath.type.endsWith("OrCreate") ? [hostPath.path] : [],
  );
}

export function* checkKernel(needs: NodeNeeds, satellitePod: Pod | undefined, sight: Sight): Iterable<CheckResult> {
  if (!needs.satellite?.pod) return;
  const say = about("node", needs.name);
  const { facts, why, hint } = sight;
  const loader = needs.satellite.pod.initContainers?.find(({ name }) => name === MODULE_LOADER);
  const failure = loader && satellitePod && loaderFailure(satellitePod);
  if (failure) yield say("module", "error", [`The ${failure.problem}.`, ...failure.log].join("\n"), failure.remedy);
  const { deviceLayers, conditions, drbdModule } = needs.satellite.live?.status ?? {};
  // The report of a satellite that is offline may be from before a reboot.
  const offline = conditions?.some(({ type, status }) => type === "Available" && status !== "True");
  const works = deviceLayers?.includes("DRBD") && !offline;
  const fault = moduleFault(facts?.drbd?.version ?? (works ? drbdModule?.loaded : undefined));
  if (fault) yield say("module", "warning", `${fault}.`, loader ? RELOAD : "Upgrade the host's module, and reboot.");
  if (facts?.drbd) {
    yield* checkLoaded(say, facts.drbd);
    if (loader && builds(loader) && facts.headers === false) {
      const message = "DRBD is loaded, but without the kernel's headers the loader cannot build it after a reboot.";
      yield say("headers", "warning", message, `Install the headers of kernel ${facts.release}, or ${OWN_MODULE}.`);
    }
  } else if (!facts && works && !failure) {
    yield say("module", "ok", "loaded, by LINSTOR's last report");
  } else if (!facts) {
    const open = loader ? (["module", "secure-boot", "headers"] as const) : (["module"] as const);
    for (const check of open) if (check !== "module" || !failure) yield say(check, "unseen", why, hint);
  } else if (!loader) {
    const remedy =
      "Have the host load drbd 9 with usermode_helper=disabled, and drbd_transport_tcp. On Talos that takes the siderolabs/drbd extension.";
    yield say("module", "error", "DRBD is not loaded, and this node has no module loader.", remedy);
  } else if (facts.modulesDisabled) {
    const remedy = "Load DRBD at boot before that is set, and set moduleLoader: false.";
    yield say("module", "error", "The kernel loads no more modules: kernel.modules_disabled is 1.", remedy);
  } else {
    if (!failure) yield say("module", "ok", "left to the loader");
    yield checkSigning(say, loader, facts, sight);
    if (builds(loader)) yield checkHeaders(say, facts, sight);
  }
}

const setting = ({ env }: Container, name: string) => env?.find((variable) => variable.name === name);
const builds = (loader: Container): boolean => (setting(loader, "LB_HOW")?.value ?? "compile") === "compile";

function* checkLoaded(say: Reporter, { version, helper }: NonNullable<HostFacts["drbd"]>): Iterable<CheckResult> {
  if (!(Number.parseInt(version, 10) >= 9)) {
    const remedy = "Unload it with `rmmod drbd`, and keep the host from loading it at boot.";
    yield say("module", "error", `DRBD ${version} is loaded, and LINSTOR needs 9 or later.`, remedy);
  } else if (helper !== undefined && helper !== "disabled") {
    const remedy = "Put `options drbd usermode_helper=disabled` into /etc/modprobe.d/drbd.conf, and reboot.";
    yield say("module", "error", `DRBD is loaded with the usermode helper ${helper}.`, remedy);
  } else {
    yield say("module", "ok", `${version} is loaded`);
  }
}

function checkSigning(say: Reporter, loader: Container, facts: HostFacts, { why, hint }: Sight): CheckResult {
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
  const remedy = `Give the loader an enrolled key to sign with (LB_SIGN), turn ${secureBoot ? "Secure Boot" : "the enforcement"} off, or ${OWN_MODULE}.`;
  return say(
    "secure-boot",
    "error",
    `${cause}: it will refuse the unsigned DRBD module that the loader builds.`,
    remedy,
  );
}

function checkHeaders(say: Reporter, { headers, release }: HostFacts, { why, hint }: Sight): CheckResult {
  if (headers === undefined) return say("headers", "unseen", why, hint);
  if (headers) return say("headers", "ok", "installed");
  const remedy = `Install linux-headers-${release} or kernel-devel-${release}, or ${OWN_MODULE}.`;
  return say("headers", "error", `The headers of kernel ${release} are missing, so DRBD cannot be built.`, remedy);
}

const SWITCHES: [path: RegExp, remedy: string][] = [
  [/^\/(usr\/src|lib\/modules)/, `Install the kernel's headers, or ${OWN_MODULE}.`],
  [/^\/run\/(systemd|dbus|udev)/, "If the node has no systemd, set systemd: false in a LinstorSatelliteConfiguration."],
];

/** `started` says that the pods run, which proves their paths. */
export function* checkPaths(node: string, paths: string[], started: boolean, sight: Sight): Iterable<CheckResult> {
  const say = about("node", node);
  const missing = paths.filter((path) => sight.facts?.paths.get(path) === false);
  for (const path of missing) {
    const remedy = SWITCHES.find(([pattern]) => pattern.test(path))?.[1] ?? "Create or mount it, or name another path.";
    yield say("host-paths", "error", `${path} does not exist, so the pod that mounts it cannot start.`, remedy);
  }
  if (paths.length === 0 || missing.length > 0) return;
  const seen = started || paths.every((path) => sight.facts?.paths.has(path));
  yield seen ? say("host-paths", "ok", "all exist") : say("host-paths", "unseen", sight.why, sight.hint);
}
