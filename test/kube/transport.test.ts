// Against a scripted HTTP/2 server, for answers that a real API server cannot be made to give on demand.
import { subscribe, unsubscribe } from "node:diagnostics_channel";
import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { createServer } from "node:http";
import { createSecureServer } from "node:http2";
import { tmpdir } from "node:os";
import { join } from "node:path";
import pLimit from "p-limit";
import { expect, onTestFinished, test } from "vitest";
import { inClusterAccess, tokenAccess } from "../../src/kube/access.ts";
import { KubeClient } from "../../src/kube/client.ts";
import { Informer } from "../../src/kube/informer.ts";
import { kubeconfigAccess } from "../../src/kube/kubeconfig.ts";
import { kinds } from "../../src/kube/resources.ts";
import { exec } from "../../src/kube/streams.ts";
import { issueAuthority, issueCertificate } from "../../src/runtime/x509.ts";
import { listen } from "../../src/sandbox/loopback.ts";
import { startProxy } from "../soak/proxy.ts";
import { serve, startWebProxy } from "./go-betweens.ts";
import { manualClock } from "./support.ts";

const validity = { notBefore: new Date(0), notAfter: new Date("2099-01-01") };
const authority = await issueAuthority({ commonName: "test", ...validity });
const serving = await issueCertificate(authority, { commonName: "api", hosts: ["127.0.0.1"], ...validity });
const node = { name: "a" };

async function scripted(answer) {
  const requests = [];
  const server = createSecureServer(serving, (request, response) => {
    requests.push(request);
    answer(response, requests.length, request);
  });
  const port = await listen(server);
  const directory = await mkdtemp(join(tmpdir(), "zea-test-"));
  onTestFinished(async () => {
    server.close();
    await rm(directory, { recursive: true });
  });
  const url = `https://127.0.0.1:${port}`;
  const clock = manualClock();
  const connect = (access = tokenAccess(url, authority.cert, "t")) => {
    const client = new KubeClient(access, { clock, pingMs: 1e9 });
    onTestFinished(() => client.close());
    return client;
  };
  const write = (name, text) => writeFile(join(directory, name), text);
  return { url, port, requests, clock, connect, directory, write };
}

test.each([429, 503])("a %i is sent again after its Retry-After, and no sooner", async (status) => {
  const { connect, clock, requests } = await scripted((response, count) =>
    count === 1 ? response.writeHead(status, { "retry-after": "7" }).end() : response.end('{"kind":"Node"}'),
  );
  const result = connect().get(kinds.Node, node);
  await expect.poll(() => clock.pending()[0]).toBe(7_000);
  expect(requests).toHaveLength(1);
  await clock.advance(7_000);
  expect(await result).toEqual({ kind: "Node" });
});

test("a cache that has lost its watch says so once, and until a new watch is accepted", async () => {
  const watches = [];
  const { connect, clock } = await scripted((response, count) => {
    if (count === 1) response.end('{"metadata":{"resourceVersion":"1"},"items":[]}');
    else watches.push(response);
  });
  const warnings = [];
  const informer = new Informer(connect(), kinds.Node, { clock, log: { warn: (fields) => warnings.push(fields) } });
  const running = new AbortController();
  onTestFinished(() => running.abort());
  void informer.run(running.signal);
  async function untilWatches(count) {
    // Only the pause between tries is shorter than a request's deadline.
    const skipPause = async () => clock.pending()[0] <= 5_000 && clock.advance(clock.pending()[0]);
    await expect.poll(() => skipPause().then(() => watches.length)).toBe(count);
  }

  for (const count of [1, 2]) {
    await untilWatches(count);
    watches.at(-1).writeHead(403).end();
  }
  await untilWatches(3);
  expect(informer.problem).toBeDefined();
  expect(warnings).toHaveLength(1);
  watches.at(-1).writeHead(200);
  await expect.poll(() => informer.problem).toBeUndefined();
});

