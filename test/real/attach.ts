import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { readFile, writeFile } from "node:fs/promises";
import { request } from "node:http";
import { join } from "node:path";
import { json } from "node:stream/consumers";
import { tokenAccess } from "../../src/kube/access.ts";
import { KubeClient } from "../../src/kube/client.ts";
import { kinds } from "../../src/kube/resources.ts";
import { exec } from "../../src/kube/streams.ts";
import { output, run } from "../../src/runtime/subprocess.ts";
import { kubeconfigOf } from "../../src/sandbox/control-plane.ts";
import { listen } from "../../src/sandbox/loopback.ts";
import { relayTo } from "../support/enclosure.ts";
import { forTests } from "../support/kubectl.ts";
import { systemPath } from "../support/needs.mjs";
import { program } from "../support/programs.ts";

export const NAMESPACE = "piraeus-datastore";

/** A handle on a bed that is up. Its `stop` lets go, and leaves the bed running. */
export async function attach(folder: string) {
  const { ca, token, binaries, parts, realKubelets, calls } = JSON.parse(
    await readFile(join(folder, "bed.json"), "utf8"),
  );
  const relay = relayTo({ path: join(folder, "api.sock") });
  const url = `https://127.0.0.1:${await listen(relay)}`;
  const kubeconfig = join(folder, "clients", randomUUID());
  await writeFile(kubeconfig, JSON.stringify(kubeconfigOf(url, ca, { token })), { mode: 0o600 });
  const client = new KubeClient(tokenAccess(url, ca, token));
  const env = { HOME: folder, KUBECONFIG: kubeconfig, PATH: systemPath };

  async function call(name: string, ...args: unknown[]) {
    const sent = request({ socketPath: join(folder, "control.sock"), method: "POST", agent: false });
    const [response] = await once(sent.end(JSON.stringify([name, ...args])), "response");
    const { result, error } = await json(response);
    if (error) throw new Error(error);
    return result;
  }

  /** The pods of one of Zea's components, such as `linstor-controller`. */
  const podsOf = (component: string) =>
    client.list(kinds.Pod, { namespace: NAMESPACE, labelSelector: `app.kubernetes.io/component=${component}` });

  /** What one of the operator's Secrets holds, as options of node:tls. By default, what the API's clients use. */
  async function credentials(name = "zea-linstor-client-tls") {
    const { data } = await client.get(kinds.Secret, { name, namespace: NAMESPACE });
    const [cert, key, ca] = ["tls.crt", "tls.key", "ca.crt"].map((file) => atob(data[file]));
    return { cert, key, ca, servername: "linstor-controller" };
  }

  return {
    // The power switches and cables of bed/machines.ts, and the journals of bed/ledger.ts.
    ...Object.fromEntries(calls.map((name) => [name, (...args) => call(name, ...args)])),
    ...forTests({
      kubectl: (args, input) => output(binaries.kubectl, args, { env, input }),
      tryKubectl: (args, input) => run(binaries.kubectl, args, { env, input }),
    }),
    folder,
    parts,
    realKubelets,
    kubeconfig,
    client,
    podsOf,
    credentials,
    helm: (args: string[], input?: string) => output(binaries.helm, args, { env, input }),
    /** Runs the built `zea`, and gives `{ code, stdout, stderr }`. */
    zea: (...args: string[]) => run(process.execPath, [program("zea"), ...args], { env }),
    /** A GET of LINSTOR's API, parsed. */
    async linstorGet(path: string) {
      const { spec } = await client.get(kinds.Service, { name: "linstor-controller", namespace: NAMESPACE });
      const { status, text } = spec.ports.some(({ port }) => port === 3371)
        ? await call("fetch", `https://${spec.clusterIP}:3371${path}`, await credentials())
        : await call("fetch", `http://${spec.clusterIP}:3370${path}`);
      if (status !== 200) throw new Error(`GET ${path}: ${status} ${text}`);
      return JSON.parse(text);
    },
    /** Runs LINSTOR's own client in the controller's pod, as the docs tell users to. */
    async linstor(...args: string[]) {
      const pod = (await podsOf("linstor-controller")).find(({ metadata }) => !metadata.deletionTimestamp);
      const target = { ...pod.metadata, container: "linstor-controller" };
      const { code, stdout, stderr } = await exec(client, target, ["linstor", ...args], { timeoutMs: 180_000 });
      if (code !== 0) throw new Error(`linstor ${args.join(" ")}: ${stdout}${stderr}`);
      return stdout;
    },
    async stop() {
      client.close();
      relay.close();
    },
  };
}

export type Bed = Awaited<ReturnType<typeof attach>>;
