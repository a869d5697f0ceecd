import fc from "fast-check";
import { describe, expect, it } from "vitest";
import { localNames } from "../../src/api/local-names.ts";
import { nextGrowth, refused } from "../../src/local/controller/growth.ts";
import { FINALIZER } from "../../src/local/controller/keys.ts";
import { trimClaim, trimPv } from "../../src/local/controller/objects.ts";
import { pvActionOf } from "../../src/local/controller/pv-action.ts";
import { claimRequestOf, pvFor } from "../../src/local/controller/request.ts";
import { sizeFor } from "../../src/local/controller/sizing.ts";

const [MI, GI] = [2 ** 20, 2 ** 30];
const DRIVER = "topolvm.io";
const names = localNames(DRIVER);
const seeded = { seed: 6, numRuns: 500 };
const identity = { name: "data", namespace: "shop", uid: "u", resourceVersion: "7" };

const claim = (spec = {}, status = {}) => ({
  apiVersion: "v1",
  kind: "PersistentVolumeClaim",
  metadata: identity,
  spec: { accessModes: ["ReadWriteOnce"], storageClassName: "ssd", ...spec },
  status,
});

describe("sizes", () => {
  it.each([
    [{ required: 0, limit: 0 }, 0, GI],
    [{ required: 0, limit: 10_000 }, 0, 8192],
    [{ required: 1, limit: 0 }, 0, 4096],
    [{ required: MI, limit: 0 }, 300 * MI, 300 * MI],
    [{ required: 1e9, limit: 0 }, 300 * MI, 1_000_001_536],
  ])("%o with a minimum of %d is %d bytes", (range, minimum, bytes) => {
    expect(sizeFor(range, minimum)).toBe(bytes);
  });

  it("are whole sectors within the bounds, or refused because none fits", () => {
    const bytes = fc.oneof(fc.constant(0), fc.nat(20_000), fc.nat(2 * GI - 1));
    const property = fc.property(bytes, bytes, bytes, (required, limit, minimum) => {
      const least = Math.max(required, minimum, 1);
      if (limit > 0 && limit - (limit % 4096) < least) {
        expect(() => sizeFor({ required, limit }, minimum)).toThrow("above the limit");
        return;
      }
      const size = sizeFor({ required, limit }, minimum);
      expect([size % 4096, size >= least, size <= (limit || Infinity)]).toEqual([0, true, true]);
    });
    fc.assert(property, seeded);
  });

  it("let a copy ask for what its source asked for, but not for less", () => {
    const source = { spec: { size: "10Mi" }, status: { currentSize: "12Mi" } };
    expect(sizeFor({ required: 10 * MI, limit: 0 }, 0, source)).toBe(12 * MI);
    expect(sizeFor({ required: 0, limit: 0 }, 0, source)).toBe(12 * MI);
    expect(() => sizeFor({ required: 9 * MI, limit: 0 }, 0, source)).toThrow("ask for at least 10Mi");
  });
});

describe("a claim", () => {
  it.each([
    [{ accessModes: ["ReadWriteOnce", "ReadWriteMany"] }, {}, "cannot be ReadWriteMany"],
    [{ accessModes: ["ReadOnlyMany"] }, {}, "cannot be ReadOnlyMany"],
    [{ selector: {} }, {}, "spec.selector"],
    [{ volumeAttributesClassName: "gold" }, {}, "spec.volumeAttributesClassName"],
    [{ dataSourceRef: { kind: "PersistentVolumeClaim", name: "a", namespace: "bank" } }, {}, "claim's namespace"],
    [{}, { "csi.storage.k8s.io/fsType": "xfs" }, "unknown parameter csi.storage.k8s.io/fsType"],
    [{}, { "csi.storage.k8s.io/fstype": "xfs", fsType: "ext4" }, "twice"],
    [{}, { "csi.storage.k8s.io/fstype": "XFS" }, "asks for the file system XFS"],
  ])("with %j and the parameters %j is refused", (spec, parameters, message) => {
    expect(() => claimRequestOf(claim(spec), { parameters }, names)).toThrow(message);
  });

  it("takes the file system from the old key too, and passes over Secrets and unknown plain keys", () => {
    const parameters = { FSType: "xfs", "csi.storage.k8s.io/node-publish-secret-name": "s", colour: "red" };
    expect(claimRequestOf(claim({ accessModes: ["ReadWriteOncePod"] }), { parameters }, names).fsType).toBe("xfs");
  });

  it("for a retained block volume gets neither a file system nor the finalizer", () => {
    const storageClass = { reclaimPolicy: "Retain", parameters: { "csi.storage.k8s.io/fstype": "xfs" } };
    const volume = {
      metadata: {},
      spec: { nodeName: "a", size: "9Mi" },
      status: { volumeID: "v", currentSize: "12Mi" },
    };
    const { metadata, spec } = pvFor(
      claimRequestOf(claim({ volumeMode: "Block" }), storageClass, names),
      volume,
      names,
      "me",
    );
    expect([metadata.finalizers, spec.csi.fsType, spec.capacity.storage]).toEqual([undefined, undefined, "12Mi"]);
  });
});

