import { once } from "node:events";
import { mkdirSync, writeFileSync } from "node:fs";
import { get } from "node:https";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { beforeAll, describe, expect, test } from "vitest";
import { bearerTokenCheck } from "../../src/local/secure-metrics.ts";
import { selfSigned } from "../../src/runtime/self-signed.ts";
import { freePort } from "../../src/sandbox/loopback.ts";
import { render } from "../install/render.ts";
import { type TestControlPlane, until } from "../support/control-plane.ts";

const SECURE = "--secure-metrics-server";

async function scrape(port: number, token?: string, ca?: string) {
  const headers = token ? { authorization: `Bearer ${token}` } : {};
  const request = get(`https://127.0.0.1:${port}/metrics`, { headers, agent: false, ca, rejectUnauthorized: !!ca });
  const [response] = await once(request, "response");
  return `${response.statusCode} ${await text(response)}`;
}

/** `plane` has the kustomize base, and `start` runs a built program under its account there. */
export function secureMetricsTests(plane: TestControlPlane, start) {
  describe(SECURE, () => {
    const monitored = (args: string[]) =>
      render({ local: { enabled: true, node: { args } }, monitoring: { enabled: true, namespace: "default" } });
    const endpointOf = ({ find }, name) => find("PodMonitor", name).spec.podMetricsEndpoints[0];
    const tokens: Record<string, string> = {};

    beforeAll(async () => {
      const chart = await monitored([SECURE]);
      const { name } = endpointOf(chart, "zea-local-node").authorization.credentials;
      await plane.apply(...chart.objects.filter(({ metadata }) => metadata.name === name));
      const account = chart.find("Secret", name).metadata.annotations["kubernetes.io/service-account.name"];
      tokens.reader = (await plane.account("default", account)).token;
      tokens.stranger = (await plane.account("default", "default")).token;
    });

    const flags = {
      "local-controller": ["--csi-socket="],
      "local-node": ["--nodename=a", "--kubelet-registration=false"],
    };
    async function serving(name: string, env = {}) {
      const port = await freePort();
      const own = [`--kubelet-dir=${plane.folder}`, `--lvmd-socket=${join(plane.folder, "absent.sock")}`];
      const args = [...flags[name], ...(name === "local-node" ? own : [])];
      const daemon = await start(name, [...args, SECURE, `--metrics-bind-address=127.0.0.1:${port}`], env);
      await until(() => scrape(port), { signal: daemon.crashed });
      return { port, daemon };
    }

    test.each(Object.keys(flags))("%s serves metrics over TLS, to those who may get /metrics", async (name) => {
      const { port, daemon } = await serving(name);
      expect(await scrape(port, tokens.reader)).toMatch(/^200 .*# TYPE zea_/s);
      expect(await scrape(port)).toBe("401 Unauthorized\n");
      expect(await scrape(port, "not-a-token")).toBe("401 Unauthorized\n");
      expect(await scrape(port, tokens.stranger)).toMatch(/^403 .*system:serviceaccount:default:default\n$/);
      await expect(fetch(`http://127.0.0.1:${port}/metrics`)).rejects.toThrow();
      expect(daemon.log()).not.toContain(tokens.reader);
      expect(await daemon.stop("SIGTERM")).toBe(0);
    });

    test("a mounted certificate is served, and so is its renewal", async () => {
      const TMPDIR = join(plane.folder, "mounted");
      const folder = join(TMPDIR, "k8s-metrics-server/serving-certs");
      mkdirSync(folder, { recursive: true });
      async function mount() {
        const { cert, key } = await selfSigned(new Date());
        writeFileSync(join(folder, "tls.crt"), cert);
        writeFileSync(join(folder, "tls.key"), key);
        return cert;
      }
      const first = await mount();
      const { port, daemon } = await serving("local-controller", { TMPDIR });
      expect(await scrape(port, tokens.reader, first)).toMatch(/^200/);
      const second = await mount();
      expect(await until(() => scrape(port, tokens.reader, second))).toMatch(/^200/);
      await daemon.stop();
    });

    test("the port of the probes, which have no login, is refused", async () => {
      const address = `127.0.0.1:${await freePort()}`;
      const both = [`--metrics-bind-address=${address}`, `--health-probe-bind-address=${address}`];
      const daemon = await start("local-controller", ["--csi-socket=", SECURE, ...both]);
      expect([await daemon.exited, daemon.log()]).toEqual([1, expect.stringContaining("needs another port")]);
    });

    test("a verdict is remembered for a minute, and without the API server nobody is let in", async () => {
      let [now, reviews, isUp] = [0, 0, true];
      const json = async () => {
        if (!isUp) throw new Error("down");
        reviews++;
        return { status: { authenticated: true, user: { username: "a" }, allowed: true } };
      };
      const check = bearerTokenCheck({ json }, { error() {} }, { now: () => now });
      const ask = async () => (await check({ headers: { authorization: "Bearer a" } }, "/metrics"))?.status ?? 200;
      expect([await ask(), await ask(), reviews]).toEqual([200, 200, 2]);
      [now, isUp] = [60_000, false];
      expect(await ask()).toBe(500);
      isUp = true;
      expect(await ask()).toBe(200);
    });

    test.each([
      [[`${SECURE}=true`], "https"],
      [[SECURE, `${SECURE}=false`], undefined],
    ])("with %j, the chart has the node scraped by %s, and the controller as before", async (args, scheme) => {
      const chart = await monitored(args);
      const schemes = ["zea-local-node", "zea-local-controller"].map((name) => endpointOf(chart, name).scheme);
      expect(schemes).toEqual([scheme, undefined]);
    });
  });
}
