/** Reads what the operator would read, and runs it on a copy of the cluster. */

import type { Connection } from "../../cluster/connection.ts";
import { ifServed } from "../../cluster/kinds.ts";
import { readLinstor } from "../../cluster/linstor/parts.ts";
import { StateReader } from "../../cluster/reader.ts";
import { type Unseen, unseenOf } from "../../cluster/unseen.ts";
import { idOf, listVolumes } from "../../cluster/volumes.ts";
import type { Edit, Forecast, WorkloadEffect } from "../../decide/forecast.ts";
import { NOTHING } from "../../diagnose/plan/report.ts";
import { hasStatus } from "../../kube/errors.ts";
import type { Informer } from "../../kube/informer.ts";
import { matchesNode } from "../../kube/model/scheduling.ts";
import { type ExecResult, exec } from "../../kube/streams.ts";
import type { LinstorClient } from "../../linstor/client.ts";
import { tryLoadTakeOver } from "../../operator/controllers/takeover/record.ts";
import { DryRun } from "../../operator/dry-run/dry-run.ts";
import { findOperator, type Installation, inferSetup, writerVersion } from "../../operator/dry-run/installation.ts";
import type { Probing } from "../../operator/dry-run/linstor.ts";
import { MemoryCluster, newCaches } from "../../operator/dry-run/memory-cluster.ts";
import type { VolumeObjects } from "../../operator/dry-run/removals.ts";
import { type LinstorState, StaticView } from "../../operator/dry-run/static-view.ts";
import type { Caches } from "../../operator/manager/caches.ts";
import { COMPONENT, IMAGE_CONFIG_MAP } from "../../render/names.ts";
import { sourcesOf, type Workload } from "../../render/pod-template.ts";
import { mapAtOnce } from "../../runtime/at-once.ts";
import { counted, some } from "../../runtime/model/words.ts";
import { version } from "../../runtime/version.ts";

const DEADLINE_MS = 10_000;
const LINSTOR_PARTS = [
  "linstorNodes",
  "pools",
  "resources",
  "linstorSnapshots",
  "resourceGroups",
  "linstorConnections",
  "linstorProperties",
] as const;

export class LiveCluster {
  readonly unseen: Unseen[] = [];
  readonly notes: string[] = [];
  readonly #connection: Connection;
  readonly #reader: StateReader;
  readonly #timeoutMs: number;
  readonly #signal = new AbortController().signal;
  #installation: Installation = { predecessor: false };

  constructor(connection: Connection, timeoutMs = DEADLINE_MS) {
    this.#connection = connection;
    this.#reader = new StateReader(connection);
    this.#timeoutMs = timeoutMs || DEADLINE_MS;
  }

