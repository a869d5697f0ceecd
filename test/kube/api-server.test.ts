import { describe, expect, test } from "vitest";
import { Applier, controllerUid, keepOwnFields } from "../../src/kube/applier.ts";
import { EventRecorder } from "../../src/kube/events.ts";
import { Informer } from "../../src/kube/informer.ts";
import { Election } from "../../src/kube/leader.ts";
import { kinds, namespaced } from "../../src/kube/resources.ts";
import { sleep, systemClock } from "../../src/runtime/clock.ts";
import { useControlPlane } from "../support/control-plane.ts";
import { clientOf, log, manualClock, startRelay, testSignal } from "./support.ts";

const plane = useControlPlane();
let namespaces = 0;

async function setUp() {
  const admin = clientOf(plane);
  const namespace = `test-${namespaces++}`;
  await admin.create({ apiVersion: "v1", kind: "Namespace", metadata: { name: namespace } });
  const put = (name, data = {}) =>
    admin.apply({ apiVersion: "v1", kind: "ConfigMap", metadata: { name, namespace }, data }, { manager: "test" });
  const remove = (name) => admin.delete(kinds.ConfigMap, { name, namespace });
  return { admin, namespace, put, remove };
}

async function follow(client, resource, options) {
  const informer = new Informer(client, resource, { log, ...options });
  const changes = [];
  informer.onChange((current, previous) =>
    changes.push(`${current ? "+" : "-"}${(current ?? previous).metadata.name}`),
  );
  void informer.run(testSignal());
  await informer.synced;
  return { informer, changes, names: () => informer.list().map(({ metadata }) => metadata.name) };
}

describe("an informer", () => {
  test("lists in pages", async () => {
    const { admin, namespace, put } = await setUp();
    await Promise.all(Array.from({ length: 510 }, (_, index) => put(`m${index}`)));
    expect((await follow(admin, kinds.ConfigMap, { namespace })).names()).toHaveLength(510);
  });

  test("resumes after the server closes a watch, without listing again", async () => {
    const { admin, namespace, put } = await setUp();
    const calls = [];
    const hasty = {
      pages: (...args) => calls.push("list") && admin.pages(...args),
      watch: (kind, scope, ...rest) =>
        calls.push("watch") && admin.watch(kind, { ...scope, timeoutSeconds: 1 }, ...rest),
    };
    const { changes } = await follow(hasty, kinds.ConfigMap, { namespace });
    await put("a");
    await expect.poll(() => calls.length).toBeGreaterThan(2);
    await put("b");
    await expect.poll(() => changes).toEqual(["+a", "+b"]);
    expect(calls.filter((call) => call === "list")).toHaveLength(1);
  });

  test.each(["reset", "silence"])("misses nothing over a connection's %s", async (fault) => {
    const { namespace, put, remove } = await setUp();
    const relay = await startRelay(plane.url);
    const { changes } = await follow(clientOf(plane, { pingMs: 500 }, relay.url), kinds.ConfigMap, { namespace });
    await put("a");
    await expect.poll(() => changes).toEqual(["+a"]);
    relay[fault]();
    await put("b");
    await remove("a");
    await expect.poll(() => changes).toEqual(["+a", "+b", "-a"]);
  });

  test("after an API server restart and a 410 Gone, reports just what changed meanwhile", async () => {
    const { admin, namespace, put, remove } = await setUp();
    await Promise.all([put("kept"), put("gone")]);
    const relay = await startRelay(plane.url);
    const client = clientOf(plane, {}, relay.url);
    const refusals = [];
    const spy = {
      pages: client.pages.bind(client),
      watch: (...args) => client.watch(...args).catch((error) => refusals.push(error.status) && Promise.reject(error)),
    };
    const { informer, changes } = await follow(spy, kinds.ConfigMap, { namespace });
    relay.refuse(true);
    await expect.poll(() => informer.problem).toContain("no answer");
    await Promise.all([remove("gone"), put("new")]);
    await plane.restartApiServer();
    await admin.list(kinds.ConfigMap, { namespace }).catch(() => {});
    relay.refuse(false);
    await expect.poll(() => changes.slice(2).sort()).toEqual(["+new", "-gone"]);
    expect(refusals).toContain(410);
    expect(informer.problem).toBeUndefined();
  });

  test("shows a write at once, but a late answer does not bring a deleted object back", async () => {
    const { admin, namespace, put, remove } = await setUp();
    const relay = await startRelay(plane.url);
    const behind = await follow(clientOf(plane, {}, relay.url), kinds.ConfigMap, { namespace });
    const current = await follow(admin, kinds.ConfigMap, { namespace });
    relay.refuse(true);
    const written = await put("a");
    behind.informer.note(written);
    expect(behind.names()).toEqual(["a"]);
    await remove("a");
    relay.refuse(false);
    for (const { informer, changes, names } of [behind, current]) {
      await expect.poll(() => changes).toEqual(["+a", "-a"]);
      informer.note(written);
      expect(names()).toEqual([]);
    }
  });

  test("takes a kind that is not installed as empty only if it is optional", async () => {
    const admin = clientOf(plane);
    const absent = namespaced("example.com/v1", "Widget");
    expect((await follow(admin, absent, { optional: true })).names()).toEqual([]);
    const required = new Informer(admin, absent, { log });
    void required.run(testSignal());
    await expect.poll(() => required.problem).toBe("its CRD is not installed");
    expect([await admin.serves(absent), await admin.serves(kinds.Pod)]).toEqual([false, true]);
  });

  test("does not block requests, however many watches are open", async () => {
    const { admin, namespace, put } = await setUp();
    const all = await Promise.all(Array.from({ length: 120 }, () => follow(admin, kinds.ConfigMap, { namespace })));
    await put("a");
    await expect.poll(() => all.filter(({ names }) => names().length === 1).length).toBe(120);
  });
});

