import { inject } from "vitest";

/** The path of restic. Importing this file makes the global set-up install it. */
export const restic: string = inject("restic");
