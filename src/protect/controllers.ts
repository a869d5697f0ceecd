import { runBackups } from "./backups/setup.ts";
import type { Context } from "./context.ts";
import { runSchedules } from "./schedules/setup.ts";

/** Each gets caches that have synced, and works until the context's signal aborts. */
export const CONTROLLERS: ((context: Context) => Promise<void>)[] = [runSchedules, runBackups];
