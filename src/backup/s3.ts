import { createHash } from "node:crypto";
import { once } from "node:events";
import { request as http, type IncomingMessage } from "node:http";
import { request as https } from "node:https";
import { AwsV4Signer } from "aws4fetch";
import { XMLParser } from "fast-xml-parser";
import * as z from "zod";
import { backoffMs, type Clock, sleep } from "../runtime/clock.ts";
import { messageOf } from "../runtime/errors.ts";
import { readLimited } from "./directory.ts";
import { checkFileSize, sha256 } from "./format.ts";
import { EXISTS, type Store } from "./store.ts";

export type S3Options = {
  bucket: string;
  /** Empty, or ends with a slash. */
  prefix: string;
  /** Amazon's unless given. */
  endpoint?: URL | undefined;
  region: string;
  /** The only ones that are used: none are ever looked for on the network. */
  credentials: { accessKeyId: string; secretAccessKey: string; sessionToken?: string | undefined };
  ca?: string | undefined;
  clock: Clock;
  signal?: AbortSignal | undefined;
};

type Answer = { status: number; body: Buffer };

const ATTEMPTS = 3;
const SILENCE_MS = 60_000;

const xml = new XMLParser({
  parseTagValue: false,
  trimValues: false,
  // Servers written in Go give quotes as `&#34;`, and the parser counts such numbers among HTML's entities.
  htmlEntities: true,
  isArray: (tag) => tag === "Contents",
});
const listing = z.object({
  ListBucketResult: z.object({
    Contents: z.array(z.object({ Key: z.string() })).default([]),
    NextContinuationToken: z.string().optional(),
  }),
});
const refusal = z.object({ Error: z.object({ Code: z.string(), Message: z.string().default("") }) });

/** Undefined unless the whole text is XML: left to itself, the parser takes half a listing for a short one. */
function readXml(body: Buffer): unknown {
  try {
    return xml.parse(body.toString(), true);
  } catch {
    return undefined;
  }
}

/** Other servers rarely have a host name for each bucket, and Amazon's certificate does not cover a name with dots. */
export function bucketUrl({ bucket, endpoint, region }: Pick<S3Options, "bucket" | "endpoint" | "region">): string {
  if (endpoint) return `${endpoint.origin}${endpoint.pathname.replace(/\/$/, "")}/${bucket}`;
  const host = `s3.${region}.amazonaws.com${region.startsWith("cn-") ? ".cn" : ""}`;
  return bucket.includes(".") ? `https://${host}/${bucket}` : `https://${bucket}.${host}`;
}

export function s3Store(options: S3Options): Store {
  const { bucket, prefix, region, credentials, ca, clock, signal } = options;
  const base = bucketUrl(options);
  const urlOf = (name: string): string => `${base}/${(prefix + name).split("/").map(encodeURIComponent).join("/")}`;

  async function exchange(method: string, url: string, body = Buffer.alloc(0) as Buffer): Promise<IncomingMessage> {
    // With these the server refuses a body that is cut short or changed. Buckets with object lock demand the second.
    const digests = {
      "x-amz-content-sha256": sha256(body),
      ...(method === "PUT" && { "content-md5": createHash("md5").update(body).digest("base64") }),
    };
    const signed = await new AwsV4Signer({
      method,
      url,
      headers: digests,
      service: "s3",
      region,
      ...credentials,
    }).sign();
    const send = url.startsWith("https:") ? https : http;
    const request = send(url, { method, headers: Object.fromEntries(signed.headers), ca, signal, timeout: SILENCE_MS });
    request.on("timeout", () => request.destroy(new Error(`no answer for ${SILENCE_MS / 1000} s`)));
    // A server that refuses early breaks the upload off after its answer has come.
    request.on("error", () => {});
    const [response] = await once(request.end(body), "response");
    return response;
  }

  /** Redirects are not followed, so a signed request reaches no host but the one that the user named. */
  async function call(method: string, url: string, body?: Buffer): Promise<Answer> {
    for (let attempt = 1; ; attempt++) {
      try {
        const response = await exchange(method, url, body);
        try {
          if (method === "GET") checkFileSize(Number(response.headers["content-length"] ?? 0));
          const answer = { status: response.statusCode ?? 0, body: await readLimited(response) };
          if ((answer.status < 500 && answer.status !== 429) || attempt === ATTEMPTS) return answer;
        } finally {
          response.destroy();
        }
      } catch (error) {
        signal?.throwIfAborted();
        if (attempt === ATTEMPTS) throw new Error(`${new URL(base).origin}: ${messageOf(error)}`);
      }
      await sleep(clock, backoffMs(attempt, 500, 5000), signal);
    }
  }

  async function succeed(method: string, url: string, content?: Buffer): Promise<Buffer> {
    const { status, body } = await call(method, url, content);
    if (status < 300) return body;
    const { Code, Message } = refusal.safeParse(readXml(body)).data?.Error ?? {};
    const remedy = status === 404 ? "the bucket and the name" : "the keys, their rights, --s3-region and --s3-endpoint";
    throw new Error(
      `S3 answered ${status}${Code ? ` ${Code}: ${Message}` : ""}${status < 500 ? `; check ${remedy}` : ""}`,
    );
  }

  return {
    locate: (name) => `s3://${bucket}/${prefix}${name}`,
    async names() {
      const names: string[] = [];
      let next: string | undefined;
      do {
        const more = next ? `&continuation-token=${encodeURIComponent(next)}` : "";
        const body = await succeed(
          "GET",
          `${base}/?list-type=2&delimiter=%2F&prefix=${encodeURIComponent(prefix)}${more}`,
        );
        const page = listing.safeParse(readXml(body)).data?.ListBucketResult;
        if (!page) throw new Error("the answer is not an S3 listing; check --s3-endpoint");
        names.push(...page.Contents.map(({ Key }) => Key.slice(prefix.length)));
        if (next && next === page.NextContinuationToken)
          throw new Error("S3 gives the same page again and again; check --s3-endpoint");
        next = page.NextContinuationToken;
      } while (next);
      return names;
    },
    read: (name) => succeed("GET", urlOf(name)),
    // One request, not a multipart upload: if it breaks off, nothing is left to list or to pay for.
    async write(name, content) {
      if ((await call("HEAD", urlOf(name))).status === 200) throw new Error(EXISTS);
      await succeed("PUT", urlOf(name), content);
    },
    remove: async (name) => void (await succeed("DELETE", urlOf(name))),
  };
}
