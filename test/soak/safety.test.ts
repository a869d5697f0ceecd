/** What the soak counts as harm when LINSTOR restarts in the middle of a wave. LINSTOR and DRBD are simulated. */
import { expect, test } from "vitest";
import { interfaceAt, simulatorWithPools } from "../linstor/fixtures.ts";
import { watchSafety } from "./safety.ts";

async function watchedVolume() {
  const machines = [1, 2, 3].map((n) => ({ hostname: `node-${n}`, addresses: [`127.1.0.${n}`] }));
  const { linstor, client } = await simulatorWithPools(machines, "data");
  linstor.volumes.add({ name: "db", pool: "data", replicas: ["node-1", "node-2", "node-3"], inUse: "node-1" });
  const wishes = { volumes: new Map([["db", 3]]), claims: new Map() };
  const machine = (n) => linstor.machine(`node-${n}`);
  return {
    watch: watchSafety({ cluster: { linstor }, wishes, machines: new Map(), mayGo: new Set(), trace: () => {} }),
    machine,
    volumes: linstor.volumes,
    async returnBeforeThePeersHear() {
      for (const n of [2, 3]) machine(n).kill();
      machine(1).start({ addresses: ["127.1.1.1"] });
      await client.modifyInterface("node-1", interfaceAt("127.1.1.1"));
      for (const n of [2, 3]) machine(n).start(machines[n - 1]);
    },
  };
}

test("a user whose peers are not told its address is harmed, if LINSTOR was not down during its restart", async () => {
  const { watch, machine, returnBeforeThePeersHear } = await watchedVolume();
  watch.noteSuspendedUsers();
  machine(1).unplug();
  await returnBeforeThePeersHear();
  expect(watch.check).toThrow("db has no up-to-date replica within reach on node-1");
});

test("if it was, that pause is no harm, but the next one is", async () => {
  const { watch, machine, volumes, returnBeforeThePeersHear } = await watchedVolume();
  machine(1).unplug();
  watch.noteSuspendedUsers();
  await returnBeforeThePeersHear();
  expect(watch.check).not.toThrow();

  for (const peer of ["node-2", "node-3"]) volumes.cut("node-1", peer);
  expect(watch.check).toThrow("db has no up-to-date replica within reach on node-1");
});

test("nor does it excuse a second node in the wave", async () => {
  const { watch, machine } = await watchedVolume();
  machine(1).unplug();
  watch.noteSuspendedUsers();
  machine(2).unplug();
  expect(watch.check).toThrow("db has no quorum");
});
