import { createHash } from "node:crypto";
import { readdirSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { fileURLToPath } from "node:url";
import { parse } from "yaml";
import { program } from "../support/programs.ts";
import { type Bed, NAMESPACE } from "./attach.ts";
import { clusterOf } from "./health.ts";
import { tagOf } from "./settings.ts";

const inRepository = (path: string) => fileURLToPath(new URL(`../../${path}`, import.meta.url));
export const POOL = "thin";

/** The parameters that docs/use/failover.md tells users to give. */
function documentedParameters() {
  return parse(readFileSync(inRepository("docs/use/failover.md"), "utf8").match(/```yaml\n(parameters:.*?)```/s)[1])
    .parameters;
}

/** Release 871a9b1 gives linstor-csi a flag that came with 1.12, whichever version runs. */
const WITHOUT_NEWER_FLAG = {
  target: { kind: "Deployment", name: "linstor-csi-controller" },
  patch: JSON.stringify([{ op: "remove", path: "/spec/template/spec/containers/0/args/4" }]),
};

async function values(bed: Bed, tag: string, withCluster: boolean, isEarlier: boolean) {
  const { parts } = bed;
  // An upgrade of LINSTOR has no way back.
  const linstor = (await clusterOf(bed))?.spec.imageSource.tag ?? tagOf(parts.linstor);
  const inPool = { "linstor.csi.linbit.com/storagePool": POOL };
  const spec = {
    imageSource: { tag: linstor, tags: { "linstor-csi": tagOf(parts.linstorCsi) } },
    ...(isEarlier && { patches: [WITHOUT_NEWER_FLAG] }),
    nfsServer: { enabled: false },
    affinityController: { enabled: Boolean(parts.affinityController) },
  };
  const storagePools = [{ name: POOL, lvmThinPool: {}, source: { hostDevices: ["/dev/vdb"] } }];
  return {
    image: { tag },
    replicated: {
      cluster: { enabled: withCluster, spec },
      satelliteConfigurations: [{ name: "bed", spec: { systemd: false, storagePools } }],
      storageClasses: [
        { name: "plain", parameters: { ...inPool, "linstor.csi.linbit.com/placementCount": "2" } },
        { name: "failover", parameters: { ...inPool, ...documentedParameters() } },
      ],
    },
  };
}

function tagOfBuild(dist: string): string {
  const digest = createHash("sha256");
  for (const file of readdirSync(dist).filter((name) => name.endsWith(".js")))
    digest.update(readFileSync(join(dist, file)));
  return digest.digest("hex").slice(0, 12);
}

/** Installs the chart with the programs in dist, or upgrades to them. `from` is another built checkout to take both from. `local` has the values for local volumes. */
export async function install(bed: Bed, { withCluster = true, from = "", local = {} } = {}) {
  const dist = from ? join(from, "dist") : dirname(program("zea"));
  const tag = tagOfBuild(dist);
  await bed.buildZea(tag, dist);
  const release = [
    "zea",
    from ? join(from, "charts/zea") : inRepository("charts/zea"),
    `--namespace=${NAMESPACE}`,
    "--create-namespace",
  ];
  const flags = ["--values=-", "--force-conflicts", "--timeout=15m"];
  await bed.helm(
    ["upgrade", "--install", ...release, ...flags],
    JSON.stringify({ ...(await values(bed, tag, withCluster, Boolean(from))), local }),
  );
  await bed.apply({
    apiVersion: "snapshot.storage.k8s.io/v1",
    kind: "VolumeSnapshotClass",
    metadata: { name: "replicated" },
    driver: "linstor.csi.linbit.com",
    deletionPolicy: "Delete",
  });
  await bed.kubectl("rollout", "status", "deployment/zea-operator", `--namespace=${NAMESPACE}`, "--timeout=15m");
}

/** Whether the operator that runs is the one in dist, or that of the checkout `from`. */
export async function isInstalled(bed: Bed, from?: string): Promise<boolean> {
  const tag = tagOfBuild(from ? join(from, "dist") : dirname(program("zea")));
  return (await bed.podsOf("zea-operator")).some(({ spec }) => spec.containers[0].image.endsWith(tag));
}
