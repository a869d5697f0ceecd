import { expect, test } from "vitest";
import { timeFlag } from "../../src/cli/volumes/restore.ts";
import { planRestore } from "../../src/protect/restore/plan.ts";
import { snapshotCandidates } from "../../src/protect/restore/snapshots.ts";
import { snapshotFor } from "../../src/protect/schedules/snapshots.ts";

const claim = (name, more = {}) => ({
  metadata: {
    ...{ name, namespace: "shop", uid: name, labels: { app: name } },
    annotations: {
      "pv.kubernetes.io/bind-completed": "yes",
      "volume.kubernetes.io/selected-node": "a",
      "zea.piraeus.io/replicas": "3",
      note: "mine",
    },
  },
  spec: { accessModes: ["ReadWriteOncePod"], storageClassName: "fast", volumeMode: "Block", volumeName: "pv", ...more },
  status: { capacity: { storage: "1Gi" } },
});
const day = (number) => `2026-06-0${number}T02:00:00Z`;
function snapshot(name, number, status = {}) {
  const made = snapshotFor({ metadata: { name: "nightly", namespace: "shop" } }, claim(name), "class", day(number));
  made.metadata.name = `${name}-${number}`;
  return { ...made, status: { readyToUse: true, creationTime: day(number), restoreSize: "1Gi", ...status } };
}
const SNAPSHOTS = [snapshot("db", 2), snapshot("db", 1), snapshot("db", 3, { readyToUse: false }), snapshot("logs", 2)];
const plan = (request, claims = [], snapshots = SNAPSHOTS) =>
  planRestore({ namespace: "shop", ...request }, snapshotCandidates(snapshots, claims), claims);
const pairs = ({ restores }) =>
  restores.map(({ claim, candidate }) => `${claim.metadata.name} < ${candidate.source.name}`);

test("a deleted claim comes back as it was, from the newest good snapshot, without what tied it to its old volume", () => {
  expect(plan({ claim: "db" }).restores[0].claim).toEqual({
    ...{ apiVersion: "v1", kind: "PersistentVolumeClaim" },
    metadata: {
      name: "db",
      namespace: "shop",
      labels: { app: "db" },
      annotations: { "zea.piraeus.io/replicas": "3", note: "mine" },
    },
    spec: {
      ...{ accessModes: ["ReadWriteOncePod"], storageClassName: "fast", volumeMode: "Block" },
      resources: { requests: { storage: "1Gi" } },
      dataSourceRef: { apiGroup: "snapshot.storage.k8s.io", kind: "VolumeSnapshot", name: "db-2" },
    },
  });
});

test("a copy beside it has none of its labels, and is as large as the snapshot", () => {
  const [{ claim: made }] = plan(
    { claim: "db", to: "old" },
    [claim("db")],
    [snapshot("db", 1, { restoreSize: "2Gi" })],
  ).restores;
  expect([made.metadata, made.spec.resources.requests.storage]).toEqual([
    { name: "old", namespace: "shop" },
    String(2 ** 31),
  ]);
});

test("a time never gives data from after it", () => {
  const at = Date.parse(day(2));
  expect([pairs(plan({ claim: "db", atMs: at })), pairs(plan({ claim: "db", atMs: at - 1 }))]).toEqual([
    ["db < db-2"],
    ["db < db-1"],
  ]);
});

test("a namespace is restored as far as it has snapshots, and the rest is named", () => {
  const found = plan({ atMs: Date.parse(day(1)), suffix: "-old" }, [claim("db"), claim("cache")]);
  expect(pairs(found)).toEqual(["db-old < db-1"]);
  expect(found.skipped).toEqual([
    { claim: "cache", why: "it has no good copy" },
    { claim: "logs", why: `its oldest good copy is of ${day(2)}` },
  ]);
  expect(pairs(plan({ skipExisting: true }, [claim("db")]))).toEqual(["logs < logs-2"]);
});

test("an interrupted restore goes on, but a claim that may have been written to does not pass for restored", () => {
  const dataSourceRef = { kind: "VolumeSnapshot", name: "db-2" };
  expect(
    plan({}, [claim("db", { dataSourceRef, volumeName: undefined })]).restores.map(({ exists }) => exists),
  ).toEqual([true, false]);
  expect(() => plan({}, [claim("db", { dataSourceRef })])).toThrow("never overwrites a claim, and shop has db");
});

test("a snapshot made by hand needs its claim, or a class", () => {
  const own = [{ ...snapshot("db", 1), metadata: { name: "by-hand" } }];
  expect(plan({ claim: "db", to: "b" }, [claim("db")], own).restores[0].claim.spec.volumeMode).toBe("Block");
  expect(() => plan({ claim: "db" }, [], own)).toThrow("--class");
  expect(pairs(plan({}, [], [...own, snapshot("logs", 1)]))).toEqual(["logs < logs-1"]);
  expect(pairs(plan({ claim: "db", storageClass: "fast" }, [], own))).toEqual(["db < by-hand"]);
});

test.each([
  [{ claim: "log" }, "did you mean logs?"],
  [{ claim: "db", from: "db-3" }, "VolumeSnapshot db-3 is not ready"],
  [{ claim: "db", from: "logs-2" }, "is of claim logs; if you mean that, write shop/logs --to db"],
  [{ claim: "db", from: "other" }, "has no copy named other"],
  [{ claim: "db", atMs: 0 }, `its oldest good copy is of ${day(1)}`],
  [{ claim: "db", to: "../x" }, "cannot name a claim"],
])("%j is refused", (request, message) => expect(() => plan(request)).toThrow(message));

test("a time needs its zone", () => {
  const now = Date.parse("2026-06-01T14:00:00Z");
  for (const text of ["2026-06-01T12:30Z", "2026-06-01 14:30:00+02:00", "90m"])
    expect(timeFlag(text, now)).toBe(now - 90 * 60_000);
  for (const text of ["2026-06-01T12:30", "2026-06-01", "2026-02-30T00:00Z", "yesterday", "-1h", ""])
    expect(() => timeFlag(text, now), text).toThrow("with its zone");
});
