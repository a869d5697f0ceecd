/** Replaces Operator v1. Each step can be repeated, so carrying on after a kill is running them all again. */
import { clusterKind } from "../../api/cluster.ts";
import { unlessAbsent } from "../../kube/client.ts";
import { currentCondition } from "../../kube/model/conditions.ts";
import { writeYaml } from "../../kube/model/yaml.ts";
import { kinds, resourceOf } from "../../kube/resources.ts";
import { messageOf } from "../../runtime/errors.ts";
import { describeOutcome, losses, takeInventory } from "../common/inventory.ts";
import type { Journal } from "../common/journal.ts";
import { podGroupOf, type Run, stillRunning, type WithLinstor, waitUntilClear } from "../common/run.ts";
import { roleOf } from "./kinds.ts";
import type { V1Object } from "./live.ts";
import { clusters, type Replacement, whyZeaIsAbsent } from "./preflight.ts";

const FINALIZERS = ["finalizer.linstor-controller.linbit.com", "finalizer.linstor-node.linbit.com"];
const WRITE = { manager: "zea" };

export type StepContext = {
  journal: Journal<Replacement>;
  /** Reaches the new controller. */
  linstor: WithLinstor;
  /** Saves the database in Kubernetes, and gives the file's path. */
  saveDatabase(): Promise<string>;
};

export type Step = { title: string; act(run: Run, helpers: StepContext): Promise<void> };

export function stepsOf(plan: Replacement): Step[] {
  const { old, operators, copies, namespace, savesDatabase } = plan;
  const names = (objects: { kind: string; metadata: { name: string } }[]): string =>
    objects.map(({ kind, metadata }) => `${kind}/${metadata.name}`).join(", ");
  const step = (
    when: boolean,
    title: string,
    act: (...given: [Run, Replacement, StepContext]) => Promise<void>,
  ): Step[] => (when ? [{ title, act: (run, helpers) => act(run, plan, helpers) }] : []);
  const running = operators.map((operator) => `${operator.namespace}/${operator.name}`).join(", ");
  return [
    ...step(true, "Save v1's objects, their Secrets and the new manifests", save),
    ...step(copies.length > 0, `Provide ${names(copies)} in namespace ${namespace}`, createCopies),
    ...step(operators.length > 0, `Scale Operator v1 (${running}) to 0`, stopOperators),
    ...step(true, `Delete ${names(old)}, and wait for their pods to go`, removeOld),
    ...step(savesDatabase, "Save LINSTOR's database, before the new version migrates it", saveDatabase),
    ...step(true, `Apply ${names(plan.manifests)}, and wait for Ready`, applyNew),
    ...step(true, "Compare nodes, pools and volumes with the record", compare),
  ];
}

async function save(_: Run, { old, copies, manifests }: Replacement, { journal }: StepContext): Promise<void> {
  // Saved in a form that can be created again.
  const originals = old.map(({ apiVersion, kind, metadata: { name, namespace, labels, annotations }, spec }) => ({
    apiVersion,
    kind,
    metadata: { name, namespace, labels, annotations },
    spec,
  }));
  for (const [name, objects] of Object.entries({ "v1-objects": originals, secrets: copies, manifests })) {
    await journal.save(`${name}.yaml`, objects.map((object) => writeYaml(object)).join("---\n"));
  }
}

async function createCopies({ client }: Run, { copies }: Replacement): Promise<void> {
  for (const copy of copies) if (!(await client.get(resourceOf(copy), copy.metadata))) await client.create(copy, WRITE);
}

/** While it runs, deleting a satellite set takes nodes out of LINSTOR. */
async function stopOperators(run: Run, { operators }: Replacement): Promise<void> {
  const { client } = run;
  for (const target of operators) {
    await unlessAbsent(client.patch(kinds.Deployment, target, "merge", { spec: { replicas: 0 } }, WRITE));
    await waitUntilClear(run, () => operatorRuns(run, target));
  }
}

