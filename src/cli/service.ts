/** What the long-running programs share: Go-style flags, finding the API server, and stopping on a signal. */

import { setMaxListeners } from "node:events";
import { existsSync } from "node:fs";
import { homedir } from "node:os";
import { delimiter, join } from "node:path";
import { type Command, InvalidArgumentError, Option } from "commander";
import { inClusterAccess, type KubeAccess } from "../kube/access.ts";
import { kubeconfigAccess } from "../kube/kubeconfig.ts";
import { parseDuration } from "../kube/model/duration.ts";
import { type BindAddress, parseBindAddress } from "../runtime/endpoints.ts";
import { messageOf } from "../runtime/errors.ts";
import type { Logger } from "../runtime/log.ts";
import { invoked } from "./completion.ts";
import { printableLines } from "./terminal.ts";

/** Less than the 10 s that Piraeus's manifests give a pod to stop. */
const STOP_TIMEOUT_MS = 8_000;

export function durationFlag(text: string): number {
  const ms = parseDuration(text);
  if (ms === undefined || ms <= 0) throw new InvalidArgumentError("Write a duration above zero, such as 30s or 1m.");
  return ms;
}

export function booleanFlag(text: string): boolean {
  if (/^(1|t|true)$/i.test(text)) return true;
  if (/^(0|f|false)$/i.test(text)) return false;
  throw new InvalidArgumentError("Write true or false.");
}

export function numberFlag(text: string): number {
  if (!/^\d+(\.\d+)?$/.test(text)) throw new InvalidArgumentError("Write a number, 0 or above.");
  return Number(text);
}

/** The empty string stands for a listener that is off. */
export function addressFlag(text: string): BindAddress | "" {
  try {
    return parseBindAddress(text) ?? "";
  } catch (error) {
    throw new InvalidArgumentError(`Please ${messageOf(error)}.`);
  }
}

export function durationOption(flag: string, help: string, ms: number): Option {
  return new Option(`${flag} <duration>`, help).argParser(durationFlag).default(ms, `${ms / 1000}s`);
}

/** Without a port, the listener is off unless the flag is given. */
export function addressOption(flag: string, help: string, port?: number): Option {
  return new Option(`${flag} <address>`, help)
    .argParser(addressFlag)
    .default(port ? { port } : "", port ? `:${port}` : "off");
}

/** Go programs take `-flag` for `--flag`, and users' manifests rely on that. */
export function parseGoFlags<T extends object>(command: Command, args: string[]): T {
  return invoked(command)
    .configureOutput({ outputError: (text, write) => write(printableLines(text)) })
    .showHelpAfterError("Add --help to see the usage.")
    .parse(
      args.map((arg) => arg.replace(/^-(?=[a-z][a-z=-])/, "--")),
      { from: "user" },
    )
    .opts<T>();
}

/** In the order that Kubernetes controllers use: the flag, KUBECONFIG, the pod's account, the home directory. */
export async function findCluster(
  kubeconfig: string | undefined,
  context?: string,
): Promise<{ access: KubeAccess; inCluster: boolean }> {
  const { KUBECONFIG, KUBERNETES_SERVICE_HOST: host, KUBERNETES_SERVICE_PORT: port } = process.env;
  const listed = KUBECONFIG?.split(delimiter).filter(Boolean) ?? [];
  const named = kubeconfig ?? listed.find((file) => existsSync(file)) ?? listed[0];
  if (!named && host && port) return { access: await inClusterAccess(host, port), inCluster: true };
  const file = named ?? join(homedir(), ".kube", "config");
  if (!named && !existsSync(file)) throw new Error("found no cluster; run in a pod, or give --kubeconfig FILE");
  return { access: await kubeconfigAccess(file, context), inCluster: Boolean(host) };
}

/** Runs `work` until SIGTERM or SIGINT, and ends the process: with 0 if it stopped cleanly. */
export async function runService(log: Logger, work: (signal: AbortSignal) => Promise<void>): Promise<never> {
  const stop = new AbortController();
  setMaxListeners(0, stop.signal);
  for (const name of ["SIGTERM", "SIGINT"] as const) {
    process.once(name, () => {
      log.info({ signal: name }, "stopping");
      stop.abort(new Error("the process is stopping"));
      setTimeout(() => {
        log.error("did not stop in time");
        process.exit(1);
      }, STOP_TIMEOUT_MS);
    });
  }
  try {
    await work(stop.signal);
    process.exit(0);
  } catch (error) {
    log.error(messageOf(error));
    process.exit(1);
  }
}
