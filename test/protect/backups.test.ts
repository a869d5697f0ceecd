// The decisions about backups. test/root/backups.test.ts carries them out.
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { RESTORE_FROM } from "../../src/api/volume-backups.ts";
import { timestamp } from "../../src/kube/model/object.ts";
import { accessTo, keysOf, sourceOf } from "../../src/protect/backups/access.ts";
import { podFor } from "../../src/protect/backups/objects.ts";
import { advanceRestore } from "../../src/protect/backups/restores.ts";
import { mayBegin } from "../../src/protect/backups/turns.ts";
import { entryOf, tagsOf } from "../../src/protect/mover/tags.ts";
import { backupCandidates } from "../../src/protect/restore/backups.ts";
import { planRestore } from "../../src/protect/restore/plan.ts";
import { snapshotCandidates } from "../../src/protect/restore/snapshots.ts";
import { planBackups } from "../../src/protect/schedules/backups.ts";
import { ownSnapshots, snapshotFor } from "../../src/protect/schedules/snapshots.ts";

const DAY = 86_400_000;
const START = Date.UTC(2026, 5, 1);
const claim = (uid = "first") => ({
  metadata: { name: "db", namespace: "shop", uid, labels: { app: "db" } },
  spec: { accessModes: ["ReadWriteOnce"], storageClassName: "fast", resources: { requests: { storage: "1Gi" } } },
});
const condition = (status, reason, type = "Ready") => ({ type, status, reason, message: `${reason}.` });

/** Each `night` takes a snapshot, and carries out the plans. What is begun ends in the phases given. */
function world(backup = {}) {
  const self = {
    nowMs: START,
    schedule: {
      metadata: { name: "nightly", namespace: "shop" },
      spec: { keep: { last: 1 }, backup: { targetName: "s3", keep: { last: 2 }, ...backup } },
    },
    claim: claim(),
    target: { status: { conditions: [condition("True", "Opened")] } },
    ...{ snapshots: [], backups: [], restores: [] },
    plan: () => planBackups(self.schedule, ["db"], ownSnapshots("nightly", self.snapshots), self, self.nowMs),
    night(phase = "Complete", testPhase = "Complete") {
      self.nowMs += DAY;
      const now = timestamp(self.nowMs);
      self.snapshots.push({
        ...snapshotFor(self.schedule, self.claim, "class", now),
        status: { readyToUse: true, creationTime: now },
      });
      for (let passes = 0; passes < 9; passes++) {
        const plan = self.plan();
        const gone = [...plan.forget, ...plan.remove];
        if (gone.length + plan.create.length === 0) return plan;
        for (const list of ["backups", "restores"]) self[list] = self[list].filter((one) => !gone.includes(one));
        for (const one of plan.create) {
          const [list, ending] = one.spec.test ? [self.restores, testPhase] : [self.backups, phase];
          const status = {
            phase: ending,
            claimName: "db",
            snapshotTime: now,
            conditions: [condition("False", "TargetFull")],
          };
          list.push({ ...one, metadata: { ...one.metadata, creationTimestamp: now }, status });
        }
      }
      throw new Error("it does not settle");
    },
    days: (list = self.backups) =>
      list.map(({ status }) => `${(Date.parse(status.snapshotTime) - START) / DAY} ${status.phase}`),
  };
  return self;
}

