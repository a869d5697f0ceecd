/** What removing the old installation in the usual way would take with it. */
import { isLocalDriver } from "../../api/local-names.ts";
import { isRecord, type Named } from "../../kube/model/object.ts";
import { CSI_DRIVER, LABEL } from "../../render/names.ts";
import { shellWord, some } from "../../runtime/model/words.ts";
import { isKept, type Release } from "./helm.ts";
import { issue, kubectl, type MigrationIssue } from "./issue.ts";
import { topolvmProgram } from "./programs.ts";
import type { Snapshot } from "./snapshot.ts";

type Subject = Pick<Named, "kind" | "metadata">;
/** `fatal` if deleting the object destroys volumes or stops them. */
type Loss = { object: Subject; fatal: boolean };

const nameOf = ({ kind, metadata }: Subject): string => `${kind} ${metadata.name}`;

export function* checkRemoval(snapshot: Snapshot): Iterable<MigrationIssue> {
  const { crds, releases } = snapshot;
  const all = releases ?? guessedReleases(snapshot);
  const judge = lossJudge(snapshot);
  for (const release of all.filter(({ chart }) => chart !== "zea")) {
    const { name, namespace, deletes } = release;
    const about = { kind: "HelmRelease", metadata: { name, namespace } };
    if (!deletes) {
      const look = `helm -n ${shellWord(namespace)} get manifest ${shellWord(name)}`;
      yield issue(
        "warning",
        "helm-unreadable",
        about,
        "its record cannot be read; see what it holds before you uninstall it",
        look,
      );
    }
    const losses = (deletes ?? []).flatMap((one) => judge(one, release) ?? []);
    if (losses.length === 0) continue;
    const fatal = losses.some((one) => one.fatal);
    const names = losses.toSorted((a, b) => Number(b.fatal) - Number(a.fatal)).map(({ object }) => nameOf(object));
    const loss = `\`helm uninstall\` would delete ${some(names, ", ", 20)}${fatal ? ", which puts every volume at risk" : ""}.`;
    const selector = `-n ${shellWord(namespace)} -l ${shellWord(`owner=helm,name=${name}`)}`;
    // A release that only configures the cluster, and holds no operator, goes on working with Zea.
    const installs = deletes?.some(({ kind }) => /^(CustomResourceDefinition|Deployment|DaemonSet)$/.test(kind));
    const remedy = installs
      ? "Annotating them does not prevent that. Have Helm forget the release, which deletes nothing else"
      : "Keep the release, or have Helm forget it";
    yield issue(
      fatal && installs ? "error" : "warning",
      "helm-would-delete",
      about,
      `${loss} ${remedy}`,
      `kubectl get secret ${selector} -o yaml > ${shellWord(`./${name}-release.yaml`)}`,
      `kubectl delete secret ${selector}`,
    );
  }

  for (const crd of crds.filter(({ metadata }) => metadata.deletionTimestamp)) {
    const message =
      "it is being deleted, with all its objects. Stop the old operator or TopoLVM's node pods at once, and save what is left";
    yield issue(
      "error",
      "crd-deleting",
      crd,
      message,
      `kubectl get ${shellWord(crd.metadata.name)} -o yaml > saved.yaml`,
    );
  }
  const applied = crds.filter(({ metadata }) => !metadata.annotations?.["meta.helm.sh/release-name"]);
  const old = snapshot.workloads.filter(isOldProgram);
  const [first] = applied;
  if (first && old.some(({ metadata }) => !metadata.annotations?.["meta.helm.sh/release-name"])) {
    const message = `\`kubectl delete\` of the old manifest, or pruning by Argo CD or Flux, would delete ${some(applied.map(nameOf))} with all their objects, and the namespace if it is listed. Delete only the old workloads, in this order`;
    yield issue("warning", "manifest-would-delete", first, message, ...old.map((one) => kubectl("delete", one)));
  }
}

function isOldProgram({ metadata, spec }: Snapshot["workloads"][number]): boolean {
  return /^piraeus-operator/.test(metadata.labels?.[LABEL.component] ?? "") || !!topolvmProgram(spec?.template?.spec);
}

function lossJudge(snapshot: Snapshot): (object: Subject, release: Release) => Loss | undefined {
  const { crds, clusters, configurations, connections, storageClasses, namespace } = snapshot;
  const ours = (name: string | undefined): boolean => name === CSI_DRIVER || isLocalDriver(name);
  const fatal = new Set([...crds, ...clusters, ...configurations].map(nameOf));
  const needed = new Set(
    [...connections, ...storageClasses.filter(({ provisioner }) => ours(provisioner))].map(nameOf),
  );
  const secrets = new Set([...clusters, ...configurations].flatMap(({ spec }) => secretsIn(spec)));
  return (object, release) => {
    const { kind, metadata } = object;
    const here = release.namespace === namespace && clusters.length > 0;
    const isPassphrase = clusters.some(({ spec }) => spec?.linstorPassphraseSecret === metadata.name);
    if (fatal.has(nameOf(object)) || (kind === "Namespace" && metadata.name === namespace && clusters.length > 0))
      return { object, fatal: true };
    if (kind === "Secret" && here && (secrets.has(metadata.name) || /^linstor-.*-tls$/.test(metadata.name)))
      return { object, fatal: isPassphrase };
    const isTopolvm =
      release.chart === "topolvm" ||
      release.deletes?.some((one) => one.kind === "CSIDriver" && ours(one.metadata.name));
    const used =
      needed.has(nameOf(object)) ||
      (kind === "CSIDriver" && ours(metadata.name)) ||
      (kind === "PriorityClass" && isTopolvm);
    return used ? { object, fatal: false } : undefined;
  };
}

/** The values of all fields that name a Secret. */
function secretsIn(value: unknown): string[] {
  if (!isRecord(value)) return [];
  return Object.entries(value).flatMap(([key, inner]) =>
    typeof inner === "string" && /secret(name)?$/i.test(key) ? [inner] : secretsIn(inner),
  );
}

/** Without Helm's records, the marks that it leaves on its objects are the next best thing. */
function guessedReleases({ crds, clusters, configurations, connections, storageClasses }: Snapshot): Release[] {
  const releases = new Map<string, Release>();
  for (const object of [...crds, ...clusters, ...configurations, ...connections, ...storageClasses]) {
    const { "meta.helm.sh/release-name": name, "meta.helm.sh/release-namespace": namespace = "" } =
      object.metadata.annotations ?? {};
    if (!name || isKept(object.metadata)) continue;
    const release = releases.get(`${namespace}/${name}`) ?? { name, namespace, chart: undefined, deletes: [] };
    release.deletes?.push(object);
    releases.set(`${namespace}/${name}`, release);
  }
  return [...releases.values()];
}
