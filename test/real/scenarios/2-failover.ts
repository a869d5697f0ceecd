import { expect } from "vitest";
import { gatherControllers, quietNode, taintsDuring } from "../actions.ts";
import { NAMESPACE } from "../attach.ts";
import { drbdOn, nodesOf, recover } from "../health.ts";
import { until } from "../patience.ts";
import { scenario } from "../scenario.ts";

scenario("a power cut of the Primary", async ({ bed, writer, note }) => {
  const on = await quietNode(bed);
  const writers = await Promise.all([writer({ on }), writer({ on, storageClass: "plain" })]);
  const cutAt = await bed.powerOff(on);
  for (const db of writers) note(`writing again after ${((await db.moves()) - cutAt) / 1000} s`);
});

scenario("a power cut of the Primary, with both controllers on its node", async ({ bed, writer, note }) => {
  const on = await gatherControllers(bed);
  const db = await writer({ on });
  const cutAt = await bed.powerOff(on);
  const seconds = ((await db.moves()) - cutAt) / 1000;
  note(`writing again after ${seconds} s`);
  expect(seconds, "the five minutes that Kubernetes gives a dead node are not waited out").toBeLessThan(240);
});

scenario("a power cut of both controllers, with no Primary on their node", async ({ bed, writer, note }) => {
  const node = await gatherControllers(bed);
  await writer({ on: await quietNode(bed) });
  const cutAt = await bed.powerOff(node);
  const holders = () =>
    bed.kubectl("get", "leases", `--namespace=${NAMESPACE}`, "--output=jsonpath={..holderIdentity}");
  const pods = [...(await bed.podsOf("linstor-controller")), ...(await bed.podsOf("linstor-csi-controller"))];
  await until(async () => {
    const now = await holders();
    return pods.every(({ metadata }) => !now.includes(metadata.name));
  });
  const seconds = (Date.now() - cutAt) / 1000;
  await until(() => bed.linstorGet("/v1/controller/version"));
  note(`their Leases were free after ${seconds} s, and LINSTOR answered after ${(Date.now() - cutAt) / 1000} s`);
  expect(seconds, "Kubernetes alone would take a minute").toBeLessThan(45);
});

for (const [what, only] of [["everything"], ["its peers, but not from Kubernetes", "drbd"]]) {
  scenario(`a partition of the Primary from ${what}`, async ({ bed, writer, note }) => {
    const db = await writer({ on: await quietNode(bed) });
    const { node } = db;
    const cutAt = await bed.cut({ node, only });
    note(`writing again after ${((await db.moves()) - cutAt) / 1000} s`);
    expect(db.node).not.toBe(node);
  });
}

for (const onNoQuorum of ["suspend-io", "io-error"]) {
  scenario(
    `writes fail on a cut-off Primary that is back before anybody else writes: ${onNoQuorum}`,
    async ({ bed, writer }) => {
      const db = await writer({
        parameters: { "property.linstor.csi.linbit.com/DrbdOptions/Resource/on-no-quorum": onNoQuorum },
      });
      const { node } = db;
      const resource = async () => (await drbdOn(bed, node))[0];
      await bed.onNode(node, "dmesg", "--clear");
      await bed.kubectl("cordon", ...(await nodesOf(bed)));
      await bed.cut({ node, only: "drbd" });
      await until(async () => (await resource()).role === "Secondary", { what: "the Primary to step down" });
      await bed.heal();
      await expect.poll(() => bed.onNode(node, "dmesg")).toMatch(/Resync done/);
      await recover(bed);
      await db.moves();
    },
  );
}

for (const kind of ["disks", "diskless"]) {
  scenario(
    `one cut link, from the Primary to a ${kind === "disks" ? "replica" : "tie-breaker"}`,
    async ({ bed, writer }) => {
      const db = await writer();
      const peer = (await db.replicas())[kind].find((node) => node !== db.node);
      const taints = await taintsDuring(bed, async () => {
        await bed.cut({ node: db.node, peer, only: "drbd" });
        await until(async () =>
          (await drbdOn(bed, peer))[0].connections.some((link) => link["connection-state"] === "Connecting"),
        );
        // Many times as long as the agents would need to act.
        await db.writes(60);
      });
      expect(taints).toEqual([]);
    },
  );
}

scenario("resyncs under a Primary without a disk", async ({ bed, writer }) => {
  const db = await writer();
  const { disks } = await db.replicas();
  await bed.kubectl("cordon", ...disks);
  await bed.kubectl("delete", "pod", `${db.name}-0`);
  await db.moves();
  const peers = async () => (await drbdOn(bed, db.node))[0].connections.flatMap((link) => link.peer_devices);
  const upToDate = async () => (await peers()).filter((peer) => peer["peer-disk-state"] === "UpToDate").length;
  await bed.onNode(db.node, "dmesg", "--clear");
  for (const peer of [...disks, ...disks]) {
    await bed.cut({ node: db.node, peer, only: "drbd" });
    await until(async () => (await upToDate()) === 1, { what: `${peer} to fall behind` });
    await db.writes();
    await bed.heal();
    await until(async () => (await upToDate()) === 2, { what: `${peer} to catch up` });
  }
  const log = await bed.onNode(db.node, "dmesg");
  expect(log).toContain("-> Inconsistent )");
  // DRBD 9.3.3 can lose the writes that it makes while replication is off.
  expect(log.split("\n").filter((line) => line.includes(" replication( yes -> no )"))).toEqual([]);
});
