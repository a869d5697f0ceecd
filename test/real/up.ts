// `npm run bed`: keeps a bed up until Ctrl-C, for scenarios and for trying things by hand.
import { once } from "node:events";
import { whyNoBed } from "./settings.ts";
import { startBed } from "./start.ts";

const reason = whyNoBed();
if (reason) {
  console.error(`The bed ${reason}`);
  process.exit(1);
}
const bed = await startBed();
console.error("Zea is installed, and starting LINSTOR. Ctrl-C removes the bed.");
await once(bed.crashed, "abort");
throw bed.crashed.reason;
