import { type Command, InvalidArgumentError, Option } from "commander";
import { parseDuration } from "../kube/model/duration.ts";
import { type BindAddress, parseBindAddress } from "../runtime/endpoints.ts";
import { messageOf } from "../runtime/errors.ts";
import { invoked } from "./completion.ts";
import { withPlainErrors } from "./program.ts";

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
function addressFlag(text: string): BindAddress | "" {
  try {
    return parseBindAddress(text) ?? "";
  } catch (error) {
    throw new InvalidArgumentError(`Please ${messageOf(error)}.`);
  }
}

export function durationOption(flag: string, help: string, ms: number, parser = durationFlag): Option {
  const shown = ms >= 300_000 ? `${ms / 60_000}m` : `${ms / 1000}s`;
  return new Option(`${flag} <duration>`, help).argParser(parser).default(ms, shown);
}

/** Without a port, the listener is off unless the flag is given. */
export function addressOption(flag: string, help: string, port?: number): Option {
  return new Option(`${flag} <address>`, help)
    .argParser(addressFlag)
    .default(port ? { port } : "", port ? `:${port}` : "off");
}

export function secureMetricsOption(): Option {
  return new Option("--secure-metrics-server [boolean]", "serve /metrics over HTTPS, to tokens that may get it")
    .argParser(booleanFlag)
    .default(false);
}

/** Go programs take `-flag` for `--flag`, and users' manifests rely on that. */
export function parseGoFlags<T extends object>(command: Command, args: string[]): T {
  return withPlainErrors(invoked(command))
    .parse(
      args.map((arg) => arg.replace(/^-(?=[a-z][a-z=-])/, "--")),
      { from: "user" },
    )
    .opts<T>();
}
