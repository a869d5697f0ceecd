import { generateKeyPairSync, randomBytes, randomUUID } from "node:crypto";
import { once } from "node:events";
import { mkdtemp, rm, writeFile } from "node:fs/promises";
import type { IncomingMessage } from "node:http";
import { get } from "node:https";
import { tmpdir } from "node:os";
import { join } from "node:path";
import type { Validity } from "../runtime/pem.ts";
import { output, type RunOptions, type RunResult, run } from "../runtime/subprocess.ts";
import { issueAuthority, issueCertificate, type KeyPair } from "../runtime/x509.ts";
import { auditPolicy, followWrites, type Write } from "./audit.ts";
import type { KubernetesBinaries } from "./binaries/find.ts";
import { type Daemon, startDaemon } from "./daemon.ts";
import { freePort, loopback } from "./loopback.ts";
import { reapOnDeath } from "./reaper.ts";
import { until } from "./until.ts";

/** Command-line flags without their dashes. They replace the defaults of the same name. */
export type Flags = Record<string, string | number | boolean>;

export type ControlPlaneOptions = {
  binaries: KubernetesBinaries;
  controllerManager?: boolean | Flags;
  scheduler?: boolean | Flags;
  apiServer?: Flags;
  etcd?: Flags;
  /** Further names and addresses for the serving certificate. */
  hosts?: readonly string[];
  /** Keeps an audit log, which `writesBy` reads. With `"reads too"`, that lists gets, lists and watches as well. */
  audit?: boolean | "reads too";
  /**
   * Saves processor time where several run at once. The programs collect garbage less often, which takes more memory,
   * each keeps to one core, and etcd ticks more slowly.
   */
  spendMemory?: boolean;
  /** Abandons the start. */
  signal?: AbortSignal | undefined;
};

export type Account = { user: string; token: string; kubeconfig: string };

export type ControlPlane = {
  url: string;
  /** The certificate that the API server's is signed with, as PEM. */
  ca: string;
  /** Of the user `admin`, who may do anything. */
  token: string;
  /** Path of the kubeconfig for `admin`. */
  kubeconfig: string;
  /** Holds all state and logs, until `stop` removes it. */
  folder: string;
  /** A certificate for 127.0.0.1 and localhost that `ca` signed, for other servers beside the API server. */
  serving: KeyPair;
  /** Aborted, with the cause, if one of the programs ends by itself. */
  crashed: AbortSignal;
  /** Runs kubectl as `admin`; rejects with its message if it fails. */
  kubectl(args: readonly string[], input?: string): Promise<string>;
  /** The same, but a failure is a result. */
  tryKubectl(args: readonly string[], input?: string): Promise<RunResult>;
  /** Credentials of a ServiceAccount that exists. */
  account(namespace: string, name: string): Promise<Account>;
  writesBy(user: string): Promise<Write[]>;
  /** Kills the API server, runs `whileDown`, and waits until a new one is ready at the same address. */
  restartApiServer(whileDown?: () => unknown): Promise<void>;
  stop(): Promise<void>;
};

const yearMs = 365 * 24 * 3_600_000;

/** Long enough for any sandbox, and already begun on a clock that is a little behind. */
export function sandboxValidity(): Validity {
  return { notBefore: new Date(Date.now() - 3_600_000), notAfter: new Date(Date.now() + yearMs) };
}

