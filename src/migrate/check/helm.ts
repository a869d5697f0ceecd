/** What `helm uninstall` would delete. It goes by the manifest that it stored, whatever the live objects say. */
import { gunzipSync } from "node:zlib";
import * as z from "zod";
import type { Named } from "../../kube/model/object.ts";
import type { Secret } from "../../kube/model/types.generated.ts";
import { readYaml } from "../../kube/model/yaml.ts";

export type Release = {
  name: string;
  namespace: string;
  chart: string | undefined;
  /** Undefined if the record cannot be read. */
  deletes: Pick<Named, "kind" | "metadata">[] | undefined;
};

const MAX_RELEASE_BYTES = 64 << 20;
const record = z.object({
  manifest: z.string().default(""),
  chart: z.object({ metadata: z.object({ name: z.string() }) }),
});
const object = z.object({
  kind: z.string(),
  metadata: z.object({ name: z.string(), annotations: z.record(z.string(), z.coerce.string()).nullish() }),
});

export function isKept({ annotations }: { annotations?: Record<string, string> | null | undefined }): boolean {
  return annotations?.["helm.sh/resource-policy"]?.trim().toLowerCase() === "keep";
}

export function readRelease({ metadata, data }: Named & Secret): Release {
  const release = { name: metadata.labels?.name ?? metadata.name, namespace: metadata.namespace ?? "" };
  try {
    const packed = Buffer.from(Buffer.from(data?.release ?? "", "base64").toString(), "base64");
    const { manifest, chart } = record.parse(
      JSON.parse(gunzipSync(packed, { maxOutputLength: MAX_RELEASE_BYTES }).toString()),
    );
    const deletes = readYaml(manifest)
      .flatMap(({ value }) => object.safeParse(value).data ?? [])
      .filter((one) => !isKept(one.metadata))
      .map(({ kind, metadata: { name } }) => ({ kind, metadata: { name } }));
    return { ...release, chart: chart.metadata.name, deletes };
  } catch {
    return { ...release, chart: undefined, deletes: undefined };
  }
}
