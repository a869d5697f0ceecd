import { once } from "node:events";
import type { IncomingMessage, ServerResponse } from "node:http";
import { text as readText } from "node:stream/consumers";
import { Code } from "../../linstor/model/return-codes.ts";
import { sleep } from "../../runtime/clock.ts";
import { messageOf } from "../../runtime/errors.ts";
import { Faults } from "./faults.ts";
import { Refusal } from "./report.ts";
import { dispatch, type Reply, refuse, type SimulatedRequest } from "./router.ts";
import { connectionRoutes } from "./routes/connections.ts";
import { controllerRoutes } from "./routes/controller.ts";
import { groupRoutes } from "./routes/groups.ts";
import { interfaceRoutes } from "./routes/interfaces.ts";
import { nodeRoutes } from "./routes/nodes.ts";
import { physicalStorageRoutes } from "./routes/physical-storage.ts";
import { placementRoutes } from "./routes/placement.ts";
import { poolRoutes } from "./routes/pools.ts";
import { removalRoutes } from "./routes/removal.ts";
import { resourceRoutes } from "./routes/resources.ts";
import type { World } from "./world.ts";

export interface LoggedRequest extends SimulatedRequest {
  /** Undefined until it is answered. */
  status: number | undefined;
}

export const ROUTES = [
  ...controllerRoutes,
  ...nodeRoutes,
  ...interfaceRoutes,
  ...poolRoutes,
  ...physicalStorageRoutes,
  ...connectionRoutes,
  ...removalRoutes,
  ...groupRoutes,
  ...resourceRoutes,
  ...placementRoutes,
];
const MAX_LOGGED = 100_000;

/** Serves HTTP requests from the simulated controller's state, logs them, and injects faults. */
export class Api {
  readonly faults = new Faults();
  readonly log: LoggedRequest[] = [];
  count = 0;
  readonly #world: World;

  constructor(world: World) {
    this.#world = world;
  }

  /** With `redirectTo`, as on the plain port of a controller that has HTTPS on. */
  serve(incoming: IncomingMessage, response: ServerResponse, redirectTo?: string): void {
    const path = incoming.url ?? "/";
    if (path === "/health") response.end();
    else if (redirectTo) response.writeHead(302, { location: redirectTo + path }).end();
    else {
      this.#answer(incoming, response, path).catch((error: unknown) => {
        send(response, refuse(new Refusal(Code.unknown, `The simulated LINSTOR failed: ${messageOf(error)}`)));
      });
    }
  }

  async #answer(incoming: IncomingMessage, response: ServerResponse, path: string): Promise<void> {
    const { method = "GET", headers } = incoming;
    const text = await readText(incoming);
    const request: LoggedRequest = { method, path, contentType: headers["content-type"], text, status: undefined };
    this.count++;
    if (this.log.push(request) > MAX_LOGGED) this.log.splice(0, MAX_LOGGED / 2);

    const fault = this.faults.take(method, path);
    if (fault?.delayMs) await sleep(this.#world.clock, fault.delayMs, fault.lifted);
    const takesEffect = !fault?.effect || fault.afterTakingEffect || method === "GET";
    let reply = takesEffect ? await dispatch(ROUTES, this.#world, request) : { status: 200, text: "[]" };
    switch (fault?.effect) {
      case "hang":
        if (!fault.lifted.aborted) await once(fault.lifted, "abort");
        return void response.destroy();
      case "reset":
        return void response.destroy();
      case "cut":
        response.writeHead(reply.status, { "content-length": Buffer.byteLength(reply.text) });
        return void response.write(reply.text.slice(0, reply.text.length / 2), () => response.destroy());
      case "garble":
        reply = { status: 200, text: "<html>simulated fault</html>" };
        break;
      case "error":
        reply = refuse(new Refusal(Code.unknown, "Simulated fault."));
    }
    request.status = reply.status;
    send(response, reply);
  }
}

function send(response: ServerResponse, { status, text }: Reply): void {
  response
    .writeHead(status, { "content-type": "application/json", "content-length": Buffer.byteLength(text) })
    .end(text);
}
