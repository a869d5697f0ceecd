import { X509Certificate } from "node:crypto";
import { once } from "node:events";
import { request } from "node:https";
import { connect, createServer } from "node:net";
import { text } from "node:stream/consumers";
import { connect as connectTls } from "node:tls";
import { Registry } from "prom-client";
import { afterAll, beforeAll, beforeEach, expect, onTestFinished, test } from "vitest";
import { crds } from "../../src/api/crds.ts";
import { operatorAccount } from "../../src/install/operator-account.ts";
import { tokenAccess } from "../../src/kube/access.ts";
import { KubeClient } from "../../src/kube/client.ts";
import { kinds } from "../../src/kube/resources.ts";
import { OVERLAP_MS } from "../../src/operator/admission/certificate.ts";
import { SETTLE_MS } from "../../src/operator/admission/reconciler.ts";
import { MAX_BODY_BYTES } from "../../src/operator/admission/server.ts";
import { LINGER_MS, startAdmission } from "../../src/operator/admission/start.ts";
import { MUTATING_CONFIGURATION, OPERATOR_ACCOUNT, WEBHOOK_CONFIGURATION } from "../../src/render/names.ts";
import { systemClock } from "../../src/runtime/clock.ts";
import { listen } from "../../src/sandbox/loopback.ts";
import { log } from "../kube/support.ts";
import { until, useControlPlane } from "../support/control-plane.ts";

const plane = useControlPlane();
const namespace = "storage";
const DAY_MS = 86_400_000;
const SECRET = { namespace, name: "zea-operator-webhook-tls" };
const CONFIGURATION = { name: WEBHOOK_CONFIGURATION };
const MUTATING = { name: MUTATING_CONFIGURATION };
let admin: KubeClient;
let operator;

beforeAll(async () => {
  admin = new KubeClient(tokenAccess(plane.url, plane.ca, plane.token));
  await plane.apply(
    { apiVersion: "v1", kind: "Namespace", metadata: { name: namespace } },
    ...operatorAccount(namespace),
    ...crds(),
  );
  await plane.kubectl("wait", "--for=condition=Established", "crd", "--all");
  operator = await plane.account(namespace, OPERATOR_ACCOUNT);
});
afterAll(() => admin?.close());
beforeEach(async () => {
  await admin.delete(kinds.Secret, SECRET);
  await admin.delete(kinds.ValidatingWebhookConfiguration, CONFIGURATION);
  await admin.delete(kinds.MutatingWebhookConfiguration, MUTATING);
});

const secret = () => admin.get(kinds.Secret, SECRET);
const configuration = () => admin.get(kinds.ValidatingWebhookConfiguration, CONFIGURATION);
const pathOf = ({ webhooks }) => new URL(webhooks[0].clientConfig.url).pathname;
const decode = (base64) => Buffer.from(base64, "base64").toString();
const bundle = async () => decode((await configuration()).webhooks[0].clientConfig.caBundle);
const authorities = async () => (await bundle()).match(/BEGIN/g).length;
const storedSerial = async () => new X509Certificate(decode((await secret()).data["tls.crt"])).serialNumber;

const storageClass = (parameters, provisioner = "linstor.csi.linbit.com") => ({
  apiVersion: "storage.k8s.io/v1",
  kind: "StorageClass",
  metadata: { name: "class" },
  provisioner,
  parameters,
});
const piraeus = (kind, spec) => ({ apiVersion: "piraeus.io/v1", kind, metadata: { name: "example" }, spec });
const INVALID = storageClass({ placementCount: "many" });
const statusOf = (object) =>
  admin.create(object, { dryRun: true }).then(
    () => 201,
    (error) => error.status,
  );
const refusing = () => until(async () => (await statusOf(INVALID)) === 422);

/** Runs in real time, but can also leap ahead. */
function leapingClock(offsetMs = 0) {
  let offset = offsetMs;
  const timers = new Set<{ at: number; fire(): void }>();
  const now = () => performance.now() + offset;
  return {
    now,
    date: () => new Date(Date.now() + offset),
    after(ms, action) {
      const timer = { at: now() + ms, fire: () => cancel() && action() };
      const stop = systemClock.after(ms, timer.fire);
      const cancel = () => {
        stop();
        return timers.delete(timer);
      };
      timers.add(timer);
      return cancel;
    },
    /** How many timers are due in about `ms`. */
    waitingFor: (ms) => [...timers].filter(({ at }) => at - now() > ms * 0.6 && at - now() <= ms).length,
    leap(ms) {
      offset += ms;
      for (const timer of [...timers]) if (timer.at <= now()) timer.fire();
    },
  };
}

