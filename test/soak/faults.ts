/** Each fault lasts until it has struck, and is over when it returns. Two with the same `on` never overlap. */
import { editProperties, makeClaims } from "./workload.ts";

/** Returns when the program has sent a few more packets, so that the fault falls within its work on any machine. */
async function midWork(soak, { toKubernetes, toLinstor }, packets) {
  const sent = () => toKubernetes.sent() + (toLinstor?.sent() ?? 0);
  const goal = sent() + packets;
  const giveUp = performance.now() + 2_000;
  await soak.until("the program to work", () => sent() >= goal || performance.now() > giveUp, { intervalMs: 5 });
}

/** Freezes the leader until the other replica has the Lease. */
async function depose(soak, victim) {
  const { kind } = victim;
  soak.note(`SIGSTOP ${victim.name}`);
  victim.running = false;
  process.kill(victim.process.pid, "SIGSTOP");
  await soak.programs.leader(kind, victim);
  soak.note(`SIGCONT ${victim.name}`);
  process.kill(victim.process.pid, "SIGCONT");
  victim.running = true;
  await soak.until(`${victim.name} to stand by`, async () => {
    const log = victim.process.log();
    // Another fault can hand the Lease back at once.
    const leadsAgain = async () => (await soak.programs.leader(kind)) === victim;
    return log.lastIndexOf("lost the lease") > log.lastIndexOf('"msg":"leading"') || leadsAgain();
  });
}

const kill = (kind, elected) => ({
  on: kind,
  async strike(soak, random) {
    const { programs } = soak;
    const chosen = elected ? await programs.leader(kind) : random.pick(programs.ofKind(kind));
    const victim = chosen.veteran && soak.sparesVeterans() ? programs.ofKind(kind)[1] : chosen;
    // Killing a standby would show little.
    if (elected && victim !== chosen) await depose(soak, chosen);
    if (kind.startsWith("local-")) await makeClaims(soak);
    else if (elected && victim !== chosen) await editProperties(soak, "controllerProperties");
    await midWork(soak, victim, random.between(1, kind === "operator" ? 30 : 6));
    soak.note(`kill -9 ${victim.name}`);
    await victim.stop();
    soak.watch.checkLogs();
    await soak.pause(random.between(0, 1_500));
    await victim.start();
  },
});

const loseLease = (kind) => ({
  on: kind,
  async strike(soak, random) {
    const victim = await soak.programs.leader(kind);
    await midWork(soak, victim, random.between(1, 20));
    await depose(soak, victim);
  },
});

const onWires = (on, wire, harm) => ({
  on,
  async strike(soak, random) {
    const wired = soak.programs.all.filter((one) => one[wire]);
    const leader = await soak.programs.leader("operator");
    const victims = wired.filter((one) => one === leader || random.oneIn(2));
    await midWork(soak, leader, random.between(1, 20));
    soak.note(`${harm} ${wire} of ${victims.map(({ name }) => name).join(", ")}`);
    const mends = victims.map((one) => one[wire][harm]());
    await soak.pause(random.between(500, soak.longestFaultMs));
    for (const mend of mends) mend();
  },
});

const failWrites = (effects, afterTakingEffect) => ({
  on: "LINSTOR",
  async strike(soak, random) {
    const fault = { effect: random.pick(effects), times: random.between(1, 4), afterTakingEffect };
    soak.note(`LINSTOR's writes get ${JSON.stringify(fault)}`);
    const before = soak.watch.linstorWrites();
    const mends = ["POST", "PUT", "DELETE"].map((method) => soak.cluster.linstor.inject({ ...fault, method }));
    await soak.pause(random.between(1_000, 3_000));
    if (soak.watch.linstorWrites() === before) await editProperties(soak, "controllerProperties");
    await soak.until("a write to LINSTOR", () => soak.watch.linstorWrites() > before);
    for (const mend of mends) mend();
  },
});

export const FAULTS = {
  "API server restart": {
    on: "Kubernetes",
    async strike(soak, random) {
      await soak.pause(random.between(0, 1_000));
      await soak.cluster.plane.restartApiServer(() => soak.pause(random.between(0, soak.longestFaultMs / 2)));
    },
  },
  "silent connections to Kubernetes": onWires("Kubernetes", "toKubernetes", "silence"),
  "stalled connections to Kubernetes": onWires("Kubernetes", "toKubernetes", "stall"),
  "silent connections to LINSTOR": onWires("LINSTOR", "toLinstor", "silence"),
  "LINSTOR refuses writes": failWrites(["error", "reset", "hang"], false),
  "LINSTOR half finishes writes": failWrites(["error", "reset", "hang", "cut", "garble"], true),
  "LINSTOR fails reads": {
    on: "LINSTOR",
    async strike(soak, random) {
      const { linstor } = soak.cluster;
      const effect = random.pick(["error", "reset", "hang", "cut", "garble"]);
      const path = random.pick(["", "/v1/nodes", "storage-pools", "resources"]);
      soak.note(`LINSTOR's reads of "${path}" get ${effect}`);
      const mend = linstor.inject({ method: "GET", effect, path });
      const before = soak.watch.linstorReads(path);
      await soak.until("a read from LINSTOR", () => soak.watch.linstorReads(path) > before);
      await soak.pause(random.between(0, soak.longestFaultMs / 2));
      mend();
    },
  },
  "LINSTOR restart": {
    on: "LINSTOR",
    async strike(soak, random) {
      await soak.pause(random.between(0, 1_000));
      await soak.cluster.linstor.down();
      await soak.pause(random.between(0, soak.longestFaultMs / 2));
      soak.watch.noteSuspendedUsers();
      await soak.cluster.linstor.up();
    },
  },
  "operator loses its lease": loseLease("operator"),
  "local-controller loses its lease": loseLease("local-controller"),
  "operator killed": kill("operator", true),
  "local-controller killed": kill("local-controller", true),
  "local-node killed": kill("local-node", false),
  "fail-over agent killed": kill("failover", false),
};
