/** Why the DRBD module loader fails, from the end of its log, which the kubelet puts into the pod's status. */

import { stripVTControlCharacters } from "node:util";
import type { ConditionResult } from "../../kube/model/conditions.ts";
import type { Pod } from "../../kube/model/types.generated.ts";
import { OWN_MODULE } from "../../reasons/hosts.ts";
import { MODULE_LOADER } from "../../render/platform.ts";
import { unmet } from "../findings.ts";

const OTHER_IMAGE = `name a loader image for the node's distribution in the image ConfigMap, or ${OWN_MODULE}`;

/** The first that fits wins. */
const CAUSES: [sign: RegExp, remedy: string][] = [
  [
    /Key was rejected|Required key not available|unsigned module/i,
    `The kernel takes only signed modules, as under Secure Boot: give the loader an enrolled key to sign with, turn Secure Boot off, or ${OWN_MODULE}`,
  ],
  [
    /module parameter 'usermode_helper=disabled'/,
    "The host has loaded DRBD with a usermode helper: put `options drbd usermode_helper=disabled` into /etc/modprobe.d/drbd.conf and reboot",
  ],
  [
    /does not satisfy the minimum version/,
    "The host has loaded an older DRBD, probably the kernel's own 8.4: unload it with `rmmod drbd`, and keep the host from loading it at boot",
  ],
  [
    /kernel makefile not found|check-kdir|\/build\b.{0,200}No such file/i,
    `The running kernel's headers are missing: install linux-headers-$(uname -r) or kernel-devel on the node, or ${OWN_MODULE}`,
  ],
  [
    /(gcc|clang|cc)[\w.-]{0,40}: (command )?not found|unrecognized command.line option|GLIBC_[\d.]+' not found|Invalid module format/,
    `The loader's image has no compiler that fits this kernel: ${OTHER_IMAGE}`,
  ],
  [
    /Could not resolve host|Failed to connect to/,
    "The build needs a compatibility patch from the internet: give the loader HTTPS_PROXY, or use a newer loader image",
  ],
  [
    /could not insert module.*(Operation not permitted|Permission denied)/,
    `The kernel refuses to load modules: look for lockdown or SELinux in the node's dmesg, or ${OWN_MODULE}`,
  ],
];

const LAST_LINES = 4;

/** `problem` is a clause, without its leading "the". `log` holds the telling lines, quoted. */
type LoaderFailure = { problem: string; remedy: string; log: string[] };

export function judgeLoader(pod: Pod): ConditionResult | undefined {
  const failure = loaderFailure(pod);
  if (!failure) return undefined;
  const { problem, remedy, log } = failure;
  return unmet("ModuleLoaderFailed", [`the ${problem}. ${remedy}`, ...log].join("\n"));
}

export function loaderFailure({ metadata, status }: Pod): LoaderFailure | undefined {
  const loader = status?.initContainerStatuses?.find(({ name }) => name === MODULE_LOADER);
  const { reason = "", message = "" } = loader?.state?.waiting ?? {};
  if (/ImagePull|InvalidImageName/.test(reason)) {
    const problem = `DRBD module loader's image cannot be pulled (${message})`;
    return { problem, remedy: `Check the registry, ${OTHER_IMAGE}`, log: [] };
  }
  // While it tries again, its last failure still stands.
  const end = loader?.state?.terminated ?? loader?.lastState?.terminated;
  if (!end || end.exitCode === 0) return undefined;

  const lines = stripVTControlCharacters(end.message ?? "")
    .split(/[\r\n]+/)
    .flatMap((line) => line.trim().slice(0, 300) || []);
  const cause = CAUSES.find(([sign]) => lines.some((line) => sign.test(line)));
  const telling = lines.findIndex((line) => cause?.[0].test(line));
  const shown = lines.filter((_, index) => index === telling || index >= lines.length - LAST_LINES);
  const logs = `kubectl logs -n ${metadata?.namespace} ${metadata?.name} -c ${MODULE_LOADER}`;
  const remedy = cause?.[1] ?? `Read \`${logs}\`. If the module does not build for this kernel, ${OTHER_IMAGE}`;
  const problem = `DRBD module loader exited with code ${end.exitCode}`;
  return { problem, remedy: `${remedy}.`, log: shown.map((line) => `> ${line}`) };
}

/** The kubelet reports a host path that it cannot mount only in an event. The pod just stays without an address. */
export function mountHint({ spec, status }: Pod): string {
  if (!spec?.nodeName || status?.podIP || !status?.initContainerStatuses?.[0]?.state?.waiting) return "";
  return "; if this lasts, see the pod's events: a host that lacks /usr/src or systemd, or cannot write /etc/lvm, needs moduleLoader, systemd or readOnlyEtcLvm set";
}
