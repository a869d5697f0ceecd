import { describe, expect, test } from "vitest";
import { isError } from "../../src/api/problem.ts";
import { validate } from "../../src/api/validate.ts";
import { parseYaml } from "../../src/kube/model/yaml.ts";
import { render, template } from "./render.ts";

const local = (values = {}) => ({ replicated: { enabled: false }, local: { enabled: true, ...values } });
const group = (name: string) => [{ name: "ssd", "volume-group": name }];
const s3 = { url: "s3://bucket/zea", credentialsSecret: "s3" };
const everything = {
  replicated: {
    passphrase: "open sesame",
    satelliteConfigurations: [{ name: "pools", spec: { storagePools: [{ name: "pool1", fileThinPool: {} }] } }],
    nodeConnections: [{ name: "all", spec: {} }],
    storageClasses: [{ name: "replicated" }],
  },
  local: { enabled: true, snapshot: { enabled: true } },
  backup: { enabled: true, s3 },
  networkPolicy: { enabled: true },
};
const names = ({ objects }) => objects.map(({ kind, metadata }) => `${kind}/${metadata.name}`);

describe("with everything on", async () => {
  const image = { registry: "r.example:5000/a", tag: "v2", pullPolicy: "Always", mirror: "m.example/b" };
  const all = await render({ ...everything, image: { ...image, pullSecrets: ["a", { name: "b" }] } }, "--include-crds");

  test("an uninstall keeps exactly what volumes depend on", () => {
    const isKept = ({ metadata }) => metadata.annotations?.["helm.sh/resource-policy"] === "keep";
    const kindsOf = (objects) => [...new Set(objects.map(({ kind }) => kind))].sort();
    const kept = kindsOf(all.objects.filter(isKept));
    expect(kept).toEqual([
      "CSIDriver",
      "CustomResourceDefinition",
      "LinstorCluster",
      "LinstorNodeConnection",
      "LinstorSatelliteConfiguration",
      "PriorityClass",
      "Secret",
      "StorageClass",
    ]);
    expect(all.objects.filter((object) => kept.includes(object.kind) && !isKept(object))).toEqual([]);
  });

  test("no webhook is installed ahead of the program that serves it", () => {
    // This one needs no program.
    expect(names(all).filter((name) => name.includes("Webhook"))).toEqual([
      "MutatingWebhookConfiguration/0--zea-local-node",
    ]);
  });

  test("one place sets every pod's image, pull policy and pull secrets", () => {
    const containers = all.pods.flatMap((pod) => pod.containers);
    expect(new Set(containers.map(({ image }) => image))).toEqual(
      new Set(["r.example:5000/a/zea:v2", expect.stringMatching(/^m\.example\/b\/csi-snapshotter:v/)]),
    );
    for (const container of containers) expect(container.imagePullPolicy).toBe("Always");
    for (const pod of all.pods) expect(pod.imagePullSecrets).toEqual([{ name: "a" }, { name: "b" }]);
    expect(all.pod("Deployment", "zea-operator").containers[0].env).toContainEqual({
      name: "ZEA_IMAGE",
      value: "r.example:5000/a/zea:v2",
    });
    expect(all.find("LinstorCluster", "linstorcluster").spec).toEqual({
      imageSource: { repository: "m.example/b", pullPolicy: "Always", pullSecrets: ["a", "b"] },
      linstorPassphraseSecret: "linstor-passphrase",
    });
  });

  test("every pod has requests and an account of its own, and only the node's is root", () => {
    expect(all.pods).toHaveLength(6);
    for (const { containers, securityContext, serviceAccountName } of all.pods) {
      expect(all.find("ServiceAccount", serviceAccountName).metadata.namespace).toBe("storage");
      expect(securityContext?.runAsNonRoot ?? false).toBe(serviceAccountName !== "zea-local-node");
      for (const { resources } of containers) expect(Object.keys(resources.requests)).toEqual(["cpu", "memory"]);
    }
  });

  test("only the hook may write CRDs, and its account goes with it", () => {
    const writers = all.objects.filter(({ rules }) =>
      rules?.some(({ resources, verbs }) => resources.includes("customresourcedefinitions") && verbs.includes("patch")),
    );
    expect(writers.map(({ metadata }) => metadata.annotations["helm.sh/hook-delete-policy"])).toEqual([
      "before-hook-creation,hook-succeeded",
    ]);
  });

  test("the piraeus.io objects are valid", () => {
    const objects = all.objects.filter(({ apiVersion }) => apiVersion === "piraeus.io/v1");
    expect(objects.map((object) => validate(object).filter(isError))).toEqual([[], [], []]);
  });

  test("network policies name ports that their pods have", () => {
    const policies = all.objects.filter(({ kind }) => kind === "NetworkPolicy");
    expect(policies).toHaveLength(4);
    for (const { metadata, spec } of policies) {
      const { ports } = all.pods.find((pod) => pod.serviceAccountName === metadata.name).containers[0];
      for (const rule of spec.ingress) expect(ports.map(({ name }) => name)).toContain(rule.ports[0].port);
    }
  });
});

