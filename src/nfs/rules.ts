/**
 * The nftables rules that keep all but nodes from the NFS servers. They judge only the first packet of a connection,
 * and drop it without an answer. So no mistake here cuts a mount that is up, or gives a program an I/O error.
 */
import { isIP } from "node:net";

export type Peers = {
  /** Every address that a node connects from. */
  nodes: string[];
  servers: string[];
  /** Networks that the user lets in besides. */
  allowed: string[];
};

const TABLE = "inet zea-nfs";
const FIRST_PACKET = "tcp flags & (syn | ack) == syn";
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

function chain(name: string, hook: string, rules: string[]): string[] {
  return [`chain ${name} {`, `type filter hook ${hook}; policy accept;`, ...rules, "}"];
}

/** `source` is the expression for the address to judge. */
function acceptKnown(source: string, family: Family, { allowed }: Peers): string[] {
  return [`@nodes${family.version}`, ...ofFamily(allowed, family)].map((known) => `${source} ${known} accept`);
}

/** nft carries out a file as one transaction, so there is no moment without rules. */
function replaceTable(body: string[]): string {
  return [`table ${TABLE}`, `delete table ${TABLE}`, `table ${TABLE} {`, ...body, "}", ""].join("\n");
}

export const NO_RULES = replaceTable([]);

/** For the network namespace of a server's pod. */
export function serverRules(peers: Peers, openPort: number): string {
  return replaceTable([
    ...FAMILIES.map((family) => set("nodes", family, peers.nodes)),
    ...chain("input", "input priority filter", [
      "iif lo accept",
      // A node's own pods see it under such an address on some networks, as with Cilium. No EndpointSlice may hold one.
      "ip saddr 169.254.0.0/16 accept",
      `tcp dport ${openPort} accept`,
      ...FAMILIES.flatMap((family) => acceptKnown(`${family.ip} saddr`, family, peers)),
      `${FIRST_PACKET} counter drop`,
    ]),
  ]);
}

/**
 * For a node's own network namespace. A server cannot tell a masqueraded pod from its node, but the node that
 * masquerades can. `local` holds the node's addresses as they are before that, which under IPVS are the Services'.
 */
export function nodeRules(peers: Peers): string {
  const toServer = ({ ip, version }: Family): string => `${FIRST_PACKET} ${ip} daddr @servers${version}`;
  return replaceTable(
    FAMILIES.flatMap((family) => {
      const { ip, version } = family;
      const original = `ct original ${ip} saddr`;
      return [
        set("nodes", family, peers.nodes),
        set("servers", family, peers.servers, `timeout ${LAPSE_MS / 1000}s;`),
        set("local", family, [], "size 65535; flags dynamic;"),
        `chain masqueraded${version} {`,
        `${original} @local${version} accept`,
        ...acceptKnown(original, family, peers),
        "counter drop",
        "}",
        ...chain(`before-nat${version}`, "postrouting priority srcnat - 10", [
          `${toServer(family)} fib saddr type local add @local${version} { ${ip} saddr }`,
        ]),
        ...chain(`after-nat${version}`, "postrouting priority srcnat + 10", [
          `${toServer(family)} ct status snat jump masqueraded${version}`,
        ]),
      ];
    }),
  );
}