describe("a schedule with backups", () => {
  test("keeps the newest complete ones, whatever fails between them", () => {
    const nights = fc.array(fc.constantFrom("Complete", "Failed"), { minLength: 1, maxLength: 12 });
    const holds = (phases) => {
      const one = world();
      const { faults } = phases.map((phase) => one.night(phase)).at(-1);
      const all = phases.map((phase, index) => `${index + 1} ${phase}`);
      const failed = phases.at(-1) === "Failed";
      expect(one.days()).toEqual([
        ...all.filter((day) => day.endsWith("Complete")).slice(-2),
        ...(failed ? all.slice(-1) : []),
      ]);
      expect(faults.map(({ reason }) => reason)).toEqual(failed ? ["TargetFull"] : []);
    };
    fc.assert(fc.property(nights, holds), { seed: 1 });
  });

  test("holds the snapshot of a backup that lasts, begins no other, and says so after a day", () => {
    const one = world();
    const plans = [one.night("Running"), one.night(), one.night()];
    expect([one.days(), plans.map(({ faults }) => faults.length)]).toEqual([["1 Running"], [0, 0, 1]]);
    expect(plans[2].held).toEqual([one.snapshots[0].metadata.name]);
  });

  test("expires neither a deleted volume's last backup, nor one without its label, nor any while suspended", () => {
    const one = world({ keep: { last: 1 } });
    one.night();
    one.claim = claim("second");
    one.night();
    one.backups[1].metadata.labels = {};
    one.night();
    one.night();
    one.schedule.spec.suspend = true;
    one.night();
    expect(one.days().map(Number.parseFloat)).toEqual([1, 2, 4, 5]);
  });

  test("keeps the backup of a restore that waits for its pod, until that has ended", () => {
    const one = world({ keep: { last: 1 } });
    one.night();
    const spec = { backupName: one.backups[0].metadata.name, into: { claimName: "old" } };
    one.restores.push({ metadata: { name: "old" }, spec, status: { phase: "Pending" } });
    one.night();
    one.night();
    expect(one.days().map(Number.parseFloat)).toEqual([1, 3]);
    one.restores[0].status.phase = "Complete";
    one.night();
    expect(one.days().map(Number.parseFloat)).toEqual([4]);
  });

  test.for(["other", undefined])("calls off a backup that waits, when the target becomes %s", (targetName) => {
    const one = world();
    one.night();
    one.night("Pending");
    expect(one.plan().remove).toEqual([]);
    one.schedule.spec.backup = targetName && { targetName, keep: { last: 1 } };
    expect(one.plan()).toMatchObject({ remove: [one.backups[1]], forget: [] });
    one.backups.pop();
    expect(one.plan().create.map(({ spec }) => spec.targetName)).toEqual(targetName ? [targetName] : []);
  });

  test("tests when that is due, and after a failed test expires nothing until one passes", () => {
    const one = world({ keep: { last: 1 }, testEveryDays: 2 });
    one.night();
    expect(one.night().status).toEqual({
      lastSuccessfulTime: timestamp(START + 2 * DAY),
      lastTestTime: timestamp(START + DAY),
    });
    expect(one.night("Complete", "Failed").faults).toMatchObject([
      { claim: "db", message: expect.stringContaining("test has failed") },
    ]);
    expect(one.days()).toEqual(["2 Complete", "3 Complete"]);
    expect([one.night().faults, one.days(), one.days(one.restores)]).toEqual([[], ["4 Complete"], ["4 Complete"]]);
  });

  test("reports a target that is missing, shut, or cannot be pruned", () => {
    const one = world();
    const targets = [undefined, [condition("False", "WrongKey")], [condition("False", "TargetFull", "Pruned")]];
    const reasons = targets.map(
      (conditions) => Object.assign(one, { target: conditions && { status: { conditions } } }).plan().faults[0].reason,
    );
    expect(reasons).toEqual(["TargetNotReady", "TargetNotReady", "TargetFull"]);
  });
});

describe("the restore command", () => {
  const one = world();
  for (const phase of ["Complete", "Complete", "Failed"]) one.night(phase);
  const candidates = [...backupCandidates(one.backups), ...snapshotCandidates(one.snapshots.slice(1, 2), [])];
  const plan = (request, claims = []) =>
    planRestore({ namespace: "shop", claim: "db", ...request }, candidates, claims).restores[0];

  test("prefers a snapshot to its backup, and passes over a backup that failed", () => {
    expect(plan({})).toMatchObject({
      order: undefined,
      claim: { spec: { dataSourceRef: { name: one.snapshots[1].metadata.name } } },
    });
    expect(() => plan({ from: one.backups[2].metadata.name })).toThrow("is not complete: TargetFull");
  });

  test("orders a backup, with a claim that asks for that order, and finds both again", () => {
    const { order, claim } = plan({ atMs: START + DAY });
    expect(order.spec).toEqual({ backupName: one.backups[0].metadata.name, into: { claimName: "db" } });
    expect(claim).toMatchObject({
      metadata: { labels: { app: "db" } },
      spec: { dataSourceRef: { kind: "VolumeRestore", name: order.metadata.name } },
    });
    expect(plan({ atMs: START + DAY }, [claim])).toMatchObject({ exists: true, order });
  });

  test("orders a copy of a snapshot for another namespace or an unlike class", () => {
    expect(plan({ into: "lab" })).toMatchObject({
      order: {
        metadata: { namespace: "shop" },
        spec: { snapshotName: expect.any(String), into: { namespace: "lab" } },
      },
      claim: { metadata: { namespace: "lab", labels: undefined, annotations: { [RESTORE_FROM]: "shop" } } },
    });
    expect([true, false].map((alike) => Boolean(plan({ storageClass: "other", isAlike: () => alike }).order))).toEqual([
      false,
      true,
    ]);
  });
});

