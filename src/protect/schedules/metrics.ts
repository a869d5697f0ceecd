import { Gauge } from "prom-client";
import type { VolumeSchedule } from "../../api/schedule.ts";
import { conditionOf } from "../../kube/model/conditions.ts";
import type { Context } from "../context.ts";

const secondsOf = (time: string | undefined): number | undefined => (time ? Date.parse(time) / 1000 : undefined);

/** They are read from the statuses at each scrape. The label is `NAMESPACE/NAME`, since `namespace` is the pod's. */
export function registerMetrics({ registry, schedules }: Context): void {
  const gauge = (name: string, help: string, figureOf: (schedule: VolumeSchedule) => number | undefined): Gauge =>
    new Gauge({
      name,
      help,
      labelNames: ["schedule"],
      registers: [registry],
      collect() {
        this.reset();
        for (const schedule of schedules.list()) {
          const value = figureOf(schedule);
          if (value !== undefined)
            this.set({ schedule: `${schedule.metadata.namespace}/${schedule.metadata.name}` }, value);
        }
      },
    });
  gauge("zea_schedule_failing", "1 if its last run failed or its next one will, unless it is suspended.", (one) =>
    Number(!one.spec.suspend && conditionOf(one, "Ready", "False") !== undefined),
  );
  gauge("zea_schedule_last_success_timestamp_seconds", "When its last successful run began.", ({ status }) =>
    secondsOf(status?.lastSuccessfulTime),
  );
  gauge("zea_schedule_last_backup_timestamp_seconds", "Every claim has a backup of this time or later.", ({ status }) =>
    secondsOf(status?.backup?.lastSuccessfulTime),
  );
  gauge("zea_schedule_next_run_timestamp_seconds", "When its next run is due.", ({ status }) =>
    secondsOf(status?.nextScheduleTime),
  );
}
