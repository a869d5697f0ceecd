import { dirname } from "node:path";
import { localSnapshotterRoles } from "../../src/install/local-accounts.ts";
import { SNAPSHOT_CONTROLLER, snapshotControllerAccount } from "../../src/install/snapshot-controller-account.ts";
import { startDaemon } from "../../src/sandbox/daemon.ts";
import { installProtect } from "../../src/sandbox/protect.ts";
import { runSnapshotter } from "../../src/sandbox/stand-ins/snapshots.ts";
import { NAMESPACE } from "../local/support.ts";
import { program } from "../support/programs.ts";

const { ZEA_TEST_SNAPSHOT_CONTROLLER, ZEA_TEST_CSI_SNAPSHOTTER } = process.env;
export const isReal = Boolean(ZEA_TEST_SNAPSHOT_CONTROLLER && ZEA_TEST_CSI_SNAPSHOTTER);

/** Kubernetes' own snapshot controller and sidecar, or else a stand-in. Gives the daemons to stop. */
async function startSnapshots(local, socket) {
  if (!isReal) return runSnapshotter(local.context, local.names.driver, socket).then(() => []);
  await local.apply(...localSnapshotterRoles(NAMESPACE), ...snapshotControllerAccount(NAMESPACE));
  const start = (name, file, { kubeconfig }, ...more) => {
    const election = ["--leader-election", `--leader-election-namespace=${NAMESPACE}`];
    const args = [`--kubeconfig=${kubeconfig}`, "--feature-gates=CSIVolumeGroupSnapshot=false", ...election, ...more];
    return startDaemon({ name, file, args, folder: local.folder });
  };
  return [
    await start(
      "snapshot-controller",
      ZEA_TEST_SNAPSHOT_CONTROLLER,
      await local.account(NAMESPACE, SNAPSHOT_CONTROLLER),
    ),
    await start("csi-snapshotter", ZEA_TEST_CSI_SNAPSHOTTER, local.accounts.controller, `--csi-address=${socket}`),
  ];
}

/** Local volumes with snapshots on the node `a`, and what the protect controller needs to start. */
export async function setUpProtect(local) {
  const setting = { ...local.context, plane: local, namespace: NAMESPACE, dist: dirname(program("zea")) };
  const [protect, { socket }] = await Promise.all([
    installProtect(setting),
    local.startController(),
    local.addNode("a"),
  ]);
  return { protect, daemons: await startSnapshots(local, socket) };
}