describe("the action for a PersistentVolume", () => {
  const facts = fc.record({
    policy: fc.constantFrom("Delete", "Retain", "Recycle"),
    phase: fc.constantFrom("Pending", "Available", "Bound", "Released", "Failed"),
    by: fc.constantFrom(DRIVER, "another.example.com", undefined),
    claimUid: fc.constantFrom("u", undefined),
    held: fc.boolean(),
    deleting: fc.boolean(),
    binding: fc.constantFrom(undefined, "v1/own/u", "v1/saved/u", "v1/own/earlier"),
  });
  const actionFor = ({ policy = "Delete", phase, by, claimUid, held, deleting, binding }) => {
    const metadata = {
      uid: "own",
      annotations: { "pv.kubernetes.io/provisioned-by": by, "zea.piraeus.io/binding": binding },
      finalizers: held ? [FINALIZER.volume] : [],
      deletionTimestamp: deleting ? "2026-01-01T00:00:00Z" : undefined,
    };
    const spec = { persistentVolumeReclaimPolicy: policy, claimRef: { uid: claimUid }, csi: { driver: DRIVER } };
    return pvActionOf(trimPv({ metadata, spec, status: { phase } }, DRIVER), DRIVER);
  };

  it("is to be reclaimed exactly when its own provisioner finds it released under Delete, by a claim that it was seen with", () => {
    const property = fc.property(facts, (given) => {
      const consent =
        given.policy === "Delete" && given.phase === "Released" && given.by === DRIVER && !!given.claimUid;
      expect(actionFor(given) === "reclaim").toBe(
        consent && given.binding === `v1/own/${given.claimUid}` && (given.held || !given.deleting),
      );
    });
    fc.assert(property, { ...seeded, numRuns: 3_000 });
  });

  it.each([
    [{ phase: "Bound", by: DRIVER, claimUid: "u" }, "protect"],
    [{ phase: "Bound", by: DRIVER, claimUid: "u", held: true, deleting: true }, "none"],
    [{ phase: "Bound", by: DRIVER, claimUid: "u", held: true, policy: "Retain" }, "unprotect"],
    [{ phase: "Available", by: DRIVER, held: true, deleting: true }, "unprotect"],
    [{ phase: "Released", claimUid: "u", held: true }, "unprotect"],
    [{ phase: "Released", claimUid: "u" }, "static"],
    [{ phase: "Released", by: DRIVER, claimUid: "u", binding: "v1/saved/u", held: true }, "unprotect"],
    [{ phase: "Released", by: DRIVER, claimUid: "u", binding: "v1/saved/u" }, "restored"],
  ])("with %j is %s", (given, expected) => {
    expect(actionFor(given)).toBe(expected);
  });
});

describe("a claim of 1Gi that asks for 3Gi", () => {
  const growing = (stage, allocated, condition) =>
    claim(
      { resources: { requests: { storage: "3Gi" } } },
      {
        phase: "Bound",
        capacity: { storage: "1Gi" },
        allocatedResources: allocated && { storage: allocated },
        allocatedResourceStatuses: { storage: stage },
        conditions: condition && [{ type: condition, status: "True", message: "full" }],
      },
    );
  const grow = (gi, resumed) => ({ step: "grow", bytes: gi * GI, resumed });

  it.each([
    ["starts afresh", [], "1Gi", grow(3, false)],
    ["is not misled by the record of an earlier growth", [undefined, "1Gi"], "1Gi", grow(3, false)],
    ["first finishes an open attempt", ["ControllerResizeInProgress", "5Gi"], "1Gi", grow(5, true)],
    [
      "replaces a failed attempt",
      ["ControllerResizeInProgress", "5Gi", "ControllerResizeError"],
      "1Gi",
      grow(3, false),
    ],
    ["replaces an infeasible attempt", ["ControllerResizeInfeasible", "5Gi"], "1Gi", grow(3, false)],
    ["repeats an infeasible attempt quietly", ["ControllerResizeInfeasible", "3Gi"], "1Gi", grow(3, true)],
    ["records a growth that a crash cut short", ["ControllerResizeInProgress", "3Gi"], "3Gi", grow(3, true)],
    ["lets the kubelet finish an earlier growth", ["NodeResizePending", "2Gi"], "2Gi", { step: "node" }],
    ["hands a volume back to a kubelet that gave up", ["NodeResizeInfeasible", "2Gi"], "2Gi", grow(2, true)],
    ["reads an old resizer's condition", [undefined, undefined, "FileSystemResizePending"], "3Gi", { step: "node" }],
  ])("%s", (_, status, storage, expected) => {
    expect(nextGrowth(trimClaim(growing(...status)), { spec: { capacity: { storage } } })).toEqual(expected);
  });

  it("is not written to again for the same refusal", () => {
    const told = growing("ControllerResizeInfeasible", "3Gi", "ControllerResizeError");
    expect(refused(told, "full", true, new Date(0))).toBeUndefined();
    expect(refused(told, "no disk", false, new Date(0)).status.conditions.at(-1).message).toBe("no disk");
  });
});

it("keeps only the names of settled claims and of other drivers' volumes", () => {
  const metadata = { ...identity, annotations: { note: "x".repeat(100_000) }, managedFields: [{}] };
  const bound = claim(
    { volumeName: "v", resources: { requests: { storage: "1G" } } },
    { phase: "Bound", capacity: { storage: "1Gi" } },
  );
  expect(trimClaim({ ...bound, metadata })).toEqual({ apiVersion: "v1", kind: bound.kind, metadata: identity });
  expect(trimPv({ metadata, spec: { csi: { driver: "ebs.csi.aws.com" } } }, DRIVER)).toEqual({ metadata: identity });
  expect(JSON.stringify(trimClaim({ ...claim(), metadata })).length).toBeLessThan(500);
});

it("keeps the sign that a claim is being deleted, which ends the wait for its node", () => {
  const metadata = { ...identity, deletionTimestamp: "2026-01-01T00:00:00Z" };
  expect(trimClaim({ ...claim(), metadata }).metadata).toEqual(metadata);
});
