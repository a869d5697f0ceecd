import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { RUN_REQUEST, SCHEDULE_LABEL } from "../../src/api/schedule.ts";
import { listSchedules } from "../../src/diagnose/status/schedules.ts";
import { isDnsSubdomain } from "../../src/kube/model/labels.ts";
import { timestamp } from "../../src/kube/model/object.ts";
import { localPoolObstacle, placementsOf, replicatedPoolObstacle, wayToSnapshot } from "../../src/protect/obstacles.ts";
import { planSchedule } from "../../src/protect/schedules/plan.ts";
import { snapshotFor, snapshotName } from "../../src/protect/schedules/snapshots.ts";

const [MINUTE, HOUR, DAY] = [60_000, 3_600_000, 86_400_000];
const START = Date.UTC(2026, 5, 1, 12);

const claim = (name, metadata = {}, more = {}) => ({
  metadata: { name, namespace: "shop", uid: `uid-${name}`, ...metadata },
  spec: { accessModes: ["ReadWriteOnce"], volumeName: `pv-${name}`, resources: { requests: { storage: "1Gi" } } },
  status: { phase: "Bound" },
  ...more,
});

/** Carries out the plans in memory, on a clock that the test moves. `cut` gives a new snapshot its status. */
function world(spec = {}) {
  const self = {
    nowMs: START,
    schedule: {
      metadata: { name: "nightly", namespace: "shop", generation: 1, creationTimestamp: timestamp(START) },
      spec: { schedule: "0 2 * * *", keep: { last: 2 }, ...spec },
    },
    claims: [claim("db")],
    snapshots: [],
    made: 0,
    writes: 0,
    obstacles: {},
    cut: (_claim) => ({ readyToUse: true, creationTime: timestamp(self.nowMs) }),
    settle() {
      for (let passes = 0; passes < 20; passes++) {
        const wayFor = ({ metadata }) => self.obstacles[metadata.name] ?? { pv: {}, snapshotClass: {} };
        const { take, remove, status, afterMs } = planSchedule({ ...self, wayFor, refusals: new Map() });
        for (const { claim } of take) {
          const made = snapshotFor(self.schedule, claim, "class", self.schedule.status.lastScheduleTime);
          made.metadata.creationTimestamp = timestamp(self.nowMs);
          self.snapshots.push({ ...made, status: self.cut(claim.metadata.name) });
          self.made++;
        }
        if (take.length > 0) continue;
        self.snapshots = self.snapshots.filter((one) => !remove.includes(one));
        if (JSON.stringify(status) === JSON.stringify(self.schedule.status) && remove.length === 0) return afterMs;
        self.schedule.status = JSON.parse(JSON.stringify(status));
        self.writes++;
      }
      throw new Error("it does not settle");
    },
    /** With the controller running. */
    pass(ms) {
      for (const end = self.nowMs + ms; self.nowMs < end; ) self.nowMs = Math.min(self.nowMs + self.settle(), end);
      self.settle();
    },
    request(value) {
      self.schedule.metadata.annotations = { [RUN_REQUEST]: value };
      self.settle();
    },
    ready: () => self.schedule.status.conditions[0],
    days: () => self.snapshots.map(({ metadata }) => metadata.name.replace(/^nightly-(\w+)-2026(\d+).*/, "$1 $2")),
  };
  return self;
}
const failing = () => ({ readyToUse: false, error: { message: "no space" } });

