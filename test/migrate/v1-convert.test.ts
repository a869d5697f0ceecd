import { readdirSync } from "node:fs";
import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import fc from "fast-check";
import { parse } from "smol-toml";
import { describe, expect, onTestFinished, test } from "vitest";
import { describePool } from "../../src/api/pool.ts";
import { formatPath } from "../../src/api/problem.ts";
import { checkOutput, formatReport, readV1Files } from "../../src/cli/migrate/v1-report.ts";
import { matchesAffinity } from "../../src/kube/model/scheduling.ts";
import { convert } from "../../src/migrate/v1/convert.ts";
import { intersection, mayOverlap } from "../../src/migrate/v1/placement.ts";
import { renderAll } from "../../src/render/all.ts";
import { loadImages } from "../../src/render/images.ts";
import { zea } from "../support/programs.ts";
import { hasShared, sharedPath } from "../support/shared.ts";
import { controller, driver, everything, HOME, labelled, satellites, v1 } from "./v1-objects.ts";

const namespace = "zea";

function converted(objects, more = {}) {
  const result = convert(objects, { namespace, ...more });
  const about = (path) => result.notes.filter((note) => note.source && formatPath(note.path) === path);
  const errors = result.notes.filter(({ severity }) => severity === "error");
  return {
    ...result,
    about,
    errors: errors.map(({ path, message }) => `${formatPath(path)}: ${message}`),
    cluster: result.objects.at(-1).spec,
    configuration: result.objects[0].spec,
  };
}

/** What the operator makes of the converted objects, by name. */
function rendered(objects) {
  const result = converted(objects);
  expect(result.errors).toEqual([]);
  expect(checkOutput(result.objects, namespace)).toEqual([]);
  const nodes = [{ metadata: { name: "n", labels: { storage: "yes" } } }];
  const settings = { namespace, operatorVersion: "1", images: loadImages(undefined, {}) };
  const inputs = { clusters: result.objects.slice(-1), configurations: result.objects.slice(0, -1), nodes };
  const all = renderAll(inputs, settings).objects;
  const find = (name, ...kinds) => all.find((one) => one.metadata.name === name && kinds.includes(one.kind));
  return {
    ...result,
    workload: (name) => find(name, "Deployment", "DaemonSet"),
    pod: (name) => find(name, "Deployment", "DaemonSet").spec.template.spec,
    file: (name, key) => parse(find(name, "ConfigMap").data[key]),
  };
}

const named = (list, name) => list.find((item) => item.name === name);