test("no command is run in a pod for a deposed leader, or after an abort while credentials were fetched", async () => {
  const { connect, requests } = await scripted((response) => response.end());
  const target = { name: "pod", namespace: "default", container: "main" };
  const deposed = connect().guarded(() => {
    throw new Error("deposed");
  });
  await expect(exec(deposed, target, ["pvcreate"])).rejects.toThrow("deposed");
  const aborting = new AbortController();
  const result = exec(connect(), target, ["pvcreate"], { signal: aborting.signal });
  aborting.abort(new Error("stopped"));
  await expect(result).rejects.toThrow("stopped");
  expect(requests).toEqual([]);
});

test("a write that waited on a 429 asks its guard again", async () => {
  const { connect, clock, requests } = await scripted((response) => response.writeHead(429).end());
  let leading = true;
  const guarded = connect().guarded(() => {
    if (!leading) throw new Error("deposed");
  });
  const refused = expect(guarded.delete(kinds.Node, node)).rejects.toThrow("deposed");
  await expect.poll(() => clock.pending()[0]).toBe(1_000);
  leading = false;
  await clock.advance(1_000);
  await refused;
  expect(requests).toHaveLength(1);
});

test("a write that waited at the gate asks its guard afterwards, and a watch does not wait there", async () => {
  const held = [];
  const { connect, requests } = await scripted((response) => held.push(response));
  let leading = true;
  const guarded = connect().guarded(() => {
    if (!leading) throw new Error("deposed");
  }, pLimit(1));
  const first = guarded.delete(kinds.Node, node);
  const refused = expect(guarded.delete(kinds.Node, { name: "b" })).rejects.toThrow("deposed");
  const watching = guarded.watch(kinds.Node, { resourceVersion: "1", timeoutSeconds: 60 }, () => {});
  await expect.poll(() => requests.map(({ method }) => method).sort()).toEqual(["DELETE", "GET"]);
  leading = false;
  for (const response of held) response.end();
  await Promise.all([first, refused, watching]);
  expect(requests).toHaveLength(2);
});

test("a request that is never answered ends at its deadline", async () => {
  const { connect, clock, requests } = await scripted(() => {});
  const failed = expect(connect().get(kinds.Node, node)).rejects.toThrow(/GET \/api\/v1\/nodes\/a: gave up after 30 s/);
  await expect.poll(() => requests.length).toBe(1);
  await clock.advance(30_000);
  await failed;
});

test("a redial lets running requests finish, and then frees the socket even if the server has gone silent", async () => {
  const held = [];
  const { port, connect, clock } = await scripted((response) => held.push(response));
  const proxy = await startProxy(() => port);
  onTestFinished(proxy.stop);
  const client = connect(tokenAccess(`https://127.0.0.1:${proxy.port}`, authority.cert, "t"));
  const dialled = new Promise((resolve) => {
    const note = ({ socket }) => unsubscribe("net.client.socket", note) && resolve(socket);
    subscribe("net.client.socket", note);
  });
  const [answered, failed] = [client.get(kinds.Node, node), expect(client.list(kinds.Node)).rejects.toThrow("gave up")];
  await expect.poll(() => held.length).toBe(2);
  client.transport.redial();
  held.find(({ req }) => req.url.endsWith("/a")).end('{"kind":"Node"}');
  expect(await answered).toEqual({ kind: "Node" });

  proxy.silence();
  await clock.advance(30_000);
  await failed;
  const socket = await dialled;
  await expect.poll(() => socket.destroyed).toBe(true);
});

test("a proxy's error page and a cut answer are errors, not absence", async () => {
  const { connect } = await scripted((response, count) => {
    if (count === 1) response.writeHead(502).end("<html>Bad Gateway</html>");
    else response.write('{"items":[', () => response.stream.session.destroy());
  });
  const client = connect();
  await expect(client.get(kinds.Node, node)).rejects.toThrow("answered 502: <html>Bad Gateway");
  await expect(client.list(kinds.Node)).rejects.toThrow();
});

test("names stay one step of the path, and an empty one is refused", async () => {
  const { connect, requests } = await scripted((response) => response.end("{}"));
  const client = connect();
  await client.get(kinds.Node, { name: "a/../b?c" });
  for (const name of ["", ".."])
    await expect(client.delete(kinds.Node, { name })).rejects.toThrow("cannot name a Node");
  expect(requests.map(({ url }) => url)).toEqual(["/api/v1/nodes/a%2F..%2Fb%3Fc"]);
});

