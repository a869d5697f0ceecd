import { getEventListeners } from "node:events";
import { describe, expect, test } from "vitest";
import { RateLimit } from "../../src/linstor/limits.ts";
import { manualClock } from "../kube/support.ts";
import { until } from "../support/until.ts";
import { clientFor, failureOf, serving, simulator, tunnelTo } from "./fixtures.ts";

const write = (client, options = undefined) =>
  client.modifyControllerProperties({ override_props: { "Aux/a": "1" } }, options);

describe("fail-over", () => {
  test("a write moves on from a controller that is down, and later calls start with the one that answered", async () => {
    const [first, second] = [await simulator(), await simulator()];
    await first.down();
    const client = clientFor(`${first.url}, linstor://127.0.0.1:${second.port}`);
    await write(client);
    await first.up();
    expect(await client.controllerProperties()).toHaveProperty(["Aux/a"]);
    expect([first.requestCount, second.requestCount]).toEqual([0, 2]);
  });

  test.each(["reset", "cut"])(
    "after a %s answer a read is asked elsewhere, and a write is never sent again",
    async (effect) => {
      const [first, second] = [await simulator(), await simulator()];
      const [reader, writer] = [1, 2].map(() => clientFor([first.url, second.url]));
      await writer.version();
      first.inject({ effect, afterTakingEffect: true });
      expect((await reader.version()).version).toBe("1.33.3");
      expect(await failureOf(write(writer))).toMatchObject({ failure: "lost", unanswered: true, status: undefined });
      expect([first.writes.length, second.writes.length]).toEqual([1, 0]);
    },
  );

  test("a long list that is cut short is read again from its start", async () => {
    const replicas = Array.from({ length: 3_000 }, (_, index) => ({ name: `größe-${index}`, node_name: "node-a" }));
    const text = JSON.stringify(replicas);
    const first = await serving((_, response) => response.write(text.slice(0, -1), () => response.destroy()));
    const second = await serving((_, response) => response.end(text));
    expect(await clientFor([first.url, second.url]).viewResources()).toMatchObject(replicas);
    expect((await failureOf(clientFor(first.url).viewResources())).failure).toBe("lost");
  });

  test("a proxy's 503 counts as no answer", async () => {
    const proxy = await serving((_, response) => response.writeHead(503).end());
    const linstor = await simulator();
    expect(await clientFor([proxy.url, linstor.url]).listNodes()).toEqual([]);
    expect((await failureOf(write(clientFor([proxy.url, linstor.url])))).failure).toBe("lost");
  });

  test("a refusal is final", async () => {
    const [first, second] = [await simulator(), await simulator()];
    first.inject({ effect: "error" });
    expect((await failureOf(clientFor([first.url, second.url]).listNodes())).failure).toBe("refused");
    expect(second.requestCount).toBe(0);
  });

  test("with every controller down, the error names each", async () => {
    const all = [await simulator(), await simulator()];
    for (const linstor of all) await linstor.down();
    const error = await failureOf(write(clientFor(all.map(({ url }) => url))));
    expect(error.failure).toBe("unsent");
    for (const { url } of all) expect(error.message).toContain(`${url}: connect ECONNREFUSED`);
  });

  test("a connection that never opens leaves time for the next controller, and is closed if it opens late", async () => {
    const linstor = await simulator();
    const clock = manualClock();
    let openLate;
    const connect = (port) => (port === 1 ? new Promise((resolve) => (openLate = resolve)) : tunnelTo(port));
    const call = write(clientFor(["linstor:1", linstor.url], { connect, clock }));
    await until(() => openLate);
    clock.advanceAtOnce(5_000);
    await call;
    const late = await tunnelTo(linstor.port);
    openLate(late);
    await until(() => late.destroyed);
    expect(linstor.writes).toHaveLength(1);
  });

  test("a read on a connection that turns out dead is asked again on a new one", async () => {
    const linstor = await simulator();
    const client = clientFor(linstor.url);
    await client.version();
    linstor.inject({ effect: "reset", times: 1 });
    expect(await client.listNodes()).toEqual([]);
    expect(linstor.requestCount).toBe(3);
  });
});

