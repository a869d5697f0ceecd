import type * as z from "zod";

/** For JSON in an annotation or a property. Text that does not fit the schema counts as absent. */
export function readJson<T>(schema: z.ZodType<T>, text: string | undefined): T | undefined {
  const json = text === undefined ? undefined : parsedOrUndefined(text);
  return json === undefined ? undefined : schema.safeParse(json).data;
}

export function parsedOrUndefined(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}
