// Kubernetes' own snapshot controller and sidecar, for a cluster with the local driver in the namespace `zea`.
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { localSnapshotterRoles } from "../../src/install/local-accounts.ts";
import { kinds } from "../../src/kube/resources.ts";
import { startDaemon } from "../../src/sandbox/daemon.ts";
import type { Kubelets } from "../support/kubelets.ts";

export const SNAPSHOTTER_SETTINGS = [
  "ZEA_TEST_CSI_SNAPSHOTTER",
  "ZEA_TEST_SNAPSHOT_CONTROLLER",
  "ZEA_TEST_SNAPSHOT_CRDS",
];
const { ZEA_TEST_CSI_SNAPSHOTTER, ZEA_TEST_SNAPSHOT_CONTROLLER, ZEA_TEST_SNAPSHOT_CRDS } = process.env;

export async function installSnapshotCrds(bed: Kubelets) {
  const files = readdirSync(ZEA_TEST_SNAPSHOT_CRDS).filter((name) => name.startsWith("snapshot."));
  const crds = files.map((name) => `--filename=${join(ZEA_TEST_SNAPSHOT_CRDS, name)}`);
  await bed.kubectl("create", ...crds);
  await bed.kubectl("wait", "--for=condition=Established", ...crds);
}

/** Their images are not there, so they run outside the cluster, and reach the controller's socket through /proc. */
export async function startSnapshotter(bed: Kubelets) {
  await bed.apply(...localSnapshotterRoles("zea"), {
    ...{ apiVersion: "snapshot.storage.k8s.io/v1", kind: "VolumeSnapshotClass", metadata: { name: "kept" } },
    ...{ driver: "topolvm.io", deletionPolicy: "Retain" },
  });
  const labelSelector = "app.kubernetes.io/component=zea-local-controller";
  const [{ status }] = await bed.client.list(kinds.Pod, { namespace: "zea", labelSelector });
  const id = status.containerStatuses[0].containerID.split("//")[1];
  const pid = readdirSync("/proc").find((name) => {
    try {
      return readFileSync(`/proc/${name}/cgroup`, "utf8").includes(id);
    } catch {
      return false;
    }
  });
  const start = (name, file, ...args) =>
    startDaemon({ name, file, args: [`--kubeconfig=${bed.kubeconfig}`, ...args], folder: bed.folder });
  const gate = "--feature-gates=CSIVolumeGroupSnapshot=false";
  const socket = `--csi-address=/proc/${pid}/root/run/topolvm/csi-topolvm.sock`;
  return [
    await start("snapshot-controller", ZEA_TEST_SNAPSHOT_CONTROLLER, gate),
    await start("csi-snapshotter", ZEA_TEST_CSI_SNAPSHOTTER, gate, socket),
  ];
}
