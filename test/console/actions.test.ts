import { expect, test } from "vitest";
import { dryRun, prepare } from "../../src/console/actions.ts";

const { signal } = new AbortController();
const options = { signal, onText() {} };
const db = { namespace: "shop", claim: "db" };

/** A stand-in for `zea volumes scale`. The browser's test runs the real one. */
function hostWith(volume) {
  async function zea(args) {
    const wanted = Number(args[3].split("=")[1]);
    if (args.includes("--only-add") && wanted < volume.replicas) return 2;
    if (args.includes("--yes")) volume.replicas = wanted;
    return 0;
  }
  return { typed: String, zea };
}

test.for([
  [4, "3", "db", "--replicas=3"],
  [2, "2", undefined, "--replicas=2 --only-add"],
  [2, "3", undefined, "--replicas=3 --only-add"],
])("with %i replicas, scaling to %s takes the name %s", async ([now, replicas, confirm, flags]) => {
  const shown = await dryRun(hostWith({ replicas: now }), { action: "scale", ...db, replicas }, signal);
  expect(shown).toMatchObject({ accepted: true, confirm, command: `zea volumes scale shop/db ${flags}` });
});

test.for([
  ["", 5],
  [undefined, 5],
  ["other", 5],
  ["db", 3],
])("if replicas were added after the dry run, and %j was typed, %i are left", async ([typed, left]) => {
  const volume = { replicas: 2 };
  const [host, asked] = [hostWith(volume), { action: "scale", ...db, replicas: "3" }];
  expect((await dryRun(host, asked, signal)).confirm).toBeUndefined();
  volume.replicas = 5;
  expect(await (await prepare(host, asked, typed)).run(options)).toBe(left === 3);
  expect(volume.replicas).toBe(left);
});

test("an evacuation always takes the node's name", async () => {
  await expect(prepare({}, { action: "evacuate", node: "a" }, "")).rejects.toThrow("type a to go on");
});

test("growing never lowers a request that is still being met", async () => {
  const claim = { spec: { resources: { requests: { storage: "100Gi" } } }, status: { capacity: { storage: "10Gi" } } };
  const host = { source: { client: { get: async () => claim } } };
  await expect(prepare(host, { action: "grow", ...db, size: "20Gi" }, "")).rejects.toThrow("can only grow");
});
