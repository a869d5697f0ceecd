// Holds each program's role against the calls in its source, so that a path which no test takes counts too. Namespaces
// and resourceNames are left to the tests that run the programs under these accounts.
import { readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, test } from "vitest";
import { applyCrdsAccount } from "../../src/install/apply-crds-account.ts";
import { localControllerAccount, localNodeAccount } from "../../src/install/local-accounts.ts";
import { operatorAccount } from "../../src/install/operator-account.ts";
import { protectAccount } from "../../src/install/protect-account.ts";
import { kinds } from "../../src/kube/resources.ts";
import { csiNode } from "../../src/render/components/csi-node.ts";
import { haController } from "../../src/render/components/ha-controller.ts";
import { RENDERED_KINDS } from "../../src/render/names.ts";

const SOURCE = join(import.meta.dirname, "../../src");
const RENDERED = RENDERED_KINDS.map(({ plural }) => plural).join();
const CALL =
  /(?:(?:client|cluster)\s*\.(get|each|list|pages|watch|create|replace|apply|patch|delete|send|json)|new (Informer|Election|EventRecorder|Applier)|(?<![.\w])(exec|portForward|applyPolicies|patchFinalizer)|this\.\w+ = (follow))(?:<[^(]*>)?\(\s*(?:client,\s*)?(?:kinds\.(\w+))?/g;
const VERBS = {
  each: "list",
  pages: "list",
  replace: "update",
  apply: "create,patch",
  Informer: "list,watch",
  follow: "list,watch",
};
const HELPERS = {
  Election: "get,create,update leases",
  EventRecorder: "create events",
  Applier: `create,patch,delete ${RENDERED}`,
  applyPolicies: "get,create,patch validatingadmissionpolicies,validatingadmissionpolicybindings",
  exec: "get,create pods/exec",
  portForward: "get,create pods/portforward",
};

/** `get,list nodes,pods` as four rights. */
function rightsIn(text: string): string[] {
  const [verbs, resources] = text.split(" ").map((part) => part.split(","));
  return verbs.flatMap((verb) => resources.map((resource) => `${verb} ${resource}`));
}

/** The text of each file that a program loads, but for the clients themselves. */
function sourcesOf(program: string): [string, string][] {
  const files = new Set([`cli/programs/${program}.ts`]);
  const found: [string, string][] = [];
  for (const file of files) {
    const text = readFileSync(join(SOURCE, file), "utf8");
    for (const [, path] of text.matchAll(/(?:^(?:import|export) (?!type )[^;]*? from |import\()"(\.[^"]+\.ts)"/gm))
      files.add(join(dirname(file), path));
    if (!/^(kube|linstor)\//.test(file)) found.push([file, text]);
  }
  return found;
}

const PIRAEUS = "linstorclusters,linstorsatellites,linstorsatelliteconfigurations,linstornodeconnections";
const REVIEWS = "create tokenreviews,subjectaccessreviews";

/**
 * `calls` has, by file and method, the resources of calls that do not name theirs as `kinds.X`. `besides` are rights
 * that no call shows, or that a call has on a subresource.
 */
const PROGRAMS = {
  operator: {
    account: operatorAccount("a"),
    calls: {
      "operator/admission/reconciler.ts get": "validatingwebhookconfigurations,mutatingwebhookconfigurations",
      "operator/admission/reconciler.ts create": "secrets",
      "operator/admission/reconciler.ts replace":
        "secrets,validatingwebhookconfigurations,mutatingwebhookconfigurations",
      "operator/admission/reconciler.ts apply": "validatingwebhookconfigurations,mutatingwebhookconfigurations",
      "operator/admission/start.ts Informer": "secrets,validatingwebhookconfigurations,mutatingwebhookconfigurations",
      "operator/manager/caches.ts Informer": RENDERED,
      "operator/manager/caches.ts follow": PIRAEUS,
      "operator/controllers/rollout/claims.ts *": "linstorclusters",
      "operator/controllers/drain/eviction.ts list": "linstorsatellites",
      "operator/controllers/drain/guards.ts apply": "pods",
      "operator/manager/requests.ts patch": "linstorclusters,linstorsatellites,pods,persistentvolumes",
      "operator/controllers/drain/review.ts list": "linstorclusters",
      "cluster/linstor/locator.ts get": "secrets,configmaps",
      "cluster/capacity/recorder.ts apply": "configmaps",
      "operator/manager/volumes.ts Informer": "persistentvolumes,persistentvolumeclaims,storageclasses",
      "cluster/logical-volumes.ts list": "logicalvolumes",
      "operator/controllers/raw-block-policy/setup.ts get": "validatingadmissionpolicies",
      "operator/controllers/removal/machines.ts get": "machines",
      "operator/controllers/removal/machines.ts replace": "machines",
      "operator/controllers/removal/metadata.ts patch": "linstorclusters,linstorsatellites",
      "operator/controllers/removal/apply.ts get": "linstorclusters",
      "operator/controllers/removal/remove.ts get": "linstorclusters",
      "operator/controllers/restart-leases/leases.ts create": "leases",
      "operator/manager/status.ts patch": PIRAEUS.replace(/\w+/g, "$&/status"),
      "operator/controllers/takeover/predecessor.ts list": "linstorclusters",
      "operator/controllers/takeover/record.ts apply": "configmaps",
      "operator/controllers/certificates/apply.ts create": "secrets",
      "operator/controllers/certificates/apply.ts replace": "secrets",
    },
    unlike: { "operator/controllers/lost-leaders/setup.ts send": ["get,list leases"] },
    besides: [
      "escalate,bind roles,clusterroles",
      "get,list storageclasses",
      "update linstorclusters/finalizers,linstorsatellites/finalizers",
    ],
  },
  "local-controller": {
    account: localControllerAccount("a", "topolvm.io"),
    calls: {
      "cluster/capacity/recorder.ts apply": "configmaps",
      "local/controller/provision.ts create": "persistentvolumes",
      "local/controller/sources.ts get": "volumesnapshots,volumesnapshotcontents",
      "local/controller/sources.ts pages": "volumesnapshots",
      "local/controller/sources.ts patch": "volumesnapshots,persistentvolumeclaims",
      "local/controller/capacity.ts *": "csistoragecapacities",
      "local/protocol.ts patch": "logicalvolumes,nodes",
      "local/controller/records.ts patch": "logicalvolumes",
      "local/controller/volumes.ts *": "logicalvolumes",
      "local/move/controller/record.ts *": "logicalvolumes",
      "local/move/controller/switch.ts create": "persistentvolumes",
    },
    unlike: {
      "local/secure-metrics.ts json": [REVIEWS],
      "local/move/controller/pods.ts send": ["create pods/eviction"],
    },
    besides: ["patch persistentvolumeclaims/status"],
  },
  "local-node": {
    account: localNodeAccount("a", "topolvm.io"),
    calls: {
      "local/node/volume-controller.ts *": "logicalvolumes",
      "local/protocol.ts patch": "logicalvolumes",
      "local/node/usage-report.ts patch": "logicalvolumes",
      "local/node/reconcile.ts *": "logicalvolumes",
      "local/move/node/agent.ts *": "logicalvolumes",
      "local/devices/groups/selected.ts get": "linstorsatellites",
    },
    unlike: { "local/secure-metrics.ts json": [REVIEWS] },
    besides: ["patch logicalvolumes/status", "use securitycontextconstraints"],
  },
  failover: {
    account: haController({}, { image: "zea" }),
    calls: {
      "failover/cluster.ts delete": "pods,volumeattachments",
      "failover/executor.ts delete": "volumeattachments",
    },
    // These go by path. The patches of a pod are all on its status.
    unlike: {
      "failover/cluster.ts send": ["create pods/eviction", "get leases", "get pods/log"],
      "patch pods": ["patch pods/status"],
    },
    besides: [
      "patch nodes/status",
      "use securitycontextconstraints",
      // For Piraeus's agent, which has the same account during a take-over, or if a patch chooses it.
      "update nodes",
      "patch events",
      "watch persistentvolumes",
      "list,watch volumeattachments",
    ],
  },
  "nfs-firewall": {
    account: csiNode({}, { image: "zea", images: {} }),
    calls: { "nfs/firewall.ts apply": "endpointslices" },
    besides: ["create endpointslices/restricted", "use securitycontextconstraints"],
  },
  "protect-controller": {
    account: protectAccount("a"),
    calls: {
      "protect/start.ts Informer":
        "volumeschedules,volumesnapshots,volumesnapshotclasses,persistentvolumeclaims,persistentvolumes,nodes,logicalvolumes,storageclasses,backupstores,backuptargets,volumebackups,volumerestores,configmaps,pods",
      "protect/take.ts *": "volumesnapshots,volumesnapshotclasses",
      "protect/schedules/apply.ts delete": "volumesnapshots,volumebackups,volumerestores",
      "protect/schedules/apply.ts create": "volumebackups,volumerestores",
      "protect/schedules/apply.ts patch": "volumebackups",
      "protect/backups/access.ts get": "volumesnapshotcontents",
      "protect/backups/backups.ts patch": "volumebackups",
      "protect/backups/movers.ts *":
        "configmaps,secrets,pods,persistentvolumeclaims,volumesnapshots,volumesnapshotcontents",
      "protect/backups/pods.ts list": "events",
      "protect/backups/status.ts replace": "backuptargets/status,volumebackups/status,volumerestores/status",
      "protect/backups/targets.ts *": "volumebackups",
      "protect/schedules/apply.ts replace": "volumeschedules/status",
      "cluster/connection.ts list": "linstorclusters",
      "cluster/linstor/locator.ts get": "secrets,configmaps",
    },
    besides: ["use securitycontextconstraints"],
    // Only a command in a terminal looks for Zea's namespace, reads a ClusterState, or needs a tunnel.
    unlike: {
      "protect/backups/pods.ts send": ["get pods/log"],
      "list deployments": [],
      "cluster/state.ts list": [],
      "cluster/state.ts send": [],
      "get,create pods/portforward": [],
    },
  },
  "apply-crds": {
    account: applyCrdsAccount("a"),
    calls: { "migrate/crds.ts apply": "customresourcedefinitions", "migrate/crds.ts list": PIRAEUS },
  },
};

test.each(Object.entries(PROGRAMS))("%s has the rights for its calls, and no others", (program, expected) => {
  const { account, calls, unlike = {}, besides = [] } = expected;
  const needed = new Set(besides.flatMap(rightsIn));
  const unmet = new Set(Object.keys(calls));
  for (const [file, text] of sourcesOf(program)) {
    for (const match of text.matchAll(CALL)) {
      const [method, kind] = [match.slice(1, 5).find(Boolean).replace("patchFinalizer", "patch"), match[5]];
      const key = [`${file} ${method}`, `${file} *`].find((one) => one in calls);
      const resources = kind ? kinds[kind].plural : calls[key];
      if (!kind) unmet.delete(key);
      const call = HELPERS[method] ?? (resources ? `${VERBS[method] ?? method} ${resources}` : `${file} ${method}`);
      if (!unlike[call]) expect(HELPERS[method] ?? resources, `add "${call}" to this file's calls`).toBeDefined();
      for (const right of (unlike[call] ?? [call]).flatMap(rightsIn)) needed.add(right);
    }
  }
  const granted = account
    .flatMap(({ rules = [] }) => rules)
    .flatMap(({ verbs, resources }) => rightsIn(`${verbs} ${resources}`));
  // Whoever may list can read each object already, so withholding `get` would protect nothing.
  const isNeeded = (right: string) => needed.has(right) || needed.has(right.replace(/^get /, "list "));
  expect({
    lacking: [...needed].filter((right) => !granted.includes(right)),
    unused: granted.filter((right) => !isNeeded(right)),
    callsThatAreGone: [...unmet],
  }).toEqual({ lacking: [], unused: [], callsThatAreGone: [] });
});
