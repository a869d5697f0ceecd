import { writeFile } from "node:fs/promises";
import { type Encrypter, generateX25519Identity, identityToRecipient } from "age-encryption";
import { capture } from "../../backup/capture.ts";
import { catalog, examine, retention } from "../../backup/catalog.ts";
import { type Backup, fileNameOf, GAP, gapsOf, type Header, inspect, pack, unpack } from "../../backup/format.ts";
import { type Plan, planRestore } from "../../backup/plan.ts";
import { recordBackup } from "../../backup/record.ts";
import { type Run, restore, restorePolicies } from "../../backup/restore.ts";
import type { Store } from "../../backup/store.ts";
import type { Connection } from "../../cluster/connection.ts";
import { systemClock as clock } from "../../runtime/clock.ts";
import { messageOf } from "../../runtime/errors.ts";
import { counted } from "../../runtime/model/words.ts";
import { type ConnectionFlags, connected } from "../connection.ts";
import { EXIT } from "../node/dialogue.ts";
import { startProgress } from "../progress.ts";
import { decrypterOf, encrypterOf, type KeyFlags } from "./keys.ts";
import { type Place, placeAt, type S3Flags } from "./places.ts";
import { concerning, contentsOf, describeEntry, describeOutcome, describePlan, say, warn } from "./report.ts";

type Source = S3Flags & KeyFlags & { from: string };
type CreateFlags = S3Flags & KeyFlags & ConnectionFlags & { to: string; keep?: number; skipDatabase?: boolean };
type RestoreFlags = Source & ConnectionFlags & { dryRun?: boolean; skipDatabase?: boolean; timeout: number };

/** The backup was written or read, but lacks something that the volumes need. The chart's Job does not retry on this. */
const EXIT_INCOMPLETE = 4;

export async function create(flags: CreateFlags): Promise<void> {
  const place = await placeAt(flags.to, flags, process.env);
  if (place.name && flags.keep) throw new Error("--keep needs a folder of backups; end --to with a slash");
  const key = await encrypterOf(flags);
  await connected(flags, (connection) => takeBackup(connection, place, key, flags));
}

async function takeBackup(
  { client, namespace }: Connection,
  { store, name: given }: Place,
  key: Encrypter | undefined,
  flags: CreateFlags,
): Promise<void> {
  const options = { namespace, withSecrets: key !== undefined, clock };
  const { about, objects } = await capture(client, options);

  const name = given ?? fileNameOf(about);
  const save = async (): Promise<Header> => {
    const file = await pack(about, objects, key);
    await store.write(name, file);
    const stored = await concerning("written, but it cannot be read back", store.read(name));
    if (!file.equals(stored)) throw new Error("what was read back is not what was written");
    return inspect(stored).header;
  };
  const header = await concerning(store.locate(name), save());
  say(`Saved ${store.locate(name)}: ${contentsOf(header)}.`);
  for (const warning of header.warnings) warn(warning);
  const gaps = gapsOf(header).filter(({ reason }) => !(flags.skipDatabase && reason === GAP.database));
  for (const { message } of gaps) warn(`the backup is incomplete: ${message}`);
  if (gaps.some(({ reason }) => reason === GAP.database))
    warn("if you save the database with its own tools, add --skip-database, or set the chart's backup.skipDatabase");
  if (gaps.length > 0) {
    process.exitCode = EXIT_INCOMPLETE;
    return;
  }
  await recordBackup(client, header).catch((error) => warn(`\`zea status\` will not know of it: ${messageOf(error)}`));
  if (flags.keep) await concerning("the backup is good, but --keep failed", rotate(store, header, flags.keep));
}

async function rotate(store: Store, latest: Header, keep: number): Promise<void> {
  const entries = await catalog(store, (name) => name.includes(`-${latest.cluster.slice(0, 8)}-`));
  const { remove, spared } = retention(entries, latest, keep);
  for (const entry of entries) if ("problem" in entry) warn(`left ${store.locate(entry.name)}: ${entry.problem}`);
  for (const { name, why } of spared) warn(`kept ${store.locate(name)}: ${why}. If that is as it should be, delete it`);
  for (const { name } of remove) {
    await store.remove(name);
    say(`Removed ${store.locate(name)}.`);
  }
}