test("each kind of storage leaves out all of the other, CRDs included", async () => {
  expect(names(await render({}, "--include-crds")).filter((name) => /local|topolvm/.test(name))).toEqual([]);
  expect(names(await render(local(), "--include-crds")).filter((name) => /operator|crds|linstor/i.test(name))).toEqual(
    [],
  );
});

test("either kind of storage gets schedules, and the snapshot controller comes only when asked", async () => {
  const own = (chart) => names(chart).filter((name) => /^(Deployment|Custom).*(protect|schedule|snapshot)/.test(name));
  const always = ["CustomResourceDefinition/volumeschedules.zea.piraeus.io", "Deployment/zea-protect-controller"];
  expect([own(await render({})), own(await render(local()))]).toEqual([always, always]);

  const chart = await render({ ...local(), snapshotController: { enabled: true }, image: { mirror: "m.example" } });
  expect(own(chart).filter((name) => name.includes("snapshot"))).toHaveLength(4);
  const imageOf = (name) => chart.pod("Deployment", name).containers.at(-1).image;
  expect(imageOf("zea-snapshot-controller")).toMatch(/^m\.example\/snapshot-controller:v/);
  expect(imageOf("zea-local-controller")).toMatch(/^m\.example\/csi-snapshotter:v/);
});

test("values that look like other YAML, templates or variables stay text", async () => {
  const odd = 'a: "{{ .Release.Name }}" # $(HOME)\n---\n';
  const parameters = { count: 2, big: 10_000_000, on: true, no: "no", odd };
  const { find, pod, objects } = await render(
    {
      replicated: { passphrase: odd, storageClasses: [{ name: "1e3", parameters, annotations: { odd } }] },
      backup: { enabled: true, s3: { ...s3, url: "s3://b/$(HOME) #x" } },
    },
    "--namespace=007",
  );
  expect(find("StorageClass", "1e3")).toMatchObject({
    metadata: { annotations: { odd } },
    parameters: { count: "2", big: "10000000", on: "true", no: "no", odd },
  });
  expect(atob(find("Secret", "linstor-passphrase").data.MASTER_PASSPHRASE)).toBe(odd);
  expect(pod("CronJob", "zea-backup").containers[0].args).toContain("--to=s3://b/$$(HOME) #x");
  const places = objects.flatMap(({ metadata, subjects = [] }) => [metadata, ...subjects]);
  expect(new Set(places.flatMap(({ namespace }) => namespace ?? []))).toEqual(new Set(["007"]));
});

test("a replicated class can turn off what is on by default", async () => {
  const storageClasses = [{ name: "fixed", allowVolumeExpansion: false, volumeBindingMode: "Immediate" }];
  const found = (await render({ replicated: { storageClasses } })).find("StorageClass", "fixed");
  expect([found.allowVolumeExpansion ?? false, found.volumeBindingMode]).toEqual([false, "Immediate"]);
});

test("the policies for accounts on nodes are on, and each has its own switch", async () => {
  const policies = async (admissionPolicies) => {
    const { objects, pod } = await render({ local: { enabled: true }, admissionPolicies });
    return {
      localNode: objects.some(
        ({ kind, metadata }) => kind === "ValidatingAdmissionPolicy" && metadata.name === "zea-local-node",
      ),
      failover: !pod("Deployment", "zea-operator").containers[0].args.includes("--no-failover-policy"),
    };
  };
  expect(await policies({})).toEqual({ localNode: true, failover: true });
  expect(await policies({ localNode: false })).toEqual({ localNode: false, failover: true });
  expect(await policies({ failover: false })).toEqual({ localNode: true, failover: false });
});

