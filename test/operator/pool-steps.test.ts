import { expect, test } from "vitest";
import { runPoolStep } from "../../src/operator/controllers/registration/pools/apply.ts";

/** Looks after one registered thin pool, and gives what was found and how often the pool was measured for that. */
async function maintain(provider, backend, total_capacity) {
  const pool = { storage_pool_name: "data", provider_kind: provider, total_capacity, props: {}, reports: [] };
  let measured = 0;
  async function measure() {
    measured++;
    return [{ ...pool, total_capacity: 0 }];
  }
  const client = {
    transport: {
      credentials: () => Promise.reject(new Error("the node was asked about its disks")),
    },
  };
  const context = { client, options: {}, caches: { nodes: new Map() }, linstor: { measure, node: () => undefined } };
  const site = { satellite: { metadata: { name: "node-1" } }, pod: { metadata: { name: "satellite" } } };
  const wanted = { name: "data", provider, backend };
  const { problem } = await runPoolStep(context, site, { act: "maintain", wanted, pool });
  return [problem.message, measured];
}

test("a new thin pool is measured at once", async () => {
  expect(await maintain("FILE_THIN", "/pool", undefined)).toEqual([expect.stringContaining("no capacity"), 1]);
});

test("of a failed one, the node is asked first whether it is there at all", async () => {
  expect(await maintain("LVM_THIN", "data/thin", 0)).toEqual([expect.stringContaining("about its disks"), 0]);
});
