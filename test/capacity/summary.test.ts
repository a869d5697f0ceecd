import fc from "fast-check";
import { expect, test } from "vitest";
import { CURRENT_ANNOTATION, SUMMARY_ANNOTATION, summaryOf, vouchesFor } from "../../src/api/claim-summary.ts";
import { changeOf, summaryFor } from "../../src/cluster/summaries/plan.ts";
import { SummaryPublisher } from "../../src/cluster/summaries/publisher.ts";
import { readTeamView } from "../../src/diagnose/team/view.ts";
import { publishedLinks } from "../../src/diagnose/why/published.ts";
import { aggregatedRoles, leaseReaders } from "../../src/install/team-access.ts";
import { systemClock } from "../../src/runtime/clock.ts";

const replica = (state) => ({ node: "a", diskful: true, state, healthy: state === "UpToDate" });
const HEALTHY = { state: "Healthy", replicas: [replica("UpToDate")] };
const uidOf = (name) => `${name}`.padStart(8, "0");
const observed = (name, health = HEALTHY) => ({
  pv: {
    metadata: { name },
    spec: { capacity: { storage: "10Gi" }, claimRef: { name, namespace: "shop", uid: uidOf(name) } },
  },
  kind: "replicated",
  health,
  usage: { usedBytes: 1 },
});
const claimWith = (summary, uid = "u") => ({
  metadata: { uid, annotations: { [SUMMARY_ANNOTATION]: JSON.stringify(summary) } },
});

test("a resync is written about ten times, wherever LINSTOR puts its progress", () => {
  let [shown, writes] = [undefined, 0];
  for (let percent = 0; percent < 100; percent += 0.25) {
    const state = `SyncTarget(${percent.toFixed(2)}%)`;
    const one = observed("db", {
      state: "Syncing",
      syncPercent: percent,
      message: `${state} on a`,
      replicas: [replica(state)],
    });
    const wanted = summaryFor(one, "u", "zea/lease");
    if (changeOf(shown, wanted, one.pv)) [shown, writes] = [summaryOf(claimWith(wanted)), writes + 1];
  }
  expect(writes).toBe(10);
});

test("a summary counts only on its own claim, and a damaged one is refused or can be shown", () => {
  const good = summaryFor(observed("db"), "u", "zea/lease");
  expect(summaryOf(claimWith(good))).toEqual(good);
  expect(summaryOf(claimWith(good, "restored"))).toBeUndefined();
  expect(summaryOf(claimWith({ ...good, lease: "../secrets" }))).toBeUndefined();
  const field = fc.constantFrom(...Object.keys(good), "message", "syncPercent");
  const value = fc.oneof(fc.jsonValue(), fc.record({ usedBytes: fc.jsonValue() }), fc.array(fc.jsonValue()));
  fc.assert(
    fc.property(field, value, (key, damage) => {
      const summary = summaryOf(claimWith({ ...good, [key]: damage }));
      const links = summary ? publishedLinks({}, 0, claimWith(good), { summary, health: summary }) : [];
      for (const { name, state } of links)
        expect([typeof name, /NaN|object Object/.test(state)]).toEqual(["string", false]);
    }),
    { seed: 1, numRuns: 500 },
  );
});

