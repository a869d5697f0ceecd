/**
 * The move itself. The old database is only ever read, and the controller is pointed at the new one only after the
 * import has been checked. Each step can be repeated, so carrying on after a kill is running it again.
 */
import { readFile } from "node:fs/promises";
import { isReady } from "../../decide/pods.ts";
import { unlessAbsent } from "../../kube/client.ts";
import { kinds } from "../../kube/resources.ts";
import { exec } from "../../kube/streams.ts";
import { ALLOW_DELETION } from "../../render/deletion-protection.ts";
import { COMPONENT, DATABASE_GROUP } from "../../render/names.ts";
import { messageOf } from "../../runtime/errors.ts";
import { backendOf, withoutSecrets } from "../common/database-url.ts";
import { describeOutcome, losses, takeInventory } from "../common/inventory.ts";
import type { Journal } from "../common/journal.ts";
import { livePods, podGroupOf, type Run, stillRunning, type WithLinstor, waitUntilClear } from "../common/run.ts";
import { rowsOf, tablesOf } from "../common/stored-database.ts";
import { volumesDigest } from "./digest.ts";
import { checkExport } from "./guards.ts";
import {
  CONFIG_DIRECTORY,
  CONFIG_FILE,
  type ControllerSetup,
  isSwitched,
  pointAt,
  readSettings,
  readSetup,
  replicasOf,
  setReplicas,
} from "./installation.ts";
import { conflictingOwner, type Move, targetInUse } from "./plan.ts";
import { installPolicy } from "./policy.ts";
import { sha256, TARGET_CONFIG, TOOL, Tool } from "./tool.ts";

/** `stuck` leaves the move open: a person has to decide, or to fix what made the roll-back fail. */
export type Outcome = { is: "moved" | "rolledBack" | "stuck"; message: string };

const DIVERGED =
  "volumes have changed in the new database since the import, so the old one is out of date and there is no way back";

export class Mover {
  readonly #run: Run;
  readonly #move: Move;
  readonly #journal: Journal<Move>;
  readonly #linstor: WithLinstor;
  readonly #tool: Tool;

  constructor(run: Run, move: Move, journal: Journal<Move>, linstor: WithLinstor) {
    this.#run = run;
    this.#move = move;
    this.#journal = journal;
    this.#linstor = linstor;
    this.#tool = new Tool(run, move.installation.namespace, (text) => withoutSecrets(text, move.url, move.password));
  }

