import fc from "fast-check";
import { expect, test } from "vitest";
import { Redactor } from "../../src/diagnose/doctor/redact.ts";
import { poolSchema } from "../../src/linstor/model/objects.ts";

function clean(value) {
  const redactor = new Redactor();
  return JSON.stringify(redactor.finish(redactor.object(value)));
}

const operation = (path, value) => ({ patch: JSON.stringify([{ op: "add", path, value }]) });

const PLACES = [
  (s) => ({ kind: "Secret", data: { any: s } }),
  (s) => ({ env: [{ name: "DB", value: s }] }),
  (s) => ({ env: [{ name: "HTTPS_PROXY", value: `http://me:a@/${s}@proxy` }] }),
  (s) => ({ env: [{ name: "JAVA_OPTS", value: `-Xmx1g -Djavax.net.ssl.keyStorePassword=${s}` }] }),
  (s) => ({ args: ["--password", s] }),
  (s) => ({ args: [`--api-key=${s}`] }),
  (s) => ({ command: [`linstor encryption enter-passphrase --passphrase '${s} x'`] }),
  (s) => ({ annotations: { "kubectl.kubernetes.io/last-applied-configuration": s } }),
  (s) => ({ data: { "linstor.toml": `[db]\nuser = "u"\npassword = "a \\" ${s}"\n` } }),
  (s) => ({ data: { "linstor.toml": `[encrypt]\npassphrase = """\n${s}\n"""` } }),
  (s) => ({ data: { "linstor.toml": `connection_url = "jdbc:postgresql://db/x?password=${s}&ssl=true"` } }),
  (s) => ({ url: `https://${s}@linstor:3371` }),
  (s) => ({ properties: [{ name: "DrbdOptions/Net/shared-secret", value: s }] }),
  (s) => ({ props: { "SED/dev/sda": s, "Aux/db-password": s } }),
  (s) => ({ parameters: { "property.linstor.csi.linbit.com/DrbdOptions/Net/shared-secret": s } }),
  (s) => ({ patch: `# ${s}\nspec:\n  env:\n    - value: >\n        ${s}\n      name: X` }),
  (s) => ({ patch: `kind: Secret\nstringData: {a: "${s}"}` }),
  (s) => ({ patch: `a: [ ${s}` }),
  (s) => operation("/spec/containers/0/env/-", { name: "X", value: s }),
  (s) => operation("/spec/containers/0/env/2/value", s),
  (s) => operation("/spec/containers/0/args/-", s),
  (s) => operation("/data/linstor.toml", `password = '${s}'`),
  (s) => operation("/spec/patches/-", operation("/env", [{ name: "X", value: s }])),
  (s) => ({ log: `{"msg":"sent {\\"token\\":\\"${s}\\"}"}` }),
  (s) => ({ log: `password=a&${s}` }),
  (s) => ({ log: `password={noop}${s}` }),
  (s) => ({ log: `Authorization: Bearer 12345678${s}` }),
  (s) => ({ log: `net { shared-secret "${s}"; }` }),
  (s) => ({ log: `-----BEGIN EC PRIVATE KEY-----\n${s}` }),
];

test("a secret goes from every kind of place, even one too short to be looked for elsewhere", () => {
  const property = fc.property(fc.stringMatching(/^Zq[A-Za-z0-9+=_]{2,20}$/), (secret) => {
    for (const place of PLACES) expect(clean(place(secret))).not.toContain(secret);
  });
  fc.assert(property, { seed: 1, numRuns: 10 });
});

test("a secret that is known from one place goes from unmarked text, however it is encoded", () => {
  const secret = 'Zq "horse"/battery';
  const log = [secret, JSON.stringify(secret), encodeURIComponent(secret), btoa(secret)].join(" ");
  expect(JSON.parse(clean({ log, password: secret })).log).toBe('[removed] "[removed]" [removed] [removed]');
});

test("names of Secrets, and what a reader needs, stay", () => {
  const object = JSON.parse(`{
    "__proto__": { "linstorPassphraseSecret": "linstor-passphrase" },
    "volumes": [{ "secret": { "secretName": "linstor-api-tls" } }],
    "env": [{ "name": "LB_HOW", "value": "compile" }, { "name": "P", "valueFrom": { "secretKeyRef": { "name": "n", "key": "password" } } }],
    "parameters": { "csi.storage.k8s.io/snapshotter-secret-name": "bucket-access" },
    "url": "http://linstor:3370",
    "image": "example.com/zea@sha256:00"
  }`);
  expect(clean(object)).toBe(JSON.stringify(object));
});

test("the pool of an offline satellite, which has a return code of 64 bits, can be written as JSON", () => {
  const reports = [{ ret_code: -9223372036854774808n, message: "No active connection" }];
  const pool = poolSchema.parse({ storage_pool_name: "p", node_name: "a", provider_kind: "LVM", reports });
  expect(JSON.parse(clean(pool)).reports).toMatchObject([{ value: "-9223372036854774808", severity: "warning" }]);
});
