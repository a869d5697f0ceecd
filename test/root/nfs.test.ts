// Real Ganesha with Zea's configuration, behind a Service on an overlay network, and the built firewall with its
// rendered flags and rights on a real API server. The client is libnfs. Each test goes on from the one before.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdtempSync, readFileSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { nodeRules, serverRules } from "../../src/nfs/rules.ts";
import { startDaemon } from "../../src/sandbox/daemon.ts";
import { render } from "../render/fixtures.ts";
import { until, useControlPlane } from "../support/control-plane.ts";
import { enclose, relayTo } from "../support/enclosure.ts";
import { systemPath } from "../support/needs.mjs";
import { createOverlay, type Netns, SERVICE_IP } from "../support/overlay.ts";
import { program } from "../support/programs.ts";
import { describeRoot, needs } from "../support/root.ts";

const [PLUGIN, SERVER] = ["linstor-csi-node", "linstor-csi-nfs-server"];
const SERVER_IP = "10.244.1.10";
const MASQUERADE_ALL = "ct status dnat masquerade fully-random";
const rendered = render({ nfsServer: { allowedCIDRs: ["192.0.2.64/26"] } }, [], { image: "zea" });
const { namespace } = rendered.workload(SERVER).metadata;
const IN = `--namespace=${namespace}`;
const url = (host: string, file: string) => `nfs://${host}/pvc-1/${file}?version=4&nfsport=1000`;

/** What nfs-helper makes of the template. */
function ganeshaConfig() {
  const values = { Port: 1000, ExportID: 1000, Resource: "pvc-1", DbusPrefix: "pvc_1", Squash: "no_root_squash" };
  const template = rendered.get("ConfigMap", `${SERVER}-templates`).data["default-config.tmpl"];
  return template.replace(/{{\.(\w+)}}/g, (_, key) => values[key]);
}

const SERVE = `cd "$TMPDIR"
truncate -s 128M disk/volume; mkfs.ext4 -q disk/volume
for folder in /srv /run /var/lib/nfs; do mount -t tmpfs none $folder; done
mkdir -p /srv/exports/pvc-1 /run/ganesha /var/lib/nfs/ganesha/pvc-1
mount -o loop disk/volume /srv/exports/pvc-1
echo private > /srv/exports/pvc-1/note; truncate -s 10G /srv/exports/pvc-1/big
ganesha.nfsd -F -f ganesha.conf -L ganesha.log -p /run/ganesha.pid &
echo started; cat`;

