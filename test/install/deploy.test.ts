import { cpSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { chartFiles } from "../../scripts/install/chart-files.ts";
import { objectsIn, trialObjects } from "../../scripts/install/deploy-files.ts";
import { parseYaml } from "../../src/kube/model/yaml.ts";
import { output } from "../../src/runtime/subprocess.ts";
import { version } from "../../src/runtime/version.ts";
import { helm } from "../support/helm.ts";
import { kustomize } from "../support/kustomize.ts";
import { root } from "./render.ts";

const read = (path: string) => readFileSync(join(root, path), "utf8");
const byName = (objects) => Object.fromEntries(objects.map((o) => [`${o.kind}/${o.metadata.name}`, o]));
const STALE = "run `npm run generate`";

test("the chart's CRDs, roles and schema are those of the code", () => {
  const stale = Object.entries(chartFiles(root)).filter(([path, text]) => read(path) !== text);
  expect(
    stale.map(([path]) => path),
    STALE,
  ).toEqual([]);
});

test("the chart has the package's version", () => {
  expect(parseYaml(read("charts/zea/Chart.yaml"))).toMatchObject({ version, appVersion: version });
});

test("the kustomize base makes the same objects as the chart", async () => {
  const built = await Promise.all(
    ["deploy", "deploy/cluster"].map((path) => output(kustomize, ["build", join(root, path)])),
  );
  // kustomize restarts pods by a suffix on the ConfigMap's name, and Helm leaves the namespace to its user.
  const objects = objectsIn(built.join("---\n").replace(/(zea-local-node)-\w{10}$/gm, "$1"));
  const { "Namespace/piraeus-datastore": namespace, ...rest } = byName(objects);
  expect(namespace.metadata.labels["zea.piraeus.io/keep"]).toBe("true");
  expect(rest, STALE).toEqual(byName(await trialObjects(helm, root)));
});

test.each(["deploy", "deploy/replicated", "deploy/local", "deploy/protect"])(
  "an overlay of %s moves every image and namespace",
  async (base) => {
    const folder = mkdtempSync(join(tmpdir(), "zea-overlay-"));
    onTestFinished(() => rmSync(folder, { recursive: true }));
    cpSync(join(root, "deploy"), join(folder, "deploy"), { recursive: true });
    const images = [{ name: "localhost/zea", newName: "registry.example.com/zea", newTag: "v2" }];
    writeFileSync(
      join(folder, "kustomization.yaml"),
      JSON.stringify({ namespace: "storage", resources: [base], images }),
    );
    const built = await output(kustomize, ["build", folder]);
    expect(built).toContain("image: registry.example.com/zea:v2");
    expect(built.match(/.*(localhost\/zea|namespace: piraeus-datastore).*/g)).toBeNull();
  },
);