  /** Call it first. It gives the name of the operator's image ConfigMap. */
  async findOperator(): Promise<string> {
    const { namespace } = this.#connection;
    const deployments = await this.#unlessForbidden(
      "operator",
      "the operator's settings",
      this.#reader.list("deployments", { namespace }),
    );
    this.#installation = findOperator(deployments ?? [], namespace);
    return this.#installation.setup?.imageConfigMap ?? IMAGE_CONFIG_MAP;
  }

  async forecast(edits: Edit[]): Promise<Forecast> {
    const { client, namespace } = this.#connection;
    const found = this.#installation.setup;
    const caches = newCaches(client, found ?? { namespace, imageConfigMap: IMAGE_CONFIG_MAP });
    const blind = await this.#load(caches);
    const needed: unknown[] = [caches.clusters, caches.configurations, caches.satellites, caches.nodes];
    if ([...blind.keys()].some((cache) => needed.includes(cache))) {
      this.unseen.push(...blind.values());
      this.notes.push(
        "What the operator would do is not shown: that needs the right to list Nodes and the piraeus.io kinds.",
      );
      return NOTHING;
    }
    const view = new StaticView(caches.cluster() ? await this.#readLinstor() : {});
    const copy = new MemoryCluster(client, caches, found ?? inferSetup(caches, namespace), view, this.#signal);
    const { context } = copy;
    const writer = writerVersion(caches);
    await context.settings.discover(client, this.#signal);
    const takeOver = await this.#unlessForbidden("takeOver", "the record of a take-over", tryLoadTakeOver(context));
    const held = takeOver ? (takeOver.held ?? undefined) : "no take-over";
    const forecast = await new DryRun(copy, view, this.#probing(), held).run(edits, () => this.#volumeObjects());

    this.#remarkOnSelectors(edits, caches);

    // Most people may not list Secrets, and they matter only to pods that hold certificates.
    const readsSecrets = [...copy.wanted.values()].some((one) => {
      const pod = (one as Workload).spec?.template?.spec;
      return pod && sourcesOf(pod).some(({ kind }) => kind === "Secret");
    });
    const unused: unknown[] = [caches.csiNodes, ...(readsSecrets ? [] : [caches.secrets])];
    for (const [cache, unseen] of blind) if (!unused.includes(cache)) this.unseen.push(unseen);
    const unlisted = [...blind.keys()].map(({ resource }) => `${resource.kind}/`);
    this.#remark(
      writer,
      forecast.backlog.filter((key) => !unlisted.some((prefix) => key.startsWith(prefix))),
    );
    const workloads = await this.#unlessForbidden("workloads", "the volumes' pods", this.#withPods(forecast.workloads));
    return { ...forecast, workloads: workloads ?? forecast.workloads };
  }

  async #volumeObjects(): Promise<VolumeObjects> {
    const reader = this.#reader;
    await this.#unlessForbidden("persistentvolumes", "the volumes that are deleted or local", reader.list("pvs"));
    await this.#unlessForbidden("logicalvolumes", "local volumes and snapshots", reader.list("logicalVolumes"));
    return { persistents: reader.state.pvs ?? [], logicals: reader.state.logicalVolumes ?? [] };
  }

  /** Names every pod of each volume. Not only those on the node, since the clients of an NFS export wait for its server. */
  async #withPods(workloads: WorkloadEffect[]): Promise<WorkloadEffect[]> {
    if (workloads.length === 0) return workloads;
    const reader = this.#reader;
    const affected = new Set(workloads.map(({ volume }) => idOf(volume)));
    const all = reader.state.pvs ?? (await reader.list("pvs"));
    const pvs = all.filter(({ spec }) => affected.has(idOf(spec?.csi?.volumeHandle)));
    const namespaces = new Set(pvs.flatMap(({ spec }) => spec?.claimRef?.namespace ?? []));
    await mapAtOnce([...namespaces], 8, (namespace) => reader.list("pods", { namespace }));
    const users = new Map(
      listVolumes({ ...reader.state, pvs }).map(({ id, claim, pods }) => [
        id,
        pods?.map((pod) => `${claim?.split("/")[0]}/${pod}`),
      ]),
    );
    return workloads.map((one) => ({ ...one, pods: users.get(idOf(one.volume))?.sort() ?? [] }));
  }

  /** After the dry run, the Nodes have the labels that the files give them. */
  #remarkOnSelectors(edits: Edit[], { configurations, nodes }: Caches): void {
    for (const { after } of edits) {
      const configuration = after?.kind === configurations.resource.kind && configurations.get(after.metadata.name);
      if (!configuration || nodes.list().some((node) => matchesNode(configuration.spec ?? {}, node))) continue;
      this.notes.push(`${after.kind} ${after.metadata.name} matches no node. Check its selector against their labels.`);
    }
  }

  #remark(writer: string | undefined, backlog: string[]): void {
    const { predecessor, replicas } = this.#installation;
    if (predecessor) this.notes.push("Piraeus Operator runs here. This is what Zea would do, once it has taken over.");
    else if (writer && writer !== version.replaceAll("+", "_"))
      this.notes.push(
        `The operator is version ${writer} and this program ${version}, so it may act otherwise. Plan with ${writer}.`,
      );
    else if (backlog.length > 0) {
      this.notes.push(
        `Even without this change the operator has ${counted(backlog.length, "object")} to write or delete, which the plan leaves out: ${some(backlog, ", ", 3)}. It is behind, or has settings that could not be found.`,
      );
    }
    if (replicas === 0) this.notes.push("No pod of the operator is available, so nothing happens until one is.");
  }

  async #unlessForbidden<T>(part: string, what: string, reading: Promise<T>): Promise<T | undefined> {
    try {
      return await reading;
    } catch (error) {
      if (!hasStatus(error, 403)) throw error;
      this.unseen.push(unseenOf(part, what, error));
      return undefined;
    }
  }

  /** Gives the caches that may not be listed. A kind that is not served has no objects. */
  async #load(caches: Caches): Promise<Map<Informer<unknown>, Unseen>> {
    const blind = new Map<Informer<unknown>, Unseen>();
    const load = async (cache: Informer<unknown>): Promise<void> => {
      const { resource } = cache;
      try {
        // A signal for each: Node.js warns when more than ten requests listen to one.
        await ifServed(this.#connection.client, resource, cache.load(new AbortController().signal));
      } catch (error) {
        if (!hasStatus(error, 403)) throw error;
        blind.set(cache, unseenOf(resource.plural, resource.plural, error));
      }
    };
    await Promise.all(caches.all.map(load));
    return new Map([...blind].sort(([a], [b]) => caches.all.indexOf(a) - caches.all.indexOf(b)));
  }

  async #readLinstor(): Promise<LinstorState> {
    const call = { timeoutMs: this.#timeoutMs, wholeView: true };
    const read = async (client: LinstorClient): Promise<LinstorState> => {
      const linstorVersion = await client.version(call);
      return { linstorVersion, ...(await readLinstor(client, LINSTOR_PARTS, call, this.unseen)) };
    };
    return this.#connection.linstor(read).catch((error: unknown) => {
      this.unseen.push(unseenOf("linstor", "LINSTOR's pools, properties and volumes", error));
      return {};
    });
  }

  /** Each probe runs once, although the dry run asks before the change and after it. */
  #probing(): Probing {
    const { client, namespace } = this.#connection;
    const answers = new Map<string, Promise<ExecResult>>();
    return {
      client,
      in:
        ({ metadata: { name } }) =>
        (command) => {
          const key = JSON.stringify([name, command]);
          const target = { name, namespace, container: COMPONENT.satellite };
          const answer = answers.get(key) ?? exec(client, target, command, { timeoutMs: this.#timeoutMs });
          answers.set(key, answer);
          return answer;
        },
      failed: (node, error) => {
        const unseen = unseenOf("devices", hasStatus(error, 403) ? "the devices" : `the devices of ${node}`, error);
        if (!this.unseen.some(({ what }) => what === unseen.what)) this.unseen.push(unseen);
      },
    };
  }
}
