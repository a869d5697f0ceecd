import { expect, test } from "vitest";
import { patchFinalizer } from "../../src/kube/finalizers.ts";
import { kinds } from "../../src/kube/resources.ts";

const path = "/metadata/finalizers";
const sameUid = { op: "test", path: "/metadata/uid", value: "u" };

test.each([
  [undefined, true, ["a"], "merge", { metadata: { resourceVersion: "7", finalizers: ["a", "ours"] } }],
  ["object", false, ["ours", "a"], "merge", { metadata: { resourceVersion: "7", finalizers: ["a"] } }],
  ["uid", true, ["a"], "strategic", { metadata: { uid: "u", finalizers: ["ours"] } }],
  ["uid", false, undefined, "strategic", { metadata: { uid: "u", "$deleteFromPrimitiveList/finalizers": ["ours"] } }],
  [
    "finalizers",
    true,
    undefined,
    "json",
    [sameUid, { op: "test", path, value: null }, { op: "add", path, value: ["ours"] }],
  ],
  [
    "finalizers",
    false,
    ["ours"],
    "json",
    [sameUid, { op: "test", path, value: ["ours"] }, { op: "add", path, value: [] }],
  ],
])(
  "with %s unchanged and wanted %s, the patch keeps the others of %j",
  async (unchanged, wanted, finalizers, ...patch) => {
    const client = { patch: async (...call) => call };
    const object = { metadata: { name: "n", namespace: "ns", uid: "u", resourceVersion: "7", finalizers } };
    const sent = await patchFinalizer(client, kinds.Pod, object, "ours", wanted, { unchanged, manager: "m" });
    expect(sent).toEqual([kinds.Pod, { name: "n", namespace: "ns" }, ...patch, { manager: "m" }]);
  },
);
