import { LAST_APPLIED, type PropertyDifference } from "../../../decide/properties.ts";
import { LinstorError } from "../../../linstor/client.ts";
import { isSecretKey } from "../../../linstor/model/properties.ts";
import type { PropertyChange } from "../../../linstor/model/requests.ts";
import { Code } from "../../../linstor/model/return-codes.ts";

export function refusesProperty(error: unknown): error is LinstorError {
  return error instanceof LinstorError && error.has(Code.invalidProperty);
}

/**
 * Writes `difference`, and throws if LINSTOR refuses any of it. One refused property undoes its whole request, so the
 * others are then written one by one, after the record of their keys.
 */
export async function writeProperties(
  difference: PropertyDifference,
  write: (change: PropertyChange) => Promise<unknown>,
): Promise<void> {
  const { [LAST_APPLIED]: record, ...overrides } = difference.override_props;
  const { delete_props } = difference;
  const singles = Object.entries(overrides);
  const hasBookkeeping = record !== undefined || delete_props.length > 0;

  if (singles.length !== 1 || hasBookkeeping) {
    try {
      await write(difference);
      return;
    } catch (error) {
      if (!refusesProperty(error)) throw error;
    }
  }
  if (hasBookkeeping)
    await write({ override_props: record === undefined ? {} : { [LAST_APPLIED]: record }, delete_props });
  const refusals: string[] = [];
  for (const [key, value] of singles) {
    try {
      await write({ override_props: { [key]: value } });
    } catch (error) {
      if (!refusesProperty(error)) throw error;
      // LINSTOR quotes the value that it refuses.
      refusals.push(
        `LINSTOR refuses property ${key}${isSecretKey(key) ? "" : ` (${error.message})`}; correct or remove it`,
      );
    }
  }
  if (refusals.length > 0) throw new Error(refusals.join("\n"));
}
