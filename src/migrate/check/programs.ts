/** Recognises TopoLVM by what its containers run, since a chart's names and labels can be overridden. */
import { LOCAL_DRIVERS } from "../../api/local-names.ts";
import type { Container, PodSpec } from "../../kube/model/types.generated.ts";

const PROGRAMS = ["topolvm-controller", "topolvm-node", "topolvm-scheduler", "lvmd"] as const;

export type Program = { name: (typeof PROGRAMS)[number]; container: Container };

export function topolvmProgram(spec: PodSpec | undefined): Program | undefined {
  const found = PROGRAMS.flatMap((name) => {
    const container = spec?.containers.find(({ command }) => command?.[0]?.replace(/^.*\//, "") === name);
    return container ? [{ name, container }] : [];
  });
  return found[0];
}

/** The resource that TopoLVM's webhook adds to a pod, and that no node has. */
export function capacityResourceOf(spec: PodSpec | undefined): string | undefined {
  return LOCAL_DRIVERS.map((driver) => `${driver}/capacity`).find((name) =>
    spec?.containers.some(({ resources }) => resources?.requests?.[name] ?? resources?.limits?.[name]),
  );
}

/** The value of a Go flag, given with one dash or two. A bare one reads as `true`. */
export function flagOf({ command = [], args = [] }: Container, name: string): string | undefined {
  const words = [...command, ...args];
  const index = words.findLastIndex((one) => one.replace(/^--?|=.*$/gs, "") === name && one.startsWith("-"));
  if (index < 0) return undefined;
  const next = words[index + 1];
  return /=(.*)$/s.exec(words[index] ?? "")?.[1] ?? (next === undefined || next.startsWith("-") ? "true" : next);
}
