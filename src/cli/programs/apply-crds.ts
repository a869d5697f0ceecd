import { Command } from "commander";
import { KubeClient } from "../../kube/client.ts";
import { applyCrds } from "../../migrate/crds.ts";
import { parseGoFlags } from "../go-flags.ts";
import { fail } from "../program.ts";
import { findCluster } from "../service.ts";

const command = new Command("zea apply-crds")
  .description("Install or update the piraeus.io CRDs, unless that would drop a field that is in use.")
  .option("--kubeconfig <file>", "default: KUBECONFIG, ~/.kube/config, the pod's account")
  .option("--context <name>", "the kubeconfig's context; default: its current one")
  .option("--field-manager <name>", "who owns the fields that are applied", "zea");
const flags = parseGoFlags<{ kubeconfig?: string; context?: string; fieldManager: string }>(
  command,
  process.argv.slice(2),
);

let client: KubeClient | undefined;
try {
  client = new KubeClient((await findCluster(flags.kubeconfig, flags.context)).access);
  for (const name of await applyCrds(client, flags.fieldManager)) process.stdout.write(`${name} applied\n`);
} catch (error) {
  fail(error);
} finally {
  client?.close();
}