test("saved PersistentVolumes of both kinds are guarded by default", async () => {
  const { objects } = await render({ local: { enabled: true } });
  const bound = objects
    .filter(({ kind }) => kind === "ValidatingAdmissionPolicyBinding")
    .map(({ spec }) => spec.policyName);
  expect(bound).toEqual(expect.arrayContaining(["zea-restored-volumes", "zea-restored-local-volumes"]));
});

test("a backup may read Secrets only if it can encrypt them", async () => {
  const readsSecrets = async (more) => {
    const { find } = await render({ backup: { enabled: true, existingClaim: "backups", ...more } });
    return find("Role", "zea-backup").rules.some(({ resources }) => resources.includes("secrets"));
  };
  expect([await readsSecrets({}), await readsSecrets({ recipients: ["age1abc"] })]).toEqual([false, true]);
});

test("a backup requests the memory that a passphrase takes, unless it is told otherwise", async () => {
  const memoryFor = async (more) => {
    const { objects } = await render({ backup: { enabled: true, existingClaim: "backups", ...more } });
    const job = objects.find(({ kind }) => kind === "CronJob").spec.jobTemplate;
    return job.spec.template.spec.containers[0].resources.requests.memory;
  };
  const given = (resources) => ({ passphraseSecret: "key", resources });
  const cases = [{}, given({}), given({ requests: { memory: "1Gi" } }), given({ limits: { memory: "350Mi" } })];
  expect(await Promise.all(cases.map(memoryFor))).toEqual(["384Mi", "576Mi", "1Gi", undefined]);
});

