import { Command, InvalidArgumentError, Option } from "commander";
import { isCidr } from "../../api/rules/cidr.ts";
import { interfaceAddresses } from "../../nfs/addresses.ts";
import { type Role, runFirewall } from "../../nfs/firewall.ts";
import { DEFAULT_NAMESPACE, NFS_SERVICE } from "../../render/names.ts";
import { createLogger } from "../../runtime/log.ts";
import { version } from "../../runtime/version.ts";
import { parseGoFlags } from "../go-flags.ts";
import { findCluster, runService } from "../service.ts";
import { tuneV8 } from "../v8-flags.ts";

type Flags = {
  role: Role;
  name: string;
  kubeconfig?: string;
  namespace: string;
  service?: string;
  hostIp?: string;
  readyFile?: string;
  allow: string[];
};

function cidrFlag(text: string, earlier: string[]): string[] {
  if (isCidr(text)) return [...earlier, text];
  throw new InvalidArgumentError("Write a network, such as 192.0.2.0/24.");
}

const command: Command = new Command("zea nfs-firewall")
  .description("Let only nodes reach the NFS servers of ReadWriteMany volumes.")
  .version(version)
  .addOption(new Option("--role <role>", "what this runs beside").choices(["node", "server"]).makeOptionMandatory())
  .requiredOption("--name <name>", "of the Node, or of the server's Pod")
  .option("--kubeconfig <file>", "default: KUBECONFIG, ~/.kube/config, the pod's account")
  .addOption(new Option("--namespace <name>", "of the NFS servers").env("NAMESPACE").default(DEFAULT_NAMESPACE))
  .option("--service <host>", `the servers' Service; default: ${NFS_SERVICE}.NAMESPACE.svc`)
  .option("--host-ip <address>", "the address of a server's node")
  .option("--ready-file <file>", "exists while the firewall works")
  .option("--allow <cidr>", "a network to let in besides; may be repeated", cidrFlag, []);

tuneV8("agent");
const { role, name, namespace, allow, ...flags } = parseGoFlags<Flags>(command, process.argv.slice(2));
if (role === "server" && (!flags.hostIp || interfaceAddresses().includes(flags.hostIp))) {
  command.error("error: a server needs --host-ip and a network of its own, or its rules would close the node's ports");
}
const log = createLogger("info");

await runService(log, async (signal) => {
  const { access } = await findCluster(flags.kubeconfig);
  const service = flags.service || `${NFS_SERVICE}.${namespace}.svc`;
  log.info({ version, role, name, server: access.server }, "starting");
  await runFirewall(
    { access, namespace, role, name, service, allowed: allow, readyFile: flags.readyFile },
    log,
    signal,
  );
});
