import { once } from "node:events";
import { createServer, type IncomingMessage } from "node:http";
import type { Server } from "node:https";
import type { AddressInfo } from "node:net";
import type { Registry } from "prom-client";
import { messageOf } from "./errors.ts";

export type BindAddress = { host: string | undefined; port: number };
export type Answer = { status: number; body: string; contentType?: string };
export type Routes = Record<string, () => Answer | Promise<Answer>>;
/** A server with a certificate, and the answer for a request that may not have its route's. */
export type Security = { server: Server; refusal(request: IncomingMessage, path: string): Promise<Answer | undefined> };

/** Reads `:8081`, `127.0.0.1:8081` or `[::1]:8081`. `0` and the empty string switch the listener off. */
export function parseBindAddress(text: string): BindAddress | undefined {
  if (text === "0" || text === "") return undefined;
  const [, bracketed, plain, port] = /^(?:\[(.+)\]|([^:]*)):(\d{1,5})$/.exec(text) ?? [];
  if (port === undefined || Number(port) > 65535) throw new Error('write it as "HOST:PORT" or ":PORT", or "0" for off');
  return { host: bracketed ?? (plain || undefined), port: Number(port) };
}

/** A probe that passes while `problems` has none to tell. */
export function probe(problems: () => string[]): () => Answer {
  return () => {
    const found = problems();
    return found.length === 0 ? { status: 200, body: "ok\n" } : { status: 503, body: `${found.join("\n")}\n` };
  };
}

export function scrape(registry: Registry): () => Promise<Answer> {
  return async () => ({ status: 200, body: await registry.metrics(), contentType: registry.contentType });
}

/** Serves `routes` until `signal` aborts, and returns the port. */
export async function serve(
  address: BindAddress,
  routes: Routes,
  signal: AbortSignal,
  security?: Security,
): Promise<number> {
  const table = new Map(Object.entries(routes));
  const server = security?.server ?? createServer();
  server.on("request", async (request, response) => {
    const path = request.url?.split("?")[0] ?? "";
    const route = table.get(path);
    let answer: Answer;
    try {
      answer = route
        ? ((await security?.refusal(request, path)) ?? (await route()))
        : { status: 404, body: "not found\n" };
    } catch (error) {
      answer = { status: 500, body: `${messageOf(error)}\n` };
    }
    response.writeHead(answer.status, { "content-type": answer.contentType ?? "text/plain" }).end(answer.body);
  });
  await once(server.listen(address), "listening");
  const close = (): void => server.close().closeAllConnections();
  if (signal.aborted) close();
  else signal.addEventListener("abort", close);
  return (server.address() as AddressInfo).port;
}
