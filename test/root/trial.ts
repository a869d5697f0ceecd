import { spawn } from "node:child_process";
import { once } from "node:events";
import { test } from "vitest";
import { kinds } from "../../src/kube/resources.ts";
import { type Kubelets, until } from "../support/kubelets.ts";
import { program, zea } from "../support/programs.ts";
import { installSnapshotCrds, SNAPSHOTTER_SETTINGS, startSnapshotter } from "./snapshotter.ts";

const withSnapshots = SNAPSHOTTER_SETTINGS.every((name) => process.env[name]);
const namespace = "restricted";

/** Needs the local driver in namespace `zea`, with the class `xfs`. */
export function trialTests(bed: Kubelets) {
  test.concurrent("zea doctor --try-volumes uses volumes, and leaves nothing, nor what a killed run left", async ({
    expect,
    onTestFinished,
  }) => {
    const storageClass = (name, more) => ({
      ...{ apiVersion: "storage.k8s.io/v1", kind: "StorageClass", metadata: { name } },
      ...{ provisioner: "topolvm.io", reclaimPolicy: "Retain", volumeBindingMode: "Immediate", ...more },
    });
    const labels = { "pod-security.kubernetes.io/enforce": "restricted" };
    const onSecond = { matchLabelExpressions: [{ key: "topology.topolvm.io/node", values: ["node-2"] }] };
    await bed.apply(
      { apiVersion: "v1", kind: "Namespace", metadata: { name: namespace, labels } },
      storageClass("retained", { allowedTopologies: [onSecond] }),
      storageClass("typo", { parameters: { "topolvm.io/device-class": "flies" } }),
    );
    if (withSnapshots) await installSnapshotCrds(bed);
    for (const daemon of withSnapshots ? await startSnapshotter(bed) : []) onTestFinished(() => daemon.stop());
    const args = ["doctor", `--kubeconfig=${bed.kubeconfig}`, `--probe-namespace=${namespace}`];
    const volumes = async () =>
      (await bed.client.list(kinds.PersistentVolume)).filter(({ spec }) => spec.claimRef?.namespace === namespace);

    const killed = spawn(process.execPath, [program("zea"), ...args, "--try-volumes", "retained"], { stdio: "ignore" });
    onTestFinished(() => void killed.kill("SIGKILL"));
    await until(async () => (await volumes())[0], { what: "the first run's volume", timeoutMs: 240_000 });
    killed.kill("SIGKILL");
    await once(killed, "exit");
    const [{ metadata: lease }] = await bed.client.list(kinds.Lease, { namespace });
    await bed.client.patch(kinds.Lease, lease, "merge", { spec: { leaseDurationSeconds: 1 } });

    // Side by side, so that each meets a run that is still going.
    const [ran, stuck] = await Promise.all([
      zea([...args, "--output=json", "--try-volumes", "retained", "xfs"]),
      zea([...args, "--try-volumes", "typo", "--step-timeout=6s"]),
    ]);
    const { trials } = JSON.parse(ran.stdout);
    const results = trials.map(({ steps }) => steps.map(({ step, result }) => `${step} ${result}`).join(", "));
    const snapshots = withSnapshots ? "snapshot passed, restore passed" : "snapshot skipped, restore skipped";
    const expected = (grow) =>
      `create passed, write passed, read passed, read-elsewhere skipped, grow ${grow}, ${snapshots}, remove passed`;
    expect(results, ran.stderr).toEqual([expected("skipped"), expected("passed")]);
    expect(trials[0].steps[1].message).toBe("wrote 4Mi on node-2");

    expect([stuck.code, stuck.stderr]).toEqual([
      2,
      expect.stringMatching(/create failed.*Waited 6 s for a volume.*flies/),
    ]);

    const kindsMade = `leases,pods,persistentvolumeclaims${withSnapshots ? ",volumesnapshots,volumesnapshotcontents" : ""}`;
    expect([(await bed.get(kindsMade, `--namespace=${namespace}`)).items, await volumes()]).toEqual([[], []]);
  });
}