describe("a schedule", () => {
  test("runs at its times, with two writes for each run and none between", () => {
    const w = world();
    w.pass(13 * HOUR);
    expect([w.made, w.writes, w.ready().status]).toEqual([0, 1, "True"]);
    w.pass(4 * DAY);
    expect([w.days(), w.writes]).toEqual([["db 0604", "db 0605"], 1 + 2 * 4]);
    expect(w.schedule.status).toMatchObject({
      ...{ phase: "Succeeded", snapshots: 2, claims: 1 },
      ...{ lastSuccessfulTime: "2026-06-05T02:00:00Z", nextScheduleTime: "2026-06-06T02:00:00Z" },
    });
  });

  test("makes up missed runs once, and is reported as overdue until then", () => {
    const w = world();
    w.settle();
    w.nowMs += 10 * DAY;
    expect(listSchedules([w.schedule], new Date(w.nowMs))).toMatchObject([{ reason: "ScheduleOverdue" }]);
    w.pass(HOUR);
    expect([w.days(), listSchedules([w.schedule], new Date(w.nowMs))[0].state]).toEqual([["db 0611"], "Ready"]);
  });

  test("runs once for each request, even two in one second, and keeps its times", () => {
    const w = world({ keep: { last: 9 } });
    w.request("a");
    w.request("b");
    w.pass(MINUTE);
    expect([w.made, w.schedule.status.nextScheduleTime]).toEqual([2, "2026-06-02T02:00:00Z"]);
  });

  test("while suspended takes only what is requested, and deletes nothing", () => {
    const w = world();
    w.pass(2 * DAY);
    w.schedule.spec.suspend = true;
    w.pass(2 * DAY);
    w.request("a");
    expect([w.days(), w.ready().reason]).toEqual([["db 0602", "db 0603", "db 0605"], "ScheduleSuspended"]);
  });

  test.each([
    [{ schedule: "61 * * * *" }, /^spec.schedule: .*minute/],
    [{ timeZone: "Europe/Wien" }, /^spec.timeZone: "Europe\/Wien" is no time zone/],
    [{ selector: { matchExpressions: [{ key: "a", operator: "NotIn" }] } }, /^spec.selector: /],
  ])("with %j says so, and takes and deletes nothing", (fault, message) => {
    const w = world();
    w.pass(2 * DAY);
    Object.assign(w.schedule.spec, fault, { keep: { last: 1 } });
    w.pass(2 * DAY);
    expect(w.days()).toEqual(["db 0602", "db 0603"]);
    expect(w.ready()).toMatchObject({ reason: "ScheduleInvalid", message: expect.stringMatching(message) });
  });

  test("passes over claims that are unselected, unbound, going, scratch or Zea's own, and says if none is left", () => {
    const w = world({ selector: { matchExpressions: [{ key: "skip", operator: "DoesNotExist" }] } });
    w.claims = [
      claim("a", { labels: { skip: "" } }),
      claim("b", {}, { status: { phase: "Pending" } }),
      claim("c", { deletionTimestamp: timestamp(START) }),
      claim("d", { ownerReferences: [{ kind: "Pod", controller: true }] }),
      claim("e", { labels: { "zea.piraeus.io/temporary": "true" } }),
    ];
    w.pass(DAY);
    expect([w.made, w.ready().reason, w.schedule.status.lastSuccessfulTime]).toEqual([0, "NoClaimSelected", undefined]);
  });

  test("keeps its good snapshots however long it fails, lets no failed ones pile up, and recovers", () => {
    const w = world();
    w.pass(2 * DAY);
    const { cut } = w;
    w.cut = failing;
    w.pass(9 * DAY);
    expect(w.days()).toEqual(["db 0602", "db 0603", "db 0612"]);
    expect(w.ready()).toMatchObject({
      reason: "SnapshotFailed",
      message: expect.stringContaining("Claim db: no space."),
    });
    expect(w.schedule.status.lastSuccessfulTime).toBe("2026-06-03T02:00:00Z");
    w.cut = cut;
    w.pass(DAY);
    expect([w.days(), w.ready().status]).toEqual([["db 0603", "db 0613"], "True"]);
  });

  test("does not report an error that passes", () => {
    const w = world();
    const { cut } = w;
    w.cut = failing;
    w.request("a");
    w.pass(MINUTE);
    expect([w.ready().status, w.schedule.status.waitingFor]).toEqual(["True", expect.stringContaining("no space")]);
    w.snapshots[0].status = cut("db");
    w.settle();
    expect(w.schedule.status.phase).toBe("Succeeded");
  });

  test("goes on with the other claims while one hangs", () => {
    const w = world({ schedule: "*/15 * * * *", keep: { last: 99 } });
    w.claims.push(claim("stuck"));
    const { cut } = w;
    w.cut = (name) => (name === "stuck" ? undefined : cut(name));
    w.pass(3 * HOUR);
    const count = (name) => w.days().filter((one) => one.startsWith(name)).length;
    expect([count("db"), w.ready().reason]).toEqual([12, "SnapshotUnfinished"]);
    expect(count("stuck")).toBeLessThanOrEqual(3);
  });

  test("waits for a pool that is not seen, and gives up after ten minutes", () => {
    const w = world();
    w.obstacles.db = { reason: "PoolNotSeen", message: "a", remedy: "b", mayPass: true };
    w.request("a");
    w.pass(9 * MINUTE);
    expect(w.schedule.status.phase).toBe("Running");
    w.pass(2 * MINUTE);
    expect([w.made, w.schedule.status.phase, w.ready().reason]).toEqual([0, "Failed", "PoolNotSeen"]);
  });

  test("goes on after the clock was a year ahead", () => {
    const w = world({ keep: { last: 1 } });
    w.nowMs += 365 * DAY;
    w.settle();
    w.nowMs = START;
    w.pass(2 * DAY);
    expect(w.days()).toEqual([expect.stringContaining("20270601"), "db 0603"]);
  });
});

