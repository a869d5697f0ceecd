/** What the console needs of the command line, which it may not import. */
import type { Source } from "../cluster/connection.ts";
import type { Plan } from "../diagnose/plan/report.ts";

type Span = { text: string; tone?: string | undefined };

/** A plan, and the lines that `zea plan` prints for it under each heading. */
export type DrawnPlan = { plan: Plan; sections: { title: string; isDire?: boolean; lines: Span[][] }[] };

export type RunOptions = { signal: AbortSignal; onText(text: string): void };

export type Host = {
  source: Source;
  /** The kubeconfig's context, or else the API server's address. */
  cluster: string;
  /** Set if only claims are shown, with their summaries. Without a namespace, those of all. */
  team: { namespace: string | undefined } | undefined;
  /** For each request to the cluster. */
  timeoutMs: number | undefined;
  intervalMs: number;
  /** A suggested command, with the flags that make it reach this cluster. */
  typed(command: string): string;
  /** Runs `zea` itself against this cluster, and gives its exit code. */
  zea(args: string[], options: RunOptions): Promise<number | null>;
  plan(manifest: string, signal: AbortSignal): Promise<DrawnPlan>;
  page: { script: string; style: string };
};
