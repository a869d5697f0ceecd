import { Status } from "../../csi/status.ts";
import { messageOf } from "../../runtime/errors.ts";
import type { Logger } from "../../runtime/log.ts";
import { type RunResult, run } from "../../runtime/subprocess.ts";
import { StorageError } from "../errors.ts";

/** Runs a program to its end. A caller that gives up never interrupts one: its retry finds the work done. */
export type Tools = (program: string, args: string[]) => Promise<RunResult>;

export function systemTools(log: Logger): Tools {
  return async (program, args) => {
    const result = await run(program, args).catch((error: unknown) => {
      throw new StorageError(Status.internal, `cannot run ${program}: ${messageOf(error)}; check that it is on PATH`);
    });
    // Mount options may hold secrets.
    log.debug({ program, args: args.filter((arg) => !arg.startsWith("--options=")), ...result }, "ran");
    return result;
  };
}

export function failureOf(program: string, { code, stdout, stderr }: RunResult): string {
  const said = (stderr || stdout).trim().replace(/\s+/g, " ");
  return `${program} ${code === null ? "was killed" : `exited with code ${code}`}${said && `: ${said}`}`;
}

export async function must(tools: Tools, program: string, args: string[]): Promise<string> {
  const result = await tools(program, args);
  if (result.code !== 0) throw new StorageError(Status.internal, failureOf(program, result));
  return result.stdout;
}
