// What linstor-csi would refuse when the first volume is made, said when the class is written.

import { labelValueProblem } from "../../kube/model/labels.ts";
import { isRecord } from "../../kube/model/object.ts";
import { parseQuantity } from "../../kube/model/quantity.ts";
import { nearest } from "../../kube/model/suggest.ts";
import type { StorageClass } from "../../kube/model/types.generated.ts";
import { parseYaml, YamlError } from "../../kube/model/yaml.ts";
import { chooseFrom, error, type Path, type Problem, quote, warning } from "../problem.ts";

export const provisioner = "linstor.csi.linbit.com";
export const propertyPrefix = `property.${provisioner}`;
export const limitPrefix = "qos.linbit.com";
const limitNames = ["rbps", "wbps", "riops", "wiops"];

/** `expected` completes "write ...", and is the reference page's description too. */
export type ValueRule = { expected: string; holds(value: string): boolean };

const layers = ["drbd", "storage", "luks", "nvme", "cache", "writecache"];
const policies = ["AutoPlaceTopology", "AutoPlace", "Manual", "FollowTopology", "Balanced"];

export const anyText: ValueRule = { expected: "any text", holds: () => true };
export const boolean: ValueRule = {
  expected: '"true" or "false"',
  holds: (value) => /^(?:[01tTfF]|[tT]rue|TRUE|[fF]alse|FALSE)$/.test(value),
};
const count: ValueRule = {
  expected: 'a whole number in quotes, such as "2"',
  holds: (value) => /^(?:[+-]?\d+)?$/.test(value) && Number(value) >= -(2 ** 31) && Number(value) < 2 ** 31,
};

/** `meaning` and `default` are linstor-csi 1.12's, for the reference page. */
type Parameter = ValueRule & { meaning: string; default?: string };

const unchecked = (expected: string): ValueRule => ({ ...anyText, expected });
const nodeNames = unchecked("node names, separated by spaces");
const topologyKeys = unchecked("KEY or KEY=VALUE, separated by spaces");

