import yoctoSpinner from "yocto-spinner";
import { printable, printableLines } from "./terminal.ts";

export type Progress = {
  /** Text that stays. Control characters in it are shown, not obeyed. */
  say(text: string): void;
  /** Like `say`, but only the first time. */
  sayOnce(text: string): void;
  /** What is going on now: a spinner on a terminal, and elsewhere a line for each change. */
  doing(text: string): void;
  idle(): void;
};

export function startProgress(stream: NodeJS.WriteStream): Progress {
  // A closed pipe must not keep the clean-up from running.
  stream.on("error", () => {});
  const spinner = stream.isTTY ? yoctoSpinner({ stream, handleSignals: false }) : undefined;
  const said = new Set<string>();
  let current = "";

  function say(text: string): void {
    const spinning = spinner?.isSpinning;
    spinner?.stop();
    stream.write(`${printableLines(text)}\n`);
    if (spinning) spinner?.start();
  }

  return {
    say,
    sayOnce(text) {
      if (!said.has(text)) say(text);
      said.add(text);
    },
    doing(text) {
      if (text === current) return;
      current = text;
      if (!spinner) return say(`... ${text}`);
      spinner.text = printable(text);
      spinner.start();
    },
    idle: () => void spinner?.stop(),
  };
}
