/** Whether the control state is being saved. Without it, nobody knows which data on the disks is whose. */

import type { ClusterState, CronJob } from "../../cluster/state.ts";
import type { VolumeEntry } from "../../cluster/volumes.ts";
import { runsProgram } from "../../decide/pods.ts";
import type { Stored } from "../../kube/resources.ts";
import { brief } from "../../reasons/catalogue.ts";
import { shellWord } from "../../runtime/model/words.ts";
import type { Problem } from "./problem.ts";

type Observed = ClusterState<"cronJobs" | "lastBackup">;

/** A weekly backup passes, also when it is a little late. */
const MAX_AGE_DAYS = 8;
/** As long as the alert ZeaBackupOverdue waits. */
const MAX_RUN_MS = 2 * 3_600_000;
const CREATE = "zea backup create --to ./zea-backups/ --recipient";
const SCHEDULE = "the chart's backup.enabled saves it daily";

const podOf = ({ spec }: CronJob) => spec?.jobTemplate?.spec?.template?.spec;
const timeOf = (text: string | undefined): number => Date.parse(text ?? "") || 0;

export function backupProblems({ cronJobs, lastBackup, namespace, at }: Observed, volumes: VolumeEntry[]): Problem[] {
  if (volumes.length === 0 || !cronJobs || !lastBackup) return [];
  const schedules = cronJobs.filter((one) =>
    podOf(one)?.containers.some((container) => runsProgram(container, "backup")),
  );
  const broken = schedules.flatMap((one) => scheduleProblem(one, volumes, at) ?? []);
  if (broken.length > 0) return broken;

  const times = [lastBackup[0]?.data?.createdAt, ...schedules.map(({ status }) => status?.lastSuccessfulTime)];
  const latest = Math.max(...times.map(timeOf));
  if (at.getTime() - latest < MAX_AGE_DAYS * 86_400_000) return [];
  const state = latest
    ? `last saved on ${new Date(latest).toISOString().slice(0, 10)}`
    : "never saved, so the volumes would be lost with the control plane";
  const name = schedules[0]?.metadata.name;
  const job = `zea-backup-${at.toISOString().slice(0, 10)}`;
  const command = name
    ? `kubectl -n ${shellWord(namespace)} create job ${job} --from=cronjob/${shellWord(name)}`
    : `${CREATE} ${latest ? "PUBLIC_KEY" : '"$(zea backup keygen --to zea-backup.key)"'}`;
  const detail = name ? state : `${state}; ${SCHEDULE}`;
  return [{ severity: "warning", kind: "control", name: "state", ...brief("BackupMissing", { detail }), command }];
}

function scheduleProblem(schedule: Stored<CronJob>, volumes: VolumeEntry[], now: Date): Problem | undefined {
  const {
    metadata: { name, namespace = "" },
    spec,
    status,
  } = schedule;
  const kubectl = `kubectl -n ${shellWord(namespace)}`;
  const subject = { severity: "warning", kind: "CronJob", name } as const;
  if (spec?.suspend) {
    const resume = `${kubectl} patch cronjob ${shellWord(name)} -p '{"spec":{"suspend":false}}'`;
    return { ...subject, ...brief("BackupSuspended", {}), command: resume };
  }
  const describe = `${kubectl} describe cronjob ${shellWord(name)}`;
  const started = timeOf(status?.lastScheduleTime);
  const hasTime = status?.active?.length && now.getTime() - started < MAX_RUN_MS;
  if (started > timeOf(status?.lastSuccessfulTime) && !hasTime)
    return { ...subject, ...brief("BackupFailed", { time: `${status?.lastScheduleTime}` }), command: describe };
  const claims = podOf(schedule)?.volumes?.map((one) => `${namespace}/${one.persistentVolumeClaim?.claimName}`);
  const own = volumes.find(({ claim }) => claim && claims?.includes(claim));
  return own && { ...subject, ...brief("BackupOnOwnVolume", { claim: `${own.claim}` }), command: describe };
}
