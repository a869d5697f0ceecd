// LINSTOR is simulated, and the caches are stand-ins, so that they can change in the middle of a pass.
import { expect, test } from "vitest";
import { register } from "../../src/operator/controllers/registration/register.ts";
import { systemClock } from "../../src/runtime/clock.ts";
import { createLogger } from "../../src/runtime/log.ts";
import { clientFor, simulator } from "../linstor/fixtures.ts";

const satellite = { metadata: { name: "node-1" }, spec: {} };
const stopping = { ...satellite, status: { removal: { phase: "Stopping" } } };
const pod = {
  metadata: { name: "linstor-satellite.node-1-new", uid: "new" },
  status: { podIPs: [{ ip: "127.1.0.1" }], conditions: [{ type: "Ready", status: "True" }] },
};

test.each([
  ["stays", satellite, ["node-1"]],
  ["is stopped for its removal", stopping, []],
  ["has been removed", undefined, []],
])("a ready pod registers its node only if the satellite stays (it %s)", async (_, afterwards, registered) => {
  const client = clientFor((await simulator({ machines: [] })).url);
  let cached = satellite;
  async function reread() {
    cached = afterwards;
  }
  const context = {
    linstor: { client, node: () => undefined, reread },
    caches: { nodes: { get: () => ({ metadata: { name: "node-1" } }) }, satellites: { get: () => cached } },
    clock: systemClock,
    log: createLogger("error"),
  };
  await register(context, { satellite, pod, podIsCurrent: true, valid: true }, { podUid: "old" });
  expect((await client.listNodes()).map(({ name }) => name)).toEqual(registered);
});