/** Real etcd and Kubernetes on loopback, with all their state in one temporary folder. */
export async function startControlPlane(options: ControlPlaneOptions): Promise<ControlPlane> {
  const { binaries, audit, spendMemory } = options;
  const folder = await mkdtemp(join(tmpdir(), "zea-sandbox-"));
  const release = reapOnDeath({ folder });
  const goSettings: Record<string, string> = spendMemory ? { GOGC: "400", GOMEMLIMIT: "1536MiB", GOMAXPROCS: "1" } : {};
  const daemons: Daemon[] = [];
  const crash = new AbortController();
  const starting = AbortSignal.any([crash.signal, ...(options.signal ? [options.signal] : [])]);

  async function stop(): Promise<void> {
    // The state is thrown away, so there is nothing for a graceful shutdown to save.
    await Promise.all(daemons.map((daemon) => daemon.stop()));
    await rm(folder, { recursive: true, force: true, maxRetries: 5 });
    release();
  }

  async function launch(name: keyof KubernetesBinaries, flags: Flags, env?: Record<string, string>): Promise<Daemon> {
    const file = binaries[name];
    if (!file) throw new Error(`${name} was not found. Put it beside ${binaries["kube-apiserver"]}.`);
    const args = Object.entries(flags).map(([flag, value]) => `--${flag}=${value}`);
    const daemon = await startDaemon({ name, file, args, folder, env: { ...goSettings, ...env } });
    daemon.crashed.addEventListener("abort", () => crash.abort(daemon.crashed.reason));
    daemons.push(daemon);
    return daemon;
  }

  async function save(name: string, content: string | object): Promise<string> {
    const path = join(folder, name);
    await writeFile(path, typeof content === "string" ? content : JSON.stringify(content, null, 2), { mode: 0o600 });
    return path;
  }

  try {
    const port = await freePort();
    const url = `https://${loopback}:${port}`;
    const etcdUrl = `http://${loopback}:${await freePort()}`;
    const authority = await issueAuthority({ commonName: "zea-sandbox", ...sandboxValidity() });
    const hosts = [loopback, "localhost", ...(options.hosts ?? [])];
    const serving = await issueCertificate(authority, { commonName: "localhost", hosts, ...sandboxValidity() });
    const { privateKey } = generateKeyPairSync("ec", { namedCurve: "P-256" });
    const accountKey = await save("accounts.key", privateKey.export({ type: "sec1", format: "pem" }).toString());

    const login = async (user: string, token = randomBytes(24).toString("hex")): Promise<Account> => ({
      user,
      token,
      kubeconfig: await save(
        user === "admin" ? "kubeconfig" : `${randomUUID()}.kubeconfig`,
        kubeconfigOf(url, authority.cert, { token }),
      ),
    });
    const admin = await login("admin");
    const manager = await login("system:kube-controller-manager");
    const scheduler = await login("system:kube-scheduler");
    // The controller manager shares one identity among its controllers, which starts seconds sooner than one each.
    const tokens = [admin, manager].map(({ token, user }) => `${token},${user},${user},system:masters\n`);
    tokens.push(`${scheduler.token},${scheduler.user},${scheduler.user}\n`);

    const auditLog = join(folder, "audit.log");
    const writesBy = followWrites(auditLog);
    const apiServerFlags: Flags = {
      "etcd-servers": etcdUrl,
      "bind-address": loopback,
      "secure-port": port,
      // With no endpoints to publish, the advertised address may be loopback, and none other exists to be dialled.
      "advertise-address": loopback,
      "endpoint-reconciler-type": "none",
      // A webhook behind a Service is looked up in its endpoints; otherwise the cluster IP would be dialled.
      "enable-aggregator-routing": true,
      // Simulated nodes give 127.0.0.1 as this address, so their InternalIP can be anything and is never dialled.
      "kubelet-preferred-address-types": "ExternalIP",
      "service-cluster-ip-range": "10.96.0.0/16,fd00:10:96::/112",
      "tls-cert-file": await save("serving.crt", serving.cert),
      "tls-private-key-file": await save("serving.key", serving.key),
      "token-auth-file": await save("tokens.csv", tokens.join("")),
      "authorization-mode": "Node,RBAC",
      "enable-admission-plugins": "NodeRestriction",
      // Without their controllers, no pod would find its ServiceAccount and every node would stay tainted.
      ...(!options.controllerManager && { "disable-admission-plugins": "ServiceAccount,TaintNodesByCondition" }),
      "allow-privileged": true,
      "service-account-issuer": "https://kubernetes.default.svc",
      "service-account-key-file": accountKey,
      "service-account-signing-key-file": accountKey,
      // conda-forge's etcd is 3.4, on which streaming lists fail.
      "feature-gates": "WatchList=false",
      ...(audit && {
        "audit-policy-file": await save("audit-policy.json", auditPolicy(audit === "reads too")),
        "audit-log-path": auditLog,
        "audit-log-maxsize": 4096,
      }),
      ...options.apiServer,
    };
    const answers = (path: string, what: string, signal: AbortSignal): Promise<boolean> =>
      until(() => isServed(url + path, authority.cert, admin.token), { what, signal, timeoutMs: 180_000 });

    await launch(
      "etcd",
      {
        "data-dir": join(folder, "etcd"),
        "listen-client-urls": etcdUrl,
        "advertise-client-urls": etcdUrl,
        "listen-peer-urls": `http://${loopback}:0`,
        "unsafe-no-fsync": true,
        // A lone member still waits out an election before it serves.
        "heartbeat-interval": spendMemory ? 100 : 20,
        "election-timeout": spendMemory ? 500 : 100,
        ...options.etcd,
      },
      // Keeps the watch cache of quiet kinds current on etcd 3.4. As a variable, later versions pass over it.
      {
        ETCD_EXPERIMENTAL_WATCH_PROGRESS_NOTIFY_INTERVAL: spendMemory ? "5s" : "1s",
        ETCD_UNSUPPORTED_ARCH: process.arch,
      },
    );
    let apiServer = await launch("kube-apiserver", apiServerFlags);
    await answers("/readyz", "the API server", starting);
    await answers("/api/v1/namespaces/default", "the default namespace", starting);

    const client = { "secure-port": 0, "leader-elect": false, "kube-api-qps": 500, "kube-api-burst": 1000 };
    if (options.scheduler) {
      await launch("kube-scheduler", { ...client, kubeconfig: scheduler.kubeconfig, ...flagsOf(options.scheduler) });
    }
    if (options.controllerManager) {
      await launch("kube-controller-manager", {
        ...client,
        kubeconfig: manager.kubeconfig,
        // Endpoints may not hold loopback addresses, so these three would retry for ever.
        controllers: "*,-endpoint,-endpointslice,-endpointslicemirroring",
        "root-ca-file": await save("ca.crt", authority.cert),
        "service-account-private-key-file": accountKey,
        "flex-volume-plugin-dir": join(folder, "flex"),
        ...flagsOf(options.controllerManager),
      });
      await answers("/api/v1/namespaces/default/serviceaccounts/default", "the controller manager", starting);
    }

    // With this home, kubectl neither reads nor writes anything of the user's.
    const asAdmin = (input?: string): RunOptions => ({
      input,
      env: { ...goSettings, HOME: folder, KUBECONFIG: admin.kubeconfig },
    });
    const kubectl: ControlPlane["kubectl"] = (args, input) => output(binaries.kubectl, args, asAdmin(input));
    return {
      url,
      ca: authority.cert,
      token: admin.token,
      kubeconfig: admin.kubeconfig,
      folder,
      serving,
      crashed: crash.signal,
      kubectl,
      tryKubectl: (args, input) => run(binaries.kubectl, args, asAdmin(input)),
      async account(namespace, name) {
        const token = await kubectl(["create", "token", name, `--namespace=${namespace}`, "--duration=8760h"]);
        return login(`system:serviceaccount:${namespace}:${name}`, token.trim());
      },
      async writesBy(user) {
        if (!audit) throw new Error("Start the control plane with `audit: true` to list writes.");
        return writesBy(user);
      },
      async restartApiServer(whileDown) {
        await apiServer.stop();
        try {
          await whileDown?.();
        } finally {
          apiServer = await launch("kube-apiserver", apiServerFlags);
          await answers("/readyz", "the API server", crash.signal);
        }
      },
      stop,
    };
  } catch (error) {
    await stop();
    throw error;
  }
}

function flagsOf(option: true | Flags): Flags {
  return option === true ? {} : option;
}

export function kubeconfigOf(
  server: string,
  ca: string,
  user: { token: string; as?: string; "as-groups"?: string[] },
): object {
  const name = "zea-sandbox";
  return {
    apiVersion: "v1",
    kind: "Config",
    "current-context": name,
    clusters: [{ name, cluster: { server, "certificate-authority-data": Buffer.from(ca).toString("base64") } }],
    users: [{ name, user }],
    contexts: [{ name, context: { cluster: name, user: name } }],
  };
}

async function isServed(url: string, ca: string, token: string): Promise<boolean> {
  const headers = { authorization: `Bearer ${token}` };
  const request = get(url, { ca, headers, agent: false, signal: AbortSignal.timeout(5_000) });
  const [response] = (await once(request, "response")) as [IncomingMessage];
  response.destroy();
  return response.statusCode === 200;
}
