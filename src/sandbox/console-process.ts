import { startDaemon } from "./daemon.ts";
import type { Sandbox } from "./sandbox.ts";
import { until } from "./until.ts";

/** Runs `zea ui` for the sandbox until that ends, and gives its link. `zea` is the bundle's path. */
export async function startConsole({ plane, signal }: Sandbox, zea: string, linstorUrl: string): Promise<string> {
  const daemon = await startDaemon({
    name: "console",
    file: process.execPath,
    folder: plane.folder,
    env: { KUBECONFIG: plane.kubeconfig },
    args: [zea, "ui", "--no-open", "--interval=1s", `--linstor-url=${linstorUrl}`],
  });
  signal.addEventListener("abort", () => void daemon.stop("SIGTERM"));
  return until(() => /http:\S+#key=\S+(?=\n)/.exec(daemon.log())?.[0], {
    what: "the console's link",
    signal: AbortSignal.any([signal, daemon.crashed]),
  });
}
