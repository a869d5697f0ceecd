// A claim goes while its PersistentVolume is being created. The caches and the API server are stand-ins, so that they can disagree.
import { expect, test } from "vitest";
import { localNames } from "../../src/api/local-names.ts";
import { VOLUME_ANNOTATION } from "../../src/api/logical-volume.ts";
import { Provisioner } from "../../src/local/controller/provision.ts";
import { systemClock } from "../../src/runtime/clock.ts";
import { log, testSignal } from "../kube/support.ts";

test.each([
  ["is removed if there is no PersistentVolume", undefined, "onChange", ["reclaim"]],
  ["is left to the reclaimer if its PersistentVolume is not in the cache yet", "1", "retry", []],
  ["is kept if its PersistentVolume is another claim's", "2", "onChange", ["settle"]],
])("the volume of a deleted claim %s", async (_, uid, next, expected) => {
  const annotations = { [VOLUME_ANNOTATION.provisionalFor]: "shop/db/1" };
  const volume = { metadata: { name: "pvc-1", uid: "id", annotations }, status: { volumeID: "id" } };
  const done = [];
  const empty = { get() {}, indexed: () => [], onChange() {} };
  const context = {
    ...{ log, clock: systemClock, names: localNames("topolvm.io"), claims: empty, pvs: empty },
    client: {
      get: async ({ kind }) => (kind === "PersistentVolume" && uid ? { spec: { claimRef: { uid } } } : undefined),
    },
    volumes: {
      objects: { ...empty, get: () => volume },
      settle: async () => done.push("settle"),
      reclaim: async () => done.push("reclaim"),
    },
  };
  expect([await new Provisioner(context, {}).reconcile("pvc-1", testSignal()), done]).toEqual([next, expected]);
});
