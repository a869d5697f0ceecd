// Which backups a store holds, and which of them retention may remove.
import { compareText } from "../kube/model/object.ts";
import { messageOf } from "../runtime/errors.ts";
import { EXTENSION, fileNameOf, gapsOf, type Header, inspect, NewerFormat } from "./format.ts";
import type { Store } from "./store.ts";

/** An `incomplete` one is undamaged, but lacks something that the volumes need. */
export type Readable = { name: string; state: "good" | "incomplete"; bytes: number; header: Header };
export type Entry = Readable | { name: string; state: "bad" | "newer"; problem: string };

/** Reads the whole file, since nothing less shows that it is whole. */
export async function examine(store: Store, name: string): Promise<Entry> {
  try {
    const file = await store.read(name);
    const { header } = inspect(file);
    return { name, state: gapsOf(header).length > 0 ? "incomplete" : "good", bytes: file.length, header };
  } catch (error) {
    return { name, state: error instanceof NewerFormat ? "newer" : "bad", problem: messageOf(error) };
  }
}

export async function catalog(store: Store, wanted: (name: string) => boolean = () => true): Promise<Entry[]> {
  const names = (await store.names()).filter((name) => name.endsWith(EXTENSION) && wanted(name));
  const entries: Entry[] = [];
  for (const name of names.sort(compareText)) entries.push(await examine(store, name));
  return entries;
}

export type Retention = { remove: Readable[]; spared: { name: string; why: string }[] };

/** `latest` has just been written and read back. It counts as the newest whatever the clocks say. */
export function retention(entries: readonly Entry[], latest: Header, keep: number): Retention {
  const older = entries
    .filter((entry): entry is Readable => entry.state === "good" || entry.state === "incomplete")
    // A file that was given another name was meant to be kept.
    .filter(({ name, header }) => header.cluster === latest.cluster && name === fileNameOf(header))
    .filter(({ header }) => header.id !== latest.id)
    // An incomplete one never takes the place of a good one.
    .sort(
      (a, b) =>
        Number(b.state === "good") - Number(a.state === "good") || compareText(b.header.createdAt, a.header.createdAt),
    );
  // A running controller does not miss its passphrase's Secret, so that can be gone for weeks unnoticed.
  const lastWith = (secret: string): Readable | undefined =>
    older.find(({ header }) => header.encrypted && !header.secretsLeftOut.includes(secret));
  const result: Retention = { remove: [], spared: [] };
  for (const entry of older.slice(keep - 1)) {
    const secret = latest.secretsLeftOut.find((name) => lastWith(name) === entry);
    const isLastGood = entry === older[0] && entry.state === "good" && gapsOf(latest).length > 0;
    const why =
      (isLastGood ? "it is the last that is complete" : undefined) ??
      whatIsLost(entry.header, latest) ??
      (secret && `it is the last that may hold Secret ${secret}, which the new backup lacks`);
    if (why) result.spared.push({ name: entry.name, why });
    else result.remove.push(entry);
  }
  return result;
}

const COUNTED = {
  linstorVolumes: "LINSTOR volumes",
  localVolumes: "local volumes",
  persistentVolumes: "PersistentVolumes",
  databaseRows: "database rows",
} as const;

/** After a disaster the schedule goes on, and its nearly empty backups must not push out the complete ones. */
function whatIsLost(older: Header, latest: Header): string | undefined {
  if (older.linstor.id !== undefined && older.linstor.id !== latest.linstor.id)
    return "it holds a LINSTOR database that the cluster no longer has";
  for (const [key, noun] of Object.entries(COUNTED) as [keyof typeof COUNTED, string][]) {
    const [then, now] = [older.counts[key], latest.counts[key]];
    if (then > 2 * now) return `it holds ${then} ${noun}, and the new backup only ${now}`;
  }
  return undefined;
}