describe("retention spares", () => {
  const after = (change) => {
    const w = world({ keep: { last: 1 } });
    w.pass(DAY);
    change(w, w.snapshots[0]);
    w.pass(2 * DAY);
    return w.days();
  };

  test("nothing without a cause", () => expect(after(() => {})).toEqual(["db 0604"]));

  test.each(
    Object.entries({
      "a snapshot whose label was taken off": (_, first) => delete first.metadata.labels[SCHEDULE_LABEL],
      "a copy of its manifest": (_, first) => (first.metadata.name = "nightly-db-20260602-mine"),
      "the last snapshot of a claim that was made again": (w) => (w.claims = [claim("db", { uid: "new" })]),
      "the source of a restore": (w, first) =>
        w.claims.push(
          claim("new", {}, { spec: { dataSource: { kind: "VolumeSnapshot", name: first.metadata.name } }, status: {} }),
        ),
      "one that was restored from a backup, and has no status yet": (_, first) =>
        Object.assign(first, { status: undefined, spec: { source: { volumeSnapshotContentName: "c" } } }),
    }),
  )("%s", (_, change) => expect(after(change)).toEqual(["db 0602", "db 0604"]));

  test("one that was good and now reports an error, for as long as it would keep a good one", () => {
    const w = world();
    w.pass(DAY);
    Object.assign(w.snapshots[0].status, failing());
    w.pass(DAY);
    expect(w.days()).toEqual(["db 0602", "db 0603"]);
    w.pass(DAY);
    expect(w.days()).toEqual(["db 0603", "db 0604"]);
  });

  test("the newest good snapshot, whatever happens", () => {
    const steps = fc.array(fc.constantFrom("good", "failing", "hanging", "down", "request", "gone"), { maxLength: 12 });
    const holds = (events) => {
      const w = world({ schedule: "0 * * * *", keep: { hourly: 1 } });
      const { cut } = w;
      let newest;
      const good = (name) => (newest = cut(name));
      for (const [index, event] of events.entries()) {
        w.cut = { failing, hanging: () => undefined }[event] ?? good;
        w.claims = event === "gone" ? [] : [claim("db")];
        if (event === "down") w.nowMs += 5 * HOUR;
        if (event === "request") w.request(String(index));
        w.pass(50 * MINUTE);
        if (newest) expect(w.snapshots.map(({ status }) => status)).toContain(newest);
        expect(w.snapshots.length).toBeLessThanOrEqual(6);
      }
    };
    fc.assert(fc.property(steps, holds), { seed: 1, numRuns: 40 });
  });
});

test("snapshots get valid names that differ", () => {
  const time = timestamp(START);
  const names = [
    ["a-b", "c"],
    ["a", "b-c"],
    ["a", `${"x".repeat(97)}.y`],
    ["a", `${"x".repeat(97)}.z`],
  ].map(([a, b]) => snapshotName(a, b, time));
  expect([new Set(names).size, names.every(isDnsSubdomain)]).toEqual([4, true]);
});

