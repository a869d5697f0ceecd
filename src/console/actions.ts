/**
 * What the page can ask for. An action is either a command of `zea`, which is run as it is shown, or a patch that
 * `kubectl` would send as well. So an action has no checks or effects of its own.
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
import type { Look } from "./look.ts";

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
/** `confirm` is what the user has to type, since it destroys data. */
type Deed = ({ zea: string[] } | { patch: Patch }) & { confirm?: string | undefined };

const flag = (option: string, value: string | undefined): string[] => (value ? [`--${option}=${value}`] : []);

function deedOf(asked: Action, { volumes }: Look): Deed {
  const label = "claim" in asked ? `${asked.namespace}/${asked.claim}` : "";
  const volume = volumes.find((one) => one.claim === label);
  switch (asked.action) {
    case "snapshot":
      return { zea: ["volumes", "snapshot", label, ...flag("name", asked.name)] };
    case "restore":
      return { zea: ["volumes", "restore", label, `--${asked.copy}`, `--to=${asked.to}`] };
    case "grow": {
      if (volume && bytesOf(asked.size) <= volume.sizeBytes)
        throw new Error(`size: ${label} is that large already; a volume can only grow`);
      const target = { namespace: asked.namespace, name: asked.claim };
      const body = { spec: { resources: { requests: { storage: asked.size } } } };
      const effect = `${label} asks for ${asked.size}. A volume cannot be made smaller again.`;
      return { patch: { resource: CLAIMS, target, body, effect } };
    }
    case "scale": {
      const disks = volume?.replicas.filter(({ diskful }) => diskful).length || Number.POSITIVE_INFINITY;
      // The last reading may lack a replica that was just added, so that the same count drops one too.
      const confirm = Number(asked.replicas) <= disks ? asked.claim : undefined;
      return { zea: ["volumes", "scale", label, `--replicas=${asked.replicas}`], confirm };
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
  confirm: string | undefined;
  /** True if it has succeeded. Whatever it says, a failure included, goes to `onText`. */
  run(dryRun: boolean, options: RunOptions): Promise<boolean>;
};

export function prepare(host: Host, asked: Action, look: Look): Prepared {
  const deed = deedOf(asked, look);

  async function carryOut(dryRun: boolean, options: RunOptions): Promise<boolean> {
    if ("zea" in deed) return (await host.zea([...deed.zea, dryRun ? "--dry-run" : "--yes"], options)) === 0;
    const { resource, target, body, effect } = deed.patch;
    await host.source.client.patch(resource, target, "merge", body, { manager: "zea", dryRun, signal: options.signal });
    options.onText(dryRun ? `${effect}\nThe API server would accept this. Nothing was changed.\n` : `${effect}\n`);
    return true;
  }

  return {
    command: host.typed(wordsOf(deed).map(shellWord).join(" ")),
    confirm: deed.confirm,
    run: (dryRun, options) =>
      carryOut(dryRun, options).catch((error: unknown) => {
        options.onText(`error: ${messageOf(error)}\n`);
        return false;
      }),
  };
}
