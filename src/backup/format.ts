// The file that docs/internals/backup-format.md describes. Every later Zea has to read what this writes.
import { createHash } from "node:crypto";
import { gunzipSync, gzipSync } from "node:zlib";
import type { Decrypter, Encrypter } from "age-encryption";
import * as z from "zod";
import type { KubeObject } from "../kube/model/object.ts";
import { messageOf } from "../runtime/errors.ts";
import { isRow, isTable, labelOf, resourceFor } from "./kinds.ts";

const FORMAT_VERSION = 1;
export const EXTENSION = ".zeabackup";
const MiB = 2 ** 20;
export const LIMITS = { file: 256 * MiB, unpacked: 512 * MiB, line: 8 * MiB, objects: 1_000_000 };

/** Several times the 32 KiB that gzip looks back. */
const MEMBER_LENGTH = 2 ** 18;

const count = z.int().nonnegative();
const headerSchema = z.object({
  id: z.uuid(),
  createdAt: z.iso.datetime(),
  zeaVersion: z.string(),
  cluster: z.guid(),
  namespace: z.string(),
  linstor: z.object({ id: z.string().optional(), version: z.string().optional() }),
  counts: z.object({ databaseRows: count, linstorVolumes: count, localVolumes: count, persistentVolumes: count }),
  secretsLeftOut: z.array(z.string()),
  warnings: z.array(z.string()),
  incomplete: z.array(z.object({ reason: z.string(), message: z.string() })).optional(),
  encrypted: z.boolean(),
  objects: count,
  unpackedBytes: count,
});
const objectSchema = z.object({
  apiVersion: z.string(),
  kind: z.string(),
  metadata: z.object({ name: z.string(), namespace: z.string().optional() }),
});

export type Header = z.infer<typeof headerSchema>;
export type Description = Omit<Header, "encrypted" | "objects" | "unpackedBytes">;
export type Backup = { header: Header; objects: KubeObject[] };

/** Something that the volumes need and the backup lacks. A later Zea may write other reasons than those in `GAP`. */
export type Gap = NonNullable<Header["incomplete"]>[number];
export const GAP = { database: "NoDatabase", passphrase: "NoPassphrase", everything: "Empty" } as const;

/** Zea 0.1.0 wrote no `incomplete`, and its files have only this in `warnings`. */
const OLD_NO_DATABASE = "LINSTOR'S DATABASE IS NOT IN THIS BACKUP";

export function gapsOf({ incomplete, warnings, objects }: Header): Gap[] {
  if (incomplete) return incomplete;
  if (objects === 0) return [{ reason: GAP.everything, message: "it holds nothing" }];
  const lacksDatabase = warnings.some((warning) => warning.startsWith(OLD_NO_DATABASE));
  return lacksDatabase ? [{ reason: GAP.database, message: "LINSTOR's database is not in it" }] : [];
}

/** The file is whole as far as anyone here can tell, but only a later Zea can read it. */
export class NewerFormat extends Error {}

export const sha256 = (...data: Uint8Array[]): string =>
  data.reduce((hash, part) => hash.update(part), createHash("sha256")).digest("hex");

export function checkFileSize(bytes: number): void {
  if (bytes > LIMITS.file) throw new Error(`it is larger than ${LIMITS.file / MiB} MiB, the limit for a backup`);
}

function checkContentSize({ objects, unpackedBytes }: Header): void {
  if (objects > LIMITS.objects) throw new Error(`it holds more than ${LIMITS.objects} objects, the limit for a backup`);
  if (unpackedBytes > LIMITS.unpacked)
    throw new Error(`it unpacks to more than ${LIMITS.unpacked / MiB} MiB, the limit for a backup`);
}

export function fileNameOf({ createdAt, cluster, id }: Description): string {
  return `zea-${createdAt.replace(/[-:]|\.\d+/g, "")}-${cluster.slice(0, 8)}-${id.slice(0, 8)}${EXTENSION}`;
}

/** Objects that are compressed as they come. LINSTOR's database has dozens of rows for each volume. */
export class PackedObjects {
  count = 0;
  unpackedBytes = 0;
  readonly #members: Buffer[] = [];
  #lines = "";

