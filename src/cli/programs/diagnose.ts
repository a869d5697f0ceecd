import { setFlagsFromString } from "node:v8";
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

// By default V8 lets the garbage of a large cluster's lists grow to several times what is kept of them.
for (const flag of ["--semi-space-growth-factor=1", "--heap-growing-percent=30"]) setFlagsFromString(flag);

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
