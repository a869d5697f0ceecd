/**
 * Runs beside each NFS server and each CSI node plugin. Each publishes its own addresses as EndpointSlices, and
 * turns everybody's into rules. The slices and the rules stay while a process is away, so mounts do not depend on it.
 */
import { rmSync, writeFileSync } from "node:fs";
import { isIP } from "node:net";
import { isDeepStrictEqual } from "node:util";
import type { KubeAccess } from "../kube/access.ts";
import { KubeClient } from "../kube/client.ts";
import { Informer } from "../kube/informer.ts";
import type { KubeObject, Named } from "../kube/model/object.ts";
import { type Next, WorkQueue } from "../kube/queue.ts";
import { kinds, type Stored } from "../kube/resources.ts";
import { FIREWALL_LABEL, REFLECTOR } from "../render/components/nfs-firewall.ts";
import { COMPONENT, fitName, LABEL, NFS_SERVICE } from "../render/names.ts";
import { messageOf } from "../runtime/errors.ts";
import type { Logger } from "../runtime/log.ts";
import { output } from "../runtime/subprocess.ts";
import { interfaceAddresses, reflectAddresses, reflection } from "./addresses.ts";
import { hasMounts, type Marking, nextMarking } from "./marking.ts";
import { LAPSE_MS, nodeRules, serverRules } from "./rules.ts";

export type Role = "node" | "server";
export type FirewallOptions = {
  access: KubeAccess;
  namespace: string;
  role: Role;
  /** Of the Node, or of the server's Pod. */
  name: string;
  /** The Service's name or address. */
  service: string;
  allowed: string[];
  /** Exists while the rules are in force and need no exception. */
  readyFile?: string | undefined;
};

type Slice = KubeObject & { endpoints?: { addresses: string[] }[] | null };
type Context = FirewallOptions & { client: KubeClient; slices: Informer<Slice>; log: Logger; signal: AbortSignal };

const MANAGER = "nfs-firewall.zea.piraeus.io";
/** On each slice. A later format gets another key. */
const ROLE_LABEL = `${MANAGER}/v1-role`;
/** On the slices of a node that is let in without the mark. */
const UNMARKED_LABEL = `${MANAGER}/v1-unmarked`;
const PUBLISH_EVERY_MS = 5_000;
const NFT_REMEDY =
  "The node's kernel needs nftables. To let everybody mount instead, set spec.nfsServer.allowedCIDRs to 0.0.0.0/0 and ::/0";
const MARK_REMEDY =
  "the network clears TCP's urgent pointer, so a server cannot tell this node from a pod that is masqueraded outside netfilter. Let it pass and restart this pod, or list the nodes in spec.nfsServer.allowedCIDRs";

const isUnmarked = (slice: Slice | undefined): boolean => slice?.metadata.labels?.[UNMARKED_LABEL] !== undefined;
const addressesIn = (slice: Slice | undefined): string[] => (slice?.endpoints ?? []).flatMap((one) => one.addresses);

/** Kubernetes deletes a slice with its owner, before the addresses can pass to a pod. */
async function ownerOf({ client, role, name, namespace, signal }: Context): Promise<Stored<Named>> {
  const owner =
    role === "node"
      ? await client.get(kinds.Node, { name }, { signal })
      : await client.get(kinds.Pod, { name, namespace }, { signal });
  if (!owner) throw new Error(`${role === "node" ? "Node" : "Pod"} ${name} does not exist`);
  return owner;
}

async function publish(context: Context, addresses: string[], unmarked = false): Promise<void> {
  const { client, slices, role, namespace, log, signal } = context;
  for (const version of [4, 6]) {
    const name = fitName(`zea-nfs-${role}-ipv${version}.${context.name}`);
    const wanted = [...new Set(addresses)].filter((address) => isIP(address) === version).sort();
    const [stored, isExempt] = [slices.get(name), unmarked && wanted.length > 0];
    if (isDeepStrictEqual([addressesIn(stored), isUnmarked(stored)], [wanted, isExempt])) continue;
    const { apiVersion, kind, metadata } = await ownerOf(context);
    const ownerReferences = [{ apiVersion, kind, name: metadata.name, uid: metadata.uid }];
    // The servers' slices back the Service's spare port. The label on the nodes' has kube-proxy pass over them.
    const purpose: Record<string, string> =
      role === "server" ? { "kubernetes.io/service-name": NFS_SERVICE } : { "service.kubernetes.io/headless": "" };
    const labels = {
      [ROLE_LABEL]: role,
      "endpointslice.kubernetes.io/managed-by": MANAGER,
      ...purpose,
      ...(isExempt && { [UNMARKED_LABEL]: "" }),
    };
    const slice = {
      apiVersion: kinds.EndpointSlice.apiVersion,
      kind: kinds.EndpointSlice.kind,
      metadata: { name, namespace, labels, ownerReferences },
      addressType: `IPv${version}`,
      endpoints: wanted.map((address) => ({ addresses: [address] })),
      ports: role === "server" ? [REFLECTOR] : [],
    };
    slices.note(await client.apply(slice, { manager: MANAGER, signal }));
    log.info({ addresses: wanted, unmarked }, "published");
  }
}

