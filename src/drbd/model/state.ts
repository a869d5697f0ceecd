import { type DrbdEvent, UntrustedState } from "./events.ts";

/** Each resource notices a loss on its own timer, at most 11 s after the fault with DRBD's defaults. */
export const DETECTION_MS = 12_000;

export type PeerDevice = { replication: string; disk: string };

export type Device = { minor: string; disk: string; quorum: boolean; open: boolean; client: boolean };

export type Peer = {
  name: string;
  connection: string;
  role: string;
  /** Diskless by design, and so without a vote. */
  client: boolean;
  lostSince: number | undefined;
  /** Undefined unless the loss was watched: a dump does not tell who was Primary. */
  roleWhenLost: string | undefined;
  /** By volume. */
  devices: Map<string, PeerDevice>;
};

/** Each `...Since` is the reader's monotonic time at which an unbroken state began, and undefined outside it. */
export type Resource = {
  name: string;
  role: string;
  /** Any of `user`, `no-data`, `fencing` and `quorum`. */
  suspended: string[];
  suspendedSince: number | undefined;
  promotableSince: number | undefined;
  failingSince: number | undefined;
  noQuorumSince: number | undefined;
  /** When it was last watched gaining quorum. */
  quorumGainedAt: number | undefined;
  devices: Map<string, Device>;
  peers: Map<string, Peer>;
};

/** `quorum` is `off`, `majority`, `all` or a number. `pingTimeoutMs` is the shortest of its connections'. */
export type Settings = { quorum: string; onNoQuorum: string; pingTimeoutMs: number };

/** DRBD on one node. */
export type DrbdState = {
  resources: ReadonlyMap<string, Resource>;
  settings: ReadonlyMap<string, Settings>;
  /** When reading began. */
  since: number;
  /** When the first resource was seen. A node that has just booted has none until LINSTOR brings them up. */
  populatedAt: number | undefined;
};

const VERBS = new Set(["exists", "create", "change", "destroy", "rename"]);
const OBJECTS = new Set(["resource", "device", "connection", "peer-device"]);

const since = (holds: boolean, earlier: number | undefined, now: number): number | undefined =>
  holds ? (earlier ?? now) : undefined;

function flag({ fields }: DrbdEvent, key: string, earlier: boolean): boolean {
  const value = fields.get(key);
  if (value === undefined) return earlier;
  if (value !== "yes" && value !== "no") throw new UntrustedState(`events2 gave ${key} as neither yes nor no`);
  return value === "yes";
}

function required({ fields, verb, object }: DrbdEvent, key: string): string {
  const value = fields.get(key);
  if (!value) throw new UntrustedState(`events2 printed "${verb} ${object}" without ${key}`);
  return value;
}

/** The entry that an event is about. A change to something never announced means that lines were lost. */
function entry<T>(table: Map<string, T>, key: string, event: DrbdEvent, fresh?: T): T {
  if (fresh && (event.verb === "exists" || event.verb === "create")) table.set(key, table.get(key) ?? fresh);
  const found = table.get(key);
  if (!found) throw new UntrustedState(`events2 printed "${event.verb} ${event.object}" for something unknown`);
  return found;
}

/** Merges an event into `resources`. False if it is of a kind that says nothing of their state. */
export function applyEvent(resources: Map<string, Resource>, event: DrbdEvent, now: number): boolean {
  const { verb, object } = event;
  if (!VERBS.has(verb) || !OBJECTS.has(object)) return false;
  const name = required(event, "name");
  if (object === "resource") {
    if (verb === "destroy") resources.delete(name);
    else applyToResource(resources, entry(resources, name, event, newResource(name)), event, now);
  } else if (verb !== "destroy" || resources.has(name)) {
    const resource = entry(resources, name, event);
    if (object === "device") applyToDevice(resource, event, now);
    else applyToPeer(resource, event, now);
  }
  return true;
}

function newResource(name: string): Resource {
  return {
    name,
    role: "Unknown",
    suspended: [],
    suspendedSince: undefined,
    promotableSince: undefined,
    failingSince: undefined,
    noQuorumSince: undefined,
    quorumGainedAt: undefined,
    devices: new Map(),
    peers: new Map(),
  };
}

