import { isSafeNumber, parse as parseLossless } from "lossless-json";
import * as z from "zod";
import { redactor } from "../runtime/model/redact.ts";
import type { Answer } from "./endpoint.ts";
import { LinstorError } from "./error.ts";
import { isSecretKey } from "./model/properties.ts";
import { describeReturnCodes, type ReturnCode, returnCodeSchema } from "./model/return-codes.ts";
import { nameOf, type Request } from "./transport.ts";

const returnCodesSchema = z.array(returnCodeSchema);

/** The data of a read. Anything but a whole answer of the expected shape is an error. `taken` items of a list came before. */
export function readData<T>(request: Request, answer: Answer, schema: z.ZodType<T>, taken = 0): T {
  const json = parseJson(answer.text);
  if (isSuccess(answer)) {
    const result = schema.safeParse(json);
    if (result.success) return result.data;
    if (!returnCodesSchema.safeParse(json).data?.some(isError))
      throw garbled(request, answer, json, result.error, taken);
  }
  throw refusal(request, answer, json);
}

/** The entries of a write that succeeded. An error entry fails it, whatever the status. */
export function readOutcome(request: Request, answer: Answer): ReturnCode[] {
  const entries = readData(request, answer, returnCodesSchema);
  if (entries.some(isError)) throw refusal(request, answer, parseJson(answer.text));
  return redact(entries, request);
}

/** Undefined for text that is not JSON. The parser's own message is dropped, because it quotes the text. */
export function parseJson(text: string): unknown {
  try {
    // JSON.parse would round a return code's low bits away, but is six times as fast on the large views.
    if (!text.includes('"ret_code"')) return JSON.parse(text);
    return parseLossless(text, null, (n) => (/^-?\d+$/.test(n) && !isSafeNumber(n) ? BigInt(n) : Number(n)));
  } catch {
    return undefined;
  }
}

const isSuccess = ({ status }: Answer): boolean => status >= 200 && status < 300;
const isError = (entry: ReturnCode): boolean => entry.severity === "error";

function refusal(request: Request, { status }: Answer, json: unknown): LinstorError {
  const returnCodes = redact(returnCodesSchema.safeParse(json).data ?? [], request);
  if (returnCodes.length === 0) {
    const hint = HINTS.get(status) ?? "with no message from LINSTOR; check that the URL is the controller's";
    return new LinstorError("garbled", `${nameOf(request)} got HTTP ${status} ${hint}`, { status });
  }
  const problems = returnCodes.filter((entry) => isError(entry) || entry.severity === "warning");
  const said = describeReturnCodes(problems.length > 0 ? problems : returnCodes);
  return new LinstorError("refused", `LINSTOR refused ${nameOf(request)}: ${said}`, { status, returnCodes });
}

const HINTS = new Map([
  [302, "(a redirect), as from a controller that has HTTPS on; use its https:// URL and a client certificate"],
  [401, "(not authenticated); the controller asks for a token, and Zea can only present a client certificate"],
]);

function garbled(request: Request, { status }: Answer, json: unknown, error: z.ZodError, taken: number): LinstorError {
  const path = error.issues[0]?.path.map((step, at) => (at === 0 && typeof step === "number" ? taken + step : step));
  const field = path?.join(".") || "the top level";
  const problem = json === undefined ? "is not JSON" : `has an unexpected value at ${field}`;
  return new LinstorError("garbled", `the answer to ${nameOf(request)} ${problem}`, { status });
}

/** LINSTOR quotes the values that it was given, whether it takes them or not. */
function redact(entries: ReturnCode[], { body }: Request): ReturnCode[] {
  const secrets = secretsIn(body);
  if (secrets.length === 0) return entries;
  const hide = redactor(secrets, "[redacted]");
  return entries.map((entry) => ({
    ...entry,
    message: hide(entry.message),
    cause: entry.cause && hide(entry.cause),
    details: entry.details && hide(entry.details),
    correction: entry.correction && hide(entry.correction),
  }));
}

function secretsIn(value: unknown): string[] {
  if (typeof value !== "object" || value === null) return [];
  return Object.entries(value).flatMap(([key, item]) =>
    typeof item === "string" && item !== "" && isSecretKey(key) ? [item] : secretsIn(item),
  );
}