/** Stands in for a Service: hands connections to the ready replicas in turn. They run with the operator's own RBAC. */
async function deployment(clock = leapingClock()) {
  const ready = [];
  let turn = 0;
  const balancer = createServer((near) => {
    if (ready.length === 0) return void near.destroy();
    const far = connect(ready[turn++ % ready.length].port, "127.0.0.1");
    near.pipe(far).pipe(near);
    near.on("error", () => {}).on("close", () => far.destroy());
    far.on("error", () => {}).on("close", () => near.destroy());
  });
  const url = `https://127.0.0.1:${await listen(balancer)}`;
  onTestFinished(() => void balancer.close());

  async function launch(overrides = {}) {
    const { token = operator.token } = overrides;
    const client = new KubeClient(tokenAccess(plane.url, plane.ca, token));
    const stopping = new AbortController();
    const registry = new Registry();
    const bindAddress = { host: "127.0.0.1", port: 0 };
    const names = { namespace, serviceName: "zea-webhook", failoverPolicy: true };
    const admission = await startAdmission({
      client,
      bindAddress,
      url,
      ...names,
      log,
      registry,
      clock,
      signal: stopping.signal,
      ...overrides,
    });
    const replica = {
      ...admission,
      registry,
      async stop() {
        if (ready.includes(replica)) ready.splice(ready.indexOf(replica), 1);
        stopping.abort();
        await admission.done;
        client.close();
      },
    };
    onTestFinished(replica.stop);
    return replica;
  }
  async function start(overrides = {}) {
    const replica = await launch(overrides);
    await replica.ready;
    ready.push(replica);
    return replica;
  }
  return { launch, start, startTwo: () => Promise.all([start(), start()]) };
}

/** The serial number that a replica presents. Rejects unless `ca` vouches for it. */
async function presented({ port }, ca, servername?: string) {
  const socket = connectTls({ host: "127.0.0.1", port, ca, servername });
  await once(socket, "secureConnect");
  const { serialNumber } = socket.getPeerX509Certificate();
  socket.end();
  return serialNumber;
}

const allPresentStored = (replicas) =>
  until(async () => {
    const [ca, serial] = [await bundle(), await storedSerial()];
    return (await Promise.all(replicas.map((replica) => presented(replica, ca)))).every((each) => each === serial);
  });

/** The webhook fails open, so a failed call shows as an invalid object that was let through. */
async function withoutAFailedRequest(work) {
  await refusing();
  const statuses = new Set();
  let working = true;
  const traffic = (async () => {
    while (working) statuses.add(await statusOf(INVALID));
  })();
  await work().finally(() => (working = false));
  await traffic;
  expect([...statuses]).toEqual([422]);
}

test("invalid objects of every kind are refused with a cause for each problem, and valid ones pass", async () => {
  await (await deployment()).start();
  await refusing();
  const pools = piraeus("LinstorSatelliteConfiguration", {
    storagePools: [{ name: "one" }, { name: "two", filePool: { directory: "x" } }],
  });
  const refusal = await plane.tryKubectl(["create", "--dry-run=server", "--filename=-"], JSON.stringify(pools));
  expect(refusal.stderr).toMatch(
    /"example" is invalid: \n\* spec.storagePools.0.*\n\* spec.storagePools.1.filePool.directory: /,
  );

  const invalid = [
    piraeus("LinstorCluster", { nodeSelector: { "not a key": "x" } }),
    piraeus("LinstorSatellite", { clusterRef: { name: "c" }, patches: [{ patch: "just words" }] }),
    piraeus("LinstorNodeConnection", { selector: [{ matchLabels: [{ key: "k", op: "Same", values: ["v"] }] }] }),
  ];
  for (const object of invalid)
    await expect(admin.create(object, { dryRun: true })).rejects.toMatchObject({
      status: 422,
      message: expect.stringContaining("admission webhook"),
    });
  for (const object of [piraeus("LinstorCluster", undefined), storageClass({ placementCount: "2" })])
    expect(await statusOf(object)).toBe(201);
});

