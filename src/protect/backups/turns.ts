/** Which work may run together. */
import type { Work } from "./work.ts";

/** Restores have places of their own, so that none waits for a night's backups. */
const PLACES = {
  backup: { namespace: 2, cluster: 8 },
  restore: { namespace: 4, cluster: 16 },
  upkeep: { namespace: 2, cluster: 8 },
};
const POOLS = { backup: "backup", restore: "restore", copy: "restore", list: "upkeep", forget: "upkeep" } as const;

/** Marking a backup as complete needs restic's exclusive lock. Pruning moves data, and a restore takes no lock. */
function clash(a: Work, b: Work): boolean {
  if (!a.access || a.access.targetUid !== b.access?.targetUid) return false;
  const tasks = [a.task.do, b.task.do];
  return tasks.includes("forget") || tasks.every((task) => task === "backup");
}

export function mayBegin(work: Work, running: readonly Work[]): boolean {
  const pool = POOLS[work.task.do];
  const peers = running.filter(({ task }) => POOLS[task.do] === pool);
  return (
    peers.length < PLACES[pool].cluster &&
    peers.filter(({ owner }) => owner.namespace === work.owner.namespace).length < PLACES[pool].namespace &&
    !running.some((other) => clash(work, other))
  );
}
