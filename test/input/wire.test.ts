// What comes over a connection, cut up and damaged. The servers are stand-ins on loopback.
import { createServer } from "node:http";
import { createServer as createSecureServer } from "node:https";
import { buffer } from "node:stream/consumers";
import fc from "fast-check";
import { expect, onTestFinished, test } from "vitest";
import { WebSocketServer } from "ws";
import { s3Store } from "../../src/backup/s3.ts";
import { tokenAccess } from "../../src/kube/access.ts";
import { KubeClient } from "../../src/kube/client.ts";
import { kinds } from "../../src/kube/resources.ts";
import { portForward } from "../../src/kube/streams.ts";
import { systemClock } from "../../src/runtime/clock.ts";
import { issueAuthority, issueCertificate } from "../../src/runtime/x509.ts";
import { listen } from "../../src/sandbox/loopback.ts";
import { damagedText, expectSurvives, INHERITED, settings } from "./damage.ts";

const cuts = fc.array(fc.noBias(fc.nat()), { maxLength: 8 });
function cut(whole, seeds) {
  const ends = [...seeds.map((seed) => seed % (whole.length + 1)).sort((a, b) => a - b), whole.length];
  return ends.map((end, index) => whole.slice(ends[index - 1] ?? 0, end));
}

async function serve(server) {
  const port = await listen(server);
  onTestFinished(() => server.close().closeAllConnections());
  return port;
}

test("a watch gives the same events wherever its stream is cut, and none from an unfinished line", () => {
  const events = fc.array(fc.record({ type: fc.constant("ADDED"), object: fc.string({ unit: "grapheme" }) }));
  const property = fc.asyncProperty(events, cuts, async (sent, seeds) => {
    const stream = `${sent.map((event) => `${JSON.stringify(event)}\n`).join("")}{"type":"DEL`;
    const client = { send: async ({ onText }) => cut(stream, seeds).forEach((text) => void onText(text)) };
    const seen = [];
    const scope = { resourceVersion: "1", timeoutSeconds: 1 };
    await KubeClient.prototype.watch.call(client, kinds.Node, scope, (event) => seen.push(event));
    expect(seen).toEqual(sent);
  });
  return fc.assert(property, settings(100));
});

test("a forwarded port gives the same bytes wherever its frames are cut", async () => {
  const validity = { notBefore: new Date(0), notAfter: new Date("2099-01-01") };
  const authority = await issueAuthority({ commonName: "test", ...validity });
  const server = createSecureServer(
    await issueCertificate(authority, { commonName: "api", hosts: ["127.0.0.1"], ...validity }),
  );
  let frames = [];
  new WebSocketServer({ server }).on("connection", (socket) => {
    for (const frame of frames) socket.send(frame);
    socket.close();
  });
  const client = new KubeClient(tokenAccess(`https://127.0.0.1:${await serve(server)}`, authority.cert, "token"));
  onTestFinished(() => client.close());

  const property = fc.asyncProperty(fc.uint8Array(), cuts, async (data, seeds) => {
    const pieces = cut([80, 0, ...data], seeds).map((piece) => Buffer.of(0, ...piece));
    frames = [Buffer.of(), Buffer.of(1, 80), ...pieces, Buffer.of(1, 0)];
    expect([...(await buffer(await portForward(client, { name: "a", namespace: "b" }, 80)))]).toEqual([...data]);
  });
  await fc.assert(property, settings(15));
});

async function bucket() {
  let answer;
  const port = await serve(createServer((_, response) => response.writeHead(answer.status).end(answer.body)));
  const store = s3Store({
    bucket: "backups",
    prefix: "",
    endpoint: new URL(`http://127.0.0.1:${port}`),
    region: "here",
    credentials: { accessKeyId: "a", secretAccessKey: "b" },
    clock: systemClock,
  });
  return (body, status = 200) => {
    answer = { body, status };
    return store.names();
  };
}

const listing = (keys, more = "") =>
  `<?xml version="1.0"?><ListBucketResult><Name>backups</Name>${keys.map((key) => `<Contents><Key>${key}</Key></Contents>`).join("")}${more}</ListBucketResult>`;

test("the names in an S3 listing are read back, with named or numbered entities", async () => {
  const list = await bucket();
  const name = fc.string({ unit: fc.constantFrom(..."a1 &<>\"'é;", "&amp;", "&#34;", ...INHERITED), minLength: 1 });
  const named = { "&": "&amp;", "<": "&lt;", ">": "&gt;", '"': "&quot;", "'": "&apos;" };
  // Go's encoder, and so MinIO and SeaweedFS, writes quotes by number.
  const numbered = { ...named, '"': "&#34;", "'": "&#39;" };
  const property = fc.asyncProperty(fc.array(name), fc.constantFrom(named, numbered), async (names, entities) => {
    const keys = names.map((one) => one.replace(/[&<>"']/g, (character) => entities[character]));
    expect(await list(listing(keys))).toEqual(names);
  });
  await fc.assert(property, settings(30));
});

test("a damaged answer from S3 gives names or a clear error", async () => {
  const list = await bucket();
  const refusal = "<Error><Code>AccessDenied</Code><Message>No</Message></Error>";
  await expectSurvives(damagedText(listing(["a", "b"])), list, 60, /^the answer is not an S3 listing/);
  await expectSurvives(damagedText(refusal), (body) => list(body, 403), 60, /^S3 answered 403/);
});

test("an S3 listing that is cut short or never ends is refused", async () => {
  const list = await bucket();
  await expect(list(listing(["a", "b"]).replace(/<Contents><Key>b.*/, ""))).rejects.toThrow("not an S3 listing");
  await expect(list(listing(["a"], "<NextContinuationToken>a</NextContinuationToken>"))).rejects.toThrow("same page");
});
