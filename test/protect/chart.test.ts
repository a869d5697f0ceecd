// Helm against a real API server. No pod runs.
import { describe, expect, test } from "vitest";
import { run } from "../../src/runtime/subprocess.ts";
import { root } from "../install/render.ts";
import { useControlPlane } from "../support/control-plane.ts";
import { helm } from "../support/helm.ts";

describe.skipIf(!process.env.ZEA_TEST_LONG)("the chart's snapshot CRDs", () => {
  const plane = useControlPlane();
  const CRD = "crd/volumesnapshots.snapshot.storage.k8s.io";
  const inCluster = (...args) =>
    run(helm, [...args, "--namespace=default", `--kubeconfig=${plane.kubeconfig}`], { cwd: root });
  const release = (values) =>
    inCluster(
      "upgrade",
      "--install",
      "zea",
      "charts/zea",
      `--set=replicated.enabled=false,local.enabled=true,${values}`,
    );
  const succeeded = { code: 0 };

  test("come with an upgrade, outlast an uninstall, and never replace somebody else's", async () => {
    expect(await release("snapshotController.enabled=false")).toMatchObject(succeeded);
    expect((await plane.tryKubectl(["get", CRD])).code).toBe(1);
    expect(await release("snapshotController.enabled=true")).toMatchObject(succeeded);
    const { uid } = (await plane.get(CRD)).metadata;

    expect(await inCluster("uninstall", "zea")).toMatchObject(succeeded);
    expect(await release("snapshotController.enabled=true")).toMatchObject(succeeded);
    expect((await plane.get(CRD)).metadata.uid).toBe(uid);

    await plane.kubectl("label", CRD, "app.kubernetes.io/name-");
    expect((await release("snapshotController.enabled=true")).stderr).toContain("has snapshot CRDs already");
    expect(await release("snapshotController.enabled=true,snapshotController.crds=false")).toMatchObject(succeeded);
    expect((await plane.get(CRD)).metadata.uid).toBe(uid);
  });
});