describe("deadlines", () => {
  async function hung(options = {}) {
    const [linstor, spare, clock] = [await simulator(), await simulator(), manualClock()];
    linstor.inject({ effect: "hang" });
    const client = clientFor([linstor.url, spare.url], { clock, ...options });
    return { linstor, spare, clock, client, arrived: (count = 1) => until(() => linstor.requestCount === count) };
  }

  test("a call that hangs fails at its deadline, and the next one goes to another controller", async () => {
    const { clock, client, arrived, spare } = await hung();
    const call = failureOf(write(client, { timeoutMs: 2_000 }));
    await arrived();
    clock.advanceAtOnce(2_000);
    expect(await call).toMatchObject({ failure: "lost", message: expect.stringContaining("timed out after 2 s") });
    await client.version();
    expect(spare.requests).toMatchObject([{ method: "GET" }]);
  });

  test("the deadline covers an answer that stalls halfway", async () => {
    let started = false;
    const { url } = await serving((_, response) => response.write("[", () => (started = true)));
    const clock = manualClock();
    const call = failureOf(clientFor(url, { clock }).listNodes());
    await until(() => started);
    clock.advanceAtOnce(30_000);
    expect((await call).failure).toBe("lost");
  });

  test("a write that times out in the queue is known not to have been sent", async () => {
    const { clock, client, arrived, linstor } = await hung({ maxSockets: 1 });
    void failureOf(client.version());
    const queued = failureOf(write(client, { timeoutMs: 1_000 }));
    await arrived();
    clock.advanceAtOnce(1_000);
    expect((await queued).failure).toBe("unsent");
    expect(linstor.writes).toEqual([]);
  });

  test("an aborted call rejects with the signal's reason, and leaves no listener", async () => {
    const { client, arrived, spare } = await hung();
    const stop = new AbortController();
    const call = failureOf(client.listNodes({ signal: stop.signal }));
    await arrived();
    stop.abort(new Error("no longer the leader"));
    expect(await call).toBe(stop.signal.reason);
    expect(await failureOf(write(client, { signal: stop.signal }))).toBe(stop.signal.reason);
    expect([getEventListeners(stop.signal, "abort"), spare.requests]).toEqual([[], []]);
  });

  test("closing fails the calls under way, the waiting ones and later ones", async () => {
    const { client, arrived, spare } = await hung({ maxSockets: 1 });
    const calls = [failureOf(client.version()), failureOf(client.version())];
    await arrived();
    client.close();
    for (const call of [...calls, failureOf(client.version())]) expect((await call).message).toContain("closed");
    expect(spare.requests).toEqual([]);
  });
});

describe("limits", () => {
  test.each([
    ["TCP", undefined],
    ["a tunnel", tunnelTo],
  ])("200 calls over %s share maxSockets connections, which close with the client", async (_, connect) => {
    const { server, url } = await serving((_, response) => response.end("[]"));
    const sockets = [];
    server.on("connection", (socket) => sockets.push(socket));
    const client = clientFor(url, { maxSockets: 4, connect });
    await Promise.all(Array.from({ length: 200 }, () => client.listNodes()));
    expect(sockets).toHaveLength(4);
    client.close();
    await until(() => sockets.every((socket) => socket.destroyed));
  });

  test("a second's worth of calls goes at once, and the rest are spaced", () => {
    const limit = new RateLimit(4);
    expect([0, 0, 0, 0, 0, 0, 10_000].map((now) => limit.reserve(now))).toEqual([0, 0, 0, 0, 250, 500, 0]);
  });

  test("waiting for the rate limit does not use up the deadline", async () => {
    const [linstor, clock] = [await simulator(), manualClock()];
    const client = clientFor(linstor.url, { qps: 1, timeoutMs: 500, clock });
    await client.version();
    const second = client.version();
    clock.advanceAtOnce(999);
    expect(linstor.requestCount).toBe(1);
    clock.advanceAtOnce(1);
    await second;
    expect(linstor.requestCount).toBe(2);
  });
});
