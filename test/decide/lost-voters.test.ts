import { expect, test } from "vitest";
import {
  commandsToForget,
  commandsToRestore,
  lostVotersIn,
  recordsOfLoss,
} from "../../src/decide/removal/lost-voters.ts";
import { OK, TIE, volume } from "./volumes.ts";

const IDS = { a: 0, b: 1, c: 2, d: 3, new: 0 };
const KEY = "Aux/zea.piraeus.io/lost-voter/v1/v/0";

/** `forgotten` is a node that its peers no longer list. */
function replicas(states, { forgotten = "", ...options } = {}) {
  return volume("v", states, { quorum: "majority", ...options }).map((one) => {
    delete one.layer_object.drbd.connections?.[forgotten];
    one.layer_object.drbd.node_id = IDS[one.node_name];
    return one;
  });
}

test.each([
  ["that is away", replicas({ a: null, b: null, c: OK, d: null }, { forgotten: "a" }), [], ["b", "d"]],
  ["whose deletion failed", replicas({ a: null, b: OK, c: TIE }, { forgotten: "a" }), ["v"], ["b"]],
  ["that still lists the lost node", replicas({ a: null, b: OK }), [], ["b"]],
  ["that has forgotten it, no", replicas({ a: null, b: OK }, { forgotten: "a" }), [], []],
])("for a disk %s a record is left", (_, resources, failed, nodes) => {
  expect([...recordsOfLoss("a", resources, new Set(failed))]).toEqual(nodes.map((node) => [node, { [KEY]: "a" }]));
});

const forget = "drbdsetup forget-peer v 0";
const quorum = (value) => `drbdsetup resource-options v --quorum=${value}`;

test.each([
  ["serves", replicas({ b: OK }, { scores: { b: 10101 } }), [forget]],
  ["is frozen", replicas({ b: OK }, { scores: { b: 0 } }), [forget, quorum("all"), quorum("majority")]],
  [
    "is frozen under `all`",
    replicas({ b: OK }, { scores: { b: 0 }, quorum: "all" }),
    [forget, quorum(32), quorum("all")],
  ],
  ["is not up yet", replicas({ b: null }), undefined],
  ["has not attached its disk", replicas({ b: "Attaching" }), undefined],
  ["still has the lost node in LINSTOR", replicas({ a: null, b: OK }), undefined],
  ["has that node back after all", replicas({ a: OK, b: OK }), []],
  ["has a new peer with the same ID", replicas({ new: OK, b: OK }), []],
  ["has been deleted", [], []],
])("a survivor that %s", (_, resources, expected) => {
  const [voter] = lostVotersIn({ [KEY]: "a" });
  expect(commandsToForget("b", voter, resources)?.map((command) => command.join(" "))).toEqual(expected);
});

test.each([
  ["serves by now", replicas({ b: OK, c: OK }, { scores: { b: 10101 } }), [quorum("majority")]],
  ["is still frozen", replicas({ b: OK }, { scores: { b: 0 } }), [quorum("majority")]],
  ["has a new peer with the same ID", replicas({ new: OK, b: OK }), [quorum("majority")]],
  ["has lost its disk", replicas({ b: "Diskless", c: OK }), [quorum("majority")]],
  ["is meant to have `all`", replicas({ b: OK }, { quorum: "all" }), [quorum("all")]],
  ["has no quorum setting, no", replicas({ b: OK }, { quorum: "off" }), []],
  ["is not up, no", replicas({ b: null }), []],
  ["has been deleted, no", [], []],
])("after an interrupted repair, quorum is put back on a survivor that %s", (_, resources, expected) => {
  const [voter] = lostVotersIn({ [KEY]: "a" });
  expect(commandsToRestore("b", voter, resources).map((command) => command.join(" "))).toEqual(expected);
});

test("a record that could pass for a flag is no record", () => {
  const keys = ["--force/1", "v/-1", "v/", "v/1/2"].map((rest) => KEY.replace(/v\/0$/, rest));
  expect(lostVotersIn(Object.fromEntries(keys.map((key) => [key, "a"])))).toEqual([]);
});
