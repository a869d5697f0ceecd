import { once } from "node:events";
import { get } from "node:http";
import { connect } from "node:net";
import { pause } from "./retry.ts";

/** Programs run about this much slower on the bed, so a probe gets as much longer to pass. */
const SLOWDOWN = 10;

async function passes({ httpGet, tcpSocket, exec, timeoutSeconds }, container, run, host: string): Promise<boolean> {
  if (exec) return (await run.exec(exec.command)).code === 0;
  const named = (httpGet ?? tcpSocket).port;
  const port = container.ports?.find(({ name }) => name === named)?.containerPort ?? named;
  const options = { host, port, signal: AbortSignal.timeout(timeoutSeconds * 1000 * SLOWDOWN) };
  const link = httpGet ? get({ ...options, path: httpGet.path, agent: false }) : connect(options);
  try {
    const [response] = await once(link, httpGet ? "response" : "connect");
    return !response || response.statusCode < 400;
  } catch {
    return false;
  } finally {
    link.on("error", () => {}).destroy();
  }
}

/** Probes one run of a container until it ends. */
export async function probe(container, run, host: string, on: { started(); ready(is: boolean); dead(probe: string) }) {
  const { startupProbe, livenessProbe, readinessProbe } = container;
  const { signal } = run;

  /** Until its first success, a probe is tried each second. */
  async function untilPassing(probe, limitMs: number): Promise<boolean> {
    for (const deadline = Date.now() + limitMs; !signal.aborted && Date.now() < deadline; await pause(1_000, signal)) {
      if (await passes(probe, container, run, host)) return true;
    }
    return false;
  }
  async function untilFailing(probe) {
    for (let failures = 0; failures < probe.failureThreshold && !signal.aborted; ) {
      await pause(probe.periodSeconds * 1000, signal);
      failures = (await passes(probe, container, run, host)) ? 0 : failures + 1;
    }
  }
  const patienceMs = ({ initialDelaySeconds = 0, periodSeconds, failureThreshold }) =>
    (initialDelaySeconds + periodSeconds * failureThreshold) * 1000 * SLOWDOWN;
  const fail = (name: string) => signal.aborted || on.dead(name);

  if (startupProbe && !(await untilPassing(startupProbe, patienceMs(startupProbe)))) return fail("startup");
  if (signal.aborted) return;
  on.started();
  if (livenessProbe) {
    void untilPassing(livenessProbe, patienceMs(livenessProbe))
      .then((passed) => passed && untilFailing(livenessProbe))
      .then(() => fail("liveness"));
  }
  if (!readinessProbe) return on.ready(true);
  while (await untilPassing(readinessProbe, Number.POSITIVE_INFINITY)) {
    if (!signal.aborted) on.ready(true);
    await untilFailing(readinessProbe);
    if (!signal.aborted) on.ready(false);
  }
}
