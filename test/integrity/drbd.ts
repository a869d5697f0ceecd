// One DRBD resource, block by block, behind `drbdsetup`. It follows drbd_receiver.c and drbd_nl.c of DRBD 9.3.3.

export const BLOCK = 2 ** 19;

export function simulateDrbd(name: string, names: string[], count = 16) {
  let serial = 0x1000;
  const fresh = () => (serial += 2);
  const first = fresh();
  const nodes = names.map((node, id) => ({
    ...{ node, id, primary: false, disk: "UpToDate", current: first, older: [], read: 0, written: 0 },
    blocks: Array(count).fill(0),
    links: names.map(() => ({
      state: "Connected",
      repl: "Established",
      marks: new Set(),
      position: 0,
      discard: false,
    })),
  }));
  const on = (node: string) => nodes.find((one) => one.node === node);
  const peers = (one) => nodes.filter((peer) => peer !== one);
  const both = (a, b, ours, theirs = ours) => {
    Object.assign(a.links[b.id], ours);
    Object.assign(b.links[a.id], theirs);
  };
  const isUp = (a, b) => a.links[b.id].state === "Connected";
  const part = (a, b) => isUp(a, b) && both(a, b, { state: "Connecting", repl: "Off" });

  function sync(source, target, marks) {
    both(source, target, { repl: "SyncSource", marks }, { repl: "SyncTarget", marks: new Set(marks) });
    target.disk = "Inconsistent";
  }

  function handshake(a, b) {
    const [aDiscards, bDiscards] = [a.links[b.id].discard, b.links[a.id].discard];
    const [aIsBehind, bIsBehind] = [b.older.includes(a.current), a.older.includes(b.current)];
    const target = aDiscards ? a : bDiscards ? b : aIsBehind ? a : bIsBehind ? b : undefined;
    if (a.current !== b.current && !target) return both(a, b, { state: "StandAlone" });
    both(a, b, { state: "Connected", repl: "Established", discard: false });
    if (a.current === b.current) both(a, b, { marks: new Set() }, { marks: new Set() });
    else sync(target === a ? b : a, target, new Set(a.blocks.keys()));
  }

  function advance(a, b) {
    const link = a.links[b.id];
    if (link.repl === "VerifyS") {
      const at = link.position++;
      if (a.blocks[at] !== b.blocks[at]) for (const end of [link, b.links[a.id]]) end.marks.add(at);
      drbd.compared++;
      for (const end of [a, b]) end.read += BLOCK / 1024;
      if (link.position >= Math.min(link.stop, count)) both(a, b, { repl: "Established" });
      link.position %= count;
    } else if (link.repl === "SyncSource") {
      for (const at of [...link.marks].slice(0, 6)) {
        b.blocks[at] = a.blocks[at];
        for (const end of [link, b.links[a.id]]) end.marks.delete(at);
      }
      if (link.marks.size > 0) return;
      both(a, b, { repl: "Established" });
      Object.assign(b, { disk: "UpToDate", current: a.current, older: [...a.older] });
    }
  }

  const status = (one) => ({
    ...{ name, "node-id": one.id, role: one.primary ? "Primary" : "Secondary" },
    devices: [
      { volume: 0, "disk-state": one.disk, size: (count * BLOCK) / 1024, read: one.read, written: one.written },
    ],
    connections: peers(one).map((peer) => {
      const { state, repl, marks, position } = one.links[peer.id];
      const device = { volume: 0, "replication-state": repl, "out-of-sync": (marks.size * BLOCK) / 1024 };
      return {
        ...{ "peer-node-id": peer.id, name: peer.node, "connection-state": state },
        "peer-role": isUp(one, peer) ? (peer.primary ? "Primary" : "Secondary") : "Unknown",
        peer_devices: [{ ...device, ...(repl === "VerifyS" && { "ov-left": ((count - position) * BLOCK) / 512 }) }],
      };
    }),
  });

  function drbdsetup(one, verb, resource, peerId, ...rest) {
    if (resource !== name) throw new Error("Unknown resource");
    if (verb === "status") return JSON.stringify([status(one)]);
    const [peer, link] = [nodes[peerId], one.links[peerId]];
    const hex = (uuid = 0) => uuid.toString(16).toUpperCase().padStart(16, "0");
    if (verb === "get-gi") {
      const uuids = [one.current + Number(one.primary), one.older[0], one.older[1], one.older[2]];
      return `${uuids.map(hex).join(":")}:1:1:0:0:0:0:0:0:0:0:0:1\n`;
    }
    drbd.commands.push([one.node, verb, peer.node, ...rest].join(" "));
    if (verb === "disconnect") {
      part(one, peer);
      link.state = "StandAlone";
    } else if (verb === "connect") {
      if (link.state !== "StandAlone") throw new Error("Device has a net-config");
      if (rest.includes("--discard-my-data") && one.primary) throw new Error("not allowed when primary");
      Object.assign(link, { state: "Connecting", discard: link.discard || rest.includes("--discard-my-data") });
    } else if (link.repl !== "Established") throw new Error("State change failed");
    else if (verb === "invalidate-remote" && rest.includes("--reset-bitmap=no")) sync(one, peer, link.marks);
    else if (verb === "verify") {
      const [start, stop] = ["start", "stop"].map((flag) => RegExp(`--${flag}=(\\d+)s`).exec(rest.join(" "))?.[1]);
      const range = {
        position: start ? (start * 512) / BLOCK : link.position,
        stop: ((stop ?? Infinity) * 512) / BLOCK,
      };
      both(one, peer, { repl: "VerifyS", ...range }, { repl: "VerifyT" });
    } else throw new Error(`${verb} is not simulated`);
    return "";
  }

  const drbd = {
    nodes,
    on,
    /** Those that change something. */
    commands: [] as string[],
    /** Blocks that have been verified. */
    compared: 0,
    run(node: string, [program, ...args]: readonly string[]) {
      if (program !== "drbdsetup") return undefined;
      try {
        return { exitCode: 0, stdout: drbdsetup(on(node), ...args), stderr: "" };
      } catch (error) {
        return { exitCode: 10, stdout: "", stderr: error.message };
      }
    },
    /** Lets connections come up, and verifications and resyncs go on a little. */
    tick() {
      for (const a of nodes)
        for (const b of peers(a)) {
          if (a.links[b.id].state === "Connecting" && b.links[a.id].state === "Connecting") handshake(a, b);
          else advance(a, b);
        }
    },
    /** Drops links until the next tick. */
    cut(node: string, others = names) {
      for (const peer of peers(on(node))) if (others.includes(peer.node)) part(on(node), peer);
    },
    /** As LINSTOR does whenever a satellite is updated. */
    adjust() {
      for (const link of nodes.flatMap(({ links }) => links))
        if (link.state === "StandAlone") link.state = "Connecting";
    },
    /** A pod starts on the node, writes one block and ends. */
    write(node: string, at: number) {
      const one = on(node);
      const [value, away] = [fresh(), peers(one).filter((peer) => !isUp(one, peer))];
      for (const each of nodes.filter((peer) => !away.includes(peer))) {
        each.blocks[at] = value;
        each.written += BLOCK / 1024;
        // Only the first write that a peer misses makes a new generation.
        if (away.some((peer) => each.links[peer.id].marks.size === 0))
          Object.assign(each, { current: value, older: [each.current, ...each.older] });
        for (const peer of away) each.links[peer.id].marks.add(at);
      }
    },
    /** Cuts `node` off from the others, and writes on both sides. */
    split(node: string) {
      drbd.cut(node);
      drbd.write(node, 1);
      drbd.write(peers(on(node))[0].node, 2);
      drbd.tick();
    },
  };
  return drbd;
}
