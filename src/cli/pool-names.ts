// A StorageClass that names a pool which does not exist is accepted everywhere, and then its claims wait for ever.
import { clusterKind, type LinstorCluster } from "../api/cluster.ts";
import { configurationKind } from "../api/configuration.ts";
import { chooseFrom, quote, warning } from "../api/problem.ts";
import { parameterEntry, wordsOf } from "../api/rules/storage-class.ts";
import { type LinstorSatellite, satelliteKind } from "../api/satellite.ts";
import type { KubeObject } from "../kube/model/object.ts";
import { nearest } from "../kube/model/suggest.ts";
import type { StorageClass } from "../kube/model/types.generated.ts";
import { sameName } from "../linstor/model/address.ts";
import type { FileProblem } from "./file-problem.ts";
import type { Manifest } from "./manifests.ts";
import { findingAt } from "./written-objects.ts";

const BUILT_IN = "DfltDisklessStorPool";

/** `rendered` is what the operator would make, to which a patch may have added pools. */
export function checkPoolNames(manifests: Manifest[], rendered: KubeObject[]): FileProblem[] {
  const given = manifests.map(({ object }) => object);
  const names = [...given, ...rendered]
    .filter(({ kind }) => kind === configurationKind.kind || kind === satelliteKind.kind)
    .flatMap((object) => (object as LinstorSatellite).spec?.storagePools ?? [])
    .map(({ name }) => name);
  const pools = [...new Set(names)];
  const cluster = given.find(({ kind }) => kind === clusterKind.kind) as LinstorCluster | undefined;
  // Without pools the files say nothing of them, and an external controller may have any.
  if (pools.length === 0 || cluster?.spec?.externalController) return [];

  return manifests.flatMap((manifest) => {
    if (manifest.object.kind !== "StorageClass") return [];
    const [key = "", value] = parameterEntry(manifest.object as KubeObject & StorageClass, "storagePool") ?? [];
    return (
      wordsOf(value)
        .filter((word) => ![...pools, BUILT_IN].some((pool) => sameName(pool, word)))
        // Files without the cluster are a part of the whole, so only a likely typo gets a warning.
        .filter((word) => cluster || nearest(word, pools))
        .map((word) => {
          const message = `no configuration in these files has the pool ${quote(word)}`;
          return findingAt(manifest, warning(["parameters", key], message, chooseFrom(word, pools)));
        })
    );
  });
}