test("changes of state go first, and the Lease does not vouch for one that was refused", async ({ onTestFinished }) => {
  const names = Array.from({ length: 1_000 }, (_, index) => `${index}`);
  const claims = new Map(names.map((name) => [name, { metadata: { name, uid: uidOf(name) } }]));
  const [written, stop, notes] = [[], new AbortController(), new Map()];
  onTestFinished(() => stop.abort());
  let refused;
  const publisher = new SummaryPublisher({
    client: {
      async patch(_, { name }, __, { metadata }) {
        written.push(name);
        if (name === refused) throw new Error("denied");
        return { metadata: { name, ...metadata } };
      },
    },
    claims: { get: (name) => claims.get(name), note: (claim) => claims.set(claim.metadata.name, claim) },
    term: { signal: stop.signal, lease: { name: "l", namespace: "zea", holder: "me", notes } },
    ...{ isCurrent: () => true, log: { warn() {} }, clock: { ...systemClock, after: () => () => {} } },
  });
  const vouches = (name, holderIdentity = "me") =>
    vouchesFor(
      {
        metadata: { annotations: { [CURRENT_ANNOTATION]: notes.get(CURRENT_ANNOTATION)() } },
        spec: { holderIdentity },
      },
      uidOf(name),
    );
  expect(vouches("999"), "before the first reading").toBe(false);
  publisher.publish([observed("999")]);
  await expect.poll(() => written).toEqual(["999"]);

  refused = "999";
  const all = names.map((name) => observed(name, name === "999" ? { state: "Unavailable", replicas: [] } : HEALTHY));
  publisher.publish(all);
  await expect.poll(() => written.length).toBe(1_001);
  expect(written[1]).toBe("999");
  expect([vouches("0"), vouches("999"), vouches("0", "piraeus")]).toEqual([true, false, false]);

  publisher.publish(all);
  await new Promise(setImmediate);
  expect(written.length, "the refused one waits for its back-off").toBe(1_001);

  async function* slices() {
    yield all.slice(0, 500);
    expect(vouches("999"), "between two slices").toBe(false);
    yield [observed("999")];
  }
  await publisher.publishSlices(slices());
  expect(vouches("999"), "its summary is right again").toBe(true);
});

test("the roles for teams grant no Secret, no port-forward and nothing cluster-wide", () => {
  const objects = [...aggregatedRoles(), ...leaseReaders("zea")];
  expect(objects.map(({ kind }) => kind)).not.toContain("ClusterRoleBinding");
  const granted = objects
    .flatMap(({ rules = [] }) => rules)
    .map((one) => `${one.resources} ${one.resourceNames?.length ?? "all"}`);
  expect(granted).toEqual(["volumesnapshots all", "volumesnapshots all", "leases 2"]);
});

test("a team's view has each claim's snapshots and its last complete backup", async () => {
  const named = (name, more) => ({ metadata: { name, namespace: "shop", uid: name }, ...more });
  const bound = (name) => {
    const { metadata } = claimWith(summaryFor(observed(name), name, undefined), name);
    return { metadata: { ...metadata, name, namespace: "shop" }, spec: { volumeName: name } };
  };
  const day = (number) => `2030-01-0${number}T00:00:00Z`;
  const snapshot = (name, number, readyToUse) =>
    named(name, {
      spec: { source: { persistentVolumeClaimName: "db" } },
      status: { creationTime: day(number), readyToUse },
    });
  const backup = (name, number, phase, spec = {}) =>
    named(name, { spec, status: { phase, claimName: "db", snapshotTime: day(number) } });
  const objects = {
    PersistentVolumeClaim: [bound("db"), bound("logs"), named("foreign", { spec: { volumeName: "ebs" } })],
    VolumeSnapshot: [snapshot("old", 1, true), snapshot("new", 2, false)],
    VolumeBackup: [
      backup("first", 1, "Complete"),
      backup("second", 2, "Complete"),
      backup("failed", 3, "Failed"),
      backup("forgotten", 4, "Complete", { forget: true }),
    ],
  };
  const client = {
    send: async () => ({ headers: {} }),
    async *pages({ kind }, { namespace }) {
      expect(namespace).toBe("shop");
      yield { items: objects[kind] ?? [] };
    },
  };
  const { volumes, unseen } = await readTeamView({ client, namespace: "zea" }, "shop");
  expect(volumes).toMatchObject([
    {
      claim: "shop/db",
      snapshots: [
        { name: "new", ready: false },
        { name: "old", ready: true },
      ],
      lastBackup: { name: "second", at: day(2) },
    },
    { claim: "shop/logs", snapshots: [], lastBackup: null },
  ]);
  expect(unseen).toMatchObject([{ why: "Zea runs without leader election" }]);
});
