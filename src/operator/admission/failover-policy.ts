/**
 * What the fail-over agent, whose token lies on every node, may write. It acts on other nodes than its own, so only the
 * fields are limited.
 *
 * A ValidatingAdmissionPolicy would see a request after mutating webhooks have changed it, and blame the agent for their
 * changes. So each rule is the match condition of a mutating webhook that comes before theirs. The API server evaluates
 * it, and calls the operator only for a request that breaks it. That request is refused, with or without an answer.
 */
import { FORCE_IO_ERROR, LOST_QUORUM, RECORD_ANNOTATION } from "../../decide/failover/marks.ts";
import { COMPONENT, CSI_DRIVER } from "../../render/names.ts";
import { among, both, changesOnly, listOf, metadataOnly, USER } from "./cel.ts";

const othersTaints = both("spec.taints", "[]").map(
  (taints) => `${taints}.filter(t, !(t.key in ${listOf([LOST_QUORUM, FORCE_IO_ERROR])}) || t.effect == 'NoExecute')`,
);
const [inUse, wasInUse] = both("status.volumesInUse", "[]");

const RULES = [
  {
    resource: "nodes",
    allows: `change only its own taints and the annotation ${RECORD_ANNOTATION}`,
    conditions: [
      metadataOnly("annotations"),
      changesOnly("metadata.annotations", among(RECORD_ANNOTATION)),
      changesOnly("spec", among("taints")),
      othersTaints.join(" == "),
    ],
  },
  {
    resource: "nodes/status",
    allows: "change only LINSTOR's entries in volumesInUse",
    conditions: [
      metadataOnly(),
      changesOnly("status", among("volumesInUse")),
      `${wasInUse}.all(v, v in ${inUse} || v.startsWith('kubernetes.io/csi/${CSI_DRIVER}^'))`,
    ],
  },
  {
    resource: "pods/status",
    allows: "only report a pod as failed",
    conditions: [
      metadataOnly(),
      changesOnly("status", among("phase", "conditions")),
      "dyn(object).status.phase == 'Failed'",
    ],
  },
];

export const FAILOVER_HOOKS = RULES.map(({ resource, allows, conditions }) => ({
  kind: "FailoverPolicy",
  name: `${resource.replace("/", "-")}.failover-policy.zea.piraeus.io`,
  path: `/refuse-failover-${resource.replace("/", "-")}`,
  resource,
  conditions,
  message: `the fail-over agent may ${allows}. To lift this limit, set the chart's admissionPolicies.failover to false`,
}));

const [version, storedVersion] = both("metadata.resourceVersion", "'0'").map((text) => `int(${text})`);
/** Such a request ends in the 409 that the agent expects, but only after this stage. As numbers, since 0 means any. */
const IS_OUTDATED = `!(${version} in [0, ${storedVersion}])`;

/** One expression, so that no other account's request is looked at any further. */
export function breaches(conditions: string[], namespace: string): string {
  const isAgent = `${USER} == 'system:serviceaccount:${namespace}:${COMPONENT.haController}'`;
  return `${isAgent} && !(${IS_OUTDATED} || ${conditions.join(" && ")})`;
}