const sources = {
  "a pod's account": ({ port, directory }) => inClusterAccess("127.0.0.1", String(port), directory),
  "a kubeconfig's tokenFile": async ({ url, directory, write }) => {
    const config = {
      "current-context": "c",
      contexts: [{ name: "c", context: { cluster: "c", user: "u" } }],
      clusters: [{ name: "c", cluster: { server: url, "certificate-authority": "ca.crt" } }],
      users: [{ name: "u", user: { tokenFile: "token" } }],
    };
    await write("config", JSON.stringify(config));
    return kubeconfigAccess(join(directory, "config"));
  },
};

test.each(Object.keys(sources))("the token of %s is read again each minute and after a 401", async (source) => {
  const server = await scripted((response, count) => response.writeHead(count === 3 ? 401 : 200).end("{}"));
  await Promise.all([server.write("ca.crt", authority.cert), server.write("namespace", "ns")]);
  const client = server.connect(await sources[source](server));
  for (const token of ["first", "second", "third"]) {
    await server.write("token", `${token}\n`);
    if (token === "second") server.clock.jump(61_000);
    await client.get(kinds.Node, node);
  }
  const sent = server.requests.map(({ headers }) => headers.authorization);
  expect(sent).toEqual(["Bearer first", "Bearer second", "Bearer second", "Bearer third"]);
});

test("a broken kubeconfig is named without being quoted", async () => {
  const { directory, write } = await scripted(() => {});
  await write("config", "users:\n- user: {token: hunter2\n  x: [");
  const error = await kubeconfigAccess(join(directory, "config")).catch((error) => error);
  expect(error.message).toContain(join(directory, "config"));
  expect(error.message).not.toContain("hunter2");
});

async function plain(answer, more = {}) {
  const port = await serve(createServer(answer));
  const server = `http://${more.proxy ? "api.test" : "127.0.0.1"}:${port}`;
  const client = new KubeClient({ server, credentials: async () => ({ tls: {}, headers: {} }), ...more });
  onTestFinished(() => client.close());
  return client;
}

test("over HTTP/1.1, a read that meets a closed idle connection is sent again, and a write is not", async () => {
  const [used, methods] = [new Set(), []];
  const client = await plain(({ socket, method }, response) => {
    methods.push(method);
    if (used.has(socket)) socket.destroy();
    else response.end("{}");
    used.add(socket);
  });
  await client.get(kinds.Node, node);
  expect(await client.get(kinds.Node, node)).toEqual({});
  await expect(client.delete(kinds.Node, node)).rejects.toThrow("no answer");
  expect(methods).toEqual(["GET", "GET", "GET", "DELETE"]);
});

test("over HTTP/1.1, a cut answer is an error, and a redirect is named", async () => {
  const client = await plain(({ url, socket }, response) => {
    if (url.endsWith("/a")) response.writeHead(302, { location: "https://sso.test/in?secret" }).end();
    else response.write("{}", () => socket.destroy());
  });
  await expect(client.get(kinds.Node, node)).rejects.toThrow("redirects to https://sso.test/in;");
  await expect(client.get(kinds.Node, { name: "b" })).rejects.toThrow("the connection closed");
});

test("a web proxy is asked to forward a plain request, not for a tunnel", async () => {
  const { port, asked } = await startWebProxy();
  const client = await plain((_, response) => response.end("{}"), { proxy: new URL(`http://127.0.0.1:${port}`) });
  await client.get(kinds.Node, node);
  expect(asked).toEqual([`${client.transport.server.origin}/api/v1/nodes/a`]);
});

test("requests that are refused together cause one new login", async () => {
  const { url, connect } = await scripted((response, _, { headers }) =>
    response.writeHead(headers.authorization === "1" ? 401 : 200).end("{}"),
  );
  const asked = [];
  const credentials = async (refused) => ({
    tls: { ca: authority.cert },
    headers: { authorization: String(asked.push(refused)) },
  });
  const client = connect({ server: url, credentials });
  await Promise.all([1, 2, 3].map(() => client.get(kinds.Node, node)));
  expect(asked).toEqual([false, true]);
});
