/** The screen of `zea plan`, kept as text and tones for the page to draw. */
import type { DrawnPlan } from "../../console/host.ts";
import type { Plan } from "../../diagnose/plan/report.ts";
import { drawPlan } from "../diagnose/plan-screen.ts";
import { Screen, spansOf, type Text, type Tone } from "../diagnose/screen.ts";

class PageScreen extends Screen {
  readonly sections: DrawnPlan["sections"] = [{ title: "", lines: [] }];

  override line(...texts: Text[]): this {
    this.sections.at(-1)?.lines.push(spansOf(texts.flat()));
    return this;
  }

  override gap(): this {
    return this.heading("");
  }

  override heading(words: string, tone?: Tone): this {
    // A terminal without colours has only capitals to warn with.
    const isDire = tone === "bad";
    this.sections.push({ title: isDire ? words.charAt(0) + words.slice(1).toLowerCase() : words, isDire, lines: [] });
    return this;
  }
}

export function drawnPlan(plan: Plan, shape: Pick<Screen["shape"], "connection">): DrawnPlan {
  const screen = new PageScreen({ ...shape, width: Number.POSITIVE_INFINITY, colour: false });
  drawPlan(screen, plan, true);
  return { plan, sections: screen.sections.filter(({ lines }) => lines.length > 0) };
}