describe("local values", () => {
  test("in TopoLVM's form give one DaemonSet for each set of nodes, under the legacy name", async () => {
    const { find, pod } = await render(`
local:
  enabled: true
  useLegacy: true
  image: { repository: elsewhere/topolvm, pullPolicy: null }
  scheduler: { enabled: false, type: daemonset }
  lvmd:
    nodeSelector: { disks: ssd }
    priorityClassName:
    env: [{ name: LVM_SYSTEM_DIR, value: /tmp }]
    initContainers: [{ name: make-group, image: busybox }]
    lvcreateOptionClasses: [{ name: raid1, options: [--type=raid1] }]
    additionalConfigs:
      - nodeSelector: { disks: hdd }
        tolerations: [{ key: slow, operator: Exists }]
        deviceClasses: [{ name: hdd, volume-group: "007", spare-gb: 0 }]
  node:
    kubeletWorkDirectory: /var/lib/k0s/kubelet/
    initContainers: [{ name: load-modules, image: busybox }]
  controller:
    affinity: |
      podAntiAffinity:
        requiredDuringSchedulingIgnoredDuringExecution:
          - topologyKey: zone
            labelSelector:
              matchLabels:
                app.kubernetes.io/name: {{ include "topolvm.name" . }}
  storageClasses:
    - name: hdd
      storageClass:
        reclaimPolicy:
        additionalParameters:
          '{{ include "topolvm.pluginName" . }}/device-class': hdd
`);
    const config = (name) => parseYaml(find("ConfigMap", name).data["lvmd.yaml"]);
    expect(config("zea-local-node")).toEqual({
      "device-classes": [{ name: "ssd", "volume-group": "myvg1", default: true, "spare-gb": 10 }],
      "lvcreate-option-classes": [{ name: "raid1", options: ["--type=raid1"] }],
    });
    expect(config("zea-local-node-1")).toEqual({
      "device-classes": [{ name: "hdd", "volume-group": "007", "spare-gb": 0 }],
    });

    const second = pod("DaemonSet", "zea-local-node-1");
    expect(second.nodeSelector.disks).toBe("hdd");
    expect(second.tolerations[0].key).toBe("slow");
    expect(second.initContainers.map(({ name }) => name)).toEqual(["make-group", "load-modules"]);
    expect(second.containers[0].env.map(({ name }) => name)).toEqual([
      "NODE_NAME",
      "ZEA_POD_UID",
      "POD_IP",
      "USE_LEGACY",
      "LVM_SYSTEM_DIR",
    ]);
    expect(second.containers[0].volumeMounts.map(({ mountPath }) => mountPath)).toContain(
      "/var/lib/k0s/kubelet/plugins/topolvm.cybozu.com/node",
    );
    expect(second.affinity.podAntiAffinity.requiredDuringSchedulingIgnoredDuringExecution).toHaveLength(1);

    const controller = pod("Deployment", "zea-local-controller");
    expect(controller.containers[0].env).toContainEqual({ name: "USE_LEGACY", value: "true" });
    expect(JSON.stringify(controller.affinity)).toContain('"app.kubernetes.io/name":"zea"');
    expect(find("CustomResourceDefinition", "logicalvolumes.topolvm.cybozu.com")).toBeDefined();
    expect(find("StorageClass", "hdd")).toMatchObject({
      provisioner: "topolvm.cybozu.com",
      parameters: { "topolvm.cybozu.com/device-class": "hdd" },
    });
  });

  test.each([
    ["the host's LVM", {}, true, "--lvm-mode=host", "/dev"],
    ["the image's LVM", { node: { lvmMode: "image" } }, undefined, "--lvm-mode=image", "/run/lock/lvm"],
    [
      "a disk selector",
      { lvmd: { deviceClasses: [{ ...group("ssd")[0], "disk-selector": { "min-size": "1T" } }] } },
      true,
      "--lvm-mode=host",
      "/run/udev",
    ],
    [
      "the host's lvmd",
      { lvmd: { managed: false } },
      undefined,
      "--lvmd-socket=/run/topolvm/lvmd.sock",
      "/run/topolvm",
    ],
  ])("give %s what it needs, and hostPID only then", async (_, values, hostPID, arg, path) => {
    const pod = (await render(local(values))).pod("DaemonSet", "zea-local-node");
    expect(pod.hostPID).toBe(hostPID);
    expect(pod.containers[0].args).toContain(arg);
    expect(pod.volumes.map(({ hostPath }) => hostPath?.path)).toContain(path);
  });

  test("make no directory for a file class unless asked, since its disk may just not be mounted", async () => {
    const deviceClasses = [{ name: "files", type: "file", file: { directory: "/mnt/disk/zea", "size-gb": 1 } }];
    const { volumes, hostPID, containers } = (await render(local({ lvmd: { deviceClasses } }))).pod(
      "DaemonSet",
      "zea-local-node",
    );
    expect(volumes.map(({ hostPath }) => hostPath)).toContainEqual({ path: "/mnt/disk/zea", type: "Directory" });
    expect([hostPID, containers[0].env]).toEqual([
      true,
      expect.arrayContaining([{ name: "ZEA_HOST_INIT_PID", value: "1" }]),
    ]);
  });

  test("give only nodes with a file class a container that thaws, which sees the pods' mounts", async () => {
    const containersWith = async (entry) =>
      (await render(local({ lvmd: { deviceClasses: [{ name: "a", ...entry }] } }))).pod("DaemonSet", "zea-local-node")
        .containers;
    expect(await containersWith({ "volume-group": "vg0" })).toHaveLength(1);
    const [, thaw] = await containersWith({ type: "file", file: { directory: "/mnt/zea", "size-gb": 1 } });
    expect(thaw.command).toEqual(["zea", "lvmd", "thaw"]);
    expect(
      Object.fromEntries(thaw.volumeMounts.map((mount) => [mount.mountPath, mount.mountPropagation])),
    ).toStrictEqual({
      "/dev": undefined,
      "/etc/topolvm": undefined,
      "/mnt/zea": "HostToContainer",
      "/var/lib/kubelet/pods": "HostToContainer",
    });
  });

  test("add the snapshotter where the cluster has snapshots, and clean up nodes only when asked", async () => {
    const containers = async (values, ...flags) =>
      (await render(local(values), ...flags)).pod("Deployment", "zea-local-controller").containers;
    const plain = await containers({ controller: { nodeFinalize: { skipped: false } } });
    const full = await containers({ controller: { nodeCleanup: true } }, "--api-versions=snapshot.storage.k8s.io/v1");
    expect([plain, full].map((found) => [found.length, found[0].args.includes("--node-cleanup")])).toEqual([
      [1, false],
      [2, true],
    ]);
  });
});

