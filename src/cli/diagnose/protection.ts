/** `zea schedules --claims`. */
import { lacksBackup, protectionOf, readCopies } from "../../diagnose/protection.ts";
import { ageText } from "../../diagnose/words.ts";
import { connected } from "../connection.ts";
import { type DiagnoseFlags, present } from "./command.ts";
import { toned } from "./screen.ts";

export async function showProtection(
  namespace: string | undefined,
  flags: DiagnoseFlags & { recent: number },
): Promise<void> {
  const state = await connected(flags, (source) => readCopies(source, namespace, true));
  const report = protectionOf(state, flags.recent);
  const ago = (time: string | undefined): string => (time ? `${ageText(time, state.at)} ago` : "-");
  present(flags, report, report.claims.some(lacksBackup), (screen) => {
    if (report.claims.length === 0) return void screen.line("No bound claim was seen.");
    screen.table(
      ["CLAIM", "STATE", "LAST BACKUP", "LAST SNAPSHOT"].map((title) => ({ title })),
      report.claims.map((one) => [one.claim, toned(one.tone, one.state), ago(one.lastBackup), ago(one.lastSnapshot)]),
    );
  });
}
