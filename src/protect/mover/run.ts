/** The jobs of a mover. Each can be run again after a kill at any point. */
import { createReadStream } from "node:fs";
import { open } from "node:fs/promises";
import { basename, dirname } from "node:path";
import { diagnosis } from "../../reasons/catalogue.ts";
import { messageOf } from "../../runtime/errors.ts";
import { output, run } from "../../runtime/subprocess.ts";
import { deviceBytes, writeSparse } from "./blocks.ts";
import { NO_ROOM, shortened } from "./errors.ts";
import { empty, markChangedSince } from "./files.ts";
import { Failure, JOB_VERSION, type Job, type Task, type Verdict } from "./job.ts";
import { Restic, type Surroundings } from "./restic.ts";
import { COMPLETE, entryOf, hostOf, IMAGE, type Snapshot, snapshotsSchema, tagsOf, tagValue } from "./tags.ts";

type Of<Name> = Extract<Task, { do: Name }>;
type Result = Omit<Verdict, "version">;

/** Far longer than Linux keeps data unwritten, or than nodes' clocks differ. */
const UNSETTLED_MS = 60 * 60_000;
const REPORT_MS = 2_000;

/** Rejects if the job is worth running again. */
export async function runJob(job: Job, around: Surroundings): Promise<Verdict> {
  try {
    if (job.version !== JOB_VERSION) fail(`this image does not know jobs of version ${job.version}`);
    return { version: JOB_VERSION, ...(await carryOut(job, around)) };
  } catch (error) {
    around.signal.throwIfAborted();
    const message = messageOf(error);
    if ((job.do === "restore" || job.do === "copy") && NO_ROOM.test(message)) {
      const detail = shortened(message.replace("The target is full: ", ""));
      return { version: JOB_VERSION, failure: diagnosis("RestoreTooLarge", { detail }) };
    }
    if (error instanceof Failure) return { version: JOB_VERSION, failure: error.diagnosis };
    throw error;
  }
}

function fail(detail: string): never {
  throw new Failure(diagnosis("MoverFailed", { detail: shortened(detail) }));
}

function carryOut(job: Job, around: Surroundings): Promise<Result> {
  if (job.do === "copy") return copy(job, around);
  const restic = new Restic(job.repository ?? fail("the job names no repository"), around);
  if (job.do === "list") return list(job, restic, around);
  if (job.do === "backup") return backUp(job, restic, around);
  return job.do === "restore" ? restore(job, restic, around) : forget(job, restic);
}

async function snapshotsIn(restic: Restic): Promise<{ snapshots: Snapshot[]; damaged: number }> {
  const { last, complaints } = await restic.run(["snapshots", "--no-lock"]);
  const damaged = complaints.filter((line) => line.startsWith("Ignoring ")).length;
  return { snapshots: snapshotsSchema.parse(JSON.parse(last) ?? []), damaged };
}

async function list({ create }: Of<"list">, restic: Restic, { print }: Surroundings): Promise<Result> {
  try {
    const { snapshots, damaged } = await snapshotsIn(restic);
    const entries = snapshots.flatMap((snapshot) => entryOf(snapshot) ?? []);
    for (const entry of entries) print(entry);
    return { listed: { count: entries.length, damaged, created: false } };
  } catch (error) {
    if (!create || !(error instanceof Failure) || error.diagnosis.reason !== "NoRepository") throw error;
    await restic.run(["init"]);
    return { listed: { count: 0, damaged: 0, created: true } };
  }
}

