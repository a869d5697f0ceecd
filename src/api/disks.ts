/** Choosing disks by what they are, and what a satellite reports of its disks. */
import * as z from "zod";
import { parseQuantity } from "../kube/model/quantity.ts";
import { flag, integer, text } from "./fields.ts";
import { type Pattern, patternOf } from "./pattern.ts";
import { error, type Path, type Problem, quote } from "./problem.ts";

export const diskSelector = z.object({
  minSize: text("The smallest disk to take, such as `900G`."),
  maxSize: text("The largest disk to take, such as `2Ti`."),
  rotational: flag("True takes only spinning disks, and false only others."),
  model: text("A pattern for the model, such as `Samsung*`. `*` stands for any text, and `?` for one character."),
  stableName: text("A pattern for a name in `/dev/disk/by-id` or `/dev/disk/by-path`, with or without that folder."),
  addNewDisks: flag("Also take matching disks that appear later. Default: only those that are there at first."),
});

export type DiskSelector = z.input<typeof diskSelector>;

export function globOf(glob: string): Pattern {
  const source = glob.replace(/[^\w\u0080-\uffff]/g, (one) => ({ "*": ".*", "?": "." })[one] ?? `\\${one}`);
  return patternOf(source, { whole: true });
}

export function* checkSelector(selector: DiskSelector, path: Path): Iterable<Problem> {
  const { minSize, maxSize, rotational, model, stableName } = selector;
  // The API server drops a misspelt field, and what is left must not match every disk.
  if ([minSize, maxSize, rotational, model, stableName].every((one) => one === undefined)) {
    yield error(path, "the selector tests nothing", "give a size, the rotation, a model or a stable name");
  }
  for (const [field, size] of Object.entries({ minSize, maxSize })) {
    if (size !== undefined && (parseQuantity(size) ?? 0n) < 2n ** 20n)
      yield error([...path, field], `${quote(size)} is not the size of a disk`, 'write it like "900G" or "2Ti"');
  }
  if (Number(parseQuantity(minSize ?? "")) > Number(parseQuantity(maxSize ?? "")))
    yield error([...path, "maxSize"], "it is below the minimum, so no disk can match", "swap the two");
  for (const [field, glob] of Object.entries({ model, stableName })) {
    const fault = glob === "" ? "is empty" : glob && globOf(glob).fault;
    if (fault) yield error([...path, field], `the pattern ${fault}`, "write a short pattern, with * for any text");
  }
}

const poolDisk = z.object({
  pool: z.string().describe("The storage pool."),
  name: z.string().describe("The disk's stable name, or its kernel name if it has none."),
  serial: text("Its serial number."),
  model: text("Its model."),
  state: z
    .enum(["Missing", "IOErrors"])
    .optional()
    .describe("Absent while it works. `IOErrors` is on every disk of a pool in which a replica has failed."),
});

const refill = z.object({
  pool: z.string().describe("The storage pool."),
  reason: z.string().describe("Where it stands, in one CamelCase word."),
  message: z.string().describe("The same in full, with the remedy."),
  remaining: integer("int32", "How many replicas are not refilled yet."),
});

export const diskStatus = {
  disks: z.array(poolDisk).optional().describe("The disks of the pools, as they were last seen."),
  refills: z.array(refill).optional().describe("The pools that are being moved onto new disks, or refilled."),
};

export type PoolDisk = z.input<typeof poolDisk>;
export type Refill = z.input<typeof refill>;