async function operatorRuns({ client }: Run, target: Replacement["operators"][number]): Promise<string | undefined> {
  const deployment = await client.get(kinds.Deployment, target);
  if (!deployment) return undefined;
  if (deployment.spec?.replicas === 0) return stillRunning(client, podGroupOf(deployment));
  return `Deployment ${target.name} was scaled up again; pause what manages it, such as Argo CD, Flux or OLM`;
}

async function removeOld(run: Run, { old, operators, pods, namespace }: Replacement): Promise<void> {
  const { client } = run;
  const current = (object: V1Object): Promise<V1Object | undefined> =>
    client.get(resourceOf(object), object.metadata) as Promise<V1Object | undefined>;
  const inOrder = ["csi", "satellites", "controller"].flatMap((role) =>
    old.filter(({ kind }) => roleOf(kind) === role),
  );
  for (const object of inOrder) {
    await waitUntilClear(run, async () => {
      const title = `${object.kind}/${object.metadata.name}`;
      const { uid, resourceVersion, finalizers = [] } = (await current(object))?.metadata ?? {};
      if (!uid) return undefined;
      if (uid !== object.metadata.uid) return `${title} was created again; pause what manages it, and delete it`;
      for (const operator of operators) {
        const why = await operatorRuns(run, operator);
        if (why) return why;
      }
      // A run may carry on days after the checks were made.
      const absence = await whyZeaIsAbsent(client, namespace, run.clock);
      if (absence) return absence;
      const kept = finalizers.filter((name) => !FINALIZERS.includes(name));
      const patch = { metadata: { resourceVersion, finalizers: kept } };
      const cleared = await client.patch(resourceOf(object), object.metadata, "merge", patch, WRITE);
      // Delete only the version just written: an operator that was overlooked would have put its finalizer back.
      await client.delete(resourceOf(object), object.metadata, {
        uid,
        resourceVersion: cleared.metadata.resourceVersion,
      });
      return (await current(object)) && `${title} is held by ${kept.join(", ")}`;
    });
  }
  // Two controllers must never share the database, and the old satellites hold the nodes' ports.
  for (const group of pods) await waitUntilClear(run, () => stillRunning(client, group));
}

async function saveDatabase(run: Run, plan: Replacement, { journal, saveDatabase }: StepContext): Promise<void> {
  // Saving a second time would replace the copy with a database that is already migrated.
  if (plan.databaseSaved) return;
  run.say(`    ${await saveDatabase()}`);
  await journal.record(Object.assign(plan, { databaseSaved: true }));
}

async function applyNew(run: Run, { manifests }: Replacement): Promise<void> {
  const { client } = run;
  const isCluster = ({ kind }: { kind: string }): boolean => kind === clusterKind.kind;
  // The cluster comes last, so that no satellite starts without its configuration. An existing one stays, as the user may have corrected it.
  for (const manifest of [...manifests.filter((one) => !isCluster(one)), ...manifests.filter(isCluster)]) {
    if (!(await client.get(resourceOf(manifest), manifest.metadata))) await client.apply(manifest, WRITE);
  }
  await waitUntilClear(run, async () => {
    const [cluster] = await client.list(clusters);
    const ready = cluster && currentCondition(cluster, "Ready");
    return ready?.status !== "True" && (ready?.message ?? "Zea's operator has not looked at the LinstorCluster");
  });
}

async function compare(run: Run, { before }: Replacement, { linstor }: StepContext): Promise<void> {
  let after = before;
  await waitUntilClear(run, async () => {
    after = await linstor(takeInventory);
    return losses(before, after);
  }).catch((error: unknown) => {
    throw new Error(
      `${messageOf(error)}\nZea has taken v1's place. If claims were deleted or grown meanwhile, that explains it, and no step is left.`,
    );
  });
  run.say(describeOutcome(before, after));
}