describe("every field of the last release", () => {
  const { pod, file, workload, configuration, needs } = rendered(everything());

  test("the controller keeps its SQL database, HTTPS and pod settings, and still leaves a dead node early", () => {
    expect(file("linstor-controller-config", "linstor.toml")).toMatchObject({
      db: { connection_url: everything()[0].spec.dbConnectionURL, client_key_pkcs8_pem: "/etc/linstor/certs/tls.key" },
      http: { listen_addr: "127.0.0.1" },
      https: { enabled: true, keystore: "/etc/linstor/https/keystore.jks", listen_addr: "0.0.0.0" },
      logging: { linstor_level: "DEBUG" },
    });
    const { containers, initContainers, tolerations, volumes } = pod("linstor-controller");
    expect(containers.map(({ name }) => name)).toEqual(["linstor-controller", "controller-sidecar"]);
    expect(Object.keys(containers[0].startupProbe)).not.toContain("httpGet");
    expect(named(containers[0].env, "MASTER_PASSPHRASE").valueFrom.secretKeyRef.name).toBe("passphrase");
    expect(initContainers.map(({ name }) => name)).toEqual(["run-migration"]);
    expect(named(initContainers[0].volumeMounts, "database-tls").mountPath).toBe("/etc/linstor/certs");
    expect(tolerations).toContainEqual(expect.objectContaining({ tolerationSeconds: 30 }));
    expect(tolerations.map(({ key }) => key)).toEqual(
      expect.arrayContaining(["control", "drbd.linbit.com/lost-quorum"]),
    );
    expect([named(volumes, "tmp"), containers[1].volumeMounts[0].name]).toEqual([
      { name: "tmp", emptyDir: {} },
      "v1-tmp",
    ]);
  });

  test("the satellites stay on the host's network with the same pools", () => {
    const { hostNetwork, dnsPolicy, containers, initContainers, volumes } = pod("linstor-satellite.n");
    expect([hostNetwork, dnsPolicy, named(volumes, "usr-src").hostPath.path]).toEqual([true, "Default", "/opt/src"]);
    expect(named(containers, "drbd-reactor").livenessProbe.httpGet).toMatchObject({
      host: "127.0.0.1",
      path: "/metrics",
    });
    expect(named(initContainers[0].env, "FOR_SATELLITE")).toBeDefined();
    expect(file("satellite-config.n", "linstor_satellite.toml")).toMatchObject({
      netcom: { type: "ssl" },
      logging: { linstor_level: "DEBUG" },
    });
    expect(configuration.storagePools.map(describePool)).toMatchObject([
      { provider: "LVM", backend: "fat", devices: ["/dev/sdb"], optionalDevices: false },
      { provider: "LVM_THIN", backend: "slim/pool", devices: ["/dev/sdc"] },
      { provider: "ZFS_THIN", backend: "tank/data", devices: [] },
    ]);
  });

  test("the CSI driver keeps its settings, and its node plugin runs only beside a satellite", () => {
    expect(workload("linstor-csi-controller").spec).toMatchObject({ replicas: 3, strategy: { type: "Recreate" } });
    const { containers } = pod("linstor-csi-controller");
    expect(named(named(containers, "csi-resizer").env, "WORKER_THREADS").value).toBe("24");
    expect(containers[0].args.at(-1)).toBe("--log-level=debug");
    const { volumes, affinity } = pod("linstor-csi-node");
    expect(named(volumes, "publish-dir").hostPath.path).toBe("/var/lib/k0s/kubelet");
    const [term] = affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms;
    expect(term.matchExpressions.map(({ key }) => key)).toEqual(["apps", "storage"]);
  });

  test("all that the new pods read from their namespace is listed", () => {
    const secrets =
      "api-tls client-tls controller-login controller-tls csi-client-tls csi-login db-tls node-tls passphrase";
    expect(needs).toEqual([
      ...["controller", "csi", "satellite"].map((name) => `ConfigMap/${name}-files`),
      ...[...secrets.split(" "), "satellite-login"].map((name) => `Secret/${name}`),
    ]);
  });
});

function* placesIn(value, path = []) {
  yield [path, value];
  if (typeof value !== "object") return;
  for (const [key, inner] of Object.entries(value))
    yield* placesIn(inner, [...path, Array.isArray(value) ? +key : key]);
}
const at = (value, path) => path.reduce((inner, key) => inner[key], value);
const places = [...placesIn(everything())].filter(([path]) => path[1] === "spec");

describe("nothing vanishes in silence", () => {
  test("each value either shows in the manifests or is named in the report", () => {
    const whole = converted(everything());
    expect(whole.notes.filter(({ message }) => /no known release|no such field/.test(message))).toEqual([]);
    const silent = places.filter(([path, value]) => {
      if (typeof value === "object") return false;
      const objects = everything();
      at(objects, path.slice(0, -1))[path.at(-1)] = { string: "Never", number: 99, boolean: false }[typeof value];
      const other = converted(objects);
      const changed = JSON.stringify(other.objects) !== JSON.stringify(whole.objects);
      const told = [whole, other].some(({ notes }) =>
        notes.some((note) => note.source?.kind === objects[path[0]].kind && note.path.join() === path.slice(1).join()),
      );
      return !changed && !told;
    });
    expect(silent).toEqual([]);
  });

  test("a key added to any map is carried over or reported", () => {
    const maps = places.filter(([, value]) => typeof value === "object" && !Array.isArray(value));
    const keys = fc.oneof(fc.stringMatching(/^x[a-z]{5,9}$/), fc.constantFrom("__proto__", "constructor"));
    fc.assert(
      fc.property(
        fc.constantFrom(...maps),
        keys,
        fc.constantFrom("7", 0, false, [1], { a: 1 }),
        ([path], key, value) => {
          const objects = everything();
          Object.defineProperty(at(objects, path), key, { value, enumerable: true });
          const { objects: output, notes } = converted(objects);
          expect(notes.some((note) => note.path.includes(key)) || JSON.stringify(output).includes(`"${key}"`)).toBe(
            true,
          );
        },
      ),
      { seed: 1, numRuns: 100 },
    );
  });

  test("any value anywhere gives manifests or an error, and never a crash", () => {
    fc.assert(
      fc.property(fc.constantFrom(...places), fc.jsonValue({ maxDepth: 2 }), ([path], value) => {
        const objects = everything();
        at(objects, path.slice(0, -1))[path.at(-1)] = value;
        const { objects: output, errors } = converted(objects);
        if (errors.length === 0) checkOutput(output, namespace);
        expect(output.at(-1).kind).toBe("LinstorCluster");
      }),
      { seed: 2, numRuns: 60 },
    );
  });

  test("Helm's empty values are unset", () => {
    const blank = (empty) =>
      everything().map((object) => ({
        ...object,
        spec: Object.fromEntries(Object.keys(object.spec).map((key) => [key, empty])),
      }));
    const bare = converted(everything().map((object) => ({ ...object, spec: {} })));
    for (const empty of ["", null, {}, []]) {
      const { objects, notes } = converted(blank(empty));
      expect([objects, notes.map(({ message }) => message)]).toEqual([
        bare.objects,
        bare.notes.map(({ message }) => message),
      ]);
    }
  });

  test("a misspelt field is reported with the right name, and a wrong type is an error", () => {
    const { about, errors } = converted([controller({ luksSecrets: "a", replicas: "two" })]);
    expect(about("spec.luksSecrets")[0].remedy).toBe('did you mean "luksSecret"?');
    expect(errors).toEqual(["spec.replicas: this must be a whole number, 0 or more"]);
  });
});

