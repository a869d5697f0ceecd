// Zea's chart on real kubelets, with the real snapshot controller, and a team in a namespace that is `restricted`.
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { BACKUP_TARGETS, BACKUPS, SCHEDULES } from "../../src/cluster/kinds.ts";
import { kinds } from "../../src/kube/resources.ts";
import { gateway } from "../support/kubelets/node.ts";
import { startKubelets, TOOLS_IMAGE, until } from "../support/kubelets.ts";
import { zea } from "../support/programs.ts";
import { installSnapshotCrds, startSnapshotter } from "./snapshotter.ts";

export const PASSWORD = "kept outside the cluster";
export const patiently = (what: string) => ({ what, intervalMs: 300, timeoutMs: 240_000 });
const { apiVersion } = SCHEDULES;
export const object = (kind, namespace, name, spec) => ({ apiVersion, kind, metadata: { name, namespace }, spec });

export async function startBackupBed(s3, { files, nodes = 1 }) {
  const port = Number(new URL(s3.endpoint).port);
  const bed = await startKubelets({ nodes, files, ports: [port] });
  const endpoint = `http://${gateway}:${port}`;
  const daemons = [];
  const stop = () => Promise.all(daemons.map((daemon) => daemon.stop())).finally(bed.stop);
  try {
    const classOf = (name, fsType, more = {}) => ({
      name,
      storageClass: { fsType, volumeBindingMode: "WaitForFirstConsumer", ...more },
    });
    const classes = [
      classOf("ext4", "ext4"),
      classOf("kept", "xfs", { reclaimPolicy: "Retain", volumeBindingMode: "Immediate" }),
    ];
    const file = { directory: "/var/lib/zea/volumes", "size-gb": 8 };
    await installSnapshotCrds(bed);
    await bed.helm(
      ...[
        "install",
        "zea",
        fileURLToPath(new URL("../../charts/zea", import.meta.url)),
        "--namespace=zea",
        "--create-namespace",
      ],
      "--set=replicated.enabled=false,local.enabled=true,local.controller.replicaCount=1,image.tag=test",
      "--set=local.node.createDirectories=true,local.snapshot.enabled=false",
      `--set-json=local.storageClasses=${JSON.stringify(classes)}`,
      `--set-json=local.lvmd.deviceClasses=${JSON.stringify([{ name: "files", type: "file", default: true, "spare-gb": 0, file }])}`,
    );
    await bed.kubectl("rollout", "status", "deployment", "--namespace=zea", "--timeout=240s");
    daemons.push(...(await startSnapshotter(bed)));
    await bed.apply(object("BackupStore", undefined, "s3", { s3Endpoint: endpoint, namespaces: ["shop"] }));
  } catch (error) {
    console.error(await bed.diagnose());
    await stop();
    throw error;
  }

  const secret = (namespace, name, more = {}) => ({
    ...{ apiVersion: "v1", kind: "Secret", metadata: { name, namespace }, type: "zea.piraeus.io/backup" },
    stringData: { ...s3.env, RESTIC_PASSWORD: PASSWORD, ...more },
  });
  return {
    ...bed,
    stop,
    secret,
    diagnose: async () =>
      `${await bed.diagnose()}\n${await bed.kubectl("get", "backuptargets,volumebackups,volumerestores,volumeschedules,volumesnapshots", "--all-namespaces", "--output=custom-columns=:kind,:metadata.name,:status")}`,
    target: (namespace, name, prefix, more = {}) =>
      object("BackupTarget", namespace, name, {
        s3: { endpoint, bucket: "backups", prefix },
        secretName: "keys",
        ...more,
      }),
    /** The user of the same name has Kubernetes' role `edit` there. */
    async addTeam(namespace, ...users) {
      const labels = { "pod-security.kubernetes.io/enforce": "restricted" };
      const apiGroup = "rbac.authorization.k8s.io";
      await bed.apply(
        { apiVersion: "v1", kind: "Namespace", metadata: { name: namespace, labels } },
        secret(namespace, "keys"),
        {
          ...{ apiVersion: `${apiGroup}/v1`, kind: "RoleBinding", metadata: { name: "team", namespace } },
          roleRef: { apiGroup, kind: "ClusterRole", name: "edit" },
          subjects: [namespace, ...users].map((name) => ({ apiGroup, kind: "User", name })),
        },
      );
    },
    as: (user) => ({
      zea: (...args) => zea([...args, `--kubeconfig=${bed.kubeconfig}`, `--as=${user}`]),
      apply(...items) {
        const file = join(bed.folder, `${crypto.randomUUID()}.json`);
        writeFileSync(file, JSON.stringify({ apiVersion: "v1", kind: "List", items }));
        return bed.kubectl("apply", `--filename=${file}`, `--as=${user}`);
      },
    }),
    claim: (namespace, name, storage, more = {}) => ({
      ...{ apiVersion: "v1", kind: "PersistentVolumeClaim", metadata: { name, namespace } },
      spec: { storageClassName: "ext4", accessModes: ["ReadWriteOnce"], resources: { requests: { storage } }, ...more },
    }),
    /** Runs as the user 999, with a claim at /data and perhaps one at /dev/raw. Gives a way to run scripts in it. */
    async startPod(namespace, name, { data, raw = undefined, script = "" }) {
      const claims = Object.entries({ data, raw }).filter(([, claimName]) => claimName);
      const container = {
        ...{ name: "main", image: TOOLS_IMAGE, command: ["sh", "-ec", `${script}\nsleep infinity`] },
        securityContext: { allowPrivilegeEscalation: false, capabilities: { drop: ["ALL"] } },
        volumeMounts: [{ name: "data", mountPath: "/data" }],
        volumeDevices: raw ? [{ name: "raw", devicePath: "/dev/raw" }] : [],
      };
      const spec = {
        terminationGracePeriodSeconds: 0,
        // Without fsGroup, nothing but the restore gives the files their owner.
        securityContext: {
          runAsNonRoot: true,
          runAsUser: 999,
          runAsGroup: 999,
          seccompProfile: { type: "RuntimeDefault" },
        },
        containers: [container],
        volumes: claims.map(([name, claimName]) => ({ name, persistentVolumeClaim: { claimName } })),
      };
      await until(
        () => bed.client.create({ apiVersion: "v1", kind: "Pod", metadata: { name, namespace }, spec }),
        patiently("the namespace's account"),
      );
      await bed.kubectl("wait", `pod/${name}`, `--namespace=${namespace}`, "--for=condition=Ready", "--timeout=240s");
      return async (text) =>
        (await bed.kubectl("exec", name, `--namespace=${namespace}`, "--", "sh", "-ec", text)).trim();
    },
    backups: (namespace) => bed.client.list(BACKUPS, { namespace }),
    untilReason: (namespace, name, reason, resource: object = BACKUP_TARGETS) =>
      until(
        async () => (await bed.client.get(resource, { name, namespace })).status?.conditions[0].reason === reason,
        patiently(`${name} to say ${reason}`),
      ),
    /** Until nothing is left that was made for a mover. */
    untilClean: () =>
      until(async () => {
        const made = "pods,secrets,configmaps,persistentvolumeclaims,volumesnapshots,volumesnapshotcontents";
        const { items } = await bed.get(made, "--namespace=zea", "--selector=app.kubernetes.io/component=zea-mover");
        const volumes = await bed.client.list(kinds.PersistentVolume);
        return items.length === 0 && volumes.every(({ spec }) => spec.claimRef.namespace !== "zea");
      }, patiently("the movers' objects to go")),
  };
}