test("warnings reach kubectl", async () => {
  await (await deployment()).start();
  await refusing();
  const legacy = piraeus("LinstorSatelliteConfiguration", {
    patches: [{ patch: "[]", target: { kind: "Pod", name: "satellite" } }],
  });
  const { stdout, stderr } = await plane.tryKubectl(
    ["create", "--dry-run=server", "--filename=-"],
    JSON.stringify(legacy),
  );
  expect(stdout).toContain("created");
  expect(stderr).toMatch(/^Warning: spec.patches.0/);
});

test("other provisioners' StorageClasses never reach the webhook", async () => {
  const { registry } = await (await deployment()).start();
  await refusing();
  const counted = () => registry.getSingleMetricAsString("zea_admission_requests_total");
  const before = await counted();
  expect(before).toContain('{kind="StorageClass",result="refused"}');
  expect(await statusOf(storageClass({ placementCount: "many" }, "example.com/other"))).toBe(201);
  expect(await counted()).toBe(before);
});

test("a stopped Zea blocks nothing, and what was stored meanwhile stays editable but for its pools", async () => {
  const replicas = await deployment();
  const first = await replicas.start();
  await refusing();
  await first.stop();
  const spec = { nodeSelector: { "not a key": "x" }, storagePools: [{ name: "pool", lvmPool: {} }] };
  const stored = await admin.create(piraeus("LinstorSatelliteConfiguration", spec));

  await replicas.start();
  await refusing();
  const labelled = await admin.replace({ ...stored, metadata: { ...stored.metadata, labels: { a: "b" } } });
  const retyped = { ...labelled, spec: { ...spec, storagePools: [{ name: "pool", zfsPool: {} }] } };
  await expect(admin.replace(retyped)).rejects.toMatchObject({ status: 422 });
  await plane.kubectl("delete", "linstorsatelliteconfiguration", "example");
});

test("replicas that start together agree on one certificate, and a restart writes nothing", async () => {
  const replicas = await deployment();
  const first = await replicas.startTwo();
  await allPresentStored(first);
  expect(await authorities()).toBe(1);
  for (const replica of first) await replica.stop();

  const before = await plane.writesBy(operator.user);
  const second = await replicas.startTwo();
  await allPresentStored(second);
  await refusing();
  expect(second.flatMap((replica) => replica.problems())).toEqual([]);
  for (const replica of second) await replica.stop();
  expect((await plane.writesBy(operator.user)).length).toBe(before.length);
});

test("no request fails during a renewal, and the old authority is dropped afterwards", async () => {
  // The API server lives in the present, where both certificates have to be valid.
  const clock = leapingClock(-300 * DAY_MS);
  const replicas = await (await deployment(clock)).startTwo();
  const [oldBundle, oldSerial] = [await bundle(), await storedSerial()];
  await withoutAFailedRequest(async () => {
    await until(() => clock.waitingFor(3_600_000) === 2);
    clock.leap(300 * DAY_MS);
    await until(() => clock.waitingFor(SETTLE_MS) === 2);
    expect(await authorities()).toBe(2);
    expect(await storedSerial()).not.toBe(oldSerial);
    // An API server that has not yet seen the new bundle is still served.
    for (const replica of replicas) expect(await presented(replica, oldBundle)).toBe(oldSerial);

    clock.leap(SETTLE_MS);
    await allPresentStored(replicas);
    await until(() => clock.waitingFor(OVERLAP_MS) === 2);
    clock.leap(OVERLAP_MS);
    await until(async () => (await authorities()) === 1);
    await allPresentStored(replicas);
  });
});

test.each([
  ["deleted", () => admin.delete(kinds.Secret, SECRET)],
  ["given a broken key", () => admin.patch(kinds.Secret, SECRET, "merge", { stringData: { "tls.key": "junk" } })],
  ["given another authority", () => admin.patch(kinds.Secret, SECRET, "merge", { stringData: { "ca.crt": plane.ca } })],
])("a Secret that is %s is replaced, and no request fails", async (_, damage) => {
  const clock = leapingClock();
  const replicas = await (await deployment(clock)).startTwo();
  const oldSerial = await storedSerial();
  await withoutAFailedRequest(async () => {
    await damage();
    await until(() => clock.waitingFor(SETTLE_MS) === 2);
    clock.leap(SETTLE_MS);
    await allPresentStored(replicas);
  });
  expect(await storedSerial()).not.toBe(oldSerial);
  expect(await bundle()).not.toContain(plane.ca);
});

