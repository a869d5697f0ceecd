// Nodes and pods as network namespaces, wired as flannel and kube-proxy would: a bridge and a VXLAN device on each
// node, and a Service by DNAT. Nothing leads to the machine's own network.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { output } from "../../src/runtime/subprocess.ts";
import { systemPath } from "./needs.mjs";

export const SERVICE_IP = "10.96.0.20";
const env = { PATH: systemPath };

export type Netns = Awaited<ReturnType<typeof createNetns>>;

/** It lasts while its holder's standard input is open, and so never longer than this process. */
async function createNetns() {
  const holder = spawn("unshare", ["--net", "sh", "-c", "echo; exec cat"], { env });
  await once(holder.stdout, "data");
  const path = `/proc/${holder.pid}/ns/net`;
  const enter = [`--net=${path}`];
  const run = (command: string[], input?: string) => output("nsenter", [...enter, ...command], { env, input });
  const ip = (...lines: string[]) => run(["ip", "-batch", "-"], `${lines.join("\n")}\n`);
  await ip("link set lo up");
  return { pid: holder.pid, path, enter, run, ip, stop: () => holder.stdin.end() };
}

export async function createOverlay() {
  const all: Netns[] = [];
  const netns = async () => all[all.push(await createNetns()) - 1];
  const lan = await netns();
  await lan.ip("link add lan type bridge", "link set lan up", "address add 192.0.2.254/24 dev lan");
  const nodes = new Map<number, Netns>();

  async function addMachine(number: number) {
    const machine = await netns();
    await lan.ip(`link add m${number} type veth peer eth0 netns ${machine.pid}`, `link set m${number} master lan up`);
    await machine.ip(
      `address add 192.0.2.${number}/24 dev eth0`,
      "link set eth0 up",
      "route add default via 192.0.2.254",
    );
    return machine;
  }

  const mac = (number: number) => `02:00:00:00:00:${String(number).padStart(2, "0")}`;
  const tunnel = (from: Netns, to: number) =>
    Promise.all([
      from.ip(
        `neighbor add 10.244.${to}.0 lladdr ${mac(to)} dev tunnel`,
        `route add 10.244.${to}.0/24 via 10.244.${to}.0 dev tunnel onlink`,
      ),
      from.run(["bridge", "fdb", "append", mac(to), "dev", "tunnel", "dst", `192.0.2.${to}`]),
    ]);

  return {
    /** One that is no node, at 192.0.2.NUMBER. */
    addMachine,
    /** At 192.0.2.NUMBER, with the tunnel address 10.244.NUMBER.0 and the bridge 10.244.NUMBER.1. */
    async addNode(number: number) {
      const node = await addMachine(number);
      await node.run(["tee", "/proc/sys/net/ipv4/ip_forward"], "1");
      await node.ip(
        `link add tunnel address ${mac(number)} type vxlan id 1 local 192.0.2.${number} dstport 8472 dev eth0 nolearning`,
        `address add 10.244.${number}.0/32 dev tunnel`,
        "link set tunnel up",
        "link add cni0 type bridge",
        `address add 10.244.${number}.1/24 dev cni0`,
        "link set cni0 up",
      );
      for (const [other, peer] of nodes) await Promise.all([tunnel(node, other), tunnel(peer, number)]);
      nodes.set(number, node);
      return node;
    },
    /** At 10.244.NODE.NUMBER. */
    async addPod(node: number, number: number) {
      const pod = await netns();
      await nodes
        .get(node)
        .ip(`link add p${number} type veth peer eth0 netns ${pod.pid}`, `link set p${number} master cni0 up`);
      await pod.ip(
        `address add 10.244.${node}.${number}/24 dev eth0`,
        "link set eth0 up",
        `route add default via 10.244.${node}.1`,
      );
      return pod;
    },
    /**
     * Leads the Service to `endpoint` on this node. As kube-proxy does by default, it masquerades what comes from
     * outside the pod network. `snat` are further rules, which go first.
     */
    proxy: (node: Netns, endpoint: string, ...snat: string[]) =>
      node.run(
        ["nft", "--file", "-"],
        `table ip proxy
        delete table ip proxy
        table ip proxy {
          chain services { ip daddr ${SERVICE_IP} dnat to ${endpoint}; }
          chain prerouting { type nat hook prerouting priority -100; jump services; }
          chain output { type nat hook output priority -100; jump services; }
          chain postrouting {
            type nat hook postrouting priority 100;
            ${snat.join("\n")}
            ct status dnat ip saddr != 10.244.0.0/16 masquerade fully-random
          }
        }\n`,
      ),
    stop() {
      for (const one of all) one.stop();
    },
  };
}
