import { inject } from "vitest";

/** Path of the program. Importing this file makes the global set-up find or install it. */
export const helm: string = inject("helm");
