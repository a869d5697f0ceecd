// The policy against saved PersistentVolumes, on a real API server and with the real kubectl.
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { restorePolicy } from "../../scripts/install/restore-policy.ts";
import { tokenAccess } from "../../src/kube/access.ts";
import { KubeClient } from "../../src/kube/client.ts";
import { kinds } from "../../src/kube/resources.ts";
import { CSI_DRIVER } from "../../src/render/names.ts";
import { account, rule } from "../../src/render/rbac.ts";
import { type TestControlPlane, until } from "../support/control-plane.ts";

const LOCAL = "topolvm.io";
const REFUSED = /saved PersistentVolume.*to Retain/;

const volume = (name: string, { driver = CSI_DRIVER, policy = "Delete", uid = "old", claim = "data" } = {}) => ({
  apiVersion: "v1",
  kind: "PersistentVolume",
  metadata: { name },
  spec: {
    accessModes: ["ReadWriteOnce"],
    capacity: { storage: "1Gi" },
    claimRef: { namespace: "default", name: claim, ...(uid && { uid }) },
    csi: { driver, volumeHandle: name },
    persistentVolumeReclaimPolicy: policy,
  },
});

/** `plane` is borrowed from another file, and has a controller manager. */
export function restorePolicyTests(plane: TestControlPlane) {
  let client: KubeClient;
  const verdict = (call: Promise<unknown>) =>
    call.then(
      () => "allowed",
      ({ message }) => message,
    );
  function send(object: object, command: string) {
    const file = join(plane.folder, "saved.json");
    writeFileSync(file, JSON.stringify(object));
    return verdict(plane.kubectl(...command.split(" "), "--dry-run=server", "--filename", file));
  }
  async function existing(object, phase: string) {
    await client.apply(object, { manager: "csi-provisioner" });
    await until(async () => (await client.get(kinds.PersistentVolume, object.metadata)).status.phase === phase);
  }
  async function claimOf(volumeName: string) {
    const { metadata } = await client.create({
      apiVersion: "v1",
      kind: "PersistentVolumeClaim",
      metadata: { name: volumeName, namespace: "default" },
      spec: {
        volumeName,
        storageClassName: "",
        accessModes: ["ReadWriteOnce"],
        resources: { requests: { storage: "1Gi" } },
      },
    });
    return { claim: volumeName, uid: metadata.uid };
  }

  describe("a saved PersistentVolume", () => {
    beforeAll(async () => {
      client = new KubeClient(tokenAccess(plane.url, plane.ca, plane.token));
      const clusterRules = [rule("", "persistentvolumes", ["create"])];
      const provisioner = account({ name: "saved-volumes", namespace: "default", labels: {}, clusterRules });
      provisioner.at(-1).subjects[0].name = "linstor-csi-controller";
      for (const object of [...provisioner, ...restorePolicy(LOCAL), ...restorePolicy(CSI_DRIVER)]) {
        await client.apply(object, { manager: "test" });
      }
      await until(async () => REFUSED.test(await send(volume("new"), "create")), { what: "the policy" });
    });
    afterAll(async () => {
      for (const { kind, metadata } of restorePolicy(CSI_DRIVER)) await plane.kubectl("delete", kind, metadata.name);
      client.close();
    });

    test.each([
      [{}, "apply", REFUSED],
      [{}, "apply --server-side", REFUSED],
      [{ policy: "Retain" }, "apply", "allowed"],
      [{ uid: "" }, "apply", "allowed"],
      [{ driver: LOCAL }, "apply", "allowed"],
      [{ driver: "other.example" }, "apply", "allowed"],
      [{}, "create --field-manager=csi-provisioner", "allowed"],
      [{}, "apply --server-side --field-manager=linstor-affinity-controller-v1", "allowed"],
      [{}, "create --as=system:serviceaccount:default:linstor-csi-controller", "allowed"],
    ])("with %j, by kubectl %s: %s", async (options, command, expected) => {
      expect(await send(volume("new", options), command)).toMatch(expected);
    });

    test("does not pass for the provisioner's by the managers that it was saved with", async () => {
      const fieldsV1 = { "f:spec": { "f:csi": { "f:driver": {} } } };
      const managedFields = [
        { manager: "csi-provisioner", operation: "Update", apiVersion: "v1", fieldsType: "FieldsV1", fieldsV1 },
      ];
      expect(await send({ ...volume("new"), metadata: { name: "new", managedFields } }, "create")).toMatch(REFUSED);
    });

    test.each([CSI_DRIVER, LOCAL])("of %s cannot release one that exists, which a patch still can", async (driver) => {
      const [rebound, retained, settled] = ["rebound", "retained", "settled"].map((name) => `${name}.${driver}`);
      const [later, same] = [await claimOf(rebound), await claimOf(settled)];
      await existing(volume(rebound, { driver, ...later }), "Bound");
      await existing(volume(retained, { driver, policy: "Retain" }), "Released");
      await existing(volume(settled, { driver, policy: "Retain", ...same }), "Bound");
      for (const command of ["apply", "apply --server-side --force-conflicts", "replace"]) {
        const verdicts = [];
        for (const name of [rebound, retained]) verdicts.push(await send(volume(name, { driver }), command));
        verdicts.push(await send(volume(settled, { driver, ...same }), command));
        expect(verdicts, command).toEqual([expect.stringMatching(REFUSED), expect.stringMatching(REFUSED), "allowed"]);
      }
      const { spec } = volume("any");
      const patch = { spec: { claimRef: spec.claimRef, persistentVolumeReclaimPolicy: "Delete" } };
      for (const name of [rebound, retained]) {
        expect(await verdict(client.patch(kinds.PersistentVolume, { name }, "merge", patch))).toBe("allowed");
      }
    });
  });
}