describe("the database", () => {
  const guarded = (objects) =>
    rendered(objects).pod("linstor-controller").initContainers[0].name === "require-moved-database";

  test.each([
    ["etcd", [controller({ dbConnectionURL: "etcd://e:2379" })], true],
    ["H2", [controller({ dbConnectionURL: "jdbc:h2:/var/lib/linstor/db" })], true],
    ["none", [controller({ dbConnectionURL: "" })], true],
    ["an old kind's default", [v1("LinstorControllerSet", "a")], true],
    ["a controller that is not in the files", [satellites()], true],
    ["k8s", [controller()], false],
  ])("a controller cannot start on an empty one: %s", (_, objects, expected) => {
    expect(guarded(objects)).toBe(expected);
  });

  test("no password in its URL reaches the report", () => {
    const forms = ["etcd://u:%@e", "jdbc:postgresql://u:%@h/d", "jdbc:mariadb://h/d?password=%", "jdbc:%", "%"];
    for (const form of forms) {
      const { notes } = converted([controller({ dbConnectionURL: form.replace("%", "hunter2"), etcdURL: "hunter2" })]);
      expect(formatReport(notes, [])).toMatch(/dbConnectionURL/);
      expect(formatReport(notes, [])).not.toContain("hunter2");
    }
  });

  test.each([
    ["v1.26.2", /no way back/],
    ["v1.20.3", /cannot open a database older than 1.21.0/],
  ])("the jump from LINSTOR %s is announced", (tag, message) => {
    const { about } = converted([controller({ controllerImage: `quay.io/piraeusdatastore/piraeus-server:${tag}` })]);
    expect(about("spec.controllerImage").at(-1).message).toMatch(message);
  });
});

