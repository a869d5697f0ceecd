import { basename } from "node:path";

/** `zea`, or `kubectl zea` when it runs as kubectl's plugin. Help and suggested commands start with it. */
export const ZEA: string = /^kubectl(_complete)?-zea\b/.test(basename(process.argv[1] ?? "")) ? "kubectl zea" : "zea";

/** A suggested command, as this user would type it. */
export function asTyped(command: string): string {
  return command.replace(/^zea /, `${ZEA} `);
}

/** The first argument with which a shell asks for completions. */
export const COMPLETE = "__complete";

/** kubectl runs a program of this name to complete the arguments of its plugin. */
export const IS_COMPLETER: boolean = basename(process.argv[1] ?? "").startsWith("kubectl_complete-");
