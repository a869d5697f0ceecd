// The faults of the soak. Each ends by itself, and says whose pods it may move.
import { setTimeout as sleep } from "node:timers/promises";
import { drainAndReboot, startRollout } from "./actions.ts";
import { type Bed, NAMESPACE } from "./attach.ts";
import { until } from "./patience.ts";
import type { Writer } from "./writer.ts";

export type Round = {
  bed: Bed;
  /** The node that is hit, another one, and one of the writers. */
  node: string;
  peer: string;
  db: Writer;
  /** How long a fault lasts: from too short to be noticed to long enough for a fail-over. */
  ms: number;
};

async function deletePods({ bed }: Round, component: string, ...flags: string[]) {
  const selector = `--selector=app.kubernetes.io/component=${component}`;
  await bed.kubectl("delete", "pods", `--namespace=${NAMESPACE}`, selector, ...flags);
}
const on = (node: string) => `--field-selector=spec.nodeName=${node}`;
const lasting = (begin: (round: Round) => Promise<unknown>) => (round: Round) =>
  begin(round).then(() => sleep(round.ms));

async function grow({ bed, db }: Round) {
  const before = await bed.fileSystemSize(db.name);
  const storage = `${Number.parseInt((await bed.get("pvc", db.name)).spec.resources.requests.storage, 10) + 16}Mi`;
  await bed.kubectl(
    "patch",
    "pvc",
    db.name,
    `--patch=${JSON.stringify({ spec: { resources: { requests: { storage } } } })}`,
  );
  await until(async () => (await bed.fileSystemSize(db.name)) > before, { what: `${db.name} to grow` });
}

/** These may move the pods of `node`. */
export const outages: Record<string, (round: Round) => Promise<unknown>> = {
  "power cut": lasting(({ bed, node }) => bed.powerOff(node)),
  partition: lasting(({ bed, node }) => bed.cut({ node })),
  "storage partition": lasting(({ bed, node }) => bed.cut({ node, only: "drbd" })),
  "drain and reboot": ({ bed, node }) => drainAndReboot(bed, node),
};

/** These may move no pod. */
export const disturbances: Record<string, (round: Round) => Promise<unknown>> = {
  "cut link": lasting(({ bed, node, peer }) => bed.cut({ node, peer, only: "drbd" })),
  rollout: ({ bed }) => startRollout(bed),
  "satellite deleted": (round) => deletePods(round, "linstor-satellite", on(round.node)),
  "agent deleted": (round) => deletePods(round, "ha-controller", on(round.node)),
  "controller deleted": (round) => deletePods(round, "linstor-controller"),
  "operators killed": (round) => deletePods(round, "zea-operator", "--force"),
  growth: grow,
  snapshot: ({ db }) => db.snapshot(),
};