describe("applying", () => {
  const manager = "zea-test";
  const main = {
    name: "main",
    image: "a",
    args: ["x"],
    env: [
      { name: "A", value: "" },
      { name: "B", valueFrom: { fieldRef: { fieldPath: "spec.nodeName" } } },
    ],
    ports: [{ containerPort: 53 }, { containerPort: 53, protocol: "UDP" }],
    resources: { limits: { cpu: "1000m" }, requests: {} },
    volumeMounts: [{ name: "tmp", mountPath: "/tmp", readOnly: false }],
  };
  const pod = {
    containers: [main, { name: "side", image: "b" }],
    volumes: [{ name: "tmp", emptyDir: {} }],
    initContainers: [],
  };

  async function applied() {
    const { admin, namespace } = await setUp();
    const ownerReferences = [{ apiVersion: "v1", kind: "Node", name: "n", uid: "owner", controller: true }];
    const labels = { app: "a" };
    const wanted = {
      apiVersion: "apps/v1",
      kind: "DaemonSet",
      metadata: { name: "d", namespace, labels, ownerReferences, finalizers: ["example.com/x"] },
      spec: { selector: { matchLabels: labels }, template: { metadata: { labels, annotations: {} }, spec: pod } },
    };
    // Each one starts with no memory, as after a restart.
    const applier = async () => {
      const options = { namespace, trim: keepOwnFields(manager), index: controllerUid };
      const { informer } = await follow(admin, kinds.DaemonSet, options);
      return new Applier({ client: admin, manager, caches: [informer], log, signal: testSignal() });
    };
    expect(await (await applier()).apply(wanted)).toBe(true);
    const edit = (...operations) => admin.patch(kinds.DaemonSet, { name: "d", namespace }, "json", operations);
    const read = () => admin.get(kinds.DaemonSet, { name: "d", namespace });
    return { wanted, applier, edit, read };
  }
  const spec = "/spec/template/spec";

  test.each([
    ["the server's defaults", { op: "test", path: `${spec}/containers/0/resources/limits/cpu`, value: "1" }],
    ["an added label", { op: "add", path: "/metadata/labels/team", value: "db" }],
    ["an added pod annotation", { op: "add", path: "/spec/template/metadata/annotations", value: { a: "b" } }],
    ["an added variable", { op: "add", path: `${spec}/containers/0/env/1`, value: { name: "C", value: "c" } }],
    ["an added container", { op: "add", path: `${spec}/containers/0`, value: { name: "mesh", image: "m" } }],
  ])("writes nothing because of %s", async (_, operation) => {
    const { wanted, applier, edit } = await applied();
    await edit(operation);
    expect(await (await applier()).apply(wanted)).toBe(false);
  });

  test.each([
    ["a changed image", { op: "replace", path: `${spec}/containers/0/image`, value: "other" }],
    ["an added argument", { op: "add", path: `${spec}/containers/0/args/-`, value: "y" }],
    ["a value where none was", { op: "add", path: `${spec}/containers/0/env/0/value`, value: "set" }],
    ["a removed container", { op: "remove", path: `${spec}/containers/1` }],
    ["a removed port", { op: "remove", path: `${spec}/containers/0/ports/0` }],
    ["a changed order", { op: "move", from: `${spec}/containers/1`, path: `${spec}/containers/0` }],
    ["a removed label", { op: "remove", path: "/metadata/labels/app" }],
    ["a removed finalizer", { op: "remove", path: "/metadata/finalizers" }],
    ["a removed owner", { op: "remove", path: "/metadata/ownerReferences" }],
    ["wiped ownership", { op: "replace", path: "/metadata/managedFields", value: [{}] }],
  ])("undoes %s, once", async (_, operation) => {
    const { wanted, applier, edit, read } = await applied();
    const essence = ({ spec, metadata: { labels, finalizers, ownerReferences } }) => [
      spec,
      labels,
      finalizers,
      ownerReferences,
    ];
    const before = await read();
    await edit(operation);
    expect(await (await applier()).apply(wanted)).toBe(true);
    expect(essence(await read())).toEqual(essence(before));
    expect(await (await applier()).apply(wanted)).toBe(false);
  });

  test("fails on an unknown field, and does not drop it", async () => {
    const { admin, namespace } = await setUp();
    const object = { apiVersion: "v1", kind: "ConfigMap", metadata: { name: "typo", namespace }, dtaa: {} };
    await expect(admin.apply(object, { manager })).rejects.toThrow(/dtaa: field not declared/);
  });

  test("removes a field that is no longer wanted, and finds surplus objects by owner", async () => {
    const { wanted, applier, read } = await applied();
    const less = structuredClone(wanted);
    less.spec.template.spec.containers[0].args = undefined;
    const restarted = await applier();
    await restarted.apply(less);
    expect((await read()).spec.template.spec.containers[0].args).toBeUndefined();
    expect(restarted.surplus("owner", [{ kind: "DaemonSet", name: "d" }])).toEqual([]);
    expect(restarted.surplus("someone else", [])).toEqual([]);
    await restarted.delete(restarted.surplus("owner", [])[0]);
    expect((await read()).metadata.deletionTimestamp).toBeDefined();
  });
});