export async function list(flags: Source & { output?: string }): Promise<void> {
  const { store, name } = await placeAt(flags.from, flags, process.env);
  const entries = name ? [await examine(store, name)] : await concerning(flags.from, catalog(store));
  if (flags.output === "json")
    say(JSON.stringify(entries.map((one) => ({ location: store.locate(one.name), ...one }))));
  else if (entries.length === 0) say(`No backups in ${flags.from}.`);
  else for (const entry of entries) say(describeEntry(entry));
}

/** Never "the newest": after a disaster that may be a backup of the broken cluster. */
async function read(flags: Source): Promise<Buffer> {
  const { store, name } = await placeAt(flags.from, flags, process.env);
  if (!name) throw new Error(`${flags.from} is a folder; add the name of one backup, as \`zea backup list\` shows it`);
  return concerning(flags.from, store.read(name));
}

function introduce(header: Header): void {
  say(`Backup ${header.id} of ${header.createdAt}: ${contentsOf(header)}.`);
  for (const warning of header.warnings) warn(`${warning} (said when it was made)`);
  for (const { message } of gapsOf(header)) warn(`the backup is incomplete: ${message}`);
}

export async function verify(flags: Source): Promise<void> {
  const [key, file] = [await decrypterOf(flags), await read(flags)];
  const check = async (): Promise<Partial<Backup> & { header: Header }> => {
    const { header } = inspect(file);
    return header.encrypted && !key ? { header } : unpack(file, key);
  };
  const { header, objects } = await concerning(flags.from, check());
  introduce(header);
  if (gapsOf(header).length > 0) process.exitCode = EXIT_INCOMPLETE;
  if (objects) say(`The checksum is right, and its ${counted(objects.length, "object")} can be read.`);
  else say("The checksum is right. Give --identity-file or --passphrase-file to see that your key opens it.");
}

export async function restoreBackup(flags: RestoreFlags): Promise<void> {
  const key = await decrypterOf(flags);
  const backup = await concerning(flags.from, unpack(await read(flags), key));
  const { namespace } = backup.header;
  if (flags.namespace && flags.namespace !== namespace)
    throw new Error(`the backup is of namespace ${namespace}, and a restore does not move it; leave out -n`);
  introduce(backup.header);
  const progress = startProgress(process.stdout);
  await connected({ ...flags, namespace }, async ({ client }) => {
    const plan = await planRestore(client, backup, flags);
    for (const line of describePlan(plan)) say(line);
    for (const note of plan.notes) say(`note: ${note}`);
    if (plan.obstacles.length > 0) throw new Error(["nothing was changed, because", ...plan.obstacles].join("\n  "));
    if (flags.dryRun) return say("This was a dry run: nothing was changed.");
    const run = { client, clock, doing: progress.doing };
    const waiting = await carryOut(run, plan, flags.timeout).finally(progress.idle);
    if (plan.unknownVolumes?.length) process.exitCode = EXIT_INCOMPLETE;
    if (waiting.length === 0) return say(describeOutcome(plan));
    for (const line of waiting) warn(line);
    say("Everything is created, but these keep the policy Retain. Run the same command again once they are bound.");
    process.exitCode = EXIT.timedOut;
  });
}

async function carryOut(run: Run, plan: Plan, timeoutMs: number): Promise<string[]> {
  try {
    await restore(run, plan);
    return await restorePolicies(run, plan, timeoutMs);
  } catch (error) {
    throw new Error(`${messageOf(error)}\nThe restore is not finished. The same command goes on from here.`);
  }
}

export async function keygen({ to }: { to: string }): Promise<void> {
  const identity = await generateX25519Identity();
  const recipient = await identityToRecipient(identity);
  await writeFile(to, `# public key: ${recipient}\n${identity}\n`, { flag: "wx", mode: 0o600, flush: true });
  say(recipient);
}
