import { Gauge, type Registry } from "prom-client";
import type { Orphan } from "../../api/storage-report.ts";
import type { ClassStatus, VolumeManager } from "../devices/manager.ts";

/** One series for each device class that has the value. A scrape runs no command. */
export function registerStorageMetrics(
  registry: Registry,
  node: string,
  manager: VolumeManager,
  orphans: () => readonly Orphan[],
): void {
  const gauge = (name: string, help: string, read: (status: ClassStatus) => number | undefined): Gauge =>
    new Gauge({
      name,
      help,
      labelNames: ["node", "device_class"],
      registers: [registry],
      collect() {
        this.reset();
        for (const status of manager.status().classes) {
          const value = read(status);
          if (value !== undefined) this.set({ node, device_class: status.name }, value);
        }
      },
    });
  const orphansIn = ({ name }: ClassStatus): Orphan[] => orphans().filter(({ deviceClass }) => deviceClass === name);

  gauge("topolvm_volumegroup_size_bytes", "Size of the volume group or directory.", (c) => c.groupSizeBytes);
  gauge("topolvm_volumegroup_available_bytes", "Free space in it, less the spare.", (c) => c.groupFreeBytes);
  gauge("topolvm_thinpool_size_bytes", "Size of the thin pool.", (c) => c.pool?.sizeBytes);
  gauge("topolvm_thinpool_data_percent", "Use of the pool's data space.", (c) => c.pool?.dataPercent);
  gauge("topolvm_thinpool_metadata_percent", "Use of the pool's metadata space.", (c) => c.pool?.metadataPercent);
  gauge(
    "topolvm_thinpool_overprovisioned_available",
    "Bytes of new thin volumes that the pool takes.",
    (c) => c.pool && c.availableBytes,
  );
  gauge("zea_local_device_class_ready", "1 if the class takes new volumes.", (c) => Number(!c.problem));
  gauge("zea_local_volumes", "Volumes and snapshots on disk.", (c) => c.volumes.length);
  gauge(
    "zea_local_unhealthy_volumes",
    "Volumes with a lost disk, a degraded RAID or a full pool.",
    (c) => c.volumes.filter(({ problem }) => problem).length,
  );
  gauge("zea_local_orphaned_volumes", "Volumes without a LogicalVolume.", (c) => orphansIn(c).length);
  gauge("zea_local_orphaned_bytes", "Their size.", (c) => orphansIn(c).reduce((sum, o) => sum + o.sizeBytes, 0));
}