describe("before a snapshot", () => {
  const cache = (...objects) => ({
    list: () => objects,
    get: (name) => objects.find(({ metadata }) => metadata.name === name),
    indexed: () => objects,
  });
  const pvOf = (driver) => ({ metadata: { name: "pv-db" }, spec: { csi: { driver, volumeHandle: "pvc-1" } } });
  const report = (entry) => JSON.stringify({ classes: [{ name: "ssd", allocatableBytes: 1, ...entry }] });
  const view = (driver, classes = [], entry = { type: "file" }) => ({
    ...{ snapshots: {}, createSnapshotClasses: true, snapshotClasses: cache(...classes), pvs: cache(pvOf(driver)) },
    nodes: cache({ metadata: { name: "a", annotations: { "zea.piraeus.io/topolvm.io": report(entry) } } }),
    logicalVolumes: [cache({ spec: { nodeName: "a", deviceClass: "ssd" } })],
  });
  const LINSTOR = "linstor.csi.linbit.com";
  const classOf = (name, more = {}) => ({ metadata: { name }, driver: LINSTOR, deletionPolicy: "Delete", ...more });
  const chosen = (seen, name = undefined) => {
    const way = wayToSnapshot(seen, claim("db"), name);
    return way.reason ?? way.snapshotClass.metadata.name;
  };

  test("a class is chosen that frees space and keeps snapshots in the cluster", () => {
    const unfit = [
      classOf("a", { deletionPolicy: "Retain" }),
      classOf("b", { parameters: { [`snap.${LINSTOR}/type`]: "S3" } }),
    ];
    expect(chosen(view(LINSTOR, [...unfit, classOf("c")]))).toBe("c");
    expect(chosen(view(LINSTOR, unfit))).toBe(`zea-${LINSTOR}`);
    expect(chosen({ ...view(LINSTOR, unfit), createSnapshotClasses: false })).toBe("a");
    expect(chosen(view(LINSTOR, unfit), "b")).toBe("b");
  });

  test("what cannot work is named", () => {
    expect(chosen(view("other.example"))).toBe("NoSnapshotClass");
    expect(chosen(view("topolvm.io", [classOf("c")]), "c")).toBe("NoSnapshotClass");
    expect(chosen(view("topolvm.io", [], { type: "thick" }))).toBe("CannotSnapshot");
    expect(chosen({ ...view(LINSTOR), snapshots: { absent: true } })).toBe("SnapshotsNotInstalled");
    const split = view(LINSTOR);
    split.pvs.get("pv-db").metadata.annotations = { "integrity.zea.piraeus.io/status-v1": '{"split":["a","b"]}' };
    expect(chosen(split)).toBe("SplitBrain");
  });

  test.each([
    [{ dataPercent: 84, metadataPercent: 84 }, undefined],
    [{ dataPercent: 85, metadataPercent: 1 }, "PoolTooFullForSnapshot"],
    [{ dataPercent: 1, metadataPercent: 85 }, "PoolTooFullForSnapshot"],
    [{}, "PoolNotSeen"],
    [{ name: "other" }, "PoolNotSeen"],
  ])("a local thin pool with %j gives %s", (entry, reason) => {
    expect(localPoolObstacle(view("topolvm.io", [], { type: "thin", ...entry }), pvOf("topolvm.io"))?.reason).toBe(
      reason,
    );
  });

  test("only the thin pools that hold a replica count", () => {
    const pool = (node_name, free_capacity, provider_kind = "LVM_THIN") => ({
      node_name,
      storage_pool_name: "p",
      provider_kind,
      free_capacity,
      total_capacity: 100,
    });
    const pools = [pool("a", 16), pool("b", 15), pool("c", 0, "LVM")];
    const on = (...nodes) => {
      const resources = nodes.map((node_name) => ({ name: "pvc-1", node_name, volumes: [{ storage_pool_name: "p" }] }));
      return replicatedPoolObstacle(placementsOf({ pools, resources }), pvOf(LINSTOR))?.reason;
    };
    expect([on("a", "c"), on("a", "b"), on()]).toEqual([undefined, "PoolTooFullForSnapshot", "PoolNotSeen"]);
  });
});
