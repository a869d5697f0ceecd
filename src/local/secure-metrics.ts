/** `--secure-metrics-server`, as controller-runtime has it: HTTPS, and a bearer token that may `get` the path. */
import { createHash } from "node:crypto";
import { existsSync } from "node:fs";
import { readFile } from "node:fs/promises";
import { createServer, type Server } from "node:https";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { isDeepStrictEqual } from "node:util";
import type { KubeAccess } from "../kube/access.ts";
import { KubeClient } from "../kube/client.ts";
import { type Clock, sleep, systemClock } from "../runtime/clock.ts";
import type { Answer, Security } from "../runtime/endpoints.ts";
import { messageOf } from "../runtime/errors.ts";
import type { Logger } from "../runtime/log.ts";
import type { KeyPair } from "../runtime/x509.ts";

const REMEMBER_MS = { allowed: 60_000, refused: 30_000 };
const REMEMBER_AT_MOST = 1024;
const REVIEW_TIMEOUT_MS = 10_000;
const RELOAD_MS = 10_000;
const UNAUTHORIZED: Answer = { status: 401, body: "Unauthorized\n" };

type User = { username: string; uid?: string; groups?: string[]; extra?: Record<string, string[]> };
type Attributes = { verb: string; path: string };

/** Undefined if the token's user may make such a request. */
async function review(client: KubeClient, token: string, attributes: Attributes): Promise<Answer | undefined> {
  const ask = async <T>(group: string, kind: string, spec: object): Promise<T> => {
    const [path, body] = [`/apis/${group}/v1/${kind.toLowerCase()}s`, { apiVersion: `${group}/v1`, kind, spec }];
    return (await client.json<{ status: T }>({ method: "POST", path, body, timeoutMs: REVIEW_TIMEOUT_MS })).status;
  };
  const login = await ask<{ authenticated?: boolean; user: User }>("authentication.k8s.io", "TokenReview", { token });
  if (!login.authenticated) return UNAUTHORIZED;
  const { username: user, uid, groups, extra } = login.user;
  const question = { user, uid, groups, extra, nonResourceAttributes: attributes };
  const { allowed } = await ask<{ allowed: boolean }>("authorization.k8s.io", "SubjectAccessReview", question);
  return allowed ? undefined : { status: 403, body: `Authorization denied for user ${user}\n` };
}

/** Remembers the API server's verdicts, but not its failures. */
export function bearerTokenCheck(client: KubeClient, log: Logger, clock: Clock = systemClock): Security["refusal"] {
  const known = new Map<string, { refusal: Answer | undefined; until: number }>();
  return async ({ headers, method = "GET" }, path) => {
    const token = /^bearer (\S+)/i.exec(headers.authorization ?? "")?.[1];
    if (!token) return UNAUTHORIZED;
    const key = createHash("sha256").update(`${method} ${path} ${token}`).digest("base64");
    const earlier = known.get(key);
    if (earlier && clock.now() < earlier.until) return earlier.refusal;
    known.delete(key);
    try {
      const refusal = await review(client, token, { verb: method.toLowerCase(), path });
      if (known.size >= REMEMBER_AT_MOST) known.delete(known.keys().next().value ?? "");
      known.set(key, { refusal, until: clock.now() + REMEMBER_MS[refusal ? "refused" : "allowed"] });
      return refusal;
    } catch (error) {
      log.error({ error: messageOf(error) }, "cannot check who asks for metrics");
      return { status: 500, body: "Authentication failed\n" };
    }
  };
}

/** Serves the certificate that is mounted where controller-runtime looks for one, and follows its renewals. */
async function httpsServer(log: Logger, signal: AbortSignal): Promise<Server> {
  const folder = join(tmpdir(), "k8s-metrics-server", "serving-certs");
  const [cert, key] = [join(folder, "tls.crt"), join(folder, "tls.key")];
  if (!existsSync(cert) || !existsSync(key)) {
    const { selfSigned } = await import("../runtime/self-signed.ts");
    return createServer(await selfSigned(systemClock.date()));
  }
  const read = async (): Promise<KeyPair> => ({ cert: await readFile(cert, "utf8"), key: await readFile(key, "utf8") });
  let served = await read();
  const server = createServer(served);
  const follow = async (): Promise<void> => {
    while (!signal.aborted) {
      await sleep(systemClock, RELOAD_MS, signal);
      try {
        const mounted = await read();
        if (!isDeepStrictEqual(mounted, served)) server.setSecureContext(mounted);
        served = mounted;
      } catch (error) {
        log.warn({ folder, error: messageOf(error) }, "cannot load the certificate for metrics; the earlier one stays");
      }
    }
  };
  void follow();
  return server;
}

export async function secureMetrics(access: KubeAccess, log: Logger, signal: AbortSignal): Promise<Security> {
  const client = new KubeClient(access);
  signal.addEventListener("abort", () => client.close());
  return { server: await httpsServer(log, signal), refusal: bearerTokenCheck(client, log) };
}
