/** The recordings of LINSTOR on real DRBD, by their number. */
import { readdirSync, readFileSync } from "node:fs";
import { resourceDefinitionSchema, resourceSchema } from "../../src/linstor/model/objects.ts";
import { QUORUM, withQuorum } from "../../src/linstor/model/quorum.ts";

const FOLDER = new URL("../fixtures/linstor-on-drbd/", import.meta.url);
const FILES = readdirSync(FOLDER);

export const MOMENTS = FILES.flatMap((file) => /^\d\d/.exec(file)?.[0] ?? []).sort();

/** The volume with automatic quorum, and the one whose class sets `majority`. */
export const [AUTO, MAJORITY] = ["pvc-07a6", "pvc-10b4"];

export function rawAt(moment) {
  const file = FILES.find((name) => name.startsWith(moment));
  return readFileSync(new URL(file, FOLDER), "utf8")
    .trim()
    .split("\n")
    .map((line) => JSON.parse(line));
}

/** Definitions were recorded at 21 alone. LINSTOR's rule gives `AUTO` a majority until an evacuation left it one disk. */
export function replicasAt(moment) {
  const definitions = rawAt("definitions").map((one) => resourceDefinitionSchema.parse(one));
  if (moment < "19") for (const { props } of definitions) props[QUORUM] = "majority";
  const groups = definitions.map(({ resource_group_name: name }) => ({ name, props: {} }));
  return withQuorum(
    rawAt(moment).map((one) => resourceSchema.parse(one)),
    definitions,
    groups,
    {},
  );
}
