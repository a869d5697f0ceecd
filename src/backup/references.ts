import { isRecord, type KubeObject } from "../kube/model/object.ts";
import { placeOf } from "./kinds.ts";

export type Reference = { kind: "Secret" | "ConfigMap"; name: string; namespace: string };

const NAMES_SECRET = /^secretName$|SecretName$|^linstorPassphraseSecret$/;
const POINTS_TO_SECRET = /^secret(?:Ref|KeyRef)?$|SecretRef$|^imagePullSecrets$/;
const POINTS_TO_CONFIG_MAP = /^configMap(?:Ref|KeyRef)?$/;

/** The Secrets and ConfigMaps that Zea's resources, workloads, volumes and classes name, each once. */
export function referencesIn(objects: readonly KubeObject[], namespace: string): Reference[] {
  const all = objects.flatMap((object) => [...inSpec(object.spec, "", namespace), ...inParameters(object.parameters)]);
  return [...new Map(all.map((one) => [`${one.kind} ${placeOf(one)}`, one])).values()];
}

function* inSpec(value: unknown, field: string, namespace: string): Iterable<Reference> {
  if (Array.isArray(value)) for (const item of value) yield* inSpec(item, field, namespace);
  if (typeof value === "string" && value && NAMES_SECRET.test(field)) yield { kind: "Secret", name: value, namespace };
  if (!isRecord(value)) return;
  if (typeof value.name === "string" && value.name) {
    const place = { name: value.name, namespace: typeof value.namespace === "string" ? value.namespace : namespace };
    if (field === "caReference") yield { kind: value.kind === "ConfigMap" ? "ConfigMap" : "Secret", ...place };
    if (POINTS_TO_SECRET.test(field)) yield { kind: "Secret", ...place };
    if (POINTS_TO_CONFIG_MAP.test(field)) yield { kind: "ConfigMap", ...place };
  }
  for (const [key, inner] of Object.entries(value)) yield* inSpec(inner, key, namespace);
}

/** A name with `${pvc.name}` in it stands for one Secret for each claim, which belongs to the application. */
function* inParameters(parameters: unknown): Iterable<Reference> {
  if (!isRecord(parameters)) return;
  for (const [key, name] of Object.entries(parameters)) {
    const namespace = key.endsWith("-secret-name") ? parameters[`${key}space`] : undefined;
    if (
      typeof name === "string" &&
      typeof namespace === "string" &&
      name &&
      namespace &&
      !(name + namespace).includes("$")
    )
      yield { kind: "Secret", name, namespace };
  }
}
