import { InvalidArgumentError, Option } from "commander";
import { isDnsSubdomain } from "../kube/model/labels.ts";
import { DEFAULT_NAMESPACE } from "../render/names.ts";

export function namespaceName(text: string): string {
  if (text.length <= 63 && !text.includes(".") && isDnsSubdomain(text)) return text;
  throw new InvalidArgumentError("Use up to 63 lower-case letters, digits and '-'.");
}

export function namespaceOption(): Option {
  return new Option("-n, --namespace <name>", "the operator's namespace")
    .default(DEFAULT_NAMESPACE)
    .argParser(namespaceName);
}

export function namespacedName(text: string): { namespace: string; name: string } {
  const [namespace = "", name = "", ...rest] = text.split("/");
  if (rest.length > 0 || !isDnsSubdomain(name)) throw new InvalidArgumentError("Write NAMESPACE/NAME, in lower case.");
  return { namespace: namespaceName(namespace), name };
}
