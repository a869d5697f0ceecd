import { Command } from "commander";
import { invoked } from "../completion.ts";
import { defineCapacity } from "../diagnose/capacity.ts";
import { defineDoctor } from "../diagnose/doctor.ts";
import { definePlan } from "../diagnose/plan.ts";
import { defineSchedules } from "../diagnose/schedules.ts";
import { defineStatus } from "../diagnose/status.ts";
import { defineVolumes } from "../diagnose/volumes.ts";
import { defineWhy } from "../diagnose/why.ts";
import { endOnWriteError } from "../output.ts";
import { fail, withPlainErrors } from "../program.ts";

for (const stream of [process.stdout, process.stderr]) stream.on("error", endOnWriteError);

const program = withPlainErrors(new Command("zea"));

// Each command is defined in its own file in ../diagnose.
defineStatus(program);
defineVolumes(program);
defineSchedules(program);
defineCapacity(program);
defineWhy(program);
definePlan(program);
defineDoctor(program);

await invoked(program).parseAsync().catch(fail);
