/** `zea schedules`, with and without `--claims`. */
import { lacksBackup, protectionOf, RECENT_MS, readCopies } from "../../diagnose/protection.ts";
import type { Host } from "../host.ts";
import type { Look } from "../look.ts";

export async function protectionIn({ source, team }: Host, { state, status }: Look) {
  const { claims, unseen } = protectionOf({ ...(await readCopies(source, team?.namespace)), claims: state.claims });
  return {
    schedules: status.schedules ?? [],
    claims,
    lacking: claims.filter(lacksBackup).length,
    recentHours: RECENT_MS / 3_600_000,
    unseen: [
      ...state.unseen.filter(({ part }) => ["claims", "schedules", "volumeschedules"].includes(part)),
      ...unseen,
    ],
  };
}

export type ProtectionView = Awaited<ReturnType<typeof protectionIn>>;
