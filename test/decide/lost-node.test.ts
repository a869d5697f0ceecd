/** What is said of a volume before and after a node with one of its votes is given up. */
import { expect, test } from "vitest";
import { listVolumes } from "../../src/cluster/volumes.ts";
import { judgeRemoval } from "../../src/decide/removal/step.ts";
import { layoutOf } from "../../src/decide/volumes/replicas.ts";
import { factsOf } from "../../src/diagnose/why/facts.ts";
import { missingReplicas, replicaCauses } from "../../src/diagnose/why/replicas.ts";
import { CLIENT, OK, TIE, volume } from "./volumes.ts";

const DRIVER = "linstor.csi.linbit.com";
const [OFF, ADD] = ["v DrbdOptions/Resource/quorum off", "v DrbdOptions/auto-add-quorum-tiebreaker true"];
const majority = (states, more = {}) => volume("v", states, { quorum: "majority", ...more });

function givingUpA(resources) {
  const node = { name: "a", uuid: "uuid", flags: [], connection_status: "OFFLINE" };
  const calm = { snapshots: [], out: new Set(), attached: new Set(), stopped: false };
  return judgeRemoval({ node, action: "Lost", resources, ...calm }).remaining[0].message;
}
const deadTieBreaker = majority({ a: null, b: OK, c: OK }).map((one) =>
  one.node_name === "a" ? { ...one, flags: ["DISKLESS"] } : one,
);

test.each([
  ["the tie-breaker", deadTieBreaker, new RegExp(`stops whenever b or c is down, until .*set-property ${ADD}`)],
  ["one of three disks", majority({ a: null, b: OK, c: OK }), /keeps b and c. It then stops whenever b or c is down/],
  ["one of four disks", majority({ a: null, b: OK, c: OK, d: OK }), /keeps b and c and d$/],
  ["one of two disks", majority({ a: null, b: OK, c: TIE }, { scores: { b: 10101 } }), /keeps b$/],
  [
    "the disk that had quorum",
    majority({ a: null, b: OK, c: TIE }, { scores: { b: 0 } }),
    /only a holds.*has no quorum$/,
  ],
  ["one of two voters", majority({ a: null, b: OK }), /only a holds.*has no quorum$/],
  [
    "one of two disks that both have to vote",
    volume("v", { a: null, b: OK }, { quorum: "2" }),
    /It then has no quorum until/,
  ],
  ["a disk without quorum", volume("v", { a: null, b: OK }), /writing alone$/],
])("giving up %s says what becomes of quorum", (_, resources, expected) => {
  expect(givingUpA(resources)).toMatch(expected);
});

function seen(resources, placementCount = "2") {
  const storageClass = { metadata: { name: "safe" }, provisioner: DRIVER, parameters: { placementCount } };
  const pv = {
    metadata: { name: "v" },
    spec: { storageClassName: "safe", csi: { driver: DRIVER, volumeHandle: "v" } },
  };
  const facts = factsOf({ namespace: "zea", subject: { kind: "PersistentVolumeClaim", name: "data" } });
  const [found] = layoutOf(resources).get("b");
  const causes = [...replicaCauses(facts, found, "b"), ...missingReplicas(facts, found, storageClass)];
  return [
    listVolumes({ pvs: [pv], storageClasses: [storageClass], resources })[0].state,
    ...causes.map(({ reason, blocking, steps }) => [reason, blocking, steps[0].run.slice(-3).join(" ")]),
  ];
}

test("two disks that have lost their tie-breaker are degraded, and get the command for another", () => {
  const degraded = ["Degraded", ["TooFewVoters", false, ADD]];
  expect(seen(majority({ b: OK, c: OK }))).toEqual(degraded);
  expect(seen(majority({ b: OK, c: OK, d: CLIENT }))).toEqual(degraded);
  expect(seen(majority({ b: OK, c: OK }), "3")).toEqual(["Degraded", ["TooFewReplicas", false, "v --place-count 3"]]);
  expect(seen(majority({ b: OK, c: OK, d: TIE }))).toEqual(["Healthy"]);
  expect(seen(volume("v", { b: OK, c: OK }))).toEqual(["Healthy"]);
});

test("a last disk that DRBD gives no quorum is not taken for one that was demoted by force", () => {
  expect(seen(majority({ b: OK }, { inUse: "b", scores: { b: 0 } }))).toEqual([
    "Unavailable",
    ["LostVoter", true, OFF],
    ["TooFewReplicas", false, "v --place-count 2"],
  ]);
  const demoted = majority({ b: OK, c: OK, d: TIE }, { inUse: "b", scores: { b: 0, c: 10102, d: 2 } });
  expect(seen(demoted)).toEqual(["Unavailable", ["IoRefused", true, "list --resources v"]]);
});
