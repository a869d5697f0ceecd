import { timingSafeEqual } from "node:crypto";
import { once } from "node:events";
import type { IncomingMessage } from "node:http";
import { createServer } from "node:https";
import type { AddressInfo } from "node:net";
import { Counter } from "prom-client";
import { type Clock, sleep } from "../../runtime/clock.ts";
import type { KeyPair } from "../../runtime/x509.ts";
import { FAILOVER_HOOKS } from "./failover-policy.ts";
import type { AdmissionOptions } from "./options.ts";
import {
  admissionReview,
  type EvictionJudge,
  forbid,
  holdUnreviewed,
  judge,
  type Request,
  reviewEviction,
  type Verdict,
} from "./review.ts";
import { EVICTION_HOOK, HOOKS, UNREVIEWED_HOOK } from "./webhooks.ts";

/** The API server takes objects of up to 3 MiB, and the review of an update holds two. */
export const MAX_BODY_BYTES = 7 * 1024 * 1024;
/** For the paths that anybody may call, which only ever refuse. A review that is too large is refused as well. */
const MAX_PUBLIC_BYTES = 256 * 1024;
const DRAIN_MS = 4_000;
/** Longer than the API server keeps idle connections, or a request could cross our closing one and fail. */
const IDLE_MS = 120_000;
/** The API server may learn of a new token a moment before this replica does. */
const TOKEN_WAITS_MS = [50, 200, 750, 1_000];

type WebhookServer = {
  port: number;
  /** For connections from now on. Until the first call, every handshake fails. */
  present(pair: KeyPair): void;
  /** Lets requests that are under way finish. */
  close(): Promise<void>;
};

type Route = {
  kind: string;
  path: string;
  isPublic?: boolean;
  decide(review: Request, signal: AbortSignal): Verdict | Promise<Verdict>;
};
type Answer = { status: number; body: unknown; result: "allowed" | "refused" | "error" | "unauthorized" };

function routesOf(judgeEviction: EvictionJudge): Route[] {
  return [
    ...HOOKS.map((hook) => ({ ...hook, decide: judge })),
    { ...EVICTION_HOOK, decide: (review, signal) => reviewEviction(review, judgeEviction, signal) },
    { ...UNREVIEWED_HOOK, isPublic: true, decide: holdUnreviewed },
    ...FAILOVER_HOOKS.map(
      (hook): Route => ({ ...hook, isPublic: true, decide: (review) => forbid(review, hook.message) }),
    ),
  ];
}

async function isToken(text: string, tokens: () => string[], clock: Clock): Promise<boolean> {
  const given = Buffer.from(text);
  const matches = (token: string): boolean =>
    token.length === given.length && timingSafeEqual(Buffer.from(token), given);
  for (const ms of text ? TOKEN_WAITS_MS : []) if (!tokens().some(matches)) await sleep(clock, ms);
  return tokens().some(matches);
}

/** `tokens` gives those that the API server may be using now. */
export async function startServer(options: AdmissionOptions, tokens: () => string[]): Promise<WebhookServer> {
  const { bindAddress, log, registry, clock, judgeEviction } = options;
  const requests = new Counter({
    name: "zea_admission_requests_total",
    help: "Admission requests, by kind and result (allowed, refused, error, unauthorized).",
    labelNames: ["kind", "result"],
    registers: [registry],
  });
  const routes = routesOf(judgeEviction);
  const underWay = new Set<AbortController>();
  // Node also holds a connection that has had no request yet to `headersTimeout`, and the API server keeps spare ones.
  const server = createServer({ requestTimeout: IDLE_MS, headersTimeout: IDLE_MS, handshakeTimeout: 10_000 });
  server.keepAliveTimeout = IDLE_MS;

  async function respond(route: Route, token: string, request: IncomingMessage, signal: AbortSignal): Promise<Answer> {
    if (!route.isPublic && !(await isToken(token, tokens, clock)))
      return { ...failure(403, "only the API server may call this webhook"), result: "unauthorized" };
    return answer(request, route, signal).catch((error: unknown) => {
      if (!request.destroyed || request.complete)
        log.error({ kind: route.kind, err: error }, "an admission request could not be judged");
      return failure(500, "the request could not be judged");
    });
  }

  server.on("request", async (request, response) => {
    const [, path, token = ""] = /^(\/[^/?]*)(?:\/([^?]*))?/.exec(request.url ?? "") ?? [];
    const route = routes.find((one) => one.path === path);
    const call = new AbortController();
    underWay.add(call);
    response.on("close", () => {
      underWay.delete(call);
      call.abort(new Error("the API server has stopped waiting"));
    });
    const { status, body, result } = route
      ? await respond(route, token, request, call.signal)
      : failure(404, "no webhook has this path");
    if (route) requests.inc({ kind: route.kind, result });
    if (!server.listening) response.setHeader("connection", "close");
    response.writeHead(status, { "content-type": "application/json" }).end(JSON.stringify(body));
  });
  await once(server.listen(bindAddress), "listening");

  return {
    port: (server.address() as AddressInfo).port,
    present: ({ cert, key }) => server.setSecureContext({ cert, key }),
    async close() {
      for (const call of underWay) call.abort(new Error("this replica of the operator is stopping"));
      const cancel = clock.after(DRAIN_MS, () => server.closeAllConnections());
      await once(server.close(), "close");
      cancel();
    },
  };
}

function failure(status: number, message: string): Answer {
  return { status, body: { message }, result: "error" };
}

async function answer(request: IncomingMessage, { decide, isPublic }: Route, signal: AbortSignal): Promise<Answer> {
  if (request.method !== "POST") return failure(405, "send an AdmissionReview with POST");
  const maxBytes = isPublic ? MAX_PUBLIC_BYTES : MAX_BODY_BYTES;
  const text = await readBody(request, maxBytes);
  if (text === undefined) return failure(413, `the request is larger than ${maxBytes / 2 ** 20} MiB`);
  let parsed: unknown;
  try {
    parsed = JSON.parse(text);
  } catch {
    return failure(400, "the request is not JSON");
  }
  const review = admissionReview.safeParse(parsed).data;
  if (!review) return failure(400, "the request is not an AdmissionReview of admission.k8s.io/v1");
  const response = await decide(review.request, signal);
  const body = { apiVersion: review.apiVersion, kind: "AdmissionReview", response };
  return { status: 200, body, result: response.allowed ? "allowed" : "refused" };
}

/** Undefined as soon as the limit is passed. The rest is discarded as it comes, so that the sender gets our answer. */
function readBody(request: IncomingMessage, maxBytes: number): Promise<string | undefined> {
  return new Promise((resolve, reject) => {
    let chunks: Buffer[] = [];
    let bytes = 0;
    request.on("data", (chunk: Buffer) => {
      bytes += chunk.length;
      chunks.push(chunk);
      if (bytes <= maxBytes) return;
      chunks = [];
      resolve(undefined);
    });
    request.on("end", () => resolve(Buffer.concat(chunks).toString()));
    request.on("error", reject);
  });
}
