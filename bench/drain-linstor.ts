// LINSTOR's answers about many volumes, at their real size. The simulator's are a quarter of that, and it would spend more
// time on making them than the operator on reading them. All other requests are passed on to it.
import { readFileSync } from "node:fs";
import { createServer, request as forward } from "node:http";
import { listen, loopback } from "../src/sandbox/loopback.ts";
import { nodeName } from "./operator-bed.ts";
import { times } from "./suite.ts";

export type Volume = { name: string; nodes: string[]; definition: string; replicas: string[] };

/** Two disks and a tie-breaker each, spread evenly. Each is a real cluster's volume under other names. */
export function makeVolumes(count: number, nodeCount: number): Volume[] {
  const recording = readFileSync("test/fixtures/linstor-on-drbd/one-volume-in-full.jsonl", "utf8").trim();
  return times(count, (index) => {
    const round = Math.floor(index / nodeCount);
    const step = 1 + (round % Math.floor((nodeCount - 1) / 2));
    const nodes = times(3, (place) => nodeName((index + place * step) % nodeCount));
    const name = `pvc-${String(index).padStart(8, "0")}-3b8d-4f12-a682-0a0c4e60af32`;
    const [definition = "", ...replicas] = recording
      .replace(/pvc-[\da-f-]{36}/g, name)
      .replace(/node-(\d)/g, (_, number) => nodes[number - 1] ?? "")
      .replace(/sc-[\da-f-]{36}/, "DfltRscGrp")
      .replace('quorum":"off"', 'quorum":"majority"')
      .split("\n");
    return { name, nodes, definition, replicas };
  });
}

/** Otherwise its pod would get I/O errors from a restart of its satellite, and no rollout would begin. */
export function pausingIo(volume: Volume): Volume {
  const option = '"DrbdOptions/Resource/on-no-data-accessible":"suspend-io"';
  return { ...volume, definition: volume.definition.replace('"majority"', `"majority",${option}`) };
}

export function unused({ replicas, ...volume }: Volume): Volume {
  return { ...volume, replicas: replicas.map((text) => text.replace('"in_use":true', '"in_use":false')) };
}

/** The second disk is out of date, and so DRBD counts one good copy fewer. */
export function withOneGoodCopy({ replicas, ...volume }: Volume): Volume {
  const scored = replicas.map((text) => text.replace(/(?<="promotion_score":\d*)2,/, "1,"));
  return { ...volume, replicas: scored.with(1, scored[1]?.replace("UpToDate", "Outdated") ?? "") };
}

/** Only the other disk shows this reason to wait, so it is found only by reading all of the node's volumes. */
export function evacuatedByHand({ replicas, ...volume }: Volume): Volume {
  return { ...volume, replicas: replicas.with(1, replicas[1]?.replace("{", '{"flags":["EVACUATE"],') ?? "") };
}

/** No replica shows this reason to wait. It is in the volume's settings. */
export function needingBothDisks(volume: Volume): Volume {
  const option = '"DrbdOptions/Resource/quorum-minimum-redundancy":"2"';
  return { ...volume, definition: volume.definition.replace('"majority"', `"majority",${option}`) };
}

const SIZES = `,"volume_definitions":[{"volume_number":0,"size_kib":262144,"props":{"DrbdCurrentGi":"5F1C0E7A9B3D2468"},"uuid":"a83f6065-5479-4a85-b95e-c84049455b46"}]}`;

export async function startFront(simulator: string) {
  const state = { volumes: [] as Volume[], bytesOfReviews: 0 };

  function answer({ pathname, searchParams: query }: URL): string[] | undefined {
    const filter = (parameter: string): ((name?: string) => boolean) => {
      const wanted = new Set<string | undefined>(query.getAll(parameter));
      return (name) => wanted.size === 0 || wanted.has(name);
    };
    const [isNamed, isDefined, isOnNode] = [filter("resources"), filter("resource_definitions"), filter("nodes")];
    if (pathname === "/v1/resource-definitions") {
      const definitions = state.volumes.filter(({ name }) => isDefined(name)).map(({ definition }) => definition);
      return query.has("with_volume_definitions") ? definitions.map((text) => text.replace(/}$/, SIZES)) : definitions;
    }
    if (pathname !== "/v1/view/resources" || query.has("props")) return undefined;
    return state.volumes
      .filter(({ name, nodes }) => isNamed(name) && nodes.some(isOnNode))
      .flatMap(({ nodes, replicas }) => replicas.filter((_, place) => isOnNode(nodes[place])));
  }

  const server = createServer({ maxHeaderSize: 8_192 }, (request, response) => {
    const url = new URL(request.url ?? "", simulator);
    const items = request.method === "GET" ? answer(url) : undefined;
    if (items) {
      const text = `[${items.join()}]`;
      if (/[?&](nodes|resources|resource_definitions)=/.test(url.search)) state.bytesOfReviews += text.length;
      return void response.setHeader("content-type", "application/json").end(text);
    }
    const onward = forward(url, { method: request.method, headers: request.headers }, (reply) =>
      reply.pipe(response.writeHead(reply.statusCode ?? 502, reply.headers)),
    );
    request.pipe(onward).on("error", () => response.destroy());
  });
  const url = `http://${loopback}:${await listen(server)}`;
  return { url, state, stop: () => server.close().closeAllConnections() };
}
