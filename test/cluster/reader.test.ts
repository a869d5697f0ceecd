import { expect, test } from "vitest";
import { StateReader } from "../../src/cluster/reader.ts";
import { lookUp } from "../../src/cluster/state.ts";
import { KubeError } from "../../src/kube/errors.ts";

const named = (name) => ({ apiVersion: "v1", metadata: { name } });

/** A reader on a server that has these objects of every kind, and fails a list with the label selector `broken`. */
function readerOf(names, options = {}) {
  const requests = [];
  const client = {
    async get(_resource, { name }) {
      requests.push(name);
      return names.includes(name) ? named(name) : undefined;
    },
    async *pages(_resource, { labelSelector, fieldSelector, revision }, _call, cut) {
      if (fieldSelector) throw new KubeError(400, "BadRequest", "field label not supported: spec.nodeName");
      requests.push(`list at ${revision ?? "now"}`);
      if (labelSelector === "broken") throw new Error("no answer");
      yield { items: names.flatMap((name) => cut(named(name)) ?? []), resourceVersion: String(requests.length) };
    },
  };
  const reader = new StateReader({ client, namespace: "zea" }, options);
  const known = (name) => lookUp(reader.state, "nodes", name) && name;
  return { reader, requests, known };
}

test("an object is called missing only if it was asked for, or its whole part was read", async () => {
  const { reader, requests, known } = readerOf(["a", "b"]);
  await reader.get("nodes", ["a", "gone"]);
  await reader.get("nodes", ["a", "gone"]);
  expect(["a", "gone", "b", "other"].map(known)).toEqual(["a", null, undefined, undefined]);
  await reader.list("nodes", { labelSelector: "zone=west" });
  expect(["b", "other"].map(known)).toEqual(["b", undefined]);
  await reader.list("nodes");
  await reader.get("nodes", ["other"]);
  expect([known("other"), reader.state.nodes.length]).toEqual([null, 2]);
  expect(requests).toEqual(["a", "gone", "list at now", "list at now"]);
});

test("many names take one list, of which only those are kept", async () => {
  const names = Array.from({ length: 30 }, (_, index) => `n${index}`);
  const { reader, requests, known } = readerOf([...names, "other"]);
  await reader.get("nodes", [...names, "gone"]);
  expect([requests, ["n29", "gone", "other"].map(known)]).toEqual([["list at now"], ["n29", null, undefined]]);
});

test("a part stays unread if one of its selections fails", async () => {
  const selections = [{}, { labelSelector: "broken" }];
  await expect(readerOf(["a"]).reader.list("nodes", ...selections)).rejects.toThrow("no answer");
  const { reader } = readerOf(["a"], { tolerant: true });
  await reader.list("nodes", ...selections);
  expect([reader.state.nodes, reader.state.unseen]).toMatchObject([undefined, [{ part: "nodes", cause: "failed" }]]);
});

test("with oneRevision, later lists show the revision of the first", async () => {
  const { reader, requests } = readerOf(["a"], { oneRevision: true });
  for (const part of ["crds", "nodes", "pvs"]) await reader.list(part);
  expect(requests).toEqual(["list at now", "list at 1", "list at 1"]);
});

test("a server that cannot select by node is asked for all", async () => {
  const keep = ({ metadata }) => metadata.name === "b";
  const { reader } = readerOf(["a", "b"]);
  await reader.list("logicalVolumes", { node: "n", keep });
  expect(reader.state.logicalVolumes).toEqual([named("b")]);
});
