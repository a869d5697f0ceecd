import { connect } from "node:net";
import { createInterface } from "node:readline";
import { AGENT_PORT } from "../addresses.ts";

type RunOptions = { input?: string; onOutput?: (text: string) => void };

/** The guest of a node, or its annex: wherever agent.mjs listens. */
export function machineAt(host: string) {
  function send(request: object) {
    const socket = connect({ host, port: AGENT_PORT, noDelay: true });
    socket.write(`${JSON.stringify(request)}\n`);
    return socket;
  }

  async function* answers(request: object) {
    for await (const line of createInterface({ input: send(request) })) {
      const answer = JSON.parse(line);
      if (answer.error) throw new Error(answer.error);
      yield answer;
    }
    throw new Error(`${host} hung up`);
  }

  async function run(command: string[], { input, onOutput }: RunOptions = {}) {
    const result = { stdout: "", stderr: "" };
    for await (const { code, stdout = "", stderr = "" } of answers({ command, input })) {
      if (code !== undefined) return { ...result, code };
      if (onOutput) onOutput(stdout + stderr);
      else Object.assign(result, { stdout: result.stdout + stdout, stderr: result.stderr + stderr });
    }
  }

  return {
    run,
    async output(command: string[], options?: RunOptions): Promise<string> {
      const { code, stdout, stderr } = await run(command, options);
      if (code !== 0) throw new Error(`${command.join(" ")} exited with code ${code}: ${stderr || stdout}`);
      return stdout;
    },
    /** Calls these functions of node:fs there, in order, and gives their results. */
    async fs(...calls: unknown[][]) {
      for await (const { results } of answers({ calls })) return results;
    },
    /** A connection to a socket file there. */
    relay: (path: string) => send({ relay: { path } }),
  };
}

export type Machine = ReturnType<typeof machineAt>;
