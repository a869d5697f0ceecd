import { Duplex, PassThrough } from "node:stream";
import { connect, createServer } from "node:tls";
import fc from "fast-check";
import { expect, test } from "vitest";
import { LIFETIME_MS, nextStep } from "../../src/operator/controllers/certificates/plan.ts";
import { certificatesIn, readValidity } from "../../src/runtime/pem.ts";

/** Like LINSTOR's image, each end trusts only the first certificate in its `ca.crt`. */
const optionsOf = ({ files }) => ({
  cert: files["tls.crt"],
  key: files["tls.key"],
  ca: certificatesIn(files["ca.crt"])[0],
});

function connects(client, server, servername?: string): Promise<boolean> {
  const [up, down] = [new PassThrough(), new PassThrough()];
  return new Promise((resolve) => {
    createServer({ ...optionsOf(server), requestCert: true }, (socket) => socket.end("hello"))
      .on("tlsClientError", () => resolve(false))
      .emit("connection", Duplex.from({ readable: up, writable: down }));
    const socket = Duplex.from({ readable: down, writable: up });
    connect({ ...optionsOf(client), socket, ...(servername ? { servername } : { checkServerIdentity() {} }) })
      .on("data", () => resolve(true))
      .on("error", () => resolve(false))
      .on("close", () => resolve(false));
  });
}

/** One CA's Secrets, a controller and two peers, which read their Secret only when they start. */
async function installation(side: "api" | "internal", ageMs = 0) {
  const world = {
    secrets: {},
    pods: [],
    renewal: "",
    now: new Date(Date.now() - ageMs),
    roleOf: (pod: number) => (pod === 0 ? "controller" : "peers"),
    restart(pod: number) {
      world.pods[pod] = world.secrets[world.roleOf(pod)];
    },
    isBehind: (pod: number) => world.pods[pod] !== world.secrets[world.roleOf(pod)],
    async step(more = {}) {
      const { secrets, now, renewal, isBehind } = world;
      const gaps = { controllerGap: isBehind(0) && "controller", peersGap: [1, 2].some(isBehind) && "peers" };
      const step = await nextStep(secrets, { side, namespace: "zea", now, renewal, ...gaps, ...more });
      if (step.act === "write") secrets[step.role] = step.content;
      return step;
    },
    /** Gives how often each pod restarted. */
    async settle() {
      const restarts = [0, 0, 0];
      for (let turns = 0; turns < 20; turns++) {
        const { act } = await world.step();
        if (act === "write") continue;
        for (const pod of [0, 1, 2].filter(world.isBehind)) {
          world.restart(pod);
          restarts[pod]++;
        }
        if (act === "none") return restarts;
      }
      throw new Error("it does not come to rest");
    },
    talks: (peer, controller = world.pods[0]) =>
      side === "api" ? connects(peer, controller, "linstor-controller.zea.svc") : connects(controller, peer),
  };
  await world.settle();
  world.now = new Date();
  return world;
}

test.each(["api", "internal"] as const)("%s: whichever pod restarts when, a renewal cuts nobody off", async (side) => {
  const event = fc.constantFrom("step", "step", "step", "renew", 0, 1, 2);
  await fc.assert(
    fc.asyncProperty(fc.array(event, { minLength: 15, maxLength: 30 }), async (events) => {
      const world = await installation(side);
      const [oldController, oldPeer] = world.pods;
      world.renewal = "now";
      for (const one of events) {
        if (one === "step") await world.step();
        else if (one === "renew") world.renewal += "!";
        else {
          world.restart(one);
          for (const peer of world.pods.slice(1)) expect(await world.talks(peer)).toBe(true);
        }
      }
      await world.settle();
      expect(await world.talks(world.pods[1])).toBe(true);
      expect(await world.talks(oldPeer)).toBe(false);
      expect(await world.talks(world.pods[1], oldController)).toBe(false);
    }),
    { seed: 14, numRuns: 12 },
  );
});

test("renewal is due after half of the lifetime, and restarts each peer once", async () => {
  expect(await (await installation("internal", LIFETIME_MS * 0.49)).settle()).toEqual([0, 0, 0]);
  const world = await installation("internal", LIFETIME_MS * 0.51);
  expect(await world.step({ restartObstacle: "paused" })).toEqual({ act: "wait", why: "paused" });
  expect(await world.settle()).toEqual([2, 1, 1]);
  expect(+readValidity(world.pods[1].files["tls.crt"]).notAfter).toBeGreaterThan(Date.now() + LIFETIME_MS * 0.99);
});

test("a request is carried out once, and taking it away asks for nothing", async () => {
  const world = await installation("api");
  for (const [renewal, restarts] of [
    ["a", 1],
    ["a", 0],
    ["", 0],
  ]) {
    world.renewal = renewal;
    expect((await world.settle())[1]).toBe(restarts);
  }
});

test("no satellite's key commands another, and no client's key serves the API", async () => {
  for (const side of ["api", "internal"] as const) {
    const { pods } = await installation(side);
    expect(await connects(pods[1], pods[2])).toBe(false);
  }
});

test("a damaged certificate is issued again under the same CA", async () => {
  const world = await installation("api");
  world.secrets.peers = { ...world.secrets.peers, files: { ...world.secrets.peers.files, "tls.key": "broken" } };
  expect(await world.settle()).toEqual([0, 1, 1]);
  expect(await world.talks(world.pods[1])).toBe(true);
});

test("a lost CA leaves working certificates alone until a renewal is asked for", async () => {
  const world = await installation("internal");
  world.secrets.authority = undefined;
  expect(await world.step()).toEqual({ act: "none", authorityLost: true });
  world.renewal = "now";
  expect(await world.settle()).toEqual([1, 1, 1]);
  expect(await world.talks(world.pods[1])).toBe(true);
});

test("certificates that have expired are replaced without waiting for pods that cannot work", async () => {
  const world = await installation("api", LIFETIME_MS * 1.1);
  expect(await world.talks(world.pods[1])).toBe(false);
  expect(await world.settle()).toEqual([1, 1, 1]);
  expect(await world.talks(world.pods[1])).toBe(true);
});
