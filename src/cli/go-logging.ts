/** The logging flags of Go's klog and zap, which Piraeus and TopoLVM take and users' manifests therefore carry. */
import { type Command, InvalidArgumentError, Option } from "commander";
import type { LogLevel } from "../runtime/log.ts";
import { booleanFlag, numberFlag } from "./go-flags.ts";

export type LoggingFlags = { logLevel?: LogLevel; zapLogLevel?: LogLevel; zapDevel?: boolean; v?: number };

function levelFlag(text: string): LogLevel {
  const level = /^\d+$/.test(text) ? (text === "0" ? "info" : "debug") : text.toLowerCase().replace("panic", "error");
  if (level === "debug" || level === "info" || level === "warn" || level === "error") return level;
  throw new InvalidArgumentError("Write debug, info, warn or error.");
}

// Logs are always JSON on standard output, so these change nothing.
const SWITCHES = `add_dir_header alsologtostderr legacy_stderr_threshold_behavior logtostderr one_output skip_headers
  skip_log_headers`;
const SETTINGS = `alsologtostderrthreshold log_backtrace_at log_dir log_file log_file_max_size stderrthreshold vmodule
  zap-encoder zap-stacktrace-level zap-time-encoding`;

export function withLoggingFlags(command: Command): Command {
  command.option("--log-level <level>", "debug, info (default), warn or error", levelFlag);
  const hidden = [
    new Option("--zap-log-level <level>").argParser(levelFlag),
    new Option("--zap-devel [boolean]").argParser(booleanFlag),
    new Option("-v, --v <level>").argParser(numberFlag),
    ...SWITCHES.split(/\s+/).map((flag) => new Option(`--${flag} [ignored]`)),
    ...SETTINGS.split(/\s+/).map((flag) => new Option(`--${flag} <ignored>`)),
  ];
  for (const option of hidden) command.addOption(option.hideHelp());
  return command;
}

export function logLevelOf({ logLevel, zapLogLevel, zapDevel, v = 0 }: LoggingFlags): LogLevel {
  return logLevel ?? zapLogLevel ?? (zapDevel || v >= 2 ? "debug" : "info");
}
