/** What the page can ask of the server. Whoever gets here has shown the key. */
import { type Context, Hono } from "hono";
import * as z from "zod";
import { capacityCsv, GROUPINGS } from "../diagnose/capacity/csv.ts";
import { systemClock } from "../runtime/clock.ts";
import { actionSchema, denialsIn, dryRun, prepare } from "./actions.ts";
import { type Change, changesBetween } from "./changes.ts";
import type { Host } from "./host.ts";
import { type Job, Jobs } from "./jobs.ts";
import { firstLook, firstPartsIn, type Look, readLook, readTeamLook } from "./look.ts";
import { capacityOf } from "./views/capacity.ts";
import { nodeOf, nodesOf } from "./views/nodes.ts";
import { overviewOf } from "./views/overview.ts";
import { protectionIn } from "./views/protection.ts";
import { volumeOf, volumesOf } from "./views/volumes.ts";
import { type Freshness, Watcher } from "./watcher.ts";

const KEPT_CHANGES = 200;

/** The page asks for this every second, and for its views when `serial` has changed. */
export type Pulse = Freshness &
  Pick<Host, "cluster" | "team"> & {
    errors: number;
    warnings: number;
    jobs: Job[];
    /** Rises during the first reading, once the overview has something to show. */
    partsRead?: number | undefined;
  };

function parsed<T>(schema: z.ZodType<T>, value: unknown): T {
  const { success, data, error } = schema.safeParse(value);
  if (success) return data;
  throw new Error(error.issues.map(({ path, message }) => `${path.join(".")}: ${message}`).join("; "));
}

/** It starts the first reading at once, so that this is done by the time a browser has started. */
export function startApi(host: Host, signal: AbortSignal): Hono {
  const { source, team } = host;
  /** The parts of the first reading, while it is under way. */
  let arrived: Map<string, unknown> | undefined = team ? undefined : new Map();
  const options = {
    timeoutMs: host.timeoutMs,
    signal,
    onPart: (part: string, value: unknown) => arrived?.set(part, value),
  };
  const jobs = new Jobs();
  let changes: Change[] = [];
  let views = new Map<string, Promise<string>>();
  const watcher = new Watcher<Look>({
    read: () => (team ? readTeamLook(source, team.namespace, options) : readLook(source, options)),
    onRead(current, previous = current) {
      const seen = ({ status, volumes }: Look) => ({ nodes: status.nodes, volumes });
      const news = changesBetween(seen(previous), seen(current), new Date().toISOString());
      changes = [...news.reverse(), ...changes].slice(0, KEPT_CHANGES);
      views = new Map();
      arrived = undefined;
    },
    intervalMs: host.intervalMs,
    clock: systemClock,
  });
  watcher.ask();

  function latest(): Look {
    if (!watcher.latest) throw new Error("the cluster has not been read yet");
    return watcher.latest;
  }

  /** Made once for each look, however many tabs show it. */
  const view = (make: (look: Look, name: string) => object) => async (context: Context) => {
    const [look, { url }] = [latest(), context.req];
    const made = views.get(url) ?? (async () => JSON.stringify(await make(look, context.req.query("name") ?? "")))();
    views.set(url, made);
    return context.body(await made, 200, { "content-type": "application/json" });
  };

  function pulse(): Pulse {
    const problems = watcher.latest?.status.problems ?? [];
    const errors = problems.filter(({ severity }) => severity === "error").length;
    return {
      ...watcher.ask(),
      cluster: host.cluster,
      team,
      errors,
      warnings: problems.length - errors,
      jobs: jobs.all,
      partsRead: arrived && firstPartsIn(arrived),
    };
  }

  async function start({ req }: Context): Promise<Job> {
    const body: { confirm?: unknown } = await req.json();
    const deed = await prepare(host, parsed(actionSchema, body), body.confirm);
    return jobs.start(deed, signal, () => watcher.hurry());
  }

  return new Hono()
    .get("/pulse", (context) => context.json(pulse()))
    .get("/overview", (context) => {
      const first = arrived && firstLook(source.namespace, arrived);
      return first
        ? context.json(overviewOf(host, first, [], true))
        : view((look) => overviewOf(host, look, changes))(context);
    })
    .get("/nodes", view(nodesOf))
    .get(
      "/node",
      view((look, name) => nodeOf(host, look, name)),
    )
    .get("/volumes", view(volumesOf))
    .get(
      "/volume",
      view((look, name) => volumeOf(host, look, name, changes)),
    )
    .get("/capacity", view(capacityOf))
    .get("/capacity.csv", (context) => {
      const { name, namespace } = context.req.query();
      const report = latest().capacity();
      const volumes = report.volumes.filter((one) => !namespace || one.namespace === namespace);
      return context.text(capacityCsv({ ...report, volumes }, parsed(z.enum(GROUPINGS), name)));
    })
    .get(
      "/protection",
      view((look) => protectionIn(host, look)),
    )
    .get("/denials", async (context) => context.json(await denialsIn(host, context.req.query("name") || undefined)))
    .post("/plan", async (context) => context.json(await host.plan(await context.req.text(), context.req.raw.signal)))
    .post("/dry-run", async ({ req, json }) =>
      json(await dryRun(host, parsed(actionSchema, await req.json()), req.raw.signal)),
    )
    .post("/jobs", async (context) => context.json(await start(context)));
}
