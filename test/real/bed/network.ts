import { InTurn } from "../../../src/runtime/in-turn.ts";
import { output } from "../../../src/runtime/subprocess.ts";
import { AGENT_PORT, addressesOf, CONTROL_PLANE, LEDGER_PORT } from "../addresses.ts";

/** Without `peer`, the node is cut from all others, and from the control plane too unless `only` is given. */
export type Cut = { node: string; peer?: string; only?: "drbd" };

const turns = new InTurn();

export const ip = (commands: string[], ...flags: string[]) =>
  output("ip", [...flags, "-batch", "-"], { input: commands.join("\n") });

/** Replaces one table of the packet filter in a single step. */
export function setTable(name: string, body: string) {
  const input = `add table ip ${name}\nflush table ip ${name}\ntable ip ${name} {\n${body}\n}\n`;
  return turns.run([name], () => output("nft", ["--file", "-"], { input }));
}

export async function startRouter() {
  // Services have no interface, but a packet needs some route before it is translated.
  await ip([
    "link set lo up",
    "link add services type bridge",
    `address add ${CONTROL_PLANE}/32 dev services`,
    "link set services up",
    "route add 10.96.0.0/16 dev services",
  ]);
  await output("sysctl", ["net.ipv4.ip_forward=1", "net.ipv4.conf.all.send_redirects=0"]);
}

/** A network namespace with a bridge, on which the node's guest and its other pods meet. It outlasts a power cut. */
export async function wire(node: string) {
  const { router, annex } = addressesOf(node);
  await ip([
    `netns add ${node}`,
    `link add ${node} type veth peer name uplink netns ${node}`,
    `address add ${router}/24 dev ${node}`,
    `link set ${node} up`,
  ]);
  await ip(
    [
      "link set lo up",
      "link add br0 address 02:00:00:00:00:03 type bridge",
      "tuntap add tap0 mode tap",
      ...["uplink", "tap0"].map((port) => `link set ${port} master br0 up`),
      `address add ${annex}/24 dev br0`,
      "link set br0 up",
      `route add default via ${router}`,
    ],
    "-netns",
    node,
  );
}

/** Packets are dropped without a word, as when a cable is pulled. Only the ledger and the guests' agents are spared. */
export function setCuts(cuts: Cut[], lossPercent: number) {
  const between = ({ node, peer, only }: Cut) => {
    const ends = [addressesOf(node).subnet, peer ? addressesOf(peer).subnet : "0.0.0.0/0"];
    const ports = only ? ["tcp sport 7000-7999", "tcp dport 7000-7999"] : [""];
    return [ends, ends.toReversed()].flatMap(([from, to]) =>
      ports.map((port) => `ip saddr ${from} ip daddr ${to} ${port} drop`),
    );
  };
  const spared = ["sport", "dport"].map((end) => `tcp ${end} { ${AGENT_PORT}, ${LEDGER_PORT} } accept`);
  const loss =
    lossPercent > 0
      ? [
          `ip saddr != 127.0.0.0/8 ip saddr . ip daddr != { ${CONTROL_PLANE} . ${CONTROL_PLANE} } numgen random mod 100 < ${lossPercent} drop`,
        ]
      : [];
  const rules = [...spared, ...cuts.flatMap(between), ...loss].join("\n");
  const chains = ["forward", "input", "output"].map(
    (hook) => `chain ${hook} { type filter hook ${hook} priority 0;\n${rules}\n}`,
  );
  return setTable("cuts", chains.join("\n"));
}
