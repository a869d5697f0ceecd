// From flags and the AWS_* variables to a store.
import { statSync } from "node:fs";
import { basename, dirname } from "node:path";
import { quote } from "../../api/problem.ts";
import { directoryStore } from "../../backup/directory.ts";
import { EXTENSION } from "../../backup/format.ts";
import { s3Store } from "../../backup/s3.ts";
import type { Store } from "../../backup/store.ts";
import { systemClock } from "../../runtime/clock.ts";
import { readPem } from "../../runtime/credential-files.ts";
import type { Environment } from "../connection-flags.ts";

export type S3Flags = { s3Endpoint?: string; s3Region?: string; s3CaFile?: string };

/** `name` is set if the place is one backup, and not a folder of them. */
export type Place = { store: Store; name?: string | undefined };

export async function placeAt(text: string, flags: S3Flags, env: Environment): Promise<Place> {
  if (text.startsWith("s3://")) return inS3(text.slice("s3://".length), flags, env);
  // The text is not repeated, since a URL may hold a password.
  if (text === "" || text === "-" || /^[a-z][a-z0-9+.-]*:\/\//i.test(text))
    throw new Error("give a file, a directory or s3://BUCKET/PREFIX; a server's address goes into --s3-endpoint");
  const isFolder = text.endsWith("/") || statSync(text, { throwIfNoEntry: false })?.isDirectory();
  return isFolder ? { store: directoryStore(text) } : { store: directoryStore(dirname(text)), name: basename(text) };
}

async function inS3(path: string, flags: S3Flags, env: Environment): Promise<Place> {
  // A Secret made with `echo` or from a file ends in a line break.
  const setting = (...names: string[]): string | undefined => names.map((name) => env[name]?.trim()).find(Boolean);
  const [bucket = "", ...steps] = path.replace(/\/+$/, "").split("/");
  if (!/^[a-z0-9][a-z0-9.-]{1,61}[a-z0-9]$/.test(bucket))
    throw new Error("write s3://BUCKET/PREFIX, with 3 to 63 lower-case letters, digits, '.' and '-' for the bucket");
  if (steps.some((step) => /^\.{0,2}$/.test(step))) throw new Error('an S3 prefix cannot hold "//", "." or ".."');
  const name = steps.at(-1)?.endsWith(EXTENSION) ? steps.pop() : undefined;

  const [accessKeyId, secretAccessKey] = [setting("AWS_ACCESS_KEY_ID"), setting("AWS_SECRET_ACCESS_KEY")];
  if (!accessKeyId || !secretAccessKey)
    throw new Error("set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY; profiles and instance roles are not used");
  const region = flags.s3Region || setting("AWS_REGION", "AWS_DEFAULT_REGION") || "us-east-1";
  if (!/^[\w-]+$/.test(region)) throw new Error(`${quote(region)} is not a region; write one such as eu-central-1`);
  const endpoint = flags.s3Endpoint || setting("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL");
  if (endpoint && !(/^https?:\/\/[^@?#]+$/.test(endpoint) && URL.canParse(endpoint)))
    throw new Error("write the S3 endpoint as https://HOST or http://HOST:PORT, without keys or a query");
  const caFile = flags.s3CaFile || setting("AWS_CA_BUNDLE");
  const store = s3Store({
    bucket,
    prefix: steps.map((step) => `${step}/`).join(""),
    endpoint: endpoint ? new URL(endpoint) : undefined,
    region,
    credentials: { accessKeyId, secretAccessKey, sessionToken: setting("AWS_SESSION_TOKEN") },
    ca: caFile && (await readPem(caFile, "the S3 CA file")),
    clock: systemClock,
  });
  return { store, name };
}
