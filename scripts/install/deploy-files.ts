import type { KubeObject } from "../../src/kube/model/object.ts";
import { readYaml } from "../../src/kube/model/yaml.ts";
import { DEFAULT_NAMESPACE } from "../../src/render/names.ts";
import { output } from "../../src/runtime/subprocess.ts";
import { generated } from "./chart-files.ts";

export function objectsIn(text: string): KubeObject[] {
  return readYaml(text).flatMap(({ value }) => (value ? [value as KubeObject] : []));
}

/** What the chart makes of the trial values, without what only Helm needs: hooks, and checksums that restart pods. */
export async function trialObjects(helm: string, root: string, ...flags: string[]): Promise<KubeObject[]> {
  const args = ["template", "zea", "charts/zea", "--namespace", DEFAULT_NAMESPACE, "--include-crds", "--no-hooks"];
  const text = await output(helm, [...args, "--values", "examples/chart/trial.yaml", ...flags], { cwd: root });
  return objectsIn(text.replace(/^ +checksum\/config: .*\n/gm, ""));
}

/** The generated files of the kustomize base, by their path in the repository. */
export async function deployFiles(helm: string, root: string): Promise<Record<string, string>> {
  const others = "protect.enabled=false,teams.aggregateRoles=false,teams.readLeases=false";
  const replicated = await trialObjects(helm, root, "--set", `local.enabled=false,${others}`);
  const local = await trialObjects(helm, root, "--set", `replicated.enabled=false,${others}`);
  const protect = await trialObjects(helm, root, "--show-only", "templates/protect.yaml");
  const isCrd = ({ kind }: KubeObject): boolean => kind === "CustomResourceDefinition";
  const isCluster = ({ kind }: KubeObject): boolean => kind.startsWith("Linstor") || kind === "StorageClass";
  const config = local.find(({ kind }) => kind === "ConfigMap");
  return {
    "deploy/replicated/crds.yaml": generated(replicated.filter(isCrd)),
    "deploy/replicated/operator.yaml": generated(replicated.filter((object) => !isCrd(object) && !isCluster(object))),
    "deploy/cluster/cluster.yaml": generated(replicated.filter(isCluster)),
    "deploy/protect/crds.yaml": generated(protect.filter(isCrd)),
    "deploy/protect/controller.yaml": generated(protect.filter((object) => !isCrd(object))),
    "deploy/teams/roles.yaml": generated(await trialObjects(helm, root, "--show-only", "templates/teams.yaml")),
    "deploy/local/crds.yaml": generated(local.filter(isCrd)),
    "deploy/local/driver.yaml": generated(local.filter((object) => !isCrd(object) && object !== config)),
    "deploy/local/lvmd.yaml": (config?.data as { "lvmd.yaml": string } | undefined)?.["lvmd.yaml"] ?? "",
  };
}
