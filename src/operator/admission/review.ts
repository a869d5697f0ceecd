/** From an AdmissionReview to its answer. */
import * as z from "zod";
import { validate } from "../../api/validate.ts";
import type { Status } from "../../kube/model/types.generated.ts";
import { REVIEWED } from "./webhooks.ts";

const object = z.looseObject({
  apiVersion: z.string(),
  kind: z.string(),
  metadata: z.looseObject({ name: z.string().default("") }),
});

/** kubectl asks for a dry run of an eviction here, and the API server does not tell webhooks of that. */
const dryEviction = z.object({ deleteOptions: z.object({ dryRun: z.array(z.string()).min(1) }) });

export const admissionReview = z.object({
  apiVersion: z.literal("admission.k8s.io/v1"),
  request: z.object({
    uid: z.string(),
    name: z.string().default(""),
    namespace: z.string().default(""),
    dryRun: z.boolean().default(false),
    object: object.nullish(),
    oldObject: object.nullish(),
  }),
});

export type Request = z.output<typeof admissionReview>["request"];
export type Verdict = {
  uid: string;
  allowed: boolean;
  warnings?: string[];
  status?: Status;
  patchType?: "JSONPatch";
  patch?: string;
};

/** Beyond this, a list of problems helps nobody and only makes the answer large. */
const MAX_PROBLEMS = 100;

export function judge({ uid, object, oldObject }: Request): Verdict {
  if (!object) return { uid, allowed: true };
  const problems = validate(object, oldObject ?? undefined).map(({ severity, path, message, remedy }) => ({
    refuses: severity === "error",
    field: printable(path.join(".")),
    message: printable(`${message}; ${remedy}`),
  }));
  const errors = problems.filter(({ refuses }) => refuses).slice(0, MAX_PROBLEMS);
  const warnings = problems
    .filter(({ refuses }) => !refuses)
    .slice(0, MAX_PROBLEMS)
    .map(line);
  if (errors.length === 0) return { uid, allowed: true, warnings };

  const { kind, apiVersion, metadata } = object;
  const [group = ""] = apiVersion.split("/");
  const causes = errors.map(({ field, message }) => ({ reason: "FieldValueInvalid", field, message }));
  const status = {
    status: "Failure",
    code: 422,
    reason: "Invalid",
    message: `${kind}.${group} ${JSON.stringify(metadata.name)} is invalid: ${errors.map(line).join(", ")}`,
    details: { group, kind, name: metadata.name, causes },
  };
  return { uid, allowed: false, warnings, status };
}

export type Eviction = { name: string; namespace: string; dryRun: boolean };
/** `wait` says why the pod may not be evicted yet. */
export type EvictionAnswer = { wait?: string; warning?: string };
/** When `signal` aborts, it has to answer at once. */
export type EvictionJudge = (eviction: Eviction, signal: AbortSignal) => Promise<EvictionAnswer>;

export async function reviewEviction(request: Request, decide: EvictionJudge, signal: AbortSignal): Promise<Verdict> {
  const { uid, name, namespace, object } = request;
  const dryRun = request.dryRun || dryEviction.safeParse(object).success;
  const { wait, warning } = await decide({ name, namespace, dryRun }, signal);
  if (wait !== undefined) return tryLater(uid, wait);
  const value = { ...(object?.metadata.annotations ?? {}), [REVIEWED]: "true" };
  const patch = Buffer.from(JSON.stringify([{ op: "add", path: "/metadata/annotations", value }])).toString("base64");
  return { uid, allowed: true, warnings: warning ? [printable(warning)] : [], patchType: "JSONPatch", patch };
}

/** Anybody may ask for this answer, so it holds nothing but what the request does. */
export function holdUnreviewed({ uid, name, namespace }: Request): Verdict {
  const wayOut = `kubectl delete pod ${name} --namespace ${namespace}`;
  return tryLater(uid, `Zea's operator has not said that the node may go down. To drain it regardless: ${wayOut}`);
}

/** Only a 429 is retried. Given a time to retry after, kubectl would do so in silence, and not print the message. */
function tryLater(uid: string, why: string): Verdict {
  const status = { status: "Failure", code: 429, reason: "TooManyRequests", message: printable(why) };
  return { uid, allowed: false, status };
}

export function forbid({ uid }: Request, message: string): Verdict {
  return { uid, allowed: false, status: { status: "Failure", code: 403, reason: "Forbidden", message } };
}

function line({ field, message }: { field: string; message: string }): string {
  return field ? `${field}: ${message}` : message;
}

/** The API server drops a warning that holds a control character, and a refusal ends up in a terminal. */
function printable(text: string): string {
  return text.replace(/\p{Cc}/gu, " ");
}