export const parameterRules: Readonly<Record<string, Parameter>> = {
  allowRemoteVolumeAccess: {
    meaning: "Whether a pod may run on a node without a replica. Off by default if no layer is drbd or nvme",
    default: "true",
    expected: '"true", "false" or a YAML list such as "- fromSame: [topology.kubernetes.io/zone]"',
    holds: (value) => boolean.holds(value) || yamlHolds(value, (rules) => isListOf(rules, isAccessRule)),
  },
  autoPlace: { meaning: "Another name for placementCount", default: "1", ...count },
  clientList: { meaning: "Nodes that get a diskless replica. Turns automatic placement off", ...nodeNames },
  disklessOnRemaining: { meaning: "Gives every other node a diskless replica", default: "false", ...boolean },
  disklessStoragePool: {
    meaning: "The pool of the diskless replicas in clientList",
    default: "DfltDisklessStorPool",
    ...unchecked("a pool's name"),
  },
  doNotPlaceWithRegex: {
    meaning: "Avoids nodes that hold a volume whose name matches",
    ...unchecked("a regular expression"),
  },
  encryption: { meaning: "Has no effect. To encrypt, add luks to layerList", default: "false", ...boolean },
  fsOpts: { meaning: "Added to mkfs when the volume is formatted", ...unchecked("arguments, such as -m bigtime=1") },
  layerList: {
    meaning: "LINSTOR's layers, from the top. Only drbd replicates, and luks needs LINSTOR's passphrase",
    default: "drbd storage",
    expected: `layers separated by single spaces, from ${layers.join(", ")}`,
    holds: (value) => value.split(" ").every((layer) => layers.includes(layer.toLowerCase())),
  },
  mountOpts: {
    meaning: "Mount options, beside the class's mountOptions",
    ...unchecked("options, separated by commas"),
  },
  nfsConfigTemplate: {
    meaning: "For ReadWriteMany: the template of the NFS server's configuration",
    default: "/etc/nfs-helper/default-config.tmpl",
    ...unchecked("a path in the NFS server's container"),
  },
  nfsRecoveryVolumeSize: {
    meaning: "For ReadWriteMany: the size of the extra volume for the NFS server's recovery state",
    default: "300Mi",
    expected: "a quantity such as 300Mi",
    holds: (value) => parseQuantity(value) !== undefined,
  },
  nfsServiceName: {
    meaning: "For ReadWriteMany: the Service that exports the volume",
    default: "linstor-csi-nfs",
    ...unchecked("the name of a Service in Zea's namespace"),
  },
  nfsSquash: {
    meaning: "For ReadWriteMany: which users the export maps to an anonymous one",
    default: "no_root_squash",
    ...unchecked("a Squash value of NFS-Ganesha"),
  },
  nodeList: { meaning: "Nodes that get a replica with a disk. Turns automatic placement off", ...nodeNames },
  overProvision: {
    meaning:
      "Tells the scheduler that a pool has its size times this, less what is reserved, in place of its free space",
    expected: 'a number in quotes, such as "1.5"',
    holds: (value) => /^[+-]?(?:(?:\d+(?:\.\d*)?|\.\d+)(?:e[+-]?\d+)?|inf|infinity)$/i.test(value),
  },
  placementCount: { meaning: "The number of replicas with a disk", default: "1", ...count },
  placementPolicy: {
    meaning: "How nodes are chosen, as described above",
    default: "AutoPlaceTopology",
    expected: `one of ${policies.join(", ")}`,
    holds: (value) => [...policies, "Unknown"].some((policy) => policy.toLowerCase() === value.toLowerCase()),
  },
  postMountXfsOpts: { meaning: "Run with xfs_io -c after each mount of XFS", ...unchecked("a command of xfs_io") },
  replicasOnDifferent: {
    meaning: "Keeps replicas on nodes that differ in each key. KEY=VALUE avoids nodes with that value",
    ...topologyKeys,
  },
  replicasOnSame: {
    meaning: "Keeps replicas on nodes that agree in each key. KEY=VALUE asks for that value",
    ...topologyKeys,
  },
  resourceGroup: {
    meaning: "The LINSTOR resource group that gets these settings. By default, one is named after a hash of them",
    default: "sc-HASH",
    ...unchecked("a group's name"),
  },
  sizeKiB: { meaning: "Has no effect. The claim gives the size", ...anyText },
  storagePool: {
    meaning: "The pools that may hold replicas. Without it, any pool may",
    ...unchecked("pool names, separated by spaces"),
  },
  usePvcName: {
    meaning: "Names the volume NAMESPACE-CLAIM in LINSTOR, if that is a valid name there",
    default: "false",
    ...boolean,
  },
  xReplicasOnDifferent: {
    meaning: "The most replicas that may share one value of each key",
    expected: 'a YAML map of whole numbers, such as "topology.kubernetes.io/zone: 2"',
    holds: (value) =>
      yamlHolds(value, (map) => isRecord(map) && Object.values(map).every((n) => n === null || Number.isInteger(n))),
  },
};

const names = Object.keys(parameterRules);
const namesByLowerCase = new Map(names.map((name) => [name.toLowerCase(), name]));

/** The key and value of a parameter that is one of `wanted`. The driver takes them in any case, with or without its prefix. */
export function parameterEntry({ parameters = {} }: StorageClass, ...wanted: string[]): [string, string] | undefined {
  const keys = wanted.flatMap((name) => [name, `${provisioner}/${name}`]).map((key) => key.toLowerCase());
  return Object.entries(parameters).find(([key]) => keys.includes(key.toLowerCase()));
}

/** The items of a parameter that is a list. */
export function wordsOf(text: string | undefined): string[] {
  return text?.split(" ").filter(Boolean) ?? [];
}

/** How many replicas with a disk the class asks for. Undefined if it leaves that to the driver, which makes one. */
export function replicasOf(storageClass: StorageClass): number | undefined {
  const value = (...wanted: string[]): string | undefined => parameterEntry(storageClass, ...wanted)?.[1];
  return wordsOf(value("nodeList")).length || Number(value("placementCount", "autoPlace")) || undefined;
}

