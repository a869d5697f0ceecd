/** The commands by which a machine's DRBD module is unloaded, or is told to forget a peer. */
import { forgetVoter, isDrbd, isUp, recount } from "./drbd.ts";
import type { Machine } from "./machine.ts";
import { failed, type ProbeResult, printed } from "./probe-result.ts";
import type { World } from "./world.ts";

export function runKernelCommand(world: World, machine: Machine, argv: readonly string[]): ProbeResult | undefined {
  const [program, name = ""] = argv;
  const { modules } = machine;
  const answer = machine.answer?.(argv);
  if (answer) return answer;
  const running = (): { volume: string; inUse: boolean }[] =>
    world.definitions.all().flatMap(({ name: volume, replicas }) =>
      replicas
        .filter(isDrbd)
        .filter((one) => one.drbd.machine === machine && isUp(one))
        .map(({ drbd }) => ({ volume, inUse: drbd.inUse })),
    );
  const usersOf = (module: string): string[] => [...modules].filter((other) => other.startsWith(`${module}_`));

  if (argv.join(" ") === "cat /proc/modules") {
    const rowOf = (module: string): string => {
      const users = usersOf(module).map((user) => `${user},`);
      return `${module} 32768 ${users.length + running().length} ${users.join("") || "-"} Live 0x0000000000000000 (OE)`;
    };
    return printed([...modules].reverse().map(rowOf));
  }
  if (argv.join(" ") === "drbdsetup down all") {
    const open = running().find(({ inUse }) => inUse);
    if (open) return failed(11, `${open.volume}: State change failed: (-12) Device is held open by someone\n`);
    machine.stopDrbd();
    return printed([]);
  }
  if (program === "drbdsetup" && ["forget-peer", "resource-options"].includes(name))
    return changeResource(world, machine, argv);
  if (program !== "rmmod" || argv.length !== 2) return undefined;
  if (!modules.has(name)) return failed(1, `rmmod: ERROR: Module ${name} is not currently loaded\n`);
  if (usersOf(name).length + running().length > 0) return failed(1, `rmmod: ERROR: Module ${name} is in use\n`);
  modules.delete(name);
  if (name === "drbd") machine.drbdVersion = undefined;
  return printed([]);
}

/** Of `resource-options`, only this is simulated: a change of the quorum setting makes DRBD count again. */
function changeResource(
  world: World,
  machine: Machine,
  [, command, volume = "", value]: readonly string[],
): ProbeResult {
  const definition = world.definitions.get(volume);
  const replicas = definition?.replicas.filter(isDrbd) ?? [];
  const here = replicas.find((one) => one.drbd.machine === machine && isUp(one));
  if (!definition || !here) return failed(10, `${volume}: Failure: (158) Unknown resource\n`);
  if (command === "resource-options") recount(here);
  else if (replicas.some(({ drbd }) => drbd.nodeId === Number(value)))
    return failed(10, `${volume}: Failure: (125) Device has a net-config (use disconnect first)\n`);
  else forgetVoter(here, Number(value));
  world.settle(definition);
  return printed([]);
}