function applyToResource(resources: Map<string, Resource>, resource: Resource, event: DrbdEvent, now: number): void {
  if (event.verb === "rename") {
    resources.delete(resource.name);
    resource.name = required(event, "new_name");
    resources.set(resource.name, resource);
  }
  const { role, suspended, suspendedSince, promotableSince, failingSince } = resource;
  const causes = event.fields.get("suspended")?.split(",");
  resource.role = event.fields.get("role") ?? role;
  resource.suspended = causes?.filter((cause) => cause !== "no") ?? suspended;
  resource.suspendedSince = since(resource.suspended.length > 0, suspendedSince, now);
  resource.promotableSince = since(flag(event, "may_promote", promotableSince !== undefined), promotableSince, now);
  resource.failingSince = since(flag(event, "force-io-failures", failingSince !== undefined), failingSince, now);
}

function applyToDevice(resource: Resource, event: DrbdEvent, now: number): void {
  const volume = required(event, "volume");
  if (event.verb === "destroy") resource.devices.delete(volume);
  else {
    const fresh = { minor: "", disk: "", quorum: true, open: false, client: false };
    const device = entry(resource.devices, volume, event, fresh);
    device.minor = event.fields.get("minor") ?? device.minor;
    device.disk = event.fields.get("disk") ?? device.disk;
    device.quorum = flag(event, "quorum", device.quorum);
    device.open = event.fields.has("open") ? event.fields.get("open") === "yes" : device.open;
    device.client = event.fields.has("client") ? event.fields.get("client") === "yes" : device.client;
  }
  const lacking = [...resource.devices.values()].some(({ quorum }) => !quorum);
  if (!lacking && resource.noQuorumSince !== undefined) resource.quorumGainedAt = now;
  resource.noQuorumSince = since(lacking, resource.noQuorumSince, now);
}

function applyToPeer({ peers }: Resource, event: DrbdEvent, now: number): void {
  const { verb, object, fields } = event;
  const id = required(event, "peer-node-id");
  if (object === "peer-device") {
    const peer = peers.get(id);
    if (peer) applyToPeerDevice(peer, event);
    return;
  }
  if (verb === "destroy") return void peers.delete(id);
  const fresh = { name: "", connection: "", role: "", client: false, lostSince: undefined, roleWhenLost: undefined };
  const peer = entry<Peer>(peers, id, event, { ...fresh, devices: new Map() });
  const connection = fields.get("connection") ?? peer.connection;
  if (connection === "Connected") peer.roleWhenLost = undefined;
  else if (peer.connection === "Connected") peer.roleWhenLost = peer.role;
  peer.name = fields.get("conn-name") ?? peer.name;
  peer.connection = connection;
  peer.role = fields.get("role") ?? peer.role;
  peer.lostSince = since(connection !== "Connected", peer.lostSince, now);
}

function applyToPeerDevice(peer: Peer, event: DrbdEvent): void {
  const { verb, fields } = event;
  const volume = required(event, "volume");
  if (verb === "destroy") return void peer.devices.delete(volume);
  const { replication = "Off", disk = "" } = peer.devices.get(volume) ?? {};
  peer.devices.set(volume, {
    replication: fields.get("replication") ?? replication,
    disk: fields.get("peer-disk") ?? disk,
  });
  // A lost peer's entry says nothing new about it.
  const known = peer.lostSince === undefined || fields.get("peer-client") === "yes";
  if (known && fields.has("peer-client")) peer.client = fields.get("peer-client") === "yes";
}

/**
 * What a stream and a dump have to agree on. Suspension for lack of quorum is left out: for a resource that has never
 * had quorum, only the dump shows it.
 */
export function fingerprint(resource: Resource | undefined): string {
  if (!resource) return "";
  const { role, suspended, promotableSince, failingSince, noQuorumSince, peers } = resource;
  const holding = [promotableSince, failingSince, noQuorumSince].map((time) => time !== undefined);
  const connected = [...peers.values()].filter(({ lostSince }) => lostSince === undefined).map(({ name }) => name);
  return JSON.stringify([role, suspended.includes("user"), holding, connected.sort()]);
}

export function isTroubled({ peers, failingSince, noQuorumSince, suspendedSince }: Resource): boolean {
  const lost = [...peers.values()].some(({ lostSince }) => lostSince !== undefined);
  return lost || (failingSince ?? noQuorumSince ?? suspendedSince) !== undefined;
}
