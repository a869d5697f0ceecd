/** Whether what a process holds at calm points stays flat. */

/** How far the low point of a process's last samples may lie above that of its first. */
const ALLOWED_RISE = { heapMib: 3, residentMib: 24, descriptors: 4, sockets: 4, timers: 12 };
/** A process's first samples are taken while its code is still being compiled, and do not count. */
const WARM_UP = 3;
const FEWEST_SAMPLES = WARM_UP + 9;

export function trackUsage() {
  const lives = new Map<string, { pid: number; samples: Record<string, number>[] }>();

  /** Connections idle for a while after work, so a stretch's lowest value is what is really kept. */
  function ends(all, figure) {
    const samples = all.length > WARM_UP ? all.slice(WARM_UP) : all;
    const third = Math.ceil(samples.length / 3);
    return [samples.slice(0, third), samples.slice(-third)].map((part) => Math.min(...part.map((one) => one[figure])));
  }

  return {
    async sample(programs) {
      for (const one of programs) {
        if (lives.get(one.name)?.pid !== one.process.pid) lives.set(one.name, { pid: one.process.pid, samples: [] });
        lives.get(one.name).samples.push(await one.usage());
      }
    },
    check() {
      for (const [name, { samples }] of lives) {
        if (samples.length < FEWEST_SAMPLES) continue;
        for (const [figure, allowed] of Object.entries(ALLOWED_RISE)) {
          const [early, late] = ends(samples, figure);
          const series = samples.map((one) => Math.round(one[figure])).join(" ");
          if (late - early > allowed) throw new Error(`${figure} of ${name} keeps growing: ${series}`);
        }
      }
      return true;
    },
    isJudged: () => [...lives.values()].every(({ samples }) => samples.length >= FEWEST_SAMPLES),
    latest: () =>
      [...lives]
        .map(([name, { samples }]) => `${name} ${samples.at(-1).heapMib.toFixed(1)} ${samples.at(-1).sockets}`)
        .join(", "),
    describe: () =>
      [...lives].map(([name, { samples }]) => {
        const figures = Object.keys(ALLOWED_RISE).map(
          (figure) =>
            `${figure} ${ends(samples, figure)
              .map((value) => Number(value.toFixed(1)))
              .join(" to ")}`,
        );
        const judged = samples.length < FEWEST_SAMPLES ? ", too few to judge" : "";
        return `${name} (${samples.length} samples${judged}): ${figures.join(", ")}`;
      }),
  };
}