async function backUp({ from, identity }: Of<"backup">, restic: Restic, { path }: Surroundings): Promise<Result> {
  const finished = (snapshots: Snapshot[]): Result | undefined => {
    const entry = snapshots.map(entryOf).find((one) => one?.id === identity.id);
    if (!entry) return undefined;
    const { record: _, ...backup } = entry;
    return { backup };
  };
  const { snapshots } = await snapshotsIn(restic);
  const already = finished(snapshots);
  if (already) return already;

  const time = new Date(identity.time);
  const args = [
    "backup",
    `--host=${hostOf(identity)}`,
    `--time=${time.toISOString().slice(0, 19).replace("T", " ")}`,
    ...tagsOf(identity).map((tag) => `--tag=${tag}`),
  ];
  let summary: { snapshot_id: string; total_bytes_processed: number };
  if (from.block) {
    const bytes = await deviceBytes(from.path, { PATH: path });
    restic.totalBytes = bytes;
    const device = await open(from.path);
    const reading = restic.run([...args, "--stdin", `--stdin-filename=${IMAGE}`], { input: device.fd });
    summary = JSON.parse((await reading.finally(() => device.close())).last);
    if (summary.total_bytes_processed !== bytes) {
      const detail = `the device gave ${summary.total_bytes_processed} of ${bytes} bytes`;
      throw new Failure(diagnosis("SourceUnreadable", { detail }));
    }
  } else {
    const [parent] = snapshots
      .filter((one) => one.hostname === hostOf(identity) && entryOf(one) && new Date(one.time) <= time)
      .sort((a, b) => Date.parse(b.time) - Date.parse(a.time));
    const mayTrust = parent && markChangedSince(from.path, Date.parse(parent.time) - UNSETTLED_MS);
    const base = mayTrust ? `--parent=${parent.id}` : "--force";
    // With the folder itself in the backup, its owner and mode are too.
    summary = JSON.parse((await restic.run([...args, base, basename(from.path)], { cwd: dirname(from.path) })).last);
  }
  await restic.run(["tag", `--add=${COMPLETE}`, summary.snapshot_id]);
  return finished((await snapshotsIn(restic)).snapshots) ?? fail("the repository does not list the new backup");
}

/** Takes no lock, so that keys which may only read will do. The controller keeps its own pruning away. */
async function restore({ snapshot, to, verify }: Of<"restore">, restic: Restic, around: Surroundings): Promise<Result> {
  const env = { PATH: around.path };
  if (to.block) {
    restic.totalBytes = await deviceBytes(to.path, env);
    const consume = (data: AsyncIterable<Buffer>): Promise<void> => fill(data, to.path, restic.totalBytes, around);
    await restic.run(["dump", "--no-lock", snapshot, `/${IMAGE}`], { consume });
    return {};
  }
  await empty(to.path, env);
  // The label of a file is given by the node that mounts it.
  const flags = ["--no-lock", "--sparse", "--exclude-xattr=security.selinux", ...(verify ? ["--verify"] : [])];
  await restic.run(["restore", ...flags, `--target=${dirname(to.path)}`, snapshot]);
  await output("sync", ["--file-system", to.path], { env });
  return {};
}

async function copy({ from, to }: Of<"copy">, around: Surroundings): Promise<Result> {
  const { path, signal } = around;
  const env = { PATH: path };
  if (from.block) {
    const [has, room] = [await deviceBytes(from.path, env), await deviceBytes(to.path, env)];
    if (has > room)
      throw new Failure(diagnosis("RestoreTooLarge", { detail: `the snapshot has ${has} bytes, the volume ${room}` }));
    await fill(createReadStream(from.path, { highWaterMark: 2 ** 20, signal }), to.path, has, around);
    return {};
  }
  await empty(to.path, env);
  // Only when xattr is named is a failure to copy one an error.
  const flags = ["--archive", "--preserve=xattr", "--sparse=always", "--no-target-directory"];
  const { code, stderr } = await run("cp", [...flags, from.path, to.path], { env, signal });
  if (code === null) throw new Error("cp was killed");
  if (code !== 0) fail(stderr.trim());
  await output("sync", ["--file-system", to.path], { env });
  return {};
}

async function fill(
  data: AsyncIterable<Buffer>,
  path: string,
  totalBytes: number,
  around: Surroundings,
): Promise<void> {
  const { clock, print } = around;
  let reportedAt = clock.now();
  await writeSparse(data, path, (doneBytes) => {
    if (clock.now() - reportedAt < REPORT_MS) return;
    reportedAt = clock.now();
    print({ doneBytes, totalBytes });
  });
}

/** What a failed backup has left goes too, once its claim has a later one that is complete. */
async function forget({ ids }: Of<"forget">, restic: Restic): Promise<Result> {
  const { snapshots } = await snapshotsIn(restic);
  const isAsked = (one: Snapshot): boolean => ids.includes(tagValue(one, "id") ?? "");
  const kept = snapshots.filter((one) => entryOf(one) && !isAsked(one));
  const isLeftOver = (one: Snapshot): boolean =>
    tagValue(one, "id") !== undefined &&
    !one.tags?.includes(COMPLETE) &&
    kept.some(({ hostname, time }) => hostname === one.hostname && Date.parse(time) >= Date.parse(one.time));
  const doomed = snapshots.filter((one) => isAsked(one) || isLeftOver(one)).map(({ id }) => id);
  // Nothing is left to forget after a kill between the two steps.
  await restic.run(doomed.length > 0 ? ["forget", "--prune", ...doomed] : ["prune"]);
  return {};
}
