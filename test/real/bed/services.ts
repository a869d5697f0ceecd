// In place of kube-proxy and the cluster's DNS. Both are done once, at the router, for all nodes.
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import type { KubeClient } from "../../../src/kube/client.ts";
import { kinds, namespaced } from "../../../src/kube/resources.ts";
import { startDaemon } from "../../../src/sandbox/daemon.ts";
import { systemPath } from "../../support/needs.mjs";
import { CONTROL_PLANE } from "../addresses.ts";
import { follow } from "../follow.ts";
import { setTable } from "./network.ts";

export async function runServices(client: KubeClient, folder: string) {
  const services = await follow(client, kinds.Service);
  const slices = await follow(client, namespaced("discovery.k8s.io/v1", "EndpointSlice"));
  const hosts = join(folder, "hosts");
  writeFileSync(hosts, "");
  const dns = await startDaemon({
    name: "dnsmasq",
    file: "dnsmasq",
    args: [
      ..."--no-daemon --conf-file=/dev/null --no-resolv --no-hosts --local=/#/ --bind-interfaces".split(" "),
      `--listen-address=${CONTROL_PLANE}`,
      `--addn-hosts=${hosts}`,
    ],
    folder,
    env: { PATH: systemPath },
  });
  const addressed = () => services.list().filter(({ spec }) => /^\d/.test(spec.clusterIP ?? ""));

  function backendOf({ metadata }, portName = "") {
    for (const { metadata: slice, endpoints, ports } of slices.list()) {
      if (slice.namespace !== metadata.namespace || slice.labels["kubernetes.io/service-name"] !== metadata.name)
        continue;
      const ready = endpoints?.find(({ conditions }) => conditions.ready);
      const port = ports?.find(({ name }) => name === portName);
      if (ready && port) return `${ready.addresses[0]}:${port.port}`;
    }
    return undefined;
  }

  function route() {
    const rules = addressed().flatMap((service) =>
      service.spec.ports.flatMap(({ name, port }) => {
        const backend = backendOf(service, name);
        return backend ? `ip daddr ${service.spec.clusterIP} tcp dport ${port} dnat to ${backend}` : [];
      }),
    );
    const translate = (hook: string) => `chain ${hook} { type nat hook ${hook} priority -100;\n${rules.join("\n")}\n}`;
    return setTable(
      "services",
      `${translate("prerouting")}
      ${translate("output")}
      chain hairpin { type nat hook postrouting priority 100; ct status dnat masquerade; }
      chain unserved { type filter hook forward priority 10; ip daddr 10.96.0.0/16 reject; }`,
    );
  }

  function name() {
    const line = ({ metadata, spec }) => `${spec.clusterIP} ${metadata.name}.${metadata.namespace}.svc.cluster.local\n`;
    writeFileSync(hosts, addressed().map(line).join(""));
  }

  name();
  await route();
  slices.onChange(route);
  services.onChange(() => {
    name();
    process.kill(dns.pid, "SIGHUP");
    void route();
  });
}
