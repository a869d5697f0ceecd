/** What differs between two readings, so that a fail-over can still be read when it is over. */
import type { VolumeEntry } from "../cluster/volumes.ts";
import type { NodeEntry } from "../diagnose/status/storage.ts";
import { NODE_TONES, STATE_TONES, type StateTone } from "../diagnose/tones.ts";
import { groupsOf } from "../runtime/model/group.ts";

export type Seen = { nodes: NodeEntry[]; volumes: VolumeEntry[] };

/** `names` are all to which the same has happened. */
export type Change = { at: string; kind: "node" | "volume"; names: string[]; tone: StateTone; text: string };

type One = Pick<Change, "kind" | "tone" | "text"> & { name: string };

/** How pages and links name a volume. */
export const labelOf = ({ claim, name }: VolumeEntry): string => claim ?? name;

function volumeChanges(before: VolumeEntry, after: VolumeEntry): Pick<Change, "tone" | "text">[] {
  const nodes = (volume: VolumeEntry, flag: "inUse" | "diskful"): string =>
    volume.replicas.flatMap((one) => (one[flag] ? one.node : [])).join(", ");
  const moved = (flag: "inUse" | "diskful", words: string): Pick<Change, "tone" | "text">[] => {
    const now = nodes(after, flag);
    // Replicas that come back into sight have not moved.
    const isNews = before.replicas.length > 0 && now && now !== nodes(before, flag);
    return isNews ? [{ tone: "dim", text: `${words} ${now}` }] : [];
  };
  const text = `${after.state}, was ${before.state}`;
  return [
    ...moved("inUse", "Now in use on"),
    ...moved("diskful", "Replicas now on"),
    ...(before.state === after.state ? [] : [{ tone: STATE_TONES[after.state], text }]),
  ];
}

export function changesBetween(before: Seen, after: Seen, at: string): Change[] {
  const states = new Map(before.nodes.map(({ name, state }) => [name, state]));
  const volumes = new Map(before.volumes.map((one) => [one.name, one]));
  const ofNodes = after.nodes.flatMap(({ name, state }): One[] => {
    const was = states.get(name) ?? state;
    return was === state
      ? []
      : [{ kind: "node", name, tone: NODE_TONES[state] ?? "bad", text: `${state}, was ${was}` }];
  });
  const ofVolumes = after.volumes.flatMap((volume) =>
    volumeChanges(volumes.get(volume.name) ?? volume, volume).map(
      (change): One => ({ kind: "volume", name: labelOf(volume), ...change }),
    ),
  );
  return groupsOf([...ofNodes, ...ofVolumes], ({ kind, text }) => [kind, text]).map((group) => {
    const [{ kind, tone, text }] = group;
    return { at, kind, tone, text, names: group.map(({ name }) => name) };
  });
}