describe("what a namespace can reach", () => {
  const target = { metadata: { namespace: "shop", uid: "t" }, spec: { storeName: "nas", secretName: "keys" } };

  test("of a store, only its own folder, and only if it is listed", () => {
    const storeFor = (...namespaces) => [{ metadata: { name: "nas" }, spec: { hostPath: "/mnt/nas", namespaces } }];
    const server = { metadata: { name: "nas" }, spec: { s3Endpoint: "http://nas", namespaces: ["*"] } };
    for (const stores of [[], storeFor("sho", "shop2"), [server]])
      expect(accessTo(target, stores).reason).toBe("StoreNotOffered");
    const work = {
      name: "w",
      owner: { namespace: "shop" },
      task: { do: "restore" },
      access: accessTo(target, storeFor("*")),
    };
    const { spec } = podFor(
      work,
      { namespace: "zea", image: "zea", pullSecrets: [] },
      { suffix: "1", roles: [], tolerated: [] },
    );
    expect(spec.containers[0].volumeMounts.at(-1)).toMatchObject({
      name: "repository",
      subPath: "shop",
      readOnly: true,
    });
    expect(spec.automountServiceAccountToken).toBe(false);
  });

  test("of a Secret, only known keys, only if it has the type, and never S3 without keys of its own", async () => {
    const read = (type, data) =>
      keysOf({ client: { get: async () => ({ type, data, metadata: {} }) } }, "shop", { secretName: "keys" });
    const data = { RESTIC_PASSWORD: "eA==", AWS_ACCESS_KEY_ID: "eA==", AWS_SECRET_ACCESS_KEY: "eA==" };
    expect(
      (await read("zea.piraeus.io/backup", { ...data, RESTIC_PASSWORD_COMMAND: "eA==", "job.json": "eA==" })).data,
    ).toEqual(data);
    expect((await read("Opaque", data)).reason).toBe("TargetSecretInvalid");
    expect((await read("zea.piraeus.io/backup", { ...data, AWS_ACCESS_KEY_ID: "Cg==" })).message).toContain(
      "no AWS_ACCESS_KEY_ID",
    );
  });

  test("of S3 servers, those with a public certificate, and others only where an administrator offers them", async () => {
    const keys = { RESTIC_PASSWORD: "eA==", AWS_ACCESS_KEY_ID: "eA==", AWS_SECRET_ACCESS_KEY: "eA==" };
    const offer = (s3Endpoint, namespace) => ({ metadata: {}, spec: { s3Endpoint, namespaces: [namespace] } });
    const stores = [offer("http://Ours:9000/", "shop"), offer("https://ours", "*"), offer("http://theirs", "lab")];
    async function refusal(endpoint, more = {}) {
      const access = accessTo({ ...target, spec: { s3: { endpoint, bucket: "backups" } } }, stores);
      const secret = { type: "zea.piraeus.io/backup", data: { ...keys, ...more }, metadata: {} };
      return access.reason ?? (await keysOf({ client: { get: async () => secret } }, "shop", access)).reason;
    }
    const ca = { "ca.crt": "eA==" };
    for (const allowed of [["https://public"], ["http://ours:9000"], ["https://ours/", ca]])
      expect(await refusal(...allowed)).toBeUndefined();
    for (const refused of [["http://public"], ["http://ours"], ["http://theirs"], ["https://public", ca]])
      expect(await refusal(...refused)).toBe("EndpointNotOffered");
  });

  test("not the content of another's snapshot", async () => {
    const snapshot = { metadata: { uid: "mine" }, status: { readyToUse: true, boundVolumeSnapshotContentName: "c" } };
    const content = {
      spec: { volumeSnapshotRef: { namespace: "shop", uid: "theirs" } },
      status: { snapshotHandle: "h" },
    };
    const found = await sourceOf(
      { snapshots: { get: () => snapshot }, client: { get: async () => content } },
      "rival",
      "s",
    );
    expect(found).toMatchObject({ final: true, message: expect.stringContaining("another snapshot") });
  });
});