function yamlHolds(text: string, holds: (value: unknown) => boolean): boolean {
  try {
    const value = parseYaml(text);
    return value === null || holds(value);
  } catch (cause) {
    if (cause instanceof YamlError) return false;
    throw cause;
  }
}

function isListOf(value: unknown, holds: (item: unknown) => boolean): boolean {
  return Array.isArray(value) && value.every((item) => item === null || holds(item));
}

function isAccessRule(rule: unknown): boolean {
  return isRecord(rule) && isListOf(rule.fromSame ?? [], (key) => typeof key !== "object");
}

export function* checkStorageClass(storageClass: StorageClass): Iterable<Problem> {
  if (storageClass.provisioner !== provisioner) return;
  yield* checkTopologies(storageClass);
  const given = new Map<string, { key: string; value: string }>();
  for (const [key, value] of Object.entries(storageClass.parameters ?? {})) {
    const path = ["parameters", key];
    const slash = key.indexOf("/");
    const [prefix, word] = [key.slice(0, Math.max(slash, 0)), key.slice(slash + 1)];
    if (prefix !== "" && prefix !== provisioner) {
      yield* checkPrefixed(prefix, word, value, path);
      continue;
    }

    const name = namesByLowerCase.get(word.toLowerCase());
    const rule = name && parameterRules[name];
    if (!name || !rule) {
      yield error(path, `unknown parameter ${quote(word)}`, whichParameter(word));
      continue;
    }
    if (!rule.holds(value)) yield error(path, `${quote(value)} is not a valid ${name}`, `write ${rule.expected}`);

    const setting = name === "autoPlace" ? "placementCount" : name;
    const earlier = given.get(setting);
    if (earlier && earlier.value !== value) {
      yield warning(path, `${quote(earlier.key)} sets this too, and the driver picks one at random`, "keep one");
    }
    given.set(setting, { key, value });
  }
}

/** The API server takes any text as a value, also one that no label can have. */
export function* checkTopologies({ allowedTopologies = [] }: StorageClass): Iterable<Problem> {
  for (const [term, { matchLabelExpressions = [] }] of allowedTopologies.entries()) {
    for (const [index, { key, values }] of matchLabelExpressions.entries()) {
      for (const [at, value] of values.entries()) {
        const problem = labelValueProblem(value);
        if (!problem) continue;
        const path = ["allowedTopologies", term, "matchLabelExpressions", index, "values", at];
        const alone = value.startsWith(`${key}=`) && `write only ${quote(value.slice(key.length + 1))}`;
        yield warning(path, `no node can have ${quote(value)} as a label's value`, alone || `it ${problem}`);
      }
    }
  }
}

function whichParameter(word: string): string {
  if (word.toLowerCase() === "fstype") return 'did you mean "csi.storage.k8s.io/fstype"?';
  if (word.includes("/")) return `a LINSTOR property takes the prefix ${propertyPrefix}/`;
  return chooseFrom(word, names);
}

/** The driver ignores prefixes that it does not know, so a slip in one would go unnoticed. */
function* checkPrefixed(prefix: string, word: string, value: string, path: Path): Iterable<Problem> {
  if (prefix !== limitPrefix) {
    const meant = nearest(prefix, [provisioner, propertyPrefix, limitPrefix, "DrbdOptions"]);
    if (meant && meant !== prefix) {
      yield warning(path, `the driver ignores the prefix ${quote(prefix)}`, `did you mean ${quote(meant)}?`);
    }
  } else if (!limitNames.includes(word)) {
    yield warning(path, `the driver ignores the limit ${quote(word)}`, chooseFrom(word, limitNames));
  } else if (value !== "" && (parseQuantity(value.trim()) ?? -1n) < 0n) {
    yield error(path, `${quote(value)} is not a valid limit`, 'write a quantity such as "40Mi" or "2000"');
  }
}