describeRoot("ReadWriteMany on an overlay network", needs.nfs, () => {
  const plane = useControlPlane({ controllerManager: { controllers: "garbagecollector,serviceaccount" } });
  const at: Record<string, Netns> = {};
  const firewalls = {};
  const stops = [];
  let overlay: Awaited<ReturnType<typeof createOverlay>>;

  /** The file's text, or that the server's port never answered. */
  async function read(from: Netns, host = SERVICE_IP) {
    const knock = from.run(["timeout", "2", "bash", "-c", `: </dev/tcp/${host}/1000`]);
    return knock.then(
      () => from.run(["nfs-cat", url(host, "note")]),
      (error) => (error.message.includes("code 124") ? "no answer" : error.message),
    );
  }
  const mounts = (from: Netns, host?: string) => until(async () => (await read(from, host)) === "private\n");
  /** How many connections the rules in `where` have dropped. It tells a refusal from a broken network. */
  const dropped = async (where: Netns) =>
    [...(await where.run(["nft", "list", "table", "inet", "zea-nfs"])).matchAll(/packets (\d+)/g)].reduce(
      (sum, [, count]) => sum + Number(count),
      0,
    );
  async function expectRefused(from: Netns, by: Netns, host?: string) {
    const leaks = [];
    // The counters begin anew whenever the rules are renewed.
    await until(async () => {
      const before = await dropped(by);
      const answer = await read(from, host);
      if (answer !== "no answer") leaks.push(answer);
      return answer !== "no answer" || (await dropped(by)) > before;
    });
    expect(leaks).toEqual([]);
  }

  const readyFile = (name: string) => join(plane.folder, `${name}.ready`);
  const isReady = (name: string) => existsSync(readyFile(name));
  async function startFirewall(name: string, workload: string, { path = systemPath, imports = [] } = {}) {
    const variables = { NAME: name, HOST_IP: "192.0.2.1" };
    const { args } = rendered.container(workload, "nfs-firewall");
    const { kubeconfig } = await plane.account(namespace, workload);
    const flags = [
      ...args.map((arg) =>
        arg.replace(/\$\((\w+)\)/, (_, key) => variables[key]).replace("/run/zea/ready", readyFile(name)),
      ),
      ...[`--kubeconfig=${kubeconfig}`, IN, `--service=${SERVICE_IP}`],
    ];
    const node = [process.execPath, ...[join(plane.folder, "relay.mjs"), ...imports].map((file) => `--import=${file}`)];
    const daemon = await startDaemon({
      name: `firewall-${name}-${stops.length}`,
      file: "nsenter",
      args: [...at[name].enter, ...node, program("nfs-firewall"), ...flags],
      folder: plane.folder,
      env: { PATH: path },
    });
    stops.push(() => daemon.stop());
    firewalls[name] = daemon;
    return daemon;
  }
  const says = (name: string, words: string) =>
    until(() => firewalls[name].log().includes(words), { signal: firewalls[name].crashed, what: `${name}: ${words}` });
  const pod = (name: string, labels = {}) => ({
    apiVersion: "v1",
    kind: "Pod",
    metadata: { name, namespace, labels },
    spec: { serviceAccountName: PLUGIN, containers: [{ name: "a", image: "a" }] },
  });
  async function addNode(number: number, ...snat: string[]) {
    const name = `node-${number}`;
    at[name] = await overlay.addNode(number);
    await overlay.proxy(at[name], SERVER_IP, ...snat);
    await plane.apply({ apiVersion: "v1", kind: "Node", metadata: { name } });
    return at[name];
  }
  const publishedBy = async (name: string) =>
    (await plane.get("endpointslices", IN)).items
      .filter(({ metadata }) => metadata.ownerReferences[0].name === name)
      .flatMap(({ endpoints }) => endpoints.flatMap(({ addresses }) => addresses));

  beforeAll(async () => {
    overlay = await createOverlay();
    stops.push(overlay.stop);
    // A socket file leads from each network namespace to the API server.
    const [path, port] = [join(plane.folder, "api.sock"), Number(new URL(plane.url).port)];
    const relay = relayTo({ host: "127.0.0.1", port }).listen(path);
    stops.push(() => relay.close());
    const inside = `import { connect, createServer } from "node:net";
      createServer((near) => {
        const far = connect(${JSON.stringify(path)}).on("error", () => near.destroy());
        near.on("error", () => far.destroy()).pipe(far).pipe(near);
      }).listen(${port}, "127.0.0.1").unref();`;
    writeFileSync(join(plane.folder, "relay.mjs"), inside);

    // Nothing runs the DaemonSets, but the API server has to take them.
    const objects = rendered.objects
      .filter(({ kind, metadata }) => /Role|Account|DaemonSet/.test(kind) && [PLUGIN, SERVER].includes(metadata.name))
      .map((object) => ({ ...object, metadata: { ...object.metadata, ownerReferences: undefined } }));
    await plane.apply({ apiVersion: "v1", kind: "Namespace", metadata: { name: namespace } }, ...objects);
    const { labels } = rendered.workload(PLUGIN).spec.template.metadata;
    await plane.apply(pod("server"), pod("plugin", labels), pod("older", { "app.kubernetes.io/component": PLUGIN }));

    for (const number of [1, 2]) await addNode(number);
    at.server = await overlay.addPod(1, 10);
    at.near = await overlay.addPod(1, 20);
    at.far = await overlay.addPod(2, 20);
    const folder = mkdtempSync(join(tmpdir(), "zea-nfs-"));
    // Debian 12's Ganesha is older than the image's, and has no metrics to switch off.
    writeFileSync(join(folder, "ganesha.conf"), ganeshaConfig().replace(/.*Enable_Metrics.*/, ""));
    const ganesha = enclose(folder, ["sh", "-ec", SERVE], at.server.path);
    stops.push(ganesha.stop);
    await ganesha.ready;
    await mounts(at["node-1"]).catch((error) => {
      throw new Error(readFileSync(join(folder, "ganesha.log"), "utf8"), { cause: error });
    });
  });
  afterAll(async () => {
    for (const stop of stops.reverse()) await stop();
  });

  let reader: ReturnType<typeof spawn>;

  test("with no firewall, every pod reads the volume", async () => {
    for (const name of ["near", "far", "node-2"]) await mounts(at[name]);
    // It reads all along, slowly, which keeps its lease.
    reader = spawn("nsenter", [...at["node-2"].enter, "nfs-cat", url(SERVICE_IP, "big")], {
      env: { PATH: systemPath },
    });
    stops.push(() => reader.kill());
    await once(reader.stdout, "readable");
    const pace = setInterval(() => reader.stdout.read(), 200);
    stops.push(() => clearInterval(pace));
  });

  test("during the upgrade, a node that still has the older plugin goes on mounting", async () => {
    await Promise.all([startFirewall("server", SERVER), startFirewall("node-1", PLUGIN)]);
    for (const name of ["server", "node-1"]) await says(name, "any pod can mount until");
    expect(await read(at["node-2"])).toBe("private\n");
  });

  test("then nodes mount, from their bridge's and their tunnel's address", async () => {
    await startFirewall("node-2", PLUGIN);
    await says("node-2", "published");
    await plane.kubectl("delete", "pod/older", IN);
    for (const name of ["server", "node-1", "node-2"]) await says(name, "only nodes can mount");
    for (const [name, address] of [
      ["node-1", "10.244.1.1"],
      ["node-2", "10.244.2.0"],
    ]) {
      await mounts(at[name]);
      expect(await at[name].run(["bash", "-c", `cat </dev/tcp/${SERVICE_IP}/999`])).toBe(`${address} marked\n`);
      expect(isReady(name)).toBe(true);
    }
  });

  test("no pod can, by the Service or by the server's own address", async () => {
    await Promise.all(
      [at.near, at.far].flatMap((from) => [SERVICE_IP, SERVER_IP].map((host) => expectRefused(from, at.server, host))),
    );
  });

  test("a pod that is masqueraded as its node cannot either, and the node still can", async () => {
    // On the server's own node by kube-proxy, and on the other whatever the pod connects to.
    await overlay.proxy(at["node-1"], SERVER_IP, MASQUERADE_ALL);
    await overlay.proxy(at["node-2"], SERVER_IP, "ip saddr 10.244.2.0/24 meta l4proto tcp masquerade");
    await Promise.all([
      expectRefused(at.near, at["node-1"]),
      ...[SERVICE_IP, SERVER_IP].map((host) => expectRefused(at.far, at["node-2"], host)),
    ]);
    for (const name of ["node-1", "node-2"]) await mounts(at[name]);
  });

  test("a node mounts from the Service's own address, as it does under IPVS", async () => {
    const device = ["link add kube-ipvs0 type bridge", `address add ${SERVICE_IP}/32 dev kube-ipvs0`];
    await at["node-2"].ip(...device);
    await mounts(at["node-2"]);
    await at["node-2"].ip("link delete kube-ipvs0");
  });

  test("a new node mounts once it has published itself, even from an address that is on no interface", async () => {
    const node = await addNode(3, "ct status dnat snat to 10.244.3.254");
    await expectRefused(node, at.server);
    await startFirewall("node-3", PLUGIN);
    await mounts(node);
    expect(await publishedBy("node-3")).toEqual(expect.arrayContaining(["10.244.3.0", "10.244.3.254", "192.0.2.3"]));
  });

  test("a node mounts from a link-local address, which it cannot publish", async () => {
    await overlay.proxy(at["node-1"], SERVER_IP, "ct status dnat snat to 169.254.4.6");
    await mounts(at["node-1"]);
    await overlay.proxy(at["node-1"], SERVER_IP, MASQUERADE_ALL);
  });

  test("a machine outside the cluster mounts only from allowedCIDRs, although a node masquerades it", async () => {
    const [stranger, friend] = [await overlay.addMachine(50), await overlay.addMachine(70)];
    await overlay.proxy(at["node-2"], SERVER_IP);
    for (const machine of [stranger, friend]) await machine.ip(`route add ${SERVICE_IP} via 192.0.2.2`);
    await expectRefused(stranger, at["node-2"]);
    await mounts(friend);
  });

  describe("a pod that is masqueraded as its node", () => {
    const NODE = "node-4";
    const nft = (rules: string) => at[NODE].run(["nft", "--file", "-"], rules);
    /** How many of the server's sets hold the node: the nodes', and then that of those who need no mark. */
    const untilListed = (times: number) =>
      expect
        .poll(async () => (await at.server.run(["nft", "list", "ruleset"])).split("10.244.4.0").length - 1)
        .toBe(times);
    let path: string;
    async function restart(options = {}) {
      await firewalls[NODE]?.stop();
      await startFirewall(NODE, PLUGIN, options);
    }

    beforeAll(async () => {
      await addNode(4, MASQUERADE_ALL);
      at.masked = await overlay.addPod(4, 20);
      const tools = mkdtempSync(join(plane.folder, "tools-"));
      writeFileSync(join(tools, "nft"), "#!/bin/sh\nexit 1\n", { mode: 0o755 });
      path = `${tools}:${systemPath}`;
    });

    test("is refused while nft fails there, and the firewall is not ready", async () => {
      await restart({ path });
      await untilListed(1);
      await expectRefused(at.masked, at.server);
      expect(isReady(NODE)).toBe(false);
    });

    test("is no reason to cut off such a node if it has mounts already", async () => {
      // This machine's kernel may have no NFS client, so its list of servers is a stand-in.
      const servers = "NV SERVER   PORT USE HOSTNAME\nv4 0a600014  3e8   1 linstor-csi-nfs\n";
      const imports = [join(plane.folder, "mounts.mjs")];
      writeFileSync(
        imports[0],
        `import fs from "node:fs/promises"; import { syncBuiltinESMExports } from "node:module";
        const { readFile } = fs;
        fs.readFile = async (path, ...rest) => path === "/proc/net/nfsfs/servers" ? ${JSON.stringify(servers)} : readFile(path, ...rest);
        syncBuiltinESMExports();`,
      );
      await restart({ path, imports });
      await mounts(at[NODE]);
      expect(isReady(NODE)).toBe(false);
    });

    test("is refused after a reboot, before the firewall has started", async () => {
      await restart();
      await untilListed(1);
      await says(NODE, "only nodes can mount");
      await mounts(at[NODE]);
      await firewalls[NODE].stop();
      await nft("delete table inet zea-nfs");
      await expectRefused(at.masked, at.server);
    });

    test("is refused where connection tracking does not see that, as with eBPF", async () => {
      await restart();
      await says(NODE, "only nodes can mount");
      await nft(`table ip stateless {
        chain out { type filter hook postrouting priority 300; ip saddr 10.244.4.20 ip saddr set 10.244.4.0; }
        chain back { type filter hook prerouting priority -300; ip saddr ${SERVER_IP} tcp sport 1000 ip daddr set 10.244.4.20; }
      }`);
      await expectRefused(at.masked, at.server, SERVER_IP).finally(() => nft("delete table ip stateless"));
      await mounts(at[NODE]);
    });

    test("is refused on a network that loses the mark, where the node mounts and is not ready", async () => {
      await nft("table ip scrub { chain out { type filter hook postrouting priority 300; tcp urgptr set 0; }; }");
      await mounts(at[NODE]);
      expect([firewalls[NODE].log(), isReady(NODE)]).toEqual([expect.stringContaining("urgent pointer"), false]);
      await expectRefused(at.masked, at[NODE]);
      await firewalls[NODE].stop();
      await plane.kubectl("delete", `node/${NODE}`);
      await untilListed(0);
    });
  });

  test("a deleted Node's addresses are no longer let in", async () => {
    await plane.kubectl("delete", "node/node-3");
    await expect.poll(() => at.server.run(["nft", "list", "ruleset"])).not.toContain("10.244.3.");
    await expectRefused(at["node-3"], at.server);
    expect(await publishedBy("node-3")).toEqual([]);
  });

  test("a restart writes nothing, and with every firewall killed nodes mount and pods do not", async () => {
    await firewalls["node-3"].stop();
    const writes = () => plane.writesBy(`system:serviceaccount:${namespace}:${SERVER}`);
    const before = await writes();
    await firewalls.server.stop();
    await startFirewall("server", SERVER);
    await says("server", "only nodes can mount");
    expect(await writes()).toEqual(before);
    for (const daemon of Object.values(firewalls)) await daemon.stop();
    // Nor does a node need to know its server.
    await at["node-2"].run(["nft", "flush", "set", "inet", "zea-nfs", "servers4"]);
    await Promise.all([
      expect(at["node-2"].run(["nfs-cat", url(SERVICE_IP, "note")])).resolves.toBe("private\n"),
      expectRefused(at.far, at.server),
      expectRefused(at.near, at["node-1"]),
    ]);
  });

  test("the mount from before all this reads on", async () => {
    const moreThanAnyBuffer = 16 * 2 ** 20;
    let bytes = 0;
    for await (const chunk of reader.stdout) {
      bytes += chunk.length;
      if (bytes > moreThanAnyBuffer) break;
    }
    expect(bytes).toBeGreaterThan(moreThanAnyBuffer);
  });

  test("a server on the host network is refused before it closes the node's ports", async () => {
    const daemon = await startFirewall("node-1", SERVER);
    expect([await daemon.exited, daemon.log()]).toEqual([1, expect.stringContaining("a network of its own")]);
  });

  test("nft takes the rules for no addresses, and for IPv6", async () => {
    const none = { nodes: [], unmarked: [], servers: [], allowed: [] };
    const both = {
      nodes: ["2001:db8::1", "192.0.2.1"],
      unmarked: ["2001:db8::1"],
      servers: ["2001:db8::a"],
      allowed: ["::/0", "0.0.0.0/0"],
    };
    for (const rules of [none, both].flatMap((peers) => [nodeRules(peers), serverRules(peers)])) {
      expect(await at.far.run(["nft", "--check", "--file", "-"], rules)).toBe("");
    }
  });
});
