import { expect, test } from "vitest";
import { VOLUME_ANNOTATION } from "../../src/api/logical-volume.ts";
import { withNewSecrets, withoutSecrets } from "../../src/backup/database.ts";
import { objectsToRestore, POLICY } from "../../src/backup/prepare.ts";
import { referencesIn } from "../../src/backup/references.ts";
import { render } from "../render/fixtures.ts";
import { about, claim, DRBD_SECRET, LINSTOR, logicalVolume, object, row, rows, volume } from "./state.ts";

const revived = (...objects) => objectsToRestore({ header: about(), objects });

test("a claim that was not bound yet is given its volume, so that none is made for it", () => {
  const annotations = { "pv.kubernetes.io/bind-completed": "yes", mine: "kept" };
  const [restored, holder] = revived(volume("a", LINSTOR, "u"), claim("a", { uid: "u", annotations })).rest;
  expect([restored.spec.persistentVolumeReclaimPolicy, restored.spec.claimRef.uid]).toEqual(["Retain", undefined]);
  expect([holder.spec.volumeName, holder.metadata.annotations]).toEqual(["pvc-a", { mine: "kept" }]);
});

test.each([
  ["is gone", []],
  ["was made again", [claim("a", { uid: "new" })]],
  ["belonged to a pod", [claim("a", { uid: "u", ownerReferences: [{ kind: "Pod", controller: true }] })]],
])("a volume whose claim %s stays released, and is retained for good", (_, claims) => {
  const { rest, notes } = revived(volume("a", LINSTOR, "u"), ...claims);
  expect(rest).toMatchObject([{ spec: { persistentVolumeReclaimPolicy: "Retain", claimRef: { uid: "u" } } }]);
  expect([rest[0].metadata.annotations, notes]).toEqual([{}, [expect.stringContaining("PersistentVolume pvc-a")]]);
});

test("a backup taken before a restore had ended still knows the real policy", () => {
  const waiting = volume("a", LINSTOR, "u", "Retain");
  waiting.metadata.annotations = { [POLICY]: "Delete" };
  expect(revived(waiting, claim("a", { uid: "u" })).rest[0].metadata.annotations).toEqual({ [POLICY]: "Delete" });
});

test("a LogicalVolume comes back only for a volume that existed, and without consent to destroy it", () => {
  const annotations = { [VOLUME_ANNOTATION.reclaim]: "u", [VOLUME_ANNOTATION.provisionalFor]: "shop/a/u" };
  const existing = { ...logicalVolume("topolvm.io", "a", { annotations }), status: { volumeID: "lv" } };
  const { rest, notes } = revived(existing, logicalVolume("topolvm.io", "b"));
  expect(rest.map(({ metadata }) => metadata.annotations)).toEqual([{ [VOLUME_ANNOTATION.id]: "lv" }]);
  expect(notes).toEqual([expect.stringMatching(/still being made: LogicalVolume b$/)]);
});

test("the cluster comes last and without consent to lose data, and the operator's satellites not at all", () => {
  const piraeus = (kind, name, metadata) => object("piraeus.io/v1", kind, name, {}, metadata);
  const { rest } = revived(
    piraeus("LinstorCluster", "main", { annotations: { "confirm-loss.zea.piraeus.io/node-1": "abc" } }),
    piraeus("LinstorSatellite", "owned", { ownerReferences: [{ kind: "LinstorCluster" }] }),
    piraeus("LinstorSatellite", "by-hand"),
  );
  expect(rest.map(({ metadata }) => [metadata.name, metadata.annotations])).toEqual([
    ["by-hand", {}],
    ["main", {}],
  ]);
});

test("the copies of rows in a rollback entry lose their secrets too", () => {
  const copies = Object.fromEntries(rows.map((one, index) => [index, one]));
  const cleaned = withoutSecrets(row("Rollback", "rollback-0", { rollback_map: { TABLE: copies }, delete_map: {} }));
  expect(JSON.stringify(cleaned)).not.toMatch(new RegExp(`${DRBD_SECRET}|spdk-password`));
  expect(withNewSecrets(cleaned).spec.rollback_map.TABLE[6].spec.secret).toMatch(/^[\w+/]{20}$/);
});

test("the Secrets and ConfigMaps of TLS and of patches are found in the workloads", () => {
  const spec = { imagePullSecrets: [{ name: "pull" }], volumes: [{ name: "extra", configMap: { name: "extra" } }] };
  const internalTLS = { caReference: { kind: "ConfigMap", name: "trust" } };
  const { objects } = render({ internalTLS, controller: { podTemplate: { spec } } });
  expect(referencesIn(objects, "storage").map(({ kind, name }) => `${kind} ${name}`)).toEqual(
    expect.arrayContaining([
      "Secret pull",
      "Secret linstor-controller-internal-tls",
      "ConfigMap extra",
      "ConfigMap trust",
    ]),
  );
});