test("a certificate that expired while Zea was stopped is replaced before it is ready", async () => {
  await (await (await deployment(leapingClock(-400 * DAY_MS))).start()).stop();
  const replica = await (await deployment()).start();
  expect(await presented(replica, await bundle())).toBe(await storedSerial());
  expect(await authorities()).toBe(1);
});

test("an overwritten or deleted configuration is repaired, but its labels and selectors are left alone", async () => {
  await (await deployment()).startTwo();
  const { webhooks, metadata } = await configuration();
  expect(metadata.ownerReferences).toMatchObject([{ kind: "ClusterRole", name: OPERATOR_ACCOUNT }]);
  const objectSelector = { matchExpressions: [{ key: "unchecked", operator: "DoesNotExist" }] };
  await admin.patch(kinds.ValidatingWebhookConfiguration, CONFIGURATION, "json", [
    { op: "add", path: "/metadata/labels", value: { chart: "zea" } },
    { op: "add", path: "/webhooks/0/objectSelector", value: objectSelector },
    { op: "replace", path: "/webhooks/1/failurePolicy", value: "Fail" },
    { op: "replace", path: "/webhooks/4/clientConfig/caBundle", value: Buffer.from(plane.ca).toString("base64") },
  ]);
  await expect
    .poll(async () => (await configuration()).webhooks)
    .toEqual(webhooks.with(0, { ...webhooks[0], objectSelector }));
  expect((await configuration()).metadata.labels).toEqual({ chart: "zea" });

  await admin.delete(kinds.ValidatingWebhookConfiguration, CONFIGURATION);
  await expect.poll(async () => (await configuration())?.webhooks).toEqual(webhooks);
  await refusing();
});

test("without a URL the Service is named, in the configuration and in the certificate", async () => {
  const replicas = await deployment();
  await (await replicas.start()).stop();
  const replica = await replicas.start({ url: undefined });
  expect((await configuration()).webhooks[0].clientConfig).toEqual({
    service: {
      namespace,
      name: "zea-webhook",
      port: 443,
      path: expect.stringMatching(/^\/validate-piraeus-io-v1-linstorcluster\/[0-9a-f]{32}$/),
    },
    caBundle: (await secret()).data["ca.crt"],
  });
  expect(await presented(replica, await bundle(), "zea-webhook.storage.svc")).toBe(await storedSerial());
});

test("behind a Service, a stopping replica answers until its endpoint can have been withdrawn", async () => {
  const clock = leapingClock();
  const replica = await (await deployment(clock)).start({ url: undefined });
  const [ca, serial] = [await bundle(), await storedSerial()];
  let endLinger = () => {};
  const { after } = clock;
  const lingering = new Promise<void>((resolve) => {
    clock.after = (ms, action) => {
      if (ms !== LINGER_MS) return after(ms, action);
      endLinger = action;
      resolve();
      return () => true;
    };
  });
  const stopped = replica.stop();
  await lingering;
  expect(await presented(replica, ca, "zea-webhook.storage.svc")).toBe(serial);
  endLinger();
  await stopped;
});

test("replicas that want different addresses share a certificate and slow down", async () => {
  const clock = leapingClock();
  const [one, other] = [await deployment(clock), await deployment(clock)];
  const replicas = [await one.start(), await other.start({ url: undefined })];
  const serial = await storedSerial();
  await until(() => clock.waitingFor(1_000) > 0);
  expect(await storedSerial()).toBe(serial);
  await replicas[1].stop();
  await until(async () => (await configuration()).webhooks[0].clientConfig.url);
  await refusing();
});

test("without the rights, it is not ready and says why", async () => {
  await plane.kubectl("create", "serviceaccount", "nobody", "--namespace", namespace);
  const replica = await (await deployment()).launch({ token: (await plane.account(namespace, "nobody")).token });
  await expect.poll(() => replica.problems().join()).toMatch(/no valid, trusted certificate yet: .*forbidden/);
});

test.each(["http://127.0.0.1:1", "https://127.0.0.1:1/path", "127.0.0.1:1"])(
  "the URL %s is refused at the start",
  async (url) => {
    await expect(startAdmission({ url })).rejects.toThrow("https://HOST:PORT");
  },
);

/** Sends to a replica as any pod could. The default path is the one that the API server has been given. */
async function sender({ port }) {
  const [ca, usual] = [await bundle(), pathOf(await configuration())];
  return async (body, { method = "POST", path = usual } = {}) => {
    const [response] = await once(request({ host: "127.0.0.1", port, ca, method, path }).end(body), "response");
    return `${response.statusCode} ${await text(response)}`;
  };
}

