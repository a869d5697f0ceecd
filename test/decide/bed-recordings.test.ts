/** The verdicts on moments of the real bed's scenarios. */
import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { listVolumes } from "../../src/cluster/volumes.ts";
import { lossBlockers } from "../../src/decide/disruption/safety.ts";
import { layoutOf } from "../../src/decide/volumes/replicas.ts";
import { factsOf } from "../../src/diagnose/why/facts.ts";
import { replicaCauses } from "../../src/diagnose/why/replicas.ts";
import { resourceDefinitionSchema, resourceSchema } from "../../src/linstor/model/objects.ts";
import { QUORUM, withQuorum } from "../../src/linstor/model/quorum.ts";

function recorded(moment) {
  const raw = JSON.parse(readFileSync(new URL(`../fixtures/bed/${moment}.json`, import.meta.url), "utf8"));
  const definitions = raw.definitions.map((one) => resourceDefinitionSchema.parse(one));
  const groups = definitions.map(({ resource_group_name: name }) => ({ name, props: { [QUORUM]: "majority" } }));
  const resources = withQuorum(
    raw.resources.map((one) => resourceSchema.parse(one)),
    definitions,
    groups,
    {},
  );
  const layout = layoutOf(resources);
  const volume = [...layout.values()].flat().at(-1);
  const pv = {
    metadata: { name: "pv" },
    spec: { csi: { driver: "linstor.csi.linbit.com", volumeHandle: volume.name } },
  };
  return { layout, volume, state: listVolumes({ pvs: [pv], resources })[0].state };
}

test.each([
  ["two-replicas-cut-apart", "Unavailable", ["ReplicasDisconnected"]],
  ["disk-pulled", "Degraded", ["DiskFailed"]],
  ["lost-disk-still-counted", "Unavailable", ["LostVoter"]],
])("%s is %s because of %j", (moment, expected, reasons) => {
  const { volume, state } = recorded(moment);
  const facts = factsOf({ namespace: "zea", subject: { kind: "PersistentVolumeClaim", name: "data" } });
  const causes = replicaCauses(facts, volume, undefined);
  expect([state, [...new Set(causes.map(({ reason }) => reason))]]).toEqual([expected, reasons]);
});

test("a stale copy that says UpToDate does not stand in for the dead one", () => {
  const { layout, state } = recorded("only-current-copy-dead");
  expect([state, lossBlockers(layout, "node-1", new Set())]).toMatchObject([
    "Unavailable",
    [{ reason: "UnprovenCopy" }],
  ]);
});

test("a pod's attachment under LINSTOR 1.34 has no vote", () => {
  const { volume, state } = recorded("client");
  expect([state, ...volume.replicas.map(({ diskful, votes }) => [diskful, votes])]).toEqual([
    "Healthy",
    [true, true],
    [false, false],
  ]);
});
