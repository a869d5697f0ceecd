/**
 * The nftables rules that keep all but nodes from the NFS servers. They judge only the first packet of a connection,
 * and drop it without an answer. So no mistake here cuts a mount that is up, or gives a program an I/O error.
 *
 * A masqueraded pod has its node's address. So a node marks the connections that it makes itself, and a server asks for
 * the mark as well as the address. Where a node's rules are missing, nothing gets in from it.
 */
import { isIP } from "node:net";
import { REFLECTOR } from "../render/components/nfs-firewall.ts";

export type Peers = {
  /** Every address that a node connects from. */
  nodes: string[];
  /** Those of them that are let in without the mark. */
  unmarked: string[];
  servers: string[];
  /** Networks that the user lets in besides. */
  allowed: string[];
};

const TABLE = "inet zea-nfs";
const FIRST_PACKET = "tcp flags & (syn | ack) == syn";
/**
 * The mark is in the urgent pointer. TCP ignores that without the flag URG, no socket can set it without that flag, and
 * address translation leaves it alone, be it by netfilter, eBPF or Open vSwitch.
 */
const MARK = 0x7a65;
const MARKED = `tcp flags & (syn | ack | urg) == syn tcp urgptr ${MARK}`;
/** A call to the reflector ends up on this port if it needs no exception to be let in. */
export const MARKED_PORT = REFLECTOR.port - 1;
/** linstor-csi counts up from the reflector's port. 2049 is that of other NFS servers. */
export const VOLUME_PORTS = { first: REFLECTOR.port + 1, last: 2048 };
/** A node's rules outlast its process, and so lapse unless renewed: a server's address may pass to another pod. */
export const LAPSE_MS = 600_000;
const FAMILIES = [
  { version: 4, ip: "ip", type: "ipv4_addr" },
  { version: 6, ip: "ip6", type: "ipv6_addr" },
];
type Family = (typeof FAMILIES)[number];

/** Also keeps whatever is no address out of the rules. */
function ofFamily(entries: string[], { version }: Family): string[] {
  const fits = (entry: string): boolean =>
    /^[\da-f:.]+(\/\d+)?$/i.test(entry) && isIP(entry.split("/")[0] ?? "") === version;
  return [...new Set(entries.filter(fits))].sort();
}

function set(name: string, family: Family, addresses: string[], setting = ""): string {
  const elements = ofFamily(addresses, family).join(", ");
  return `set ${name}${family.version} { type ${family.type}; ${setting} ${elements && `elements = { ${elements} };`} }`;
}

function chain(name: string, hook: string, rules: string[], type = "filter"): string[] {
  return [`chain ${name} {`, `type ${type} hook ${hook}; policy accept;`, ...rules, "}"];
}

/** The matches for `sets` and for the allowed networks. `source` is the expression for the address to judge. */
function among(source: string, sets: string[], family: Family, { allowed }: Peers): string[] {
  return [...sets.map((name) => `@${name}${family.version}`), ...ofFamily(allowed, family)].map(
    (one) => `${source} ${one}`,
  );
}

const accept = (match: string): string => `${match} accept`;

/** nft carries out a file as one transaction, so there is no moment without rules. */
function replaceTable(body: string[]): string {
  return [`table ${TABLE}`, `delete table ${TABLE}`, `table ${TABLE} {`, ...body, "}", ""].join("\n");
}

/** For the network namespace of a server's pod. While `isOpen`, they drop nothing. */
export function serverRules(peers: Peers, isOpen = false): string {
  const from = (...sets: string[]): string[] => FAMILIES.flatMap((one) => among(`${one.ip} saddr`, sets, one, peers));
  const reflect = (match: string): string => `tcp dport ${REFLECTOR.port} ${match} redirect to :${MARKED_PORT}`;
  return replaceTable([
    ...FAMILIES.flatMap((family) => [set("nodes", family, peers.nodes), set("unmarked", family, peers.unmarked)]),
    ...chain("reflector", "prerouting priority dstnat", [MARKED, ...from()].map(reflect), "nat"),
    ...chain("input", "input priority filter", [
      "iif lo accept",
      `tcp dport { ${MARKED_PORT}, ${REFLECTOR.port} } accept`,
      // A node's own pods see it under such an address on some networks, as with Cilium. No EndpointSlice may hold one.
      `ip saddr 169.254.0.0/16 ${peers.unmarked.length > 0 ? "" : MARKED} accept`,
      ...from("nodes").map((match) => accept(`${MARKED} ${match}`)),
      ...from("unmarked").map(accept),
      ...(isOpen ? [] : [`${FIRST_PACKET} counter drop`]),
    ]),
  ]);
}

/**
 * For a node's own network namespace. Besides marking, they drop what netfilter masquerades for somebody else, which
 * also holds where the mark is lost or forged. `local` holds the node's addresses as they are before that, which under
 * IPVS are the Services'.
 */
export function nodeRules(peers: Peers, isOpen = false): string {
  const isOwn = `${FIRST_PACKET} fib saddr type local`;
  const toServer = ({ ip, version }: Family): string => `${ip} daddr @servers${version}`;
  const own = [
    ...FAMILIES.map(toServer),
    // These need no list of servers, so that a mount follows its server while this node's firewall is away.
    `tcp dport ${REFLECTOR.port}`,
    `tcp sport < 1024 tcp dport ${VOLUME_PORTS.first}-${VOLUME_PORTS.last}`,
  ].map((match) => `${match} ${isOwn}`);
  // An allowed client may have this node's address by the time it reaches the server.
  const allowed = FAMILIES.flatMap((one) => among(`${FIRST_PACKET} ${toServer(one)} ${one.ip} saddr`, [], one, peers));
  const marking = [...own, ...allowed].map((match) => `${match} tcp urgptr set ${MARK}`);
  return replaceTable([
    ...FAMILIES.flatMap((family) => {
      const { ip, version } = family;
      return [
        set("nodes", family, peers.nodes),
        set("servers", family, peers.servers, `timeout ${LAPSE_MS / 1000}s;`),
        set("local", family, [], "size 65535; flags dynamic;"),
        `chain masqueraded${version} {`,
        ...among(`ct original ${ip} saddr`, ["local", "nodes"], family, peers).map(accept),
        ...(isOpen ? [] : ["counter drop"]),
        "}",
        ...chain(`before-nat${version}`, "postrouting priority srcnat - 10", [
          `${toServer(family)} ${isOwn} add @local${version} { ${ip} saddr }`,
        ]),
        ...chain(`after-nat${version}`, "postrouting priority srcnat + 10", [
          `${FIRST_PACKET} ${toServer(family)} ct status snat jump masqueraded${version}`,
        ]),
      ];
    }),
    ...chain("marking", "postrouting priority srcnat - 10", marking),
  ]);
}
