import { expect } from "vitest";
import { BACKUPS, SCHEDULES } from "../../../src/cluster/kinds.ts";
import { quietNode } from "../actions.ts";
import { NAMESPACE } from "../attach.ts";
import { untilCalm } from "../health.ts";
import { install } from "../install.ts";
import { until } from "../patience.ts";
import { scenario } from "../scenario.ts";
import { startWriter } from "../writer.ts";

const LABEL = "zea.test/backups";
const namespace = "default";

scenario(
  "a replicated volume is backed up under a writer, and restored without its snapshot",
  async ({ bed, writer, note }) => {
    const removeAll = async () => {
      const made = "volumerestores,volumebackups,backuptargets,backupstores,secrets,persistentvolumeclaims";
      await bed.kubectl("delete", made, "--all-namespaces", `--selector=${LABEL}`, "--timeout=8m");
    };
    const object = (kind: string, name: string, fields: object, within = namespace) => ({
      ...{ apiVersion: kind.includes("Backup") ? SCHEDULES.apiVersion : "v1", kind, ...fields },
      metadata: { name, namespace: kind === "BackupStore" ? undefined : within, labels: { [LABEL]: "true" } },
    });
    try {
      const db = await writer();
      // The bed has no S3 server, so the repository is on another volume.
      const store = {
        storageClassName: "plain",
        accessModes: ["ReadWriteOnce"],
        resources: { requests: { storage: "64Mi" } },
      };
      await bed.apply(
        object("PersistentVolumeClaim", "store", { spec: store }, NAMESPACE),
        object("BackupStore", "bed", { spec: { claimName: "store", namespaces: [namespace] } }),
        object("Secret", "backup-key", { type: "zea.piraeus.io/backup", stringData: { RESTIC_PASSWORD: "bed" } }),
        object("BackupTarget", "bed", { spec: { storeName: "bed", secretName: "backup-key" } }),
      );
      const { name, journal } = await db.snapshot();
      const began = Date.now();
      await bed.apply(object("VolumeBackup", name, { spec: { targetName: "bed", snapshotName: name } }));
      const ended = await until(
        async () => {
          const { status } = await bed.client.get(BACKUPS, { name, namespace });
          if (!status.completionTime) throw new Error(status.conditions[0].message);
          return status;
        },
        { what: "the backup to end", timeoutMs: 20 * 60_000 },
      );
      expect(ended.phase, ended.conditions[0].message).toBe("Complete");
      note(`backed up in ${Math.round((Date.now() - began) / 1000)} s, with the check of the target`);
      await bed.kubectl("delete", "volumesnapshot", name, "--timeout=8m");

      async function fill(claim: string) {
        const restored = await bed.zea(
          "volumes",
          "restore",
          `${namespace}/${db.name}`,
          `--to=${claim}`,
          "--timeout=15m",
        );
        expect(restored).toMatchObject({ code: 0, stdout: expect.stringContaining(`from VolumeBackup ${name}`) });
      }
      const copy = await writer({ from: { name, journal, fill } });
      expect((await copy.replicas()).disks.length).toBe((await db.replicas()).disks.length);
    } finally {
      await bed.kubectl("delete", "volumerestores", "--all");
      await removeAll();
    }
  },
  45 * 60_000,
);

scenario("a local volume's snapshot is restored into a replicated class", async ({ bed, writer }) => {
  const on = await quietNode(bed);
  const file = { directory: "/var/lib/zea/local", "size-gb": 1 };
  const local = {
    enabled: true,
    lvmd: { deviceClasses: [{ name: "files", default: true, type: "file", file }] },
    node: { lvmMode: "image", createDirectories: true, nodeSelector: { "kubernetes.io/hostname": on } },
    controller: { replicaCount: 1 },
    storageClasses: [{ name: "local", storageClass: { fsType: "ext4", volumeBindingMode: "WaitForFirstConsumer" } }],
  };
  await install(bed, { local });
  await bed.apply({
    ...{ apiVersion: "snapshot.storage.k8s.io/v1", kind: "VolumeSnapshotClass", metadata: { name: "local" } },
    ...{ driver: "topolvm.io", deletionPolicy: "Delete" },
  });
  await untilCalm(bed);
  const db = await startWriter(bed, { on, storageClass: "local" });
  await db.writes(20);
  const { name, journal } = await db.snapshot("local");

  async function fill(claim: string) {
    const flags = [`--to=${claim}`, "--class=plain", "--timeout=10m"];
    const restored = await bed.zea("volumes", "restore", `${namespace}/${db.name}`, ...flags);
    expect(restored).toMatchObject({ code: 0, stdout: expect.stringContaining(`from VolumeSnapshot ${name}`) });
  }
  const copy = await writer({ from: { name, journal, fill } });
  expect((await copy.replicas()).disks).toHaveLength(2);

  await bed.kubectl("delete", "volumerestores,volumesnapshots", "--all", "--timeout=8m");
  await db.undeploy();
  await bed.closeJournal(db.name);
  await bed.kubectl("delete", "persistentvolumeclaim", db.name, "--timeout=8m");
  await until(async () => (await bed.kubectl("get", "logicalvolumes", "--output=name")) === "");
  await bed.kubectl("delete", "volumesnapshotclass", "local");
  await install(bed);
});
