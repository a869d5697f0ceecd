/** A pool's use over time, and where the forecast leads. */
import type { JSX } from "preact";
import { useEffect, useRef } from "preact/hooks";
import Plot from "uplot";
import type { PoolCapacity } from "../../cluster/capacity/usage.ts";
import { sizeText } from "../../diagnose/words.ts";
import { timeText } from "./parts.tsx";
import "uplot/dist/uPlot.min.css";

const HEIGHT = 260;
const DAY_S = 86_400;
/** A forecast is drawn this many times as far as the history goes back, or the history would be a dot. */
const REACH = 3;
const STEPS = Array.from({ length: 40 }, (_, power) => 2 ** (20 + power));

function tickText(seconds: number, step: number): string {
  const date = new Date(1000 * seconds);
  const day = date.toLocaleDateString([], { month: "short", day: "numeric" });
  return step < DAY_S ? `${day}\n${date.toLocaleTimeString([], { timeStyle: "short", hourCycle: "h23" })}` : day;
}

function dataOf({ history, forecast, sizeBytes = 0 }: PoolCapacity): Plot.AlignedData {
  const times = history.map(({ at }) => Date.parse(at) / 1000);
  const used: (number | null)[] = history.map(({ usedBytes }) => usedBytes);
  const ahead: (number | null)[] = history.map(() => null);
  const [first = 0, now = 0, last] = [times[0], times.at(-1), history.at(-1)?.usedBytes];
  if (forecast.state === "Filling" && last !== undefined) {
    const span = Date.parse(forecast.fullAt) / 1000 - now;
    const drawn = Math.min(span, Math.max(REACH * (now - first), DAY_S));
    times.push(now + drawn);
    used.push(null);
    ahead.splice(-1, 1, last, last + ((sizeBytes - last) * drawn) / span);
  }
  return [times, used, ahead, times.map(() => sizeBytes)];
}

function optionsFor(element: HTMLElement): Plot.Options {
  // A canvas knows no variables, so an element has to work out each colour.
  const colour = (value: string) => (): string => {
    element.style.caretColor = value;
    return getComputedStyle(element).caretColor;
  };
  const [accent, soft] = [colour("var(--accent)"), colour("var(--soft)")];
  const lines = { stroke: colour("var(--line)"), width: 1 };
  const axis = { stroke: soft, grid: lines, ticks: lines, font: "12px Inter, sans-serif" };
  const series = {
    value: (_: Plot, bytes: number | null) => (bytes === null ? "" : sizeText(bytes)),
    points: { show: false },
  };
  return {
    width: element.clientWidth,
    height: HEIGHT,
    cursor: { drag: { x: false }, y: false },
    legend: {
      markers: {
        dash: (_, index) => ["", "solid", "dashed", "dotted"][index] ?? "",
        stroke: (_, index) => ["", "var(--accent)", "var(--warn)", "var(--soft)"][index] ?? "",
        fill: () => "none",
      },
    },
    scales: { y: { range: (_, __, most) => [0, 1.05 * most] } },
    axes: [
      { ...axis, space: 70, values: (_, all, __, ___, step) => all.map((at) => tickText(at, step)) },
      { ...axis, size: 56, incrs: STEPS, values: (_, all) => all.map(sizeText) },
    ],
    series: [
      { value: (_, at: number | null) => (at === null ? "" : timeText(new Date(1000 * at).toISOString(), true)) },
      {
        ...series,
        label: "Used",
        stroke: accent,
        width: 2,
        fill: colour("color-mix(in srgb, var(--accent) 14%, transparent)"),
      },
      { ...series, label: "Forecast", stroke: colour("var(--warn)"), width: 2, dash: [8, 6] },
      { ...series, label: "Size", stroke: soft, width: 1.5, dash: [2, 4] },
    ],
  };
}

export function PoolPlot({ pool, label }: { pool: PoolCapacity; label: string }): JSX.Element {
  const box = useRef<HTMLElement>(null);
  const plot = useRef<Plot>(null);
  useEffect(() => {
    const element = box.current;
    if (!element) return undefined;
    const made = new Plot(optionsFor(element), dataOf(pool), element);
    plot.current = made;
    const redraw = (): void => made.setSize({ width: element.clientWidth, height: HEIGHT });
    const [resizing, theming] = [new ResizeObserver(redraw), new MutationObserver(redraw)];
    const scheme = matchMedia("(prefers-color-scheme: dark)");
    resizing.observe(element);
    theming.observe(document.documentElement, { attributeFilter: ["data-theme"] });
    scheme.addEventListener("change", redraw);
    return () => {
      resizing.disconnect();
      theming.disconnect();
      scheme.removeEventListener("change", redraw);
      made.destroy();
    };
  }, []);
  useEffect(() => plot.current?.setData(dataOf(pool)), [pool]);
  return <figure ref={box} class="plot" aria-label={label} />;
}
