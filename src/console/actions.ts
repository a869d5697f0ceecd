/**
 * What the page can ask for. An action is either a command of `zea`, which is run as it is shown, or a patch that
 * `kubectl` would send as well. None goes by the page's reading of the cluster, which may be old.
 */
import * as z from "zod";
import { bytesOf } from "../api/logical-volume.ts";
import { CLUSTERS, SNAPSHOTS } from "../cluster/kinds.ts";
import type { Target } from "../kube/client.ts";
import { isDnsSubdomain } from "../kube/model/labels.ts";
import { parseQuantity } from "../kube/model/quantity.ts";
import { kinds, type Resource } from "../kube/resources.ts";
import { missingRights, type Right } from "../kube/rights.ts";
import { messageOf } from "../runtime/errors.ts";
import { shellWord } from "../runtime/model/words.ts";
import type { Host, RunOptions } from "./host.ts";

const name = z.string().refine(isDnsSubdomain, "write a name in lower case, with letters, digits, - and . only");
const claim = { namespace: name, claim: name };
const copy = z.string().regex(/^(snapshot|backup)=[a-z0-9][a-z0-9.-]*$/, "choose a snapshot or a backup");
const size = z.string().refine((text) => (parseQuantity(text) ?? 0n) >= 2n ** 20n, "write a size such as 20Gi");

export const actionSchema = z.discriminatedUnion("action", [
  z.object({ action: z.literal("snapshot"), ...claim, name: name.optional() }),
  z.object({ action: z.literal("restore"), ...claim, copy, to: name }),
  z.object({ action: z.literal("grow"), ...claim, size }),
  z.object({ action: z.literal("scale"), ...claim, replicas: z.string().regex(/^[1-9]\d?$/, "write 1 or more") }),
  z.object({ action: z.literal("move"), ...claim, from: name.optional(), to: name.optional() }),
  z.object({ action: z.literal("evacuate"), node: name, local: z.literal("move").optional() }),
  z.object({ action: z.literal("restoreNode"), node: name }),
  z.object({ action: z.literal("pause"), cluster: name }),
  z.object({ action: z.literal("resume"), cluster: name }),
]);

export type Action = z.infer<typeof actionSchema>;
export type ActionName = Action["action"];

const CLAIMS = kinds.PersistentVolumeClaim;
const ON_REPLICAS: Right[] = [
  { verb: "patch", resource: CLAIMS },
  { verb: "list", resource: kinds.PersistentVolume },
  { verb: "list", resource: CLUSTERS },
];
const ON_CLUSTER: Right[] = [{ verb: "patch", resource: CLUSTERS }];
const RIGHTS: Record<ActionName, Right[]> = {
  snapshot: [{ verb: "create", resource: SNAPSHOTS }],
  restore: [{ verb: "create", resource: CLAIMS }],
  grow: [{ verb: "patch", resource: CLAIMS }],
  scale: ON_REPLICAS,
  move: ON_REPLICAS,
  evacuate: ON_CLUSTER,
  restoreNode: ON_CLUSTER,
  pause: ON_CLUSTER,
  resume: ON_CLUSTER,
};

/** For each action, the rights that the user lacks. The API server has the last word when it is tried. */
export type Denials = Record<ActionName, string[]>;

export async function denialsIn({ source }: Host, namespace: string | undefined): Promise<Denials> {
  const denied = async ([action, rights]: [string, Right[]]): Promise<[string, string[]]> => [
    action,
    await missingRights(
      source.client,
      rights.map((right) => ({ ...right, namespace })),
    ),
  ];
  return Object.fromEntries(await Promise.all(Object.entries(RIGHTS).map(denied))) as Denials;
}

type Patch = { resource: Resource<unknown>; target: Target; body: object; effect: string };
/** With `guard`, the command goes on only if it destroys nothing. Without one, `confirm` is always asked for. */
type Invocation = { zea: string[]; guard?: string };
/** `confirm` is what the user has to type before data is destroyed. */
type Deed = (Invocation | { patch: Patch }) & { confirm?: string };

/** The exit code of a command that its guard has stopped. */
const UNCONFIRMED = 2;

const flag = (option: string, value: string | undefined): string[] => (value ? [`--${option}=${value}`] : []);

