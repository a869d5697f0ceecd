import { compareText } from "../../kube/model/object.ts";
import type { Diagnosis } from "../../reasons/catalogue.ts";
import { groupsOf } from "../../runtime/model/group.ts";

/** The keys are part of the JSON. */
export const CHECKS = {
  kubernetes: "Kubernetes version",
  controllers: "Zea's controllers",
  manifests: "Manifests",
  module: "DRBD module",
  "secure-boot": "Secure Boot",
  headers: "Kernel headers",
  "host-paths": "Host paths",
  lvm: "LVM and ZFS",
  devices: "Devices",
  placement: "Placement",
  "fail-over": "Fail-over",
  certificates: "Certificates",
  probe: "Probe pods",
  volumes: "Trial volumes",
} as const;

export type Check = keyof typeof CHECKS;

/** Worst first. `unseen` is neither a pass nor a fault, and a `note` needs no action. */
export const SEVERITIES = ["error", "warning", "unseen", "note", "ok"] as const;
export type Severity = (typeof SEVERITIES)[number];

export type CheckResult = {
  check: Check;
  severity: Severity;
  /** Such as `node`, `StorageClass` or `Secret`. */
  kind: string;
  names: string[];
  /** The code of a fault that the catalogue knows. */
  reason?: string;
  message: string;
  remedy?: string | undefined;
};

export type Reporter = (check: Check, severity: Severity, what: Diagnosis | string, remedy?: string) => CheckResult;

export function about(kind: string, name?: string): Reporter {
  return (check, severity, what, remedy) => {
    const text = typeof what === "string" ? { message: what, remedy } : what;
    return { check, severity, kind, names: name ? [name] : [], ...text };
  };
}

/** Sorts the worst first, and merges results that differ only in the object's name. */
export function merged(findings: CheckResult[]): CheckResult[] {
  const checks = Object.keys(CHECKS);
  const rank = ({ severity, check }: CheckResult): number =>
    SEVERITIES.indexOf(severity) * checks.length + checks.indexOf(check);
  return groupsOf(findings, ({ check, severity, kind, message, remedy }) => [check, severity, kind, message, remedy])
    .map((group) => ({ ...group[0], names: [...new Set(group.flatMap(({ names }) => names))].sort(compareText) }))
    .sort((a, b) => rank(a) - rank(b));
}
