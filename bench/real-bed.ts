import type { Bed } from "../test/real/attach.ts";
import { whyNoBed } from "../test/real/settings.ts";
import { findBed } from "../test/real/start.ts";
import type { Bench, Row, Suite } from "./suite.ts";

/** A suite's `run` on the real bed. Without a bed, it says why and measures nothing. */
export function onBed(measure: (bed: Bed, bench: Bench) => AsyncIterable<Row>): Suite["run"] {
  return async function* (bench) {
    const reason = whyNoBed();
    if (reason) return bench.progress(`skipped: the bed ${reason}`);
    const bed = await findBed();
    try {
      yield* measure(bed, bench);
    } finally {
      await bed.stop();
    }
  };
}