const REVIEW = JSON.stringify({
  apiVersion: "admission.k8s.io/v1",
  request: { uid: "1", name: "zea-drain-guard-a", namespace },
});

test("a caller without the token gets nothing judged, and no webhook that has the token can show it in an error", async () => {
  const judged = [];
  const judgeEviction = async ({ name }) => judged.push(name) && { wait: "pvc-secret" };
  const send = await sender(await (await deployment()).start({ judgeEviction }));
  const mutating = await admin.get(kinds.MutatingWebhookConfiguration, MUTATING);
  const token = pathOf(mutating).split("/")[2];
  const webhooks = [...(await configuration()).webhooks, ...mutating.webhooks];
  const check = async ({ clientConfig, failurePolicy }) => {
    const [, path, own] = new URL(clientConfig.url).pathname.split("/");
    expect(own).toBe(failurePolicy === "Ignore" ? token : undefined);
    for (const guess of ["", "/", `/${"0".repeat(32)}`, `/${token.slice(1)}`].slice(0, own ? 4 : 1))
      expect(await send(REVIEW, { path: `/${path}${guess}` })).toMatch(own ? /^403/ : /^200.*"allowed":false/);
  };
  await Promise.all(webhooks.map(check));
  expect(judged).toEqual([]);
  expect(await send(REVIEW, { path: pathOf(mutating) })).toContain("pvc-secret");
});

test("deleting the Secret replaces the token, and the old one ends with its certificate", async () => {
  const clock = leapingClock();
  const replica = await (await deployment(clock)).start();
  const path = pathOf(await configuration());
  await admin.delete(kinds.Secret, SECRET);
  await until(() => clock.waitingFor(SETTLE_MS) === 1);
  const send = await sender(replica);
  expect([await send(REVIEW), await send(REVIEW, { path })].join()).toMatch(/^200.*,200/);
  clock.leap(SETTLE_MS);
  await allPresentStored([replica]);
  expect([await send(REVIEW), await send(REVIEW, { path })].join()).toMatch(/^200.*,403/);
});

test("the fail-over agent is told what it may change, unless its policy is off", async () => {
  await admin.apply({ apiVersion: "v1", kind: "Node", metadata: { name: "a" } }, { manager: "test" });
  const agent = [`--as=system:serviceaccount:${namespace}:ha-controller`, "--as-group=system:masters"];
  const label = async () =>
    (await plane.tryKubectl(["label", "node", "a", "b=c", "--dry-run=server", ...agent])).stderr;
  const replicas = await deployment();
  const first = await replicas.start();
  await expect.poll(label).toMatch(/Forbidden.*the fail-over agent may change only its own taints/);
  await first.stop();
  await replicas.start({ failoverPolicy: false });
  await expect.poll(label).toBe("");
});

test("an API server that drops match conditions gets no webhook, since that would refuse everybody", async () => {
  const client = new KubeClient(tokenAccess(plane.url, plane.ca, operator.token));
  onTestFinished(() => client.close());
  const apply = client.apply.bind(client);
  client.apply = (object, how) =>
    apply({ ...object, webhooks: object.webhooks.map(({ matchConditions: _, ...rest }) => rest) }, how);
  const replica = await (await deployment()).launch({ client });
  await expect.poll(() => replica.problems().join()).toContain("needs Kubernetes 1.30");
  expect([await configuration(), await admin.get(kinds.MutatingWebhookConfiguration, MUTATING)]).toEqual([
    undefined,
    undefined,
  ]);
});

test("requests that are no admission reviews get an error", async () => {
  const send = await sender(await (await deployment()).start());
  expect(await send("{}", { path: "/other" })).toMatch(/^404/);
  expect(await send(undefined, { method: "GET" })).toMatch(/^405/);
  expect(await send("{")).toMatch(/^400.*not JSON/);
  expect(await send("{}")).toMatch(/^400.*not an AdmissionReview/);
  expect(await send(" ".repeat(MAX_BODY_BYTES + 1))).toMatch(/^413/);
  const object = piraeus("LinstorCluster", {});
  expect(await send(JSON.stringify({ apiVersion: "admission.k8s.io/v1", request: { uid: "1", object } }))).toMatch(
    /^200.*"uid":"1","allowed":true/,
  );
});
