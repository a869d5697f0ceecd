/** How `zea doctor --try-volumes` shows its progress, and its table of steps. */
import type { StepResult, Trial, TrialListener } from "../../diagnose/doctor/trial/trial.ts";
import { startProgress } from "../progress.ts";
import { type Screen, type Tone, toned } from "./screen.ts";

const TONES: Record<StepResult["result"], Tone> = { passed: "good", failed: "bad", skipped: "dim" };
const timeOf = ({ seconds }: StepResult): string => (seconds === undefined ? "" : `${seconds.toFixed(1)} s`);

export function watchTrials(stream: NodeJS.WriteStream): TrialListener & { say(text: string): void } {
  const progress = startProgress(stream);
  const underWay = new Map<string, string>();
  function show(): void {
    if (underWay.size === 0) progress.idle();
    else progress.doing([...underWay.values()].join(", "));
  }
  return {
    say: progress.say,
    begins(storageClass, step) {
      underWay.set(storageClass, `${storageClass}: ${step}`);
      if (stream.isTTY) show();
    },
    ends(storageClass, ended) {
      underWay.delete(storageClass);
      if (stream.isTTY) show();
      const time = timeOf(ended);
      // A failure is told in full at once, since no report follows an interruption.
      const detail = ended.result === "passed" ? "" : `: ${ended.message}`;
      progress.say(`${storageClass}: ${ended.step} ${ended.result}${time && ` after ${time}`}${detail}`);
    },
  };
}

export function drawTrials(screen: Screen, trials: readonly Trial[]): void {
  for (const { storageClass, steps } of trials) {
    screen.heading(`StorageClass ${storageClass}`);
    for (const one of steps) {
      const lead = [`  ${one.step.padEnd(16)}`, toned(TONES[one.result], one.result.padEnd(7))];
      const text = one.result === "failed" ? "see below" : one.message;
      screen.paragraph(text, { lead: [...lead, `${timeOf(one).padStart(9)}  `] });
    }
  }
}