describe("leader election", () => {
  const timing = { durationMs: 4_000, deadlineMs: 3_000, renewMs: 100, retryMs: 100 };

  function campaign(client, namespace, identity, options = {}) {
    const stop = new AbortController();
    testSignal().addEventListener("abort", () => stop.abort());
    const terms = [];
    const lead = (term) => terms.push(term) && sleep(systemClock, 1e9, term.signal);
    const done = new Election({ client, name: "l", namespace, identity, log, timing, ...options }).run(
      lead,
      stop.signal,
    );
    return { terms, stop: () => stop.abort() ?? done };
  }

  test("a leader that is cut off has stopped before another starts, and can lead again", async () => {
    const { admin, namespace } = await setUp();
    const relay = await startRelay(plane.url);
    const a = campaign(clientOf(plane, {}, relay.url), namespace, "a");
    await expect.poll(() => a.terms.length).toBe(1);
    const b = campaign(admin, namespace, "b");
    relay.refuse(true);
    await expect.poll(() => b.terms.length, { interval: 5 }).toBeGreaterThan(0);
    expect(() => a.terms[0].assertLeading()).toThrow("no longer the leader");
    relay.refuse(false);
    await b.stop();
    await expect.poll(() => a.terms.length).toBeGreaterThan(1);
  });

  test("a leader that stops hands over without a wait for expiry", async () => {
    const { admin, namespace } = await setUp();
    const options = { timing: { durationMs: 3_600_000, deadlineMs: 600_000, renewMs: 50, retryMs: 50 } };
    const a = campaign(admin, namespace, "a", options);
    await expect.poll(() => a.terms.length).toBe(1);
    const b = campaign(admin, namespace, "b", options);
    await a.stop();
    await expect.poll(() => b.terms.length).toBe(1);
    const { spec } = await admin.get(kinds.Lease, { name: "l", namespace });
    expect(spec).toMatchObject({ holderIdentity: "b", leaseTransitions: 1 });
  });

  test("a frozen leader writes nothing on waking, before any timer has fired", async () => {
    const { admin, namespace } = await setUp();
    const clock = manualClock();
    const a = campaign(admin, namespace, "a", { clock, timing: { ...timing, deadlineMs: 600_000 } });
    await expect.poll(() => a.terms.length).toBe(1);
    const guarded = admin.guarded(a.terms[0].assertLeading);
    const write = (name) => guarded.create({ apiVersion: "v1", kind: "ConfigMap", metadata: { name, namespace } });
    await write("before");
    clock.jump(600_000);
    await expect(write("after")).rejects.toThrow("no longer the leader");
    expect((await guarded.list(kinds.ConfigMap, { namespace })).map(({ metadata }) => metadata.name)).toEqual([
      "before",
    ]);
  });
});

test("an event on a cluster-scoped object is accepted, cut to size, and not repeated", async () => {
  const admin = clientOf(plane);
  const node = await admin.create({ apiVersion: "v1", kind: "Node", metadata: { name: "eventful" } });
  const sent = [];
  const client = { create: (event) => sent[sent.push(admin.create(event)) - 1] };
  const recorder = new EventRecorder({ client, controller: "example.com/test", instance: "i", log });
  for (const reason of ["One", "One", "Two"])
    recorder.record(node, { type: "Warning", reason, message: "é".repeat(900) });
  expect((await Promise.all(sent)).map(({ reason, note }) => [reason, note.length])).toEqual([
    ["One", 512],
    ["Two", 512],
  ]);
});
