import { InvalidArgumentError } from "commander";
import { isDnsSubdomain } from "../../kube/model/labels.ts";

export function nodeName(text: string): string {
  // LINSTOR ignores case, and may show a name in another.
  const name = text.toLowerCase();
  if (isDnsSubdomain(name)) return name;
  throw new InvalidArgumentError("Write a node's name, as `kubectl get nodes` shows it.");
}
