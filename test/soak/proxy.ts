import { connect, createServer, type Socket } from "node:net";
import { listen, loopback } from "../../src/sandbox/loopback.ts";

type Pair = { near: Socket; far: Socket; dead?: boolean };

/** A TCP proxy between two ports of loopback, which can stop forwarding without closing anything. */
export async function startProxy(targetPort: () => number) {
  const pairs = new Set<Pair>();
  let trouble: ((pair: Pair) => void) | undefined;
  let sent = 0;

  const server = createServer({ allowHalfOpen: true, noDelay: true }, (near) => {
    const far = connect({ host: loopback, port: targetPort(), noDelay: true });
    const pair: Pair = { near, far };
    pairs.add(pair);
    near.on("data", (chunk) => {
      sent++;
      if (!pair.dead) far.write(chunk);
    });
    far.on("data", (chunk) => near.write(chunk));
    near.on("end", () => far.end());
    near.on("close", () => pairs.delete(pair) && far.destroy());
    far.on("close", () => pair.dead || near.destroySoon());
    for (const socket of [near, far]) socket.on("error", () => {});
    trouble?.(pair);
  });

  function disturb(harm: (pair: Pair) => void) {
    trouble = harm;
    for (const pair of pairs) if (!pair.dead) harm(pair);
  }

  return {
    port: await listen(server),
    /** How often the client has sent something. */
    sent: () => sent,
    /** Present connections, and those made until the result is called, never carry anything again, not even a close. */
    silence() {
      disturb((pair) => {
        pair.dead = true;
        pair.far.destroy();
      });
      return () => {
        trouble = undefined;
      };
    },
    /** Holds everything back, and delivers it late when the result is called. */
    stall() {
      disturb(({ near, far }) => [near.pause(), far.pause()]);
      return () => {
        trouble = undefined;
        for (const { near, far } of pairs) for (const socket of [near, far]) socket.resume();
      };
    },
    stop() {
      server.close();
      for (const { near } of pairs) near.destroy();
    },
  };
}
