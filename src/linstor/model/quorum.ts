/** DRBD's quorum options, and where LINSTOR keeps them. */
import type { LinstorResource, Properties, ResourceDefinition, ResourceGroup } from "./objects.ts";
import { recordIn } from "./replica-record.ts";

export const QUORUM = "DrbdOptions/Resource/quorum";
/** Whenever this is set, even to the value that it has, LINSTOR places a missing tie-breaker if there is a node for one. */
export const AUTO_TIE_BREAKER = "DrbdOptions/auto-add-quorum-tiebreaker";
const MINIMUM_REDUNDANCY = "DrbdOptions/Resource/quorum-minimum-redundancy";
/** With DRBD's own defaults. */
const ON_LOSS = Object.entries({ "on-no-quorum": "suspend-io", "on-no-data-accessible": "io-error" }).map(
  ([option, otherwise]) => ({ option, key: `DrbdOptions/Resource/${option}`, otherwise }),
);

export type Threshold = "off" | "majority" | "all" | number;

/** How many of a volume's disks must be connected, and how many of those up to date. */
export type QuorumSetting = { votes: Threshold; upToDate: Threshold };

/** Without `quorum`, the setting is not known. */
export type ConfiguredResource = LinstorResource & {
  quorum?: QuorumSetting | undefined;
  /** Those of `on-no-quorum` and `on-no-data-accessible` that are `io-error`. */
  ioErrors?: string[] | undefined;
  /** How many disks it should have: as Zea has recorded for it, or else as its resource group says. */
  placeCount?: number | undefined;
  /** Where LINSTOR may put a tie-breaker. Undefined if it is to place none. */
  tieBreakerRules?: ResourceGroup["select_filter"];
};

/** The default group's figure is nobody's choice, and is left out. */
export function countOf(group: ResourceGroup | undefined): number | undefined {
  return group?.name === "DfltRscGrp" ? undefined : group?.select_filter?.place_count;
}

/** Undefined for text that DRBD would not take. */
export function thresholdOf(text = "off"): Threshold | undefined {
  const word = text.toLowerCase();
  if (word === "off" || word === "majority" || word === "all") return word;
  return /^[1-9]\d?$/.test(word) ? Number(word) : undefined;
}

export type Settings = Omit<ConfiguredResource, keyof LinstorResource>;

/**
 * Each option comes from the volume's definition, or else its group, or else the controller. LINSTOR writes its
 * automatic choice to the definition too, so that needs no rule of its own.
 */
export function settingsOf(props: Properties, group: ResourceGroup | undefined, controller: Properties): Settings {
  const optionOf = (key: string): string | undefined => props[key] ?? group?.props[key] ?? controller[key];
  const [votes, upToDate] = [QUORUM, MINIMUM_REDUNDANCY].map((key) => thresholdOf(optionOf(key)));
  const ioErrors = ON_LOSS.filter(
    ({ key, otherwise }) => (optionOf(key) ?? otherwise).toLowerCase() === "io-error",
  ).map(({ option }) => option);
  const { count, nodes } = recordIn(props);
  const placeCount = count ?? nodes?.length ?? countOf(group);
  const tieBreakerRules =
    optionOf(AUTO_TIE_BREAKER)?.toLowerCase() === "true" ? (group?.select_filter ?? {}) : undefined;
  return {
    quorum: group && votes && upToDate ? { votes, upToDate } : undefined,
    ioErrors,
    placeCount,
    tieBreakerRules,
  };
}

/** Looks a volume's settings up by its name. */
export function settingsIndex(
  definitions: ResourceDefinition[],
  groups: ResourceGroup[],
  controller: Properties,
): (name: string) => Settings | undefined {
  const ofGroup = new Map(groups.map((group) => [group.name.toLowerCase(), group]));
  const byName = new Map(definitions.map((one) => [one.name.toLowerCase(), one]));
  return (name) => {
    const found = byName.get(name.toLowerCase());
    return found && settingsOf(found.props, ofGroup.get(found.resource_group_name?.toLowerCase() ?? ""), controller);
  };
}

export function withQuorum(
  resources: LinstorResource[],
  definitions: ResourceDefinition[],
  groups: ResourceGroup[],
  controller: Properties,
): ConfiguredResource[] {
  const settingsFor = settingsIndex(definitions, groups, controller);
  // Several times as fast as spreading both.
  return resources.map((one) => Object.assign({}, one, settingsFor(one.name)));
}
