/** `zea why node NAME --if-down`. */
import { lookUp, readClusterState } from "../../cluster/state.ts";
import { OUTAGE_PARTS, outageOf } from "../../diagnose/outage.ts";
import type { Subject } from "../../diagnose/why/facts.ts";
import { connected } from "../connection.ts";
import { type DiagnoseFlags, present } from "./command.ts";
import { toned } from "./screen.ts";

export async function showOutage({ kind, name }: Subject, flags: DiagnoseFlags): Promise<void> {
  if (kind !== "Node") throw new Error("--if-down asks about a node; write `zea why node NAME --if-down`");
  const state = await connected(flags, (source) =>
    readClusterState(source, OUTAGE_PARTS, { timeoutMs: flags.requestTimeout }),
  );
  if (lookUp(state, "nodes", name) === null) throw new Error(`there is no node ${name}; see \`zea status\``);
  const outage = outageOf(state, name);
  present(flags, outage, outage.verdict === "harm", (screen) => {
    screen.paragraph(`If ${name} went down now: ${outage.summary}`, { tone: "bold" });
    for (const [title, all] of Object.entries({ POD: outage.pods, VOLUME: outage.volumes })) {
      const rows = all.map((one) => [one.name, toned(one.tone, one.effect), one.why]);
      if (rows.length > 0) screen.gap().table([{ title }, { title: "EFFECT" }, { title: "WHY" }], rows);
    }
  });
}
