import { Registration } from "../../csi/registration.generated.ts";
import { implement, listen } from "../../csi/server.ts";
import { backoffMs, type Clock, sleep } from "../../runtime/clock.ts";
import { messageOf } from "../../runtime/errors.ts";
import type { Logger } from "../../runtime/log.ts";

export type RegistrationOptions = {
  driver: string;
  /** In the directory that the kubelet watches. */
  socket: string;
  /** The CSI socket as the kubelet sees it. */
  endpoint: string;
  clock: Clock;
  log: Logger;
  onProblem(problem: string | undefined): void;
};

export const SOCKET_CHECK_MS = 1000;

/** Offers the driver to the kubelet until `signal` aborts. A new socket is what makes the kubelet try again. */
export async function stayRegistered(options: RegistrationOptions, signal: AbortSignal): Promise<void> {
  const { driver, socket, endpoint, clock, log, onProblem } = options;
  let failures = 0;
  let refused = false;
  const fail = (problem: string): void => {
    failures++;
    log.warn(problem);
    onProblem(problem);
  };
  const service = implement(Registration, {
    getInfo: () => ({ type: "CSIPlugin", name: driver, endpoint, supportedVersions: ["1.0.0"] }),
    notifyRegistrationStatus({ pluginRegistered, error }) {
      refused = !pluginRegistered;
      if (refused) fail(`the kubelet refused the driver: ${error}; check that it can reach ${endpoint}`);
      else {
        failures = 0;
        log.info({ driver }, "registered with the kubelet");
        onProblem(undefined);
      }
      return {};
    },
  });

  while (!signal.aborted) {
    try {
      const listener = await listen(socket, [service], log);
      if (!refused) onProblem(undefined);
      const before = failures;
      // TopoLVM's registrar removes this very path when it stops, which may be after Zea has started.
      while (!signal.aborted && !(refused && failures !== before) && (await listener.intact())) {
        await sleep(clock, SOCKET_CHECK_MS, signal);
      }
      await listener.close();
    } catch (error) {
      fail(`cannot register with the kubelet: ${messageOf(error)}`);
    }
    if (failures > 0) await sleep(clock, backoffMs(failures, 500, 15_000), signal);
  }
}