describe("satellite sets", () => {
  test.each([
    [{}, undefined],
    [{ kernelModuleInjectionMode: "None" }, undefined],
    [{ kernelModuleInjectionMode: "Compile" }, { how: undefined, sources: true }],
    [{ kernelModuleInjectionMode: "DepsOnly" }, { how: "deps_only", sources: false }],
    [
      { kernelModuleInjectionMode: "Compile", kernelModuleInjectionAdditionalSourceDirectory: "none" },
      { sources: false },
    ],
    [
      { kernelModuleInjectionMode: "ShippedModules", kernelModuleInjectionImage: "r.example/drbd9-rhel8:v9" },
      { how: "shipped_modules", sources: false, image: "r.example/drbd9-rhel8:v9" },
    ],
  ])("the module loader follows %j", (spec, expected) => {
    const { initContainers, volumes } = rendered([controller(), satellites(spec)]).pod("linstor-satellite.n");
    const loader = named(initContainers, "drbd-module-loader");
    const found = loader && {
      how: named(loader.env, "LB_HOW")?.value,
      sources: !!named(volumes, "usr-src"),
      image: loader.image,
    };
    expect(found).toEqual(expected && expect.objectContaining(expected));
  });

  test("a thin pool with no group keeps the one that v1 made up", () => {
    const storagePools = { lvmThinPools: [{ name: "fast", volumeGroup: "", thinVolume: "thin" }] };
    expect(describePool(converted([satellites({ storagePools })]).configuration.storagePools[0]).backend).toBe(
      "linstor_thin/thin",
    );
  });

  test("the cluster takes the nodes of all sets, and sets that exclude each other draw no warning", () => {
    const sets = ["hdd", "ssd"].map((disk) => satellites({ affinity: labelled("disk", "In", disk) }, disk));
    const { cluster, about } = converted(sets);
    const takes = (disk) => matchesAffinity(cluster.nodeAffinity, { metadata: { labels: { disk } } });
    expect([["hdd", "ssd", "tape"].map(takes), about("spec.affinity")]).toEqual([[true, true, false], []]);
    expect(converted([...sets, satellites()]).cluster.nodeAffinity).toBeUndefined();
  });

  test("of sets that overlap, each stays off the nodes where the other runs", () => {
    const [one, two] = ["one", "two"].map((name) => ({ metadata: { name } }));
    const running = [
      { node: one, set: "a" },
      { node: two, set: "b" },
    ];
    const { objects, about } = converted([controller(), satellites({}, "a"), satellites({}, "b")], { running });
    const matches = objects
      .slice(0, 2)
      .map(({ spec }) => [one, two].map((node) => matchesAffinity(spec.nodeAffinity, node)));
    expect(matches).toEqual([
      [true, false],
      [false, true],
    ]);
    expect([about("spec.affinity").length, checkOutput(objects, namespace)]).toEqual([2, []]);
  });

  test("an overlap is never missed", () => {
    const word = fc.constantFrom("a", "b");
    const requirement = fc.oneof(
      fc.record({
        key: word,
        operator: fc.constantFrom("In", "NotIn"),
        values: fc.uniqueArray(word, { minLength: 1 }),
      }),
      fc.record({ key: word, operator: fc.constantFrom("Exists", "DoesNotExist") }),
    );
    const few = (item) => fc.array(item, { minLength: 1, maxLength: 2 });
    const choice = fc.record({ nodeSelectorTerms: few(fc.record({ matchExpressions: few(requirement) })) });
    fc.assert(
      fc.property(choice, choice, fc.dictionary(word, word), (a, b, labels) => {
        const node = { metadata: { labels } };
        const both = matchesAffinity(a, node) && matchesAffinity(b, node);
        expect(matchesAffinity(intersection(a, b), node)).toBe(both);
        expect(!both || mayOverlap(a, b)).toBe(true);
      }),
      { seed: 3, numRuns: 500 },
    );
  });

  test("labels that StorageClasses place replicas by stay known to LINSTOR", () => {
    const parameters = { "linstor.csi.linbit.com/replicasOnDifferent": "rack topology.kubernetes.io/zone=a" };
    const storageClasses = [{ provisioner: "linstor.csi.linbit.com", parameters }];
    const { configuration, objects } = converted([satellites()], { storageClasses });
    const names = configuration.properties.map(({ name }) => name);
    expect(names).toEqual(["Aux/rack", "Aux/topology/rack", "Aux/topology.kubernetes.io/zone"]);
    expect(checkOutput(objects, namespace)).toEqual([]);
  });
});

test("labels that volumes are pinned by are carried over, and volumes that need a pool's label are named", () => {
  const volume = (name, key, driver = "linstor.csi.linbit.com") => ({
    metadata: { name },
    spec: { csi: { driver }, nodeAffinity: { required: { nodeSelectorTerms: [{ matchExpressions: [{ key }] }] } } },
  });
  const volumes = [
    volume("by-rack", "rack"),
    volume("by-host", "linbit.com/hostname"),
    volume("by-pool", "linbit.com/sp-thin"),
    volume("foreign", "shelf", "disks.example.com"),
  ];
  const { configuration, notes } = converted([satellites()], { storageClasses: [], volumes });
  expect(configuration.properties.map(({ name }) => name)).toEqual(["Aux/rack", "Aux/topology/rack"]);
  expect(notes.filter(({ message }) => message.includes("PersistentVolume"))).toMatchObject([
    { severity: "warning", message: expect.stringContaining("PersistentVolume by-pool needs") },
  ]);
});