describe("refuses", () => {
  const refusal = async (values) => {
    const { code, stdout, stderr } = await template(values);
    expect([code, stdout]).toEqual([1, ""]);
    return stderr;
  };

  test("unknown keys and wrong types, by their place", async () => {
    const message = await refusal({
      image: { tag: 1.1 },
      replicated: { cluster: { spec: { nodeSelectr: {} } }, operator: { replicas: 1 } },
      local: { lvmd: { deviceClasses: [{ name: "a" }, { name: "b", type: "file" }] } },
    });
    for (const part of [/image.tag/, /nodeSelectr/, /replicas/, /Classes.0.*volume-group/, /Classes.1.*file/]) {
      expect(message).toMatch(part);
    }
  });

  test("a section left empty, which to Helm removes its defaults", async () => {
    expect(await refusal("local:\n  enabled: true\n  node:\n")).toMatch(/local.*(missing.*node|node is required)/);
  });

  test("a container or volume that does not fit into Zea's pods", async () => {
    const mounting = (name, volume) => ({ name, image: "i", volumeMounts: [{ name: volume, mountPath: "/m" }] });
    const node = {
      initContainers: [mounting("await-socket", "lvmd-socket-dir")],
      additionalContainers: [mounting("node", "devices-dir")],
      additionalVolumes: [{ name: "config", emptyDir: {} }],
      additionalVolumeMounts: [{ name: "config", mountPath: "/dev" }],
    };
    const message = await refusal(local({ node, controller: { additionalContainers: [mounting("mine", "gone")] } }));
    expect(message.match(/^- .*/gm)).toEqual(
      [
        /local.node: the pod has two volumes called config/,
        /await-socket mounts the volume lvmd-socket-dir, .* remove that container/,
        /node mounts \/dev twice/,
        /two containers called node/,
        /local.controller: the container mine mounts the volume gone/,
      ].map((pattern) => expect.stringMatching(pattern)),
    );
  });

  test("classes with which no volume can be made", async () => {
    const additionalParameters = { "topolvm.io/device-class": "sdd", "topolvm.io/lvcreate-option-class": "raid" };
    const lvmd = {
      deviceClasses: [{ ...group("a")[0], "lvcreate-options": ["--mirrors 1", "--config=a b"] }],
      lvcreateOptionClasses: [{ name: "raid", options: ["-m 1"] }],
    };
    const message = await refusal(
      local({ lvmd, storageClasses: [{ name: "x", storageClass: { additionalParameters } }] }),
    );
    expect(message.match(/^- .*/gm)).toEqual(
      [
        /for ssd, .* Write \["--mirrors","1"\]/,
        /for raid, .*"-m 1"/,
        /x asks for the device-class sdd, .*\["ssd"\]/,
      ].map((pattern) => expect.stringMatching(pattern)),
    );
  });

  test("all that cannot work together, each with its remedy", async () => {
    const message = await refusal({
      replicated: {
        passphrase: "a",
        cluster: { spec: { linstorPassphraseSecret: "b" } },
        storageClasses: [{ name: "topolvm-provisioner" }],
      },
      local: {
        enabled: true,
        scheduler: { enabled: true },
        webhook: { podMutatingWebhook: { enabled: true } },
        controller: { storageCapacityTracking: { enabled: false } },
        node: { volumes: [{ name: "dev" }], updateStrategy: { rollingUpdate: { maxSurge: 1 } } },
        lvmd: { additionalConfigs: [{ nodeSelector: { a: "b" }, deviceClasses: [...group("a"), ...group("b")] }] },
      },
      backup: { enabled: true },
    });
    expect(message.match(/^- .*/gm)).toEqual(
      [
        /replicated.passphrase .* Keep one/,
        /local.scheduler.enabled: .*leave-the-extender/,
        /local.webhook.podMutatingWebhook.enabled: .*leave-the-extender/,
        /local.controller.storageCapacityTracking.enabled: /,
        /local.node.volumes: .*additionalVolumes/,
        /maxSurge: .*maxUnavailable/,
        /local.lvmd also selects the nodes of another set/,
        /additionalConfigs\[0\].deviceClasses has ssd twice/,
        /Two storageClasses are called topolvm-provisioner/,
        /backup.s3.url or backup.existingClaim/,
      ].map((pattern) => expect.stringMatching(pattern)),
    );
  });
});