export async function runFirewall(options: FirewallOptions, log: Logger, signal: AbortSignal): Promise<void> {
  const { namespace, role, allowed, service, readyFile } = options;
  const client = new KubeClient(options.access);
  const slices = new Informer<Slice>(client, kinds.EndpointSlice, { log, namespace, labelSelector: ROLE_LABEL });
  // During the upgrade that brings this program, these pods' nodes have published nothing, and must go on mounting.
  const labelSelector = `${LABEL.component}=${COMPONENT.csiNode},!${FIREWALL_LABEL}`;
  const olderPlugins = new Informer(client, kinds.Pod, { log, namespace, labelSelector });
  const context = { ...options, client, slices, log, signal };
  const published = (by: Role, among = slices.list()): string[] =>
    among.flatMap((slice) => (slice.metadata.labels?.[ROLE_LABEL] === by ? addressesIn(slice) : []));
  /** Addresses that a server has reflected are kept, since the next answer may be another's. */
  const translated = new Set<string>();
  const nft = { renewals: 0, isFailing: false };
  let marking: Marking = {};
  let wasOpen: boolean | undefined;

  function showReadiness(): void {
    if (!readyFile) return;
    if (nft.renewals > 0 && !nft.isFailing && !marking.isExempt) writeFileSync(readyFile, "");
    else rmSync(readyFile, { force: true });
  }

  async function load(input: string): Promise<void> {
    try {
      await output("nft", ["--file", "-"], { input, signal });
      Object.assign(nft, { renewals: nft.renewals + 1, isFailing: false });
    } catch (cause) {
      nft.isFailing = true;
      throw new Error(`${messageOf(cause)}. ${NFT_REMEDY}`, { cause });
    } finally {
      showReadiness();
    }
  }

  async function filter(): Promise<Next> {
    const waitingFor = olderPlugins.list().map(({ metadata }) => metadata.name);
    const isOpen = waitingFor.length > 0;
    const unmarked = published("node", slices.list().filter(isUnmarked));
    const peers = { nodes: published("node"), unmarked, servers: published("server"), allowed };
    await load((role === "node" ? nodeRules : serverRules)(peers, isOpen));
    // The startup probe is on this port, so the NFS server starts only behind its rules.
    if (role === "server" && wasOpen === undefined) await reflectAddresses(signal);
    if (isOpen && !wasOpen)
      log.warn({ waitingFor }, "any pod can mount until these pods of the CSI plugin are replaced");
    if (!isOpen && wasOpen !== false) log.info("only nodes can mount");
    wasOpen = isOpen;
    return { afterMs: LAPSE_MS / 10 };
  }

  async function askServer(): Promise<void> {
    // As they were before the question, since rules that were written during it did not mark it.
    const seen = { ...nft, hasMounts: await hasMounts() };
    const answer = await reflection(service);
    const own = interfaceAddresses();
    for (const address of answer?.addresses ?? []) if (!own.includes(address)) translated.add(address);
    const before = marking;
    marking = nextMarking(before, { ...seen, answer });
    if (marking.missedAt !== undefined && !marking.isLostOnTheWay) queue.add("filter");
    if (marking.isLostOnTheWay && !before.isLostOnTheWay) log.error(MARK_REMEDY);
    if (marking.isExempt !== before.isExempt) showReadiness();
  }

  const queue: WorkQueue = new WorkQueue({
    concurrency: 2,
    async work(key) {
      if (key === "filter") {
        // What there is to publish depends on whether nft works.
        const isFirst = nft.renewals === 0 && !nft.isFailing;
        return filter().finally(() => isFirst && queue.add("publish"));
      }
      if (role === "node") await askServer();
      await publish(context, [...interfaceAddresses(), ...translated], marking.isExempt);
      return { afterMs: PUBLISH_EVERY_MS };
    },
    onError: (key, error) => signal.aborted || log.error({ error: messageOf(error) }, `cannot ${key}; trying again`),
  });
  showReadiness();
  const caches = [slices, olderPlugins];
  for (const cache of caches) cache.onChange(() => queue.add("filter"));
  queue.add("filter");
  await Promise.all([
    ...caches.map((cache) => cache.run(signal)),
    Promise.all(caches.map(({ synced }) => synced)).then(() => (signal.aborted ? undefined : queue.run(signal))),
  ]);
  client.close();
}
