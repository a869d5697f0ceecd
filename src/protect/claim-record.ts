/** What it takes to make a claim again after it was deleted. It is kept as JSON in an annotation of each copy. */
import * as z from "zod";
import type { Named } from "../kube/model/object.ts";
import type { PersistentVolumeClaim } from "../kube/model/types.generated.ts";
import { readJson } from "../runtime/model/json.ts";

export const CLAIM_RECORD = "zea.piraeus.io/claim";

const texts = z.record(z.string(), z.string()).optional();
const schema = z.object({
  version: z.literal(1),
  name: z.string(),
  uid: z.string().optional(),
  labels: texts,
  annotations: texts,
  spec: z.object({
    accessModes: z.array(z.string()),
    storageClassName: z.string().optional(),
    volumeMode: z.string().optional(),
    resources: z.object({ requests: z.object({ storage: z.union([z.string(), z.number()]) }) }),
  }),
});
export type ClaimRecord = z.output<typeof schema>;

/** Kubernetes' and Zea's annotations speak of the old volume, or ask for work on it. The count of replicas is a setting. */
const OF_THE_VOLUME = /^(([^/]*\.)?(kubernetes|k8s)\.io\/|zea\.piraeus\.io\/(?!replicas$))/;
const MAX_ANNOTATION_LENGTH = 4_096;

export function recordOfClaim({ metadata, spec = {}, status }: Named & PersistentVolumeClaim): ClaimRecord {
  const { name, uid, labels, annotations = {} } = metadata;
  const { accessModes = [], storageClassName, volumeMode } = spec;
  const own = Object.entries(annotations).filter(
    ([key, value]) => !OF_THE_VOLUME.test(key) && value.length <= MAX_ANNOTATION_LENGTH,
  );
  const storage = status?.capacity?.storage ?? spec.resources?.requests?.storage ?? 0;
  return {
    version: 1,
    name,
    uid,
    labels,
    annotations: own.length > 0 ? Object.fromEntries(own) : undefined,
    spec: { accessModes, storageClassName, volumeMode, resources: { requests: { storage } } },
  };
}

/** Undefined if the object has none, or one that this release cannot read. */
export function claimRecordOn({ metadata }: Named): ClaimRecord | undefined {
  return readJson(schema, metadata.annotations?.[CLAIM_RECORD]);
}
