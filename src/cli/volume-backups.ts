// The mistakes with backups to S3 that show only when a VolumeSnapshotClass is read together with the other files.
import { clusterKind, type LinstorCluster } from "../api/cluster.ts";
import { configurationKind, type LinstorSatelliteConfiguration } from "../api/configuration.ts";
import { error, type Problem, warning } from "../api/problem.ts";
import {
  parameterOf,
  parameterPath,
  SECRET_NAME,
  SECRET_NAMESPACE,
  type SnapshotClass,
  typeOf,
} from "../api/rules/snapshot-class.ts";
import { isRecord, type KubeObject } from "../kube/model/object.ts";
import { COMPONENT } from "../render/names.ts";
import type { FileProblem } from "./file-problem.ts";
import { type Manifests, objectsOf } from "./manifests.ts";
import { findingAt } from "./written-objects.ts";

const SECRET_KEYS = ["access-key", "secret-key"];
const REMOTE = ["s3-bucket", "s3-endpoint", "s3-signing-region"];

/** `rendered` is what the operator would make, whose roles a patch may have widened. */
export function checkVolumeBackups(read: Manifests, rendered: KubeObject[], namespace: string): FileProblem[] {
  const classes = read.snapshotClasses.filter((one) => typeOf(one) === "s3");
  const [cluster] = objectsOf<LinstorCluster>(read, clusterKind.kind);
  const pools = objectsOf<LinstorSatelliteConfiguration>(read, configurationKind.kind).flatMap(
    ({ spec }) => spec?.storagePools ?? [],
  );

  function* check(one: SnapshotClass): Iterable<Problem> {
    yield* checkSecret(one, [...read.others, ...rendered], namespace);
    const type = parameterPath("type");
    if (cluster && !cluster.spec?.linstorPassphraseSecret && !cluster.spec?.externalController) {
      const remedy = "set spec.linstorPassphraseSecret of the LinstorCluster";
      yield warning(type, "LINSTOR stores S3 keys only under a master passphrase", remedy);
    }
    if (pools.length > 0 && !pools.some((pool) => pool.lvmThinPool || pool.zfsPool || pool.zfsThinPool))
      yield warning(type, "none of the pools in these files can be backed up", "use thin LVM or ZFS");
    const same = (other: SnapshotClass, name: string): boolean => parameterOf(one, name) === parameterOf(other, name);
    const conflicting = classes.find(
      (other) =>
        same(other, "remote-name") && parameterOf(other, "s3-bucket") && !REMOTE.every((name) => same(other, name)),
    );
    if (conflicting && parameterOf(one, "s3-bucket")) {
      const message = `${conflicting.subject} has another bucket or server under this name, and whichever comes first stays`;
      yield warning(parameterPath("remote-name"), message, "give each its own name");
    }
  }
  return classes.flatMap((one) => [...check(one)].map((problem) => findingAt(one, problem)));
}

const listOf = (value: unknown): unknown[] => (Array.isArray(value) ? value : []);
const recordsOf = (value: unknown): Record<string, unknown>[] => listOf(value).filter(isRecord);

/** A Secret that is not in the files may be in the cluster, with its role. */
function* checkSecret({ parameters = {} }: SnapshotClass, objects: KubeObject[], operators: string): Iterable<Problem> {
  const [name, namespace] = [parameters[SECRET_NAME], parameters[SECRET_NAMESPACE]];
  const path = ["parameters", SECRET_NAME];
  const named = objects.filter(({ kind, metadata }) => kind === "Secret" && metadata.name === name);
  if (named.length === 0 || namespace?.includes("$")) return;
  // An object without a namespace gets one from kubectl or kustomize.
  const isThere = ({ metadata }: KubeObject): boolean => (metadata.namespace ?? namespace) === namespace;
  const secret = named.findLast(isThere);
  if (!secret) {
    const message = `the Secret of this name is in namespace ${named[0]?.metadata.namespace}`;
    return yield warning(["parameters", SECRET_NAMESPACE], message, "make the two agree");
  }
  const given = [secret.data, secret.stringData].filter(isRecord).flatMap((data) => Object.keys(data));
  const missing = SECRET_KEYS.filter((key) => !given.includes(key));
  if (missing.length > 0)
    yield error(path, `the Secret lacks ${missing.join(" and ")}`, `name its keys ${SECRET_KEYS.join(" and ")}`);

  const allows = (list: unknown, word: unknown): boolean => listOf(list).some((one) => one === word || one === "*");
  const reads = ({ verbs, resources, resourceNames }: Record<string, unknown>): boolean =>
    allows(verbs, "get") &&
    allows(resources, "secrets") &&
    (!listOf(resourceNames).length || listOf(resourceNames).includes(name));
  const grants = ({ subjects, roleRef }: KubeObject): boolean => {
    const isDriver = (one: Record<string, unknown>): boolean =>
      one.name === COMPONENT.csiController && (one.namespace ?? operators) === operators;
    if (!isRecord(roleRef) || !recordsOf(subjects).some(isDriver)) return false;
    const role = objects.find((one) => one.kind === roleRef.kind && one.metadata.name === roleRef.name && isThere(one));
    return role === undefined || recordsOf(role.rules).some(reads);
  };
  if (!objects.some((one) => one.kind.endsWith("RoleBinding") && isThere(one) && grants(one))) {
    const message = `nothing here lets the ServiceAccount ${operators}/${COMPONENT.csiController} get this Secret`;
    yield warning(path, message, "add a Role and a RoleBinding, as in examples/backups/volumes-to-s3.yaml");
  }
}
