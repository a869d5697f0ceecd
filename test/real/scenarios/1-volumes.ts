import { expect } from "vitest";
import { tooNew } from "../../support/disk-formats.ts";
import { restorable } from "../actions.ts";
import { nodesOf } from "../health.ts";
import { POOL } from "../install.ts";
import { scenario } from "../scenario.ts";

scenario("an install from blank disks", async ({ bed }) => {
  const pools = await bed.linstorGet(`/v1/view/storage-pools?storage_pools=${POOL}`);
  expect(pools.map((pool) => pool.node_name).sort()).toEqual(await nodesOf(bed));
  expect(await bed.kubectl("get", "nodes.internal.linstor.linbit.com", "--output=name")).toMatch(/(.+\n){3}/);
  await expect
    .poll(() => bed.zea("status"))
    .toMatchObject({ stdout: expect.stringMatching(/^(?!.*✗).*3\/3 nodes up/s) });
});

scenario("claim, write, grow, snapshot, restore and delete", async ({ bed, writer }) => {
  const db = await writer(await restorable(bed));
  expect(await db.replicas()).toMatchObject({ disks: { length: 2 }, diskless: { length: 1 } });

  await bed.kubectl("patch", "pvc", db.name, '--patch={"spec":{"resources":{"requests":{"storage":"64Mi"}}}}');
  await expect.poll(() => bed.fileSystemSize(db.name)).toBeGreaterThan(48 * 2 ** 20);
  await expect.poll(async () => (await bed.get("pvc", db.name)).status.capacity.storage).toBe("64Mi");

  await writer({ storageClass: "plain", from: await db.snapshot(), size: "64Mi" });
});

scenario("a saved PersistentVolume is refused as it is, and comes back as Retain", async ({ bed, writer }) => {
  const db = await writer();
  const [volume, claim] = [await bed.get("pv", db.volume), await bed.get("pvc", db.name)];
  const saved = { ...volume, metadata: { name: db.volume, annotations: volume.metadata.annotations }, status: {} };
  const change = (spec: object) => bed.kubectl("patch", "pv", db.volume, `--patch=${JSON.stringify({ spec })}`);
  await change({ persistentVolumeReclaimPolicy: "Retain" });
  await db.undeploy();
  await bed.kubectl("delete", `pvc/${db.name}`, `pv/${db.volume}`, "--timeout=8m");

  await expect(bed.client.create(saved)).rejects.toThrow("saved PersistentVolume");
  await bed.client.create({ ...saved, spec: { ...saved.spec, persistentVolumeReclaimPolicy: "Retain" } });
  const { name, namespace, labels } = claim.metadata;
  await bed.client.create({ ...claim, metadata: { name, namespace, labels }, status: {} });
  await change({ claimRef: { uid: null } });
  await db.deploy();
  await db.moves();
  await change({ persistentVolumeReclaimPolicy: "Delete" });
});

scenario("LINSTOR formats XFS for the oldest kernel", async ({ bed }) => {
  const metadata = { name: "xfs", labels: { "zea.test/writer": "xfs" } };
  const usual = await bed.get("storageclass", "plain");
  const parameters = { ...usual.parameters, "csi.storage.k8s.io/fstype": "xfs" };
  await bed.apply({ ...usual, metadata, parameters, volumeBindingMode: "Immediate" });
  await bed.apply({
    apiVersion: "v1",
    kind: "PersistentVolumeClaim",
    metadata: { ...metadata, namespace: "default" },
    spec: { storageClassName: "xfs", accessModes: ["ReadWriteOnce"], resources: { requests: { storage: "300Mi" } } },
  });
  await bed.kubectl("wait", "pvc/xfs", "--for=jsonpath={.status.phase}=Bound", "--timeout=8m");
  const { volumeName } = (await bed.get("pvc", "xfs")).spec;
  const replicas = await bed.linstorGet(`/v1/resource-definitions/${volumeName}/resources`);
  const { node_name: node } = replicas.find(({ flags = [] }) => !flags.includes("DISKLESS"));
  const read = 'dd if="$(ls /dev/*/"$1"_00000)" bs=4k count=1 iflag=direct status=none | base64';
  const head = async () => Buffer.from(await bed.onNode(node, "bash", "-c", read, "read", volumeName), "base64");
  await expect.poll(async () => (await head()).toString("latin1", 0, 4)).toBe("XFSB");
  expect(tooNew("xfs", await head())).toEqual([]);
});
