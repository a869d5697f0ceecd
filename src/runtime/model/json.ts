import type * as z from "zod";

/** For JSON in an annotation or a property. Text that does not fit the schema counts as absent. */
export function readJson<T>(schema: z.ZodType<T>, text: string | undefined): T | undefined {
  try {
    return text === undefined ? undefined : schema.parse(JSON.parse(text));
  } catch {
    return undefined;
  }
}
