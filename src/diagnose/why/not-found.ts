import type { StateReader } from "../../cluster/reader.ts";
import type { Scope } from "../../kube/client.ts";
import { nearest } from "../../kube/model/suggest.ts";
import { kinds } from "../../kube/resources.ts";
import { some } from "../../runtime/model/words.ts";
import { NOUN, type Subject } from "./facts.ts";

/** Says what may have been meant: a near name, names that start so, or the same name in another namespace. */
export async function notFound(reader: StateReader, { kind, name, namespace }: Subject): Promise<Error> {
  const list = (scope: Scope) => reader.objects<object>(kinds[kind], scope).catch(() => []);
  const [siblings, namesakes] = await Promise.all([
    list({ namespace }),
    namespace ? list({ fieldSelector: `metadata.name=${name}` }) : [],
  ]);
  const names = siblings.map(({ metadata }) => metadata.name);
  const near = [...new Set([nearest(name, names) ?? [], names.filter((one) => one.startsWith(name))].flat())];
  const elsewhere = namesakes.map(({ metadata }) => `-n ${metadata.namespace}`);
  const hints = [
    `there is no ${NOUN[kind]} ${name}${namespace ? ` in namespace ${namespace}` : ""}`,
    ...(elsewhere.length > 0 ? [`it is found with ${some(elsewhere, " or ")}`] : []),
    ...(near.length > 0 ? [`did you mean ${some(near)}?`] : []),
  ];
  return new Error(hints.join("; "));
}
