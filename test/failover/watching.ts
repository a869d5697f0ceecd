import { setImmediate as settle } from "node:timers/promises";
import { parseEvent } from "../../src/drbd/model/events.ts";
import { applyEvent } from "../../src/drbd/model/state.ts";
import { createLogger } from "../../src/runtime/log.ts";

/** An agent's view of DRBD, which is fed line by line. */
export function watching(start, onNoQuorum = "suspend-io") {
  const drbd = { resources: new Map(), settings: { get: () => ({ onNoQuorum }) } };
  const it = {
    commands: [],
    timers: [],
    trusted: true,
    refuses: false,
    async sees(...lines) {
      for (const event of lines.map(parseEvent).filter(Boolean)) {
        applyEvent(drbd.resources, event, 0);
        onChange();
      }
      await settle();
      return it.commands.splice(0);
    },
  };
  async function command(args) {
    it.commands.push(args.join(" "));
    if (it.refuses) throw new Error("State change failed");
  }
  const onChange = start({
    drbd: { state: () => (it.trusted ? drbd : undefined), command },
    clock: { after: (_, then) => it.timers.push(then) && (() => {}) },
    log: createLogger("silent"),
    signal: new AbortController().signal,
  });
  return it;
}
