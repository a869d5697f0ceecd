import { Option } from "commander";
import type { KubeAccess } from "../kube/access.ts";
import { KubeClient } from "../kube/client.ts";
import type { KubeObject } from "../kube/model/object.ts";
import { applyPolicies } from "../kube/policies.ts";
import { backoffMs, sleep, systemClock } from "../runtime/clock.ts";
import { messageOf } from "../runtime/errors.ts";
import type { Logger } from "../runtime/log.ts";
import { booleanFlag } from "./go-flags.ts";

export function deletionProtectionOption(): Option {
  const help = "install an admission policy that refuses the deletion of what volumes depend on";
  return new Option("--deletion-protection [boolean]", help).argParser(booleanFlag).default(false);
}

/** Writes those of `objects` that are missing or are another release's, and tries until it has. It never rejects. */
export async function installProtection(
  access: KubeAccess,
  objects: KubeObject[],
  log: Logger,
  signal: AbortSignal,
): Promise<void> {
  const client = new KubeClient(access);
  for (let failures = 1; !signal.aborted; failures++) {
    try {
      await applyPolicies(client, objects, signal);
      log.info("deletion protection is installed");
      break;
    } catch (error) {
      if (!signal.aborted) log.error({ error: messageOf(error) }, "cannot install deletion protection; trying again");
      await sleep(systemClock, backoffMs(failures, 1_000, 60_000), signal);
    }
  }
  client.close();
}
