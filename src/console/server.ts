/**
 * Serves the page on loopback. The key travels in the link's fragment and then in a header, never in a cookie: a browser
 * sends those to every port of a host, and so to other users' servers.
 */
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { getRequestListener } from "@hono/node-server";
import { Hono } from "hono";
import { bearerAuth } from "hono/bearer-auth";
import { bodyLimit } from "hono/body-limit";
import { HTTPException } from "hono/http-exception";
import { secureHeaders } from "hono/secure-headers";
import { YAML_LIMITS } from "../kube/model/yaml.ts";
import { messageOf } from "../runtime/errors.ts";
import { startApi } from "./api.ts";
import type { Host } from "./host.ts";

const LOOPBACK = "127.0.0.1";
const [NONE, SELF] = [["'none'"], ["'self'"]];
const POLICY = {
  defaultSrc: NONE,
  scriptSrc: SELF,
  styleSrc: SELF,
  connectSrc: SELF,
  imgSrc: SELF,
  fontSrc: ["data:"],
  baseUri: NONE,
  formAction: NONE,
  frameAncestors: NONE,
};

const ICON = `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 24 24"><rect width="24" height="24" rx="6" fill="#f5c542"/><path d="M7 7.5h10l-10 9h10" fill="none" stroke="#2a2205" stroke-width="2.5" stroke-linecap="round" stroke-linejoin="round"/></svg>`;
const DOCUMENT = `<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Zea</title>
<link rel="icon" href="/icon.svg">
<link rel="stylesheet" href="/page.css">
<script type="module" src="/page.js"></script>
<body><noscript>Zea's console needs JavaScript.</noscript></body>
</html>`;

export type Console = {
  /** With the key. */
  link: string;
  /** Resolves once a page has shown the key. */
  visited: Promise<void>;
};

/** It ends with `signal`. Port 0 takes a free one. */
export async function serveConsole(host: Host, port: number, signal: AbortSignal): Promise<Console> {
  const key = randomBytes(32).toString("base64url");
  let onVisit = (): void => {};
  const visited = new Promise<void>((resolve) => (onVisit = resolve));
  const tooLarge = `that is larger than ${YAML_LIMITS.characters >> 20} MiB; split it`;
  const app = new Hono()
    .onError((error, context) =>
      error instanceof HTTPException ? error.getResponse() : context.text(messageOf(error), 400),
    )
    .use(secureHeaders({ contentSecurityPolicy: POLICY, strictTransportSecurity: false }))
    .use(async (context, next) => {
      context.header("cache-control", "no-store");
      // Another site can make its own name resolve to loopback. Any port is let in, for an SSH tunnel.
      const isOwn = [LOOPBACK, "localhost"].includes(new URL(context.req.url).hostname);
      return isOwn ? next() : context.text("Open the link that `zea ui` has printed.", 403);
    })
    .get("/", (context) => context.html(DOCUMENT))
    .get("/icon.svg", (context) => context.body(ICON, 200, { "content-type": "image/svg+xml" }))
    .get("/page.js", (context) => context.body(host.page.script, 200, { "content-type": "text/javascript" }))
    .get("/page.css", (context) => context.body(host.page.style, 200, { "content-type": "text/css" }))
    .use("/api/*", bearerAuth({ token: key }))
    .use("/api/*", bodyLimit({ maxSize: YAML_LIMITS.characters, onError: (context) => context.text(tooLarge, 413) }))
    .use("/api/*", (_, next) => {
      onVisit();
      return next();
    })
    .route("/api", startApi(host, signal));

  const server = createServer(getRequestListener(app.fetch)).listen({ host: LOOPBACK, port, signal });
  signal.addEventListener("abort", () => server.closeAllConnections());
  await once(server, "listening").catch((error: unknown) => {
    throw new Error(`cannot listen on port ${port}: ${messageOf(error)}; choose another with --port`);
  });
  return { link: `http://${LOOPBACK}:${(server.address() as AddressInfo).port}/#key=${key}`, visited };
}
