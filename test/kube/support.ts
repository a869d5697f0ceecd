import { connect, createServer } from "node:net";
import { onTestFinished } from "vitest";
import { tokenAccess } from "../../src/kube/access.ts";
import { KubeClient } from "../../src/kube/client.ts";
import { createLogger } from "../../src/runtime/log.ts";
import { listen } from "../../src/sandbox/loopback.ts";

export const log = createLogger("silent");

export function clientOf(plane, options = {}, url = plane.url) {
  const client = new KubeClient(tokenAccess(url, plane.ca, plane.token), options);
  onTestFinished(() => client.close());
  return client;
}

/** Aborts when the test ends. */
export function testSignal() {
  const controller = new AbortController();
  onTestFinished(() => controller.abort());
  return controller.signal;
}

/** A TCP relay to a loopback URL whose connections can be reset, or left open but deaf. */
export async function startRelay(target: string) {
  const url = new URL(target);
  const pairs = new Set<ReturnType<typeof connect>[]>();
  let refusing = false;
  const server = createServer((near) => {
    if (refusing) return void near.destroy();
    const pair = [near, connect(Number(url.port), url.hostname)];
    pairs.add(pair);
    near.pipe(pair[1]).pipe(near);
    const drop = () => {
      pairs.delete(pair);
      for (const socket of pair) socket.destroy();
    };
    for (const socket of pair) socket.on("error", drop).on("close", drop);
  });
  const reset = () => {
    for (const socket of [...pairs].flat()) socket.destroy();
  };
  const port = await listen(server);
  onTestFinished(() => {
    reset();
    server.close();
  });
  return {
    url: `${url.protocol}//127.0.0.1:${port}`,
    connections: () => pairs.size,
    reset,
    silence() {
      for (const socket of [...pairs].flat()) socket.unpipe().resume();
    },
    refuse(value: boolean) {
      refusing = value;
      if (value) reset();
    },
  };
}

const settle = () => new Promise((resolve) => setImmediate(() => setImmediate(resolve)));

/** Time that moves only when told to. */
export function manualClock() {
  let now = 0;
  const timers = new Set<{ at: number; action: () => void }>();
  /** Fires the first timer that is due by `end`, or else moves on to `end`. */
  function step(end: number): boolean {
    const [next] = [...timers].filter(({ at }) => at <= end).sort((a, b) => a.at - b.at);
    now = Math.max(now, next?.at ?? end);
    if (!next) return false;
    timers.delete(next);
    next.action();
    return true;
  }
  return {
    now: () => now,
    date: () => new Date(1_800_000_000_000 + now),
    after(ms, action) {
      const timer = { at: now + ms, action };
      timers.add(timer);
      return () => void timers.delete(timer);
    },
    pending: () => [...timers].map(({ at }) => at - now).sort((a, b) => a - b),
    /** Moves time without firing timers, as a frozen process finds it. */
    jump(ms: number) {
      now += ms;
    },
    /** Lets promises come to rest before each timer, so those that they set are fired too. */
    async advance(ms: number) {
      const end = now + ms;
      do await settle();
      while (step(end));
    },
    /** With no turn of the event loop, in which a socket could get ahead of a timer. */
    advanceAtOnce(ms: number) {
      const end = now + ms;
      while (step(end));
    },
  };
}
