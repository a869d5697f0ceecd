/** The plan of `zea recover`, for programs and for people. */
import type { Copy } from "../../decide/recovery/found.ts";
import { claimOf, nameOf, type Planned, type Verdict } from "../../decide/recovery/plan.ts";
import { sizeText } from "../../diagnose/words.ts";
import type { Survey } from "../../protect/recovery/survey.ts";
import { counted } from "../../runtime/model/words.ts";
import { type Screen, type Tone, toned } from "../diagnose/screen.ts";

export type Entry = {
  name: string;
  id: string;
  kind: string;
  claim: string | undefined;
  storageClass: string | undefined;
  sizeBytes: number;
  copies: Copy[];
  state: Verdict["state"] | "Recovered" | "Failed";
  reason?: string;
  message?: string;
};

export function entryOf({ found, verdict }: Planned): Entry {
  const { id, kind, sizeBytes, copies, record } = found;
  const why = "reason" in verdict && { reason: verdict.reason, message: verdict.message };
  const names = { name: nameOf(found), id, kind, claim: claimOf(found), storageClass: record?.storageClass };
  return { ...names, sizeBytes, copies, state: verdict.state, ...why };
}

const TONES: Partial<Record<Entry["state"], Tone>> = { Ready: "good", Refused: "bad", Skipped: "dim" };
const TITLES = ["CLAIM", "VOLUME", "KIND", "CLASS", "SIZE", "DISKS", "STATE"];

export function draw(screen: Screen, entries: Entry[], { notes, unseen }: Survey): Screen {
  const shown = entries.filter(({ state }) => state !== "Present");
  const rows = shown.map(({ claim, name, kind, storageClass, sizeBytes, copies, state }) => [
    ...[claim ?? "-", name, kind, storageClass || "-", sizeText(sizeBytes)],
    copies
      .map(({ node, state }) => (state ? `${node} (${state.replace(/\B[A-Z]/, " $&").toLowerCase()})` : node))
      .join(", "),
    toned(TONES[state], state),
  ]);
  const columns = TITLES.map((title) => ({ title, right: title === "SIZE" }));
  if (rows.length > 0) screen.table(columns, rows).gap();
  for (const { name, state, message } of shown)
    if (message)
      screen.paragraph(`${name}: ${message}.`, { lead: toned(TONES[state], state === "Refused" ? "! " : "- ") });
  const present = entries.length - shown.length;
  if (present > 0) screen.paragraph(`The cluster has ${counted(present, "other volume")} already.`);
  for (const note of notes) screen.paragraph(note);
  return screen.unseen(unseen).gap();
}