describe("a restore", () => {
  const WAITS = { provisioner: "topolvm.io", volumeBindingMode: "WaitForFirstConsumer" };
  const REPLICATED = { ...WAITS, provisioner: "linstor.csi.linbit.com" };
  const holding = (object) => ({ get: () => object, list: () => [], note() {} });

  /** Gives the node of the work that it begins, or else its reason. */
  async function advance(storageClass, { nodeName = undefined, selected = undefined, obstacle = undefined } = {}) {
    const [dataSourceRef, annotations] = [
      { apiGroup: "zea.piraeus.io", kind: "VolumeRestore", name: "r" },
      { "volume.kubernetes.io/selected-node": selected },
    ];
    const scratch = { storageClassName: "fast", bytes: 1 };
    let [said, begun] = [];
    const context = {
      backups: holding({ metadata: {}, spec: {}, status: { phase: "Complete", resticSnapshot: "1", scratch } }),
      targets: holding({
        ...{ metadata: {}, spec: { s3: { endpoint: "https://s3" } } },
        status: { conditions: [condition("True", "Opened")] },
      }),
      claims: holding({ metadata: { namespace: "shop", annotations }, spec: { ...claim().spec, dataSourceRef } }),
      ...{ stores: holding(), restores: holding(), storageClasses: holding(storageClass) },
      nodes: new Map([["a", {}]]),
      ...{ clock: { date: () => new Date(START) }, events: { record() {} } },
      client: { replace: async ({ status }) => (said = status.conditions[0].reason) },
    };
    const movers = {
      begin: async (work) => (begun = work),
      volumeOf: () => ({}),
      advance: async () => ({ is: "running" }),
    };
    const spec = { backupName: "b", ...(obstacle ? { test: true } : { into: { claimName: "db", nodeName } }) };
    await advanceRestore(context, movers, async () => obstacle, { metadata: { name: "r", namespace: "shop" }, spec });
    return said === "MoverRunning" ? (begun.node ?? "any") : said;
  }

  test.each([
    [WAITS, {}, "RestoreAwaitsPod"],
    [WAITS, { selected: "b" }, "b"],
    [WAITS, { selected: "b", nodeName: "a" }, "a"],
    [WAITS, { nodeName: "typo" }, "RestoreUnfit"],
    [{ ...WAITS, volumeBindingMode: "Immediate" }, {}, "any"],
    [REPLICATED, {}, "any"],
    [
      { ...REPLICATED, parameters: { "linstor.csi.linbit.com/allowRemoteVolumeAccess": "false" } },
      {},
      "RestoreAwaitsPod",
    ],
  ])("into %j with %j: %s", async (storageClass, given, expected) => {
    expect(await advance(storageClass, given)).toBe(expected);
  });

  test("that is a test gives way in a thin pool that is nearly full, but not in one that cannot be seen", async () => {
    expect(await advance(WAITS, { obstacle: { message: "full" } })).toBe("NoRoomForTest");
    expect(await advance(WAITS, { obstacle: { message: "unseen", mayPass: true } })).toBe("any");
  });
});

test("a target takes one backup at a time, none while it is pruned, and restores beside backups", () => {
  const work = (task, targetUid = "a", namespace = "shop") => ({
    task: { do: task },
    access: { targetUid },
    owner: { namespace },
  });
  const beside = (running) => ["backup", "restore", "list", "forget"].filter((task) => mayBegin(work(task), running));
  expect(beside([work("backup")])).toEqual(["restore", "list"]);
  expect(beside([work("restore")])).toEqual(["backup", "restore", "list"]);
  expect(beside([work("forget")])).toEqual([]);
  expect(beside([work("backup", "b"), work("backup", "c")])).toEqual(["restore", "list", "forget"]);
  expect(beside([work("backup", "b", "lab"), work("backup", "c", "lab")])).toHaveLength(4);
});

test("tags give back any record, and whatever else they hold is no backup or a well-formed one", () => {
  const identity = { id: "1", name: "a", namespace: "shop", claim: "db" };
  const snapshot = (tags) => ({
    id: "0".repeat(64),
    time: timestamp(START),
    summary: { total_bytes_processed: 1, data_added_packed: 1 },
    tags,
  });
  const holds = (record, name) => {
    const tags = tagsOf({ ...identity, record });
    expect([
      tags.join().split(",").length,
      entryOf(snapshot(tags)),
      entryOf(snapshot([...tags, "complete"])).record,
    ]).toEqual([tags.length, undefined, record]);
    expect(entryOf(snapshot([`name=${name}`, ...tags, "complete"]))?.name ?? "a").toMatch(/^[-.a-z0-9]+$/);
  };
  fc.assert(fc.property(fc.string({ unit: "grapheme" }), fc.string(), holds), { seed: 1 });
});