  add(object: KubeObject): void {
    const line = `${JSON.stringify(object)}\n`;
    this.count++;
    this.unpackedBytes += Buffer.byteLength(line);
    this.#lines += line;
    if (this.#lines.length >= MEMBER_LENGTH) this.members();
  }

  /** Joined, they are one gzip file. */
  members(): Buffer[] {
    if (this.#lines || this.#members.length === 0) this.#members.push(gzipSync(this.#lines));
    this.#lines = "";
    return this.#members;
  }
}

export async function pack(
  about: Description,
  content: readonly (KubeObject | PackedObjects)[],
  key?: Encrypter,
): Promise<Buffer> {
  const own = new PackedObjects();
  const parts = [own];
  for (const one of content) {
    if (one instanceof PackedObjects) parts.push(one);
    else own.add(one);
  }
  const sum = (field: "count" | "unpackedBytes"): number => parts.reduce((total, part) => total + part[field], 0);
  const header = { ...about, encrypted: key !== undefined, objects: sum("count"), unpackedBytes: sum("unpackedBytes") };
  checkContentSize(header);
  const packed = Buffer.concat(parts.flatMap((part) => part.members()));
  const [head, payload] = [Buffer.from(`${JSON.stringify(header)}\n`), key ? await key.encrypt(packed) : packed];
  const file = Buffer.concat([Buffer.from(`zea-backup ${FORMAT_VERSION} ${sha256(head, payload)}\n`), head, payload]);
  checkFileSize(file.length);
  return file;
}

/** Checks every byte against the checksum, which needs no key. */
export function inspect(file: Buffer): { header: Header; payload: Buffer } {
  const start = file.toString("latin1", 0, 100);
  const version = /^zea-backup (\d+)\s/.exec(start)?.[1];
  if (version === undefined) throw new Error("it is not a backup made by `zea backup create`");
  if (Number(version) > FORMAT_VERSION)
    throw new NewerFormat(`it has format ${version}, and this Zea reads up to ${FORMAT_VERSION}; use a newer Zea`);
  const rest = file.subarray(file.indexOf("\n") + 1);
  if (!start.startsWith(`zea-backup ${FORMAT_VERSION} ${sha256(rest)}\n`))
    throw new Error("it does not match its checksum, so it was cut short or changed; use another backup or copy");
  const end = rest.indexOf("\n");
  const header = parseLine(rest.subarray(0, end), headerSchema, "its header");
  checkContentSize(header);
  return { header, payload: rest.subarray(end + 1) };
}

export async function unpack(file: Buffer, key?: Decrypter): Promise<Backup> {
  const { header, payload } = inspect(file);
  const lines = inflate(header.encrypted ? await decrypt(payload, key) : payload, header.unpackedBytes);
  const objects: KubeObject[] = [];
  let at = 0;
  while (at < lines.length && objects.length < header.objects) {
    const end = lines.indexOf("\n", at) + 1 || lines.length;
    const object = parseLine(lines.subarray(at, end), objectSchema, `its object ${objects.length + 1}`) as KubeObject;
    // A restore runs with an administrator's rights, and must not be a way to create anything else.
    if (!isRow(object) && !isTable(object) && !resourceFor(object))
      throw new Error(`it holds ${labelOf(object)}, which has no place in a backup`);
    objects.push(object);
    at = end;
  }
  if (at !== header.unpackedBytes || objects.length !== header.objects)
    throw new Error("its content is not what its header says");
  return { header, objects };
}

async function decrypt(payload: Buffer, key: Decrypter | undefined): Promise<Uint8Array> {
  if (!key) throw new Error("it is encrypted; give --identity-file or --passphrase-file");
  return key.decrypt(payload).catch((error: unknown) => {
    throw new Error(`the given key does not open it (${messageOf(error)})`);
  });
}

function inflate(packed: Uint8Array, bytes: number): Buffer {
  try {
    return gunzipSync(packed, { maxOutputLength: Math.max(bytes, 1) });
  } catch (error) {
    throw new Error(`it does not unpack to the size in its header (${messageOf(error)})`);
  }
}

/** Gives the line as it is, with the fields that `schema` does not know. No message quotes it, as it may be secret. */
function parseLine<T>(line: Buffer, schema: z.ZodType<T>, what: string): T {
  if (line.length > LIMITS.line) throw new Error(`${what} is larger than ${LIMITS.line / MiB} MiB`);
  let value: unknown;
  try {
    value = JSON.parse(line.toString());
  } catch {
    throw new Error(`${what} is not JSON`);
  }
  const [issue] = schema.safeParse(value).error?.issues ?? [];
  if (issue) throw new Error(`${what} is invalid at "${issue.path.join(".")}"`);
  return value as T;
}