async function deedOf({ source }: Host, asked: Action): Promise<Deed> {
  const label = "claim" in asked ? `${asked.namespace}/${asked.claim}` : "";
  switch (asked.action) {
    case "snapshot":
      return { zea: ["volumes", "snapshot", label, ...flag("name", asked.name)] };
    case "restore":
      return { zea: ["volumes", "restore", label, `--${asked.copy}`, `--to=${asked.to}`] };
    case "grow": {
      const target = { namespace: asked.namespace, name: asked.claim };
      const { spec, status } = (await source.client.get(CLAIMS, target)) ?? {};
      const sizes = [spec?.resources?.requests?.storage, status?.capacity?.storage];
      if (sizes.some((size) => bytesOf(asked.size) <= bytesOf(size)))
        throw new Error(`size: ${label} is that large already; a volume can only grow`);
      const body = { spec: { resources: { requests: { storage: asked.size } } } };
      const effect = `${label} asks for ${asked.size}. A volume cannot be made smaller again.`;
      return { patch: { resource: CLAIMS, target, body, effect } };
    }
    case "scale": {
      const zea = ["volumes", "scale", label, `--replicas=${asked.replicas}`];
      return { zea, guard: "--only-add", confirm: asked.claim };
    }
    case "move":
      return { zea: ["volumes", "move", label, ...flag("from", asked.from), ...flag("to", asked.to)] };
    case "evacuate":
      return { zea: ["node", "evacuate", asked.node, ...(asked.local ? ["--move-local"] : [])], confirm: asked.node };
    case "restoreNode":
      return { zea: ["node", "restore", asked.node] };
    case "pause":
    case "resume": {
      const paused = asked.action === "pause";
      const effect = paused
        ? "No further satellite is restarted, and no upgrade starts. One that has begun is finished."
        : "Satellites that wait for a restart get it, in waves.";
      const body = { spec: { rollout: { paused } } };
      return { patch: { resource: CLUSTERS, target: { name: asked.cluster }, body, effect } };
    }
  }
}

function wordsOf(deed: Deed): string[] {
  if ("zea" in deed) return ["zea", ...deed.zea];
  const { resource, target, body } = deed.patch;
  const place = target.namespace ? ["-n", target.namespace] : [];
  const change = ["--type=merge", "-p", JSON.stringify(body)];
  return ["kubectl", "patch", resource.kind.toLowerCase(), target.name, ...place, ...change];
}

export type Prepared = {
  command: string;
  /** True if it has succeeded. Whatever it says, a failure included, goes to `onText`. */
  run(options: RunOptions): Promise<boolean>;
};
export type DryRun = { command: string; confirm?: string | undefined; accepted: boolean; text: string };

const commandOf = (host: Host, deed: Deed): string => host.typed(wordsOf(deed).map(shellWord).join(" "));

/** The form of a deed that needs no confirmation, if it has one. */
function harmless(deed: Deed): Deed | undefined {
  if (!deed.confirm) return deed;
  return "zea" in deed && deed.guard ? { zea: [...deed.zea, deed.guard] } : undefined;
}

/** Gives the exit code. */
async function carryOut(host: Host, deed: Deed, dryRun: boolean, options: RunOptions): Promise<number | null> {
  try {
    if ("zea" in deed) return await host.zea([...deed.zea, dryRun ? "--dry-run" : "--yes"], options);
    const { resource, target, body, effect } = deed.patch;
    await host.source.client.patch(resource, target, "merge", body, { manager: "zea", dryRun, signal: options.signal });
    options.onText(dryRun ? `${effect}\nThe API server would accept this. Nothing was changed.\n` : `${effect}\n`);
    return 0;
  } catch (error) {
    options.onText(`error: ${messageOf(error)}\n`);
    return 1;
  }
}

export async function dryRun(host: Host, asked: Action, signal: AbortSignal): Promise<DryRun> {
  async function attempt(deed: Deed): Promise<[number | null, DryRun]> {
    let text = "";
    const code = await carryOut(host, deed, true, { signal, onText: (more) => (text += more) });
    return [code, { command: commandOf(host, deed), confirm: deed.confirm, accepted: code === 0, text }];
  }
  const deed = await deedOf(host, asked);
  const first = harmless(deed) ?? deed;
  const [code, result] = await attempt(first);
  return code === UNCONFIRMED && first !== deed ? (await attempt(deed))[1] : result;
}

/** Unless the name was `typed`, the command runs with its guard: the cluster may have changed since the dry run. */
export async function prepare(host: Host, asked: Action, typed: unknown): Promise<Prepared> {
  const whole = await deedOf(host, asked);
  const deed = typed === whole.confirm ? whole : harmless(whole);
  if (!deed) throw new Error(`type ${whole.confirm} to go on`);
  return { command: commandOf(host, deed), run: async (options) => (await carryOut(host, deed, false, options)) === 0 };
}
