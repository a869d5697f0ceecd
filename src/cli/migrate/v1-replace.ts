import { clusterKind } from "../../api/cluster.ts";
import { configurationKind } from "../../api/configuration.ts";
import { connectionKind } from "../../api/connection.ts";
import { isError } from "../../api/problem.ts";
import { capture } from "../../backup/capture.ts";
import { EXTENSION, pack } from "../../backup/format.ts";
import type { Connection } from "../../cluster/connection.ts";
import type { KubeObject } from "../../kube/model/object.ts";
import { summarise } from "../../migrate/common/inventory.ts";
import { Journal } from "../../migrate/common/journal.ts";
import { roleOf } from "../../migrate/v1/kinds.ts";
import { requireOwnLinstor, v1Linstor } from "../../migrate/v1/live.ts";
import { clusterIdOf, preflight, type Replacement } from "../../migrate/v1/preflight.ts";
import { type StepContext, stepsOf } from "../../migrate/v1/replace.ts";
import { systemClock } from "../../runtime/clock.ts";
import { messageOf } from "../../runtime/errors.ts";
import { connected } from "../connection.ts";
import { formatFileProblem } from "../file-problem.ts";
import { readManifests } from "../manifests.ts";
import { preview } from "../preview.ts";
import { type Progress, startProgress } from "../progress.ts";
import { agreed, refusal, runOf } from "./steps.ts";
import { type Flags, readCluster, report } from "./v1-convert.ts";

const REPLACED = "replaced";

async function reviewedManifests(paths: string[], namespace: string): Promise<KubeObject[]> {
  const read = await readManifests(paths);
  const objects = [...read.manifests.map(({ object }) => object), ...read.others];
  const applied = [clusterKind, configurationKind, connectionKind].map(({ kind }) => kind);
  const obstacles = [
    ...preview(read, namespace).findings.filter(isError).map(formatFileProblem),
    ...objects.flatMap(({ kind, metadata }) =>
      applied.includes(kind)
        ? []
        : `--manifests takes only ${applied.join(", ")}; apply ${kind}/${metadata.name} yourself`,
    ),
  ];
  if (obstacles.length > 0) throw refusal(obstacles);
  return objects;
}

async function propose(connection: Connection, flags: Flags): Promise<Replacement | undefined> {
  const { client, namespace } = connection;
  const [old, conversion] = await readCluster(connection, flags);
  if (!report(conversion, namespace, undefined, !flags.manifests)) return undefined;
  const manifests = flags.manifests ? await reviewedManifests(flags.manifests, namespace) : conversion.objects;
  const controller = old.find(({ kind }) => roleOf(kind) === "controller");
  const linstor = v1Linstor(client, controller, flags.linstorUrl);
  if (controller && flags.linstorUrl) await requireOwnLinstor(client, controller, linstor);
  const plan = await preflight(client, { old, conversion, manifests, namespace }, linstor, systemClock);
  if (Array.isArray(plan)) throw refusal(plan);
  return plan;
}

function refuseIfFinished(journal: Journal<Replacement>): void {
  if (!journal.hasClosed(REPLACED)) return;
  const why = "holds the passphrase and the database of a finished replacement, which another would overwrite";
  throw refusal([`${journal.directory} ${why}; for another, give a new --state-dir`]);
}

export async function replace(connection: Connection, flags: Flags): Promise<void> {
  const journal = new Journal<Replacement>(flags.stateDir);
  const begun = await journal.read();
  if (begun && begun.clusterId !== (await clusterIdOf(connection.client))) {
    throw new Error(`${journal.directory} belongs to another cluster; check the context, or give another --state-dir`);
  }
  if (!begun) refuseIfFinished(journal);
  const plan = begun ?? (await propose(connection, flags));
  if (!plan) return;
  const progress = startProgress(process.stdout);
  progress.say(
    `${begun ? "Carrying on from" : "Found"} LINSTOR ${plan.before.version} with ${summarise(plan.before)}.`,
  );
  const caution = [
    "Attached volumes keep working, but none can be created, attached or detached until the new cluster is Ready.",
    plan.savesDatabase
      ? "A newer LINSTOR migrates the database, and only the saved copy leads back."
      : "LINSTOR's database is not in Kubernetes, and is NOT saved. Back it up now: a newer LINSTOR migrates it for good.",
    ...(plan.operators.length === 0 ? ["No Deployment of Operator v1 was found. If it runs, stop it first."] : []),
    ...(begun && flags.manifests ? ["The manifests are those of the first run: --manifests is not read again."] : []),
    `Pause Helm and GitOps tools. Progress is kept in ${journal.directory}; after an interruption, run this again.`,
  ];
  const titles = stepsOf(plan).map(({ title }) => title);
  if (!(await agreed(progress, flags, titles, caution.join("\n")))) return;

  await journal.locked(async () => {
    // Another process may have gone further, or to the end, while the question was open.
    const recorded = await journal.read();
    if (!recorded) refuseIfFinished(journal);
    const latest = recorded ?? plan;
    await journal.record(latest);
    await connected({ ...flags, namespace: latest.namespace }, (zea) =>
      carryOut(zea, latest, journal, progress, flags),
    ).finally(progress.idle);
    await journal.close(REPLACED);
  });
  progress.say(
    "Operator v1 is replaced. Do not run `helm uninstall` or `helm upgrade` on its release: they delete Secrets and accounts that Zea now uses, or bring v1 back. docs/migrate/upgrade-from-v1.md says how to remove the rest.",
  );
}

async function carryOut(
  connection: Connection,
  plan: Replacement,
  journal: Journal<Replacement>,
  progress: Progress,
  flags: Flags,
): Promise<void> {
  const { client, namespace } = connection;
  const helpers: StepContext = {
    journal,
    linstor: (use) => connection.linstor(use),
    async saveDatabase() {
      const { about, objects } = await capture(client, { namespace, withSecrets: true, clock: systemClock });
      const name = `before${EXTENSION}`;
      await journal.save(name, await pack(about, objects));
      return journal.path(name);
    },
  };
  const steps = stepsOf(plan);
  for (const [index, { title, act }] of steps.entries()) {
    progress.say(`[${index + 1}/${steps.length}] ${title}`);
    await act(runOf(client, progress, flags), helpers).catch((error: unknown) => {
      throw new Error(`${messageOf(error)}\nMend that, and run the same command again to carry on.`);
    });
  }
}
