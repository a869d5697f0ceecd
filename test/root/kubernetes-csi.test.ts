// Zea against the Kubernetes CSI project's own programs. docs/internals/testing.md names the settings that hold their paths.
import { readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { afterAll, beforeAll, beforeEach, expect, test } from "vitest";
import { dial } from "../../src/csi/client.ts";
import { Node, VolumeCapability_AccessMode_Mode } from "../../src/csi/csi.generated.ts";
import { localSnapshotterRoles } from "../../src/install/local-accounts.ts";
import { run } from "../../src/runtime/subprocess.ts";
import { startDaemon } from "../../src/sandbox/daemon.ts";
import { detachLoopsUnder, reapOnDeath } from "../../src/sandbox/reaper.ts";
import { NAMESPACE, useLocal } from "../local/support.ts";
import { describeRoot, needs } from "../support/root.ts";

const MiB = 2 ** 20;

/** The controller, and a node with a file class whose mounts are private to it. */
function useDriver() {
  const local = useLocal({ audit: false });
  const running = {};
  let release;
  beforeAll(async () => {
    release = reapOnDeath({ loopsUnder: local.folder });
    running.node = await local.addNode("node-1", undefined, { wrapper: ["unshare", "--mount"] });
    running.controller = await local.startController();
  });
  beforeEach(({ onTestFailed }) =>
    onTestFailed(() => console.error(...Object.values(running).map((daemon) => daemon.log().slice(-3000)))),
  );
  afterAll(async () => {
    await Promise.all(Object.values(running).map((daemon) => daemon.stop()));
    await detachLoopsUnder(local.folder);
    release?.();
  });
  return { local, running };
}

/** csi-sanity's reasons for skipping that name something which Zea does not advertise. */
const notAdvertised =
  /ControllerPublish|Controller Publish|ControllerUnpublish|Modify ?Volume|List(Volumes|Snapshots)|GetSnapshot|Group|Node(Stage|Unstage)|single node multi writer|attachlimit|SnapshotMetadata/i;

describeRoot(
  "csi-sanity",
  needs.mounts,
  () => {
    const { local, running } = useDriver();

    test.each(["mount", "block"])("passes for %s volumes, and skips nothing that Zea advertises", async (type) => {
      const report = join(local.folder, `${type}.json`);
      const { stdout } = await run(process.env.ZEA_TEST_CSI_SANITY, [
        `--csi.endpoint=unix://${running.node.socket}`,
        `--csi.controllerendpoint=unix://${running.controller.socket}`,
        `--csi.mountdir=${local.folder}/target-${type}`,
        `--csi.stagingdir=${local.folder}/staging-${type}`,
        `--csi.testvolumeaccesstype=${type}`,
        `--csi.testvolumesize=${64 * MiB}`,
        `--csi.testvolumeexpandsize=${128 * MiB}`,
        `--ginkgo.json-report=${report}`,
        "--ginkgo.seed=1",
        "--ginkgo.no-color",
      ]);
      const [{ SpecReports }] = JSON.parse(await readFile(report, "utf8"));
      const cases = SpecReports.filter(({ LeafNodeType }) => LeafNodeType === "It");
      const having = (...states: string[]) => cases.filter(({ State }) => states.includes(State));
      const explain = (spec) =>
        `${spec.ContainerHierarchyTexts.join(" ")} ${spec.LeafNodeText}: ${spec.Failure.Message}`;
      console.log(`${type}: ${stdout.match(/\d+ Passed.*/)}`);

      expect(cases.filter(({ State }) => !["passed", "skipped", "pending"].includes(State)).map(explain)).toEqual([]);
      expect(
        having("skipped")
          .filter(({ Failure }) => !notAdvertised.test(Failure.Message))
          .map(explain),
      ).toEqual([]);
      expect(having("passed").length).toBeGreaterThanOrEqual(52);
    });
  },
  ["ZEA_TEST_CSI_SANITY"],
);

describeRoot(
  "the standard snapshotter",
  needs.mounts,
  () => {
    const { local, running } = useDriver();
    const { ZEA_TEST_CSI_SNAPSHOTTER, ZEA_TEST_SNAPSHOT_CONTROLLER, ZEA_TEST_SNAPSHOT_CRDS } = process.env;
    const apiVersion = "snapshot.storage.k8s.io/v1";
    const namespace = "default";

    /** Binds a claim and mounts its volume. Gives the path of a file in it. */
    async function fileInClaim(name: string, more = {}) {
      await local.claim(name, { node: "node-1", size: "300Mi", ...more });
      const { csi } = (await local.untilBound(name)).spec;
      const targetPath = join(local.folder, name);
      const node = dial(running.node.socket, Node);
      await node
        .nodePublishVolume({
          volumeId: csi.volumeHandle,
          targetPath,
          volumeCapability: {
            accessType: { case: "mount", value: { fsType: csi.fsType } },
            accessMode: { mode: VolumeCapability_AccessMode_Mode.SINGLE_NODE_WRITER },
          },
        })
        .finally(() => node.close());
      return `/proc/${running.node.pid}/root${targetPath}/file`;
    }

    test("takes a snapshot through the socket, which is restored into a claim and then deleted", async () => {
      await local.kubectl("create", `--kustomize=${ZEA_TEST_SNAPSHOT_CRDS}`);
      await local.kubectl("wait", "--for=condition=Established", "--all", "customresourcedefinitions");
      await local.apply(...localSnapshotterRoles(NAMESPACE), {
        apiVersion,
        kind: "VolumeSnapshotClass",
        metadata: { name: "local" },
        driver: local.names.driver,
        deletionPolicy: "Delete",
      });
      await local.storageClass("local", { parameters: { "csi.storage.k8s.io/fstype": "xfs" } });
      const start = async (name: string, file: string, args: string[]) => {
        running[name] = await startDaemon({ name, file, args, folder: local.folder });
      };
      await start("snapshot-controller", ZEA_TEST_SNAPSHOT_CONTROLLER, [`--kubeconfig=${local.kubeconfig}`]);
      await start("csi-snapshotter", ZEA_TEST_CSI_SNAPSHOTTER, [
        `--kubeconfig=${local.accounts.controller.kubeconfig}`,
        `--csi-address=${running.controller.socket}`,
        // On by default after v8.6. Zea has no group snapshots, and its roles do not cover them.
        "--feature-gates=CSIVolumeGroupSnapshot=false",
        "--leader-election",
        `--leader-election-namespace=${NAMESPACE}`,
      ]);

      const original = await fileInClaim("original");
      await writeFile(original, "at the snapshot", { flush: true });
      await local.apply({
        apiVersion,
        kind: "VolumeSnapshot",
        metadata: { name: "taken", namespace },
        spec: { volumeSnapshotClassName: "local", source: { persistentVolumeClaimName: "original" } },
      });
      await expect
        .poll(async () => (await local.get("volumesnapshot/taken")).status, { interval: 500 })
        .toMatchObject({ readyToUse: true, restoreSize: "300Mi" });
      await writeFile(original, "later", { flush: true });

      const dataSource = { apiGroup: "snapshot.storage.k8s.io", kind: "VolumeSnapshot", name: "taken" };
      const restored = await fileInClaim("restored", { dataSource });
      await local.kubectl("delete", "volumesnapshot/taken", "--timeout=120s");
      const kindsLeft = async () =>
        (await local.get("logicalvolumes")).items.map(({ spec }) => spec.name.split("-")[0]);
      await expect.poll(kindsLeft, { interval: 500 }).toEqual(["pvc", "pvc"]);
      expect([await readFile(restored, "utf8"), await readFile(original, "utf8")]).toEqual([
        "at the snapshot",
        "later",
      ]);
    });
  },
  ["ZEA_TEST_CSI_SNAPSHOTTER", "ZEA_TEST_SNAPSHOT_CONTROLLER", "ZEA_TEST_SNAPSHOT_CRDS"],
);
