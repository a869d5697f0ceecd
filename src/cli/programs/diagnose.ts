import { runDiagnosis } from "../diagnose/run.ts";

// Only the command that was asked for is set up.
const COMMANDS = {
  status: async () => (await import("../diagnose/status.ts")).defineStatus,
  volumes: async () => (await import("../diagnose/volumes.ts")).defineVolumes,
  schedules: async () => (await import("../diagnose/schedules.ts")).defineSchedules,
  capacity: async () => (await import("../diagnose/capacity.ts")).defineCapacity,
  plan: async () => (await import("../diagnose/plan.ts")).definePlan,
  doctor: async () => (await import("../diagnose/doctor.ts")).defineDoctor,
};

const word = process.argv.find((one) => Object.hasOwn(COMMANDS, one)) as keyof typeof COMMANDS;
await runDiagnosis(await COMMANDS[word]());
