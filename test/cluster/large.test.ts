import fc from "fast-check";
import { expect, test } from "vitest";
import { surveyDisks } from "../../src/cluster/disks/inventory.ts";
import { slicesOf, volumeLookup } from "../../src/cluster/linstor/slices.ts";
import { idOf } from "../../src/cluster/volume-ids.ts";
import { pause, SLICE_LENGTH } from "../../src/runtime/slices.ts";

const pvOf = (volumeHandle, driver = "linstor.csi.linbit.com") => ({
  metadata: { name: volumeHandle },
  spec: { csi: { driver, volumeHandle } },
});
const numbers = fc.array(fc.nat(3 * SLICE_LENGTH), { maxLength: 3 * SLICE_LENGTH, size: "max" });

test("each object is in one slice, with all others of its volume", () =>
  fc.assert(
    fc.asyncProperty(numbers, numbers, numbers, async (defined, placed, bound) => {
      const all = {
        definitions: defined.map((n) => ({ name: `PVC-${n}` })),
        resources: placed.map((n) => ({ name: `pvc-${n}` })),
        pvs: bound.map((n, at) => pvOf(at % 2 ? `pvc-${n}` : `pvc-${n}/1`)),
      };
      const lookUp = volumeLookup(all);
      let count = 0;
      for await (const { definitions, resources, pvs } of slicesOf(all)) {
        const names = [...definitions, ...resources, ...pvs.map(({ metadata }) => metadata)];
        const ids = new Set(names.map(({ name }) => idOf(name)));
        expect(ids.size).toBeLessThanOrEqual(SLICE_LENGTH);
        expect(Object.values(lookUp(ids)).flat()).toHaveLength(names.length);
        count += names.length;
      }
      expect(count).toBe(defined.length + placed.length + bound.length);
    }),
    { seed: 1, numRuns: 15 },
  ));

test("the event loop turns between two who pause together", async () => {
  const order = [];
  await Promise.all([
    pause().then(() => {
      order.push("first");
      setImmediate(() => order.push("turn"));
    }),
    pause().then(() => order.push("second")),
  ]);
  expect(order).toEqual(["first", "turn", "second"]);
});

test("surveys of disks share their lists, and keep every volume that is not Zea's to attach", async () => {
  const attachment = (attacher, persistentVolumeName) => ({
    metadata: { name: "a" },
    spec: { attacher, nodeName: "one", source: { persistentVolumeName } },
  });
  const objects = {
    PersistentVolume: [pvOf("own"), pvOf("cloud", "ebs"), pvOf("odd")],
    VolumeAttachment: [attachment("linstor.csi.linbit.com", "own"), attachment("ebs", "cloud"), attachment("x", "odd")],
  };
  const lists = [];
  const list = async ({ kind }, _scope, _call, keep) => {
    lists.push(kind);
    return objects[kind].filter(keep);
  };
  const run = async ([program]) => ({ code: 0, stdout: program === "lsblk" ? '{"blockdevices":[]}' : "", stderr: "" });
  const client = { list };
  const surveys = await Promise.all(["one", "two"].map((name) => surveyDisks(run, client, { metadata: { name } }, [])));
  expect(surveys.map(({ volumes }) => volumes.map(({ id }) => id))).toEqual([["cloud", "odd"], []]);
  expect(lists).toEqual(["VolumeAttachment", "PersistentVolume"]);
});
