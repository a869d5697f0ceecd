import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import type { KubeObject } from "../src/kube/model/object.ts";
import { parseYaml } from "../src/kube/model/yaml.ts";
import { startDaemon } from "../src/sandbox/daemon.ts";
import { freePort, loopback } from "../src/sandbox/loopback.ts";
import { untilProgramReady } from "../src/sandbox/until.ts";
import type { Operator } from "./operator-bed.ts";
import { peerPath } from "./suite.ts";

const name = "piraeus-operator";
const rbac = "rbac.authorization.k8s.io";

/** Piraeus Operator with its own definitions, roles, images and flags. Undefined without the setting. */
export function piraeusOperator(): Operator | undefined {
  const file = peerPath("ZEA_BENCH_PIRAEUS_OPERATOR");
  if (!file) return undefined;
  const config = peerPath("ZEA_BENCH_PIRAEUS_CONFIG");
  if (!config)
    throw new Error("Set ZEA_BENCH_PIRAEUS_CONFIG too, to the folder `config` of Piraeus Operator's source.");
  const read = (...path: string[]): string => readFileSync(join(config, ...path), "utf8");
  const object = (...path: string[]): KubeObject => parseYaml(read(...path)) as KubeObject;
  const images = readdirSync(join(config, "manager")).filter((each) => each.endsWith("_images.yaml"));

  return {
    name: "Piraeus",
    definitions: readdirSync(join(config, "crd/bases")).map((each) => object("crd/bases", each)),
    reportsReady: false,
    async start({ apply, plane, namespace, storage, signal }) {
      const metadata = { name, namespace };
      const granted = (role: KubeObject): KubeObject[] => {
        const scoped = role.kind === "Role" ? metadata : { name };
        const roleRef = { apiGroup: rbac, kind: role.kind, name };
        const subjects = [{ kind: "ServiceAccount", ...metadata }];
        return [
          { ...role, metadata: scoped },
          { apiVersion: `${rbac}/v1`, kind: `${role.kind}Binding`, metadata: scoped, roleRef, subjects },
        ];
      };
      const data = Object.fromEntries(images.map((each) => [each, read("manager", each)]));
      await apply(
        { apiVersion: "v1", kind: "ServiceAccount", metadata },
        { apiVersion: "v1", kind: "ConfigMap", metadata, data },
        ...["role.yaml", "leader_election_role.yaml"].flatMap((each) => granted(object("rbac", each))),
      );

      const { user, kubeconfig } = await plane.account(namespace, name);
      const health = `${loopback}:${await freePort()}`;
      const daemon = await startDaemon({
        name,
        file,
        folder: plane.folder,
        // It asks for the controller by its Service's name. As a proxy, the simulator gets that with no look-up.
        env: { HTTP_PROXY: storage.url },
        // Outside a pod it cannot elect a leader, so unlike Zea it is spared the renewals of a Lease.
        args: [
          `--kubeconfig=${kubeconfig}`,
          `--namespace=${namespace}`,
          `--image-config-map-name=${name}`,
          `--health-probe-bind-address=${health}`,
          "--metrics-bind-address=0",
          "--zap-devel=false",
        ],
      });
      signal.addEventListener("abort", () => daemon.stop());
      await untilProgramReady("Piraeus Operator", { ...daemon, healthUrl: `http://${health}` }, signal);
      return { ...daemon, user };
    },
  };
}
