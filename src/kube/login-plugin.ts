/** Runs the program that a kubeconfig's `exec` names, as kubectl does. */
import { spawn } from "node:child_process";
import { once } from "node:events";
import { dirname, resolve, sep } from "node:path";
import { text } from "node:stream/consumers";
import { isatty } from "node:tty";
import { messageOf } from "../runtime/errors.ts";
import type { Login } from "./access.ts";
import { isRecord } from "./model/object.ts";
import { parseYaml } from "./model/yaml.ts";
import type { Environment } from "./proxy.ts";

type Entry = Record<string, unknown>;

/** `file` is the kubeconfig that holds `exec`. `cluster` is what a plugin may ask to be told. */
export function pluginLogin(exec: Entry, file: string, cluster: Entry, env: Environment): () => Promise<Login> {
  const { command, args, apiVersion, interactiveMode, installHint } = exec;
  if (typeof command !== "string" || !command) throw new Error(`kubeconfig ${file}: exec has no command; give it one`);
  const program = command.includes("/") || command.includes(sep) ? resolve(dirname(file), command) : command;
  const failure = (problem: string): Error => new Error(`the login plugin ${command} of kubeconfig ${file} ${problem}`);
  const added = (Array.isArray(exec.env) ? exec.env : [])
    .filter(isRecord)
    .map(({ name, value }) => [name, value ?? ""]);

  return async () => {
    const interactive = interactiveMode !== "Never" && isatty(0);
    if (interactiveMode === "Always" && !interactive) throw failure("needs a terminal on standard input");
    const spec = { interactive, ...(exec.provideClusterInfo === true && { cluster }) };
    const KUBERNETES_EXEC_INFO = JSON.stringify({ kind: "ExecCredential", apiVersion, spec });
    // Its standard error is the user's, since it may print a code or a question there and then wait.
    const child = spawn(program, Array.isArray(args) ? args.map(String) : [], {
      env: { ...env, ...Object.fromEntries(added), KUBERNETES_EXEC_INFO },
      stdio: [interactive ? "inherit" : "ignore", "pipe", "inherit"],
    });
    const [printed] = await Promise.all([text(child.stdout), once(child, "close")]).catch((error: unknown) => {
      throw failure(`cannot be run (${messageOf(error)}); ${installHint || "install it, or correct exec.command"}`);
    });
    if (child.exitCode !== 0) {
      throw failure(child.exitCode === null ? "was killed" : `exited with code ${child.exitCode}`);
    }
    const login = loginIn(printed);
    if (login) return login;
    throw failure("printed no ExecCredential with a token, or with a certificate and its key");
  };
}

/** No error may quote the text, which holds a secret. */
export function loginIn(printed: string): Login | undefined {
  let answer: unknown;
  try {
    answer = parseYaml(printed);
  } catch {
    return undefined;
  }
  const status = isRecord(answer) && isRecord(answer.status) ? answer.status : {};
  const [token, cert, key, expires] = ["token", "clientCertificateData", "clientKeyData", "expirationTimestamp"].map(
    (field) => (typeof status[field] === "string" && status[field]) || undefined,
  );
  if (!cert !== !key || (!token && !cert)) return undefined;
  return { token, cert, key, expiresAt: expires ? Date.parse(expires) : Number.POSITIVE_INFINITY };
}