  async carryOut(): Promise<Outcome> {
    const setup = await this.#readSetup();
    if (await this.#isOutdated(setup)) return this.#abandon();
    if (!isSwitched(setup) && (await this.#diverged())) {
      const remedy =
        "Something, such as Helm, has pointed the controller back at it: set `k8s` there, and run this again";
      return { is: "stuck", message: `${DIVERGED}. ${remedy}.` };
    }
    if (this.#move.rollingBack) return this.rollBack("an earlier run had begun to roll back");
    await this.#record({});
    await this.#mark();
    let message: string;
    try {
      if (!isSwitched(setup)) await this.#copy();
      else if (!this.#move.imported) throw new Error("the controller was pointed at Kubernetes before the import");
      message = await this.#startOnTarget();
    } catch (error) {
      return this.rollBack(messageOf(error));
    }
    await installPolicy(this.#run.client, this.#move.installation);
    await this.#end("moved");
    return { is: "moved", message };
  }

  async rollBack(reason: string): Promise<Outcome> {
    const { client, say } = this.#run;
    const { installation, url, replicas } = this.#move;
    try {
      const setup = await this.#readSetup();
      if (await this.#isOutdated(setup)) return await this.#abandon();
      say(`Rolling back, because ${reason}`);
      await this.#mark();
      // Without a checked import, whatever a controller has written there is not this move's to delete.
      await this.#record({
        rollingBack: true,
        ...(isSwitched(setup) && !this.#move.imported && { importStarted: false }),
      });
      await this.#tool.remove();
      if (isSwitched(setup)) await this.#stop();
      if (await this.#diverged()) {
        if (isSwitched(setup)) await setReplicas(client, installation, replicas);
        await this.#record({ rollingBack: false });
        const accept = `If the differences are meant, as when claims were deleted meanwhile, first delete ConfigMap ${installation.namespace}/${TOOL}`;
        return {
          is: "stuck",
          message: `Not rolled back: ${DIVERGED}. Run this again to compare once more. ${accept}.`,
        };
      }
      if (isSwitched(setup)) await this.#point(url);
      await this.#discardTarget();
      await setReplicas(client, installation, replicas);
      await waitUntilClear(this.#run, () => this.#linstor((linstor) => linstor.version()).then(() => undefined));
      await this.#end("rolled-back");
      return { is: "rolledBack", message: "Rolled back: the controller runs on its old database, which is unchanged." };
    } catch (error) {
      return {
        is: "stuck",
        message: `The roll-back is not complete: ${messageOf(error)}\nMend that, and run this again.`,
      };
    }
  }

  /** Always from the start, since a controller may have run on the old database after an earlier export. */
  async #copy(): Promise<void> {
    const { client, say } = this.#run;
    const { installation, toolPod } = this.#move;
    await this.#tool.remove();
    await this.#discardTarget();
    const stopped = await this.#stop();
    say("Stopped the controller. Attached volumes keep working.");

    await this.#tool.start(toolPod);
    const rows = await this.#export();
    await this.#requireUndisturbed(stopped);
    const claim = (await conflictingOwner(client, installation)) ?? (await targetInUse(client));
    if (claim) throw new Error(claim);

    await this.#record({ importStarted: true });
    this.#run.doing("importing");
    await this.#tool.import();
    for (const [table, found] of await rowsOf(client, [...rows.keys()])) {
      if (found.length !== rows.get(table)) {
        throw new Error(
          `table ${table} has ${found.length} rows after the import, and ${rows.get(table)} in the export`,
        );
      }
    }
    await this.#tool.remove();
    await this.#requireUndisturbed(stopped);
    await this.#record({ imported: await volumesDigest(this.#run.client) });
    say("Imported it into Kubernetes, and counted the rows of every table.");
    await this.#point("k8s");
  }

  async #export(): Promise<Map<string, number>> {
    this.#run.doing("exporting");
    const { content, digest } = await this.#tool.export();
    const name = `export-${this.#run.clock.date().toISOString().replace(/[-:.]/g, "")}.json`;
    await this.#journal.save(name, content);
    const saved = await readFile(this.#journal.path(name));
    if (sha256(saved) !== digest) throw new Error("the saved export differs from the one in the pod");
    const rows = checkExport(saved.toString(), this.#move.before);
    await this.#record({ exportFile: name });
    this.#run.say(`Saved the export as ${this.#journal.path(name)} (SHA-256 ${digest}).`);
    return rows;
  }

  async #startOnTarget(): Promise<string> {
    const { client } = this.#run;
    const { installation, replicas, before } = this.#move;
    await this.#point("k8s");
    await setReplicas(client, installation, replicas);
    this.#run.say("Starting the controller on the new database.");
    let after = before;
    await waitUntilClear(this.#run, async () => {
      const pods = (await livePods(client, podGroupOf((await this.#readSetup()).deployment))).filter(isReady);
      if (pods.length === 0) return "no pod of the controller is ready";
      // A controller that had started on the old database would pass the comparison too.
      for (const { metadata } of pods) {
        const target = { name: metadata.name, namespace: installation.namespace, container: COMPONENT.controller };
        const { stdout } = await exec(client, target, ["cat", `${CONFIG_DIRECTORY}/${CONFIG_FILE}`]);
        if (backendOf(readSettings(stdout).url) !== "k8s") return `pod ${metadata.name} has the old ${CONFIG_FILE}`;
      }
      after = await this.#linstor(takeInventory);
      return losses(before, after);
    });
    return describeOutcome(before, after);
  }

  async #stop(): Promise<ControllerSetup> {
    const { client } = this.#run;
    await setReplicas(client, this.#move.installation, 0);
    await waitUntilClear(this.#run, async () => {
      const { deployment } = await this.#readSetup();
      if (deployment.spec?.replicas !== 0) return "the operator has not scaled the controller down";
      return stillRunning(client, podGroupOf(deployment));
    });
    return this.#readSetup();
  }

  /** Helm or a GitOps tool may put back the replicas at any time, and what a controller then writes would be lost. */
  async #requireUndisturbed(stopped: ControllerSetup): Promise<void> {
    const { owner, deployment, container, url } = await this.#readSetup();
    if (container.image !== this.#move.image) throw new Error(`the controller's image changed to ${container.image}`);
    if (url !== this.#move.url) throw new Error("the controller was pointed at another database");
    const touched =
      replicasOf(owner) !== 0 || deployment.metadata.generation !== stopped.deployment.metadata.generation;
    if (touched || (await stillRunning(this.#run.client, podGroupOf(deployment)))) {
      throw new Error("the controller was started or changed during the move; pause Helm and GitOps tools for it");
    }
  }

  async #point(url: string): Promise<void> {
    await waitUntilClear(this.#run, async () => {
      await pointAt(this.#run.client, this.#move.installation, url);
      return (await this.#readSetup()).url !== url && `the operator has not rewritten ${CONFIG_FILE}`;
    });
  }

  /** Deletes the database in Kubernetes, but only one that this move has made and that nothing uses. */
  async #discardTarget(): Promise<void> {
    const { client } = this.#run;
    if (!this.#move.importStarted) return;
    const conflict = await conflictingOwner(client, this.#move.installation);
    if (conflict) throw new Error(conflict);
    if (isSwitched(await this.#readSetup())) throw new Error("the controller still points at Kubernetes");
    await this.#record({ imported: undefined });
    await waitUntilClear(this.#run, async () => {
      const tables = await tablesOf(client);
      for (const { plural } of tables) {
        const table = { name: `${plural}.${DATABASE_GROUP}` };
        const allowed = { metadata: { annotations: { [ALLOW_DELETION]: "true" } } };
        await unlessAbsent(client.patch(kinds.CustomResourceDefinition, table, "merge", allowed));
        await client.delete(kinds.CustomResourceDefinition, table);
      }
      return tables.length > 0 && "the unused import is being deleted";
    });
    await this.#record({ importStarted: false });
  }

  async #diverged(): Promise<boolean> {
    return this.#move.imported !== undefined && this.#move.imported !== (await volumesDigest(this.#run.client));
  }

  /** Without its marker ConfigMap this move has ended, or was given up. The controller may have run on Kubernetes for weeks since. */
  async #isOutdated(setup: ControllerSetup): Promise<boolean> {
    const mark = await this.#run.client.get(kinds.ConfigMap, {
      name: TOOL,
      namespace: this.#move.installation.namespace,
    });
    return !mark && isSwitched(setup);
  }

  async #abandon(): Promise<Outcome> {
    await installPolicy(this.#run.client, this.#move.installation);
    await this.#journal.close("abandoned");
    const message = `Nothing was changed in LINSTOR, or compared: the controller points at Kubernetes, and ConfigMap ${TOOL} is gone, so the move in ${this.#journal.directory} is over.`;
    return { is: "moved", message };
  }

  /** Creating it fails if another process has begun a move since this one looked. */
  async #mark(): Promise<void> {
    const { client } = this.#run;
    const metadata = { name: TOOL, namespace: this.#move.installation.namespace };
    const data = { ...TARGET_CONFIG, state: this.#journal.directory, id: this.#move.id };
    const mark =
      (await client.get(kinds.ConfigMap, metadata)) ??
      (await client.create({ apiVersion: "v1", kind: "ConfigMap", metadata, immutable: true, data }));
    if (mark.data?.id !== data.id) throw new Error(`another move is under way, with its state in ${mark.data?.state}`);
  }

  async #end(outcome: string): Promise<void> {
    await this.#run.client.delete(kinds.ConfigMap, { name: TOOL, namespace: this.#move.installation.namespace });
    await this.#journal.close(outcome);
  }

  #record(change: Partial<Move>): Promise<void> {
    return this.#journal.record(Object.assign(this.#move, change));
  }

  #readSetup(): Promise<ControllerSetup> {
    return readSetup(this.#run.client, this.#move.installation);
  }
}
