// Holds `crds`, `check` and `render` to the judgement of a real API server.
import { readdirSync, readFileSync } from "node:fs";
import { beforeAll, describe, expect, test } from "vitest";
import { isError } from "../../src/api/problem.ts";
import { validateManifest } from "../../src/api/validate.ts";
import { formatFileProblem } from "../../src/cli/file-problem.ts";
import { readManifests } from "../../src/cli/manifests.ts";
import { formatObjects } from "../../src/cli/output.ts";
import { preview } from "../../src/cli/preview.ts";
import { certificateCrd } from "../../src/sandbox/stand-ins/cert-manager.ts";
import { cluster, configuration, connection, satellite, withPools } from "../api/objects.ts";
import { until, useControlPlane } from "../support/control-plane.ts";
import { zea } from "../support/programs.ts";
import { hasShared, sharedPath } from "../support/shared.ts";

const plane = useControlPlane();

const dryRun = (text: string, ...flags: string[]) =>
  plane.tryKubectl(["create", "--dry-run=server", "--validate=strict", "--filename=-", ...flags], text);

beforeAll(async () => {
  const applied = await plane.tryKubectl(["apply", "--validate=strict", "--filename=-"], (await zea(["crds"])).stdout);
  expect(applied).toMatchObject({ code: 0, stderr: "" });
  // A stand-in for cert-manager's CRD, so the content of a Certificate is not checked here.
  await plane.apply(certificateCrd, { apiVersion: "v1", kind: "Namespace", metadata: { name: "piraeus-datastore" } });
  const served = [
    "get",
    "linstorclusters,linstorsatellites,linstorsatelliteconfigurations,linstornodeconnections,certificates",
  ];
  await until(async () => (await plane.tryKubectl(served)).code === 0);
});

test("kubectl explain describes nested fields", async () => {
  const explain = async (field: string) => (await plane.tryKubectl(["explain", field])).stdout;
  await expect.poll(() => explain("linstorclusters.spec.imageSource")).toMatch(/pullSecrets[\s\S]*registry logins/);
  await expect
    .poll(() => explain("linstorsatelliteconfigurations.spec.storagePools.source.optionalDevices"))
    .toContain("Use those of the devices that exist");
});

test("kubectl get shows the Ready condition", async () => {
  await plane.apply({
    ...cluster({ imageSource: { pullSecrets: ["a", { name: "b" }] } }),
    metadata: { name: "shown" },
  });
  const ready = {
    type: "Ready",
    status: "True",
    reason: "AsExpected",
    message: "",
    lastTransitionTime: "2020-01-01T00:00:00Z",
  };
  const patch = JSON.stringify({ status: { conditions: [ready] } });
  await plane.kubectl("patch", "linstorcluster/shown", "--subresource=status", "--type=merge", `--patch=${patch}`);
  expect(await plane.kubectl("get", "linstorclusters")).toMatch(/^NAME +READY +AVAILABLE.*\nshown +True /);
});

test.each([
  cluster({
    controller: {},
    csiNode: null,
    apiTLS: { caReference: { name: "ca", key: null } },
    nodeSelector: { a: null },
  }),
  cluster({ imageSource: { pullSecrets: ["a", { name: "b" }] } }),
  configuration({ evacuationStrategy: {}, podTemplate: { spec: { nodeSelector: { a: null } } } }),
  satellite({ clusterRef: {} }),
  connection({ selector: [{ matchLabels: [{ key: "a" }] }] }),
])("a $kind from a file gets the defaults and loses the nulls that it would on a server", async (object) => {
  const { stdout } = await dryRun(JSON.stringify(object), "--output=json");
  expect(validateManifest(object).object.spec).toEqual(JSON.parse(stdout).spec);
});

test.each([
  ["an unknown field", cluster({ nodeSelecter: {} })],
  ["a wrong type", cluster({ controller: { replicas: "2" } })],
  ["a missing field", cluster({ externalController: {} })],
  ["a repeated key", connection({ properties: [{ name: "a" }, { name: "a" }] })],
  ["a null item", configuration({ ipFamilies: [null] })],
  ["an empty list", withPools({ name: "data", lvmPool: {}, source: { hostDevices: [] } })],
  ["a name with capitals", { ...cluster({}), metadata: { name: "Example" } }],
])("%s is refused by check and by the server alike", async (_, object) => {
  expect(validateManifest(object).problems.filter(isError)).toHaveLength(1);
  expect((await dryRun(JSON.stringify(object))).stderr).toMatch(/is invalid|unknown field/);
});

describe.skipIf(!hasShared)("other people's manifests", () => {
  const names = hasShared ? readdirSync(sharedPath("manifests")) : [];
  // Most files leave most objects as they are, and the server need see each only once.
  const accepted = new Set<string>();

  test.each(names.filter((name) => /^(?!v1-|invalid-).*\.yaml$/.test(name)))(
    "%s passes, and the server accepts it and all it renders",
    async (name) => {
      const file = sharedPath("manifests", name);
      const { objects, findings } = preview(await readManifests([file]), "piraeus-datastore");
      expect(findings.filter(isError).map(formatFileProblem)).toEqual([]);
      expect(objects.filter(({ kind }) => kind === "LinstorSatellite").length).toBeGreaterThan(0);

      const fresh = objects.filter((object) => !accepted.has(JSON.stringify(object)));
      const result = await dryRun(`${readFileSync(file, "utf8")}\n---\n${formatObjects(fresh, "yaml")}`);
      expect(result).toMatchObject({ code: 0 });
      for (const object of fresh) accepted.add(JSON.stringify(object));
    },
  );

  test("the invalid one is refused with its causes", async () => {
    const file = sharedPath("manifests", "invalid-pool-without-type.yaml");
    const { code, stdout } = await zea(["check", "-f", file]);
    expect(code).toBe(1);
    expect(stdout).toMatch(/:12:3: error: .*unknown field "nodeName"/);
    expect(stdout).toMatch(/:17:7: error: .*the pool "thinpool" has no type/);
    expect((await dryRun(readFileSync(file, "utf8"))).stderr).toContain('unknown field "spec.nodeName"');
  });
});