describe("the installation", () => {
  test.each([
    [`http://old-cs.${HOME}.svc:3370`, true, false],
    [`https://old-cs.${HOME}.svc.cluster.local:3371/`, true, false],
    ["http://old-cs:3370", true, false],
    [`http://old-cs.${HOME}.svc:3370`, false, false],
    ["http://old-cs.elsewhere.svc:3370", true, true],
    ["http://linstor.example:3370", false, true],
    ["http://192.0.2.1:3370", false, true],
  ])("endpoint %s, with a controller: %s, is external: %s", (url, hasController, external) => {
    const { cluster } = converted([...(hasController ? [controller()] : []), driver({ controllerEndpoint: url })]);
    expect(cluster.externalController).toEqual(external ? { url } : undefined);
  });

  test("the earliest kinds convert, and give way to the copy that a later operator made", () => {
    const old = "piraeus.linbit.com/v1alpha1";
    const first = v1("PiraeusNodeSet", "old-ns", { disableDRBDKernelModuleInjection: true, satelliteimage: "a" }, old);
    const alone = converted([v1("PiraeusControllerSet", "cs", { etcdURL: "etcd://e" }, old), first]);
    expect(alone).toMatchObject({ errors: [], mustMoveDatabase: true, configuration: { moduleLoader: false } });
    expect(alone.cluster.nodeAffinity.nodeSelectorTerms[0].matchExpressions[0].key).toBe(
      "linstor.linbit.com/piraeus-node",
    );
    const both = converted([satellites({ kernelModuleInjectionMode: "Compile" }), first]);
    expect([both.objects.length, both.configuration, both.about("").length]).toEqual([2, { hostNetwork: true }, 1]);
  });

  test("two installations are refused", () => {
    const elsewhere = { ...satellites(), metadata: { name: "x", namespace: "other" } };
    expect(converted([controller(), v1("LinstorController", "second"), elsewhere]).errors).toEqual([
      ": there is also LinstorController/old-cs, and a cluster has one",
      "metadata.namespace: this is in another namespace than LinstorController/old-cs",
    ]);
  });

  const files = hasShared ? readdirSync(sharedPath("manifests")).filter((name) => name.startsWith("v1-")) : [];

  test.skipIf(!hasShared || !process.env.ZEA_TEST_V1_SANDBOX).for(files)(
    "with ZEA_TEST_V1_SANDBOX, %s converts to a cluster that becomes Ready in the sandbox",
    async (file) => {
      const { stdout: input } = await zea(["migrate", "v1", "-f", sharedPath("manifests", file)]);
      const { stdout, stderr } = await zea(["sandbox", "--once", "--timeout", "240", "-f", "-"], { input });
      expect(stdout, stderr).toContain("The cluster is Ready.");
    },
  );

  test.skipIf(!hasShared)("the files of real users convert to manifests that pass the checks", async () => {
    expect(files).not.toEqual([]);
    for (const file of files) {
      const { origins } = await readV1Files([sharedPath("manifests", file)]);
      const { notes } = rendered([...origins.keys()]);
      expect(notes.filter(({ message }) => message.includes("no known release"))).toEqual([]);
    }
  });
});

describe("zea migrate v1 -f", () => {
  test("prints manifests that zea check accepts, and reports by line on standard error", async () => {
    const folder = await mkdtemp(join(tmpdir(), "zea-v1-"));
    onTestFinished(() => rm(folder, { recursive: true }));
    const file = join(folder, "old.yaml");
    const text =
      "\ufeffapiVersion: linstor.linbit.com/v1\r\nkind: LinstorController\r\nmetadata: {name: a}\r\nspec:\r\n";
    await writeFile(file, `${text}  dbConnectionURL: etcd://root:hunter2@e\r\n  mystery: hunter2\r\n---\r\n`);
    const { code, stdout, stderr } = await zea(["migrate", "v1", "-f", file]);
    expect([code, `${stdout}${stderr}`.includes("hunter2")]).toEqual([0, false]);
    expect(stderr).toContain(`${file}:6:3: warning: LinstorController/a: spec.mystery: no known release`);
    expect((await zea(["check", "-f", "-"], { input: stdout })).stdout).toContain("2 objects: 0 errors, 0 warnings");
  });

  test.each([
    [
      JSON.stringify(satellites({ storagePools: { lvmPools: [{ name: "one", devicePaths: ["sdb"] }] } })),
      /hostDevices/,
    ],
    ["operator: {replicas: 1}", /helm get manifest/],
    ["a: [", /invalid YAML/],
  ])("prints no manifest after an error: %s", async (input, message) => {
    expect(await zea(["migrate", "v1", "-f", "-"], { input })).toEqual({
      code: 1,
      stdout: "",
      stderr: expect.stringMatching(message),
    });
  });
});
