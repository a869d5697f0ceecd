/** The screen of `zea plan`, kept as text and tones for the page to draw. */
import type { DrawnPlan } from "../../console/host.ts";
import type { Plan } from "../../diagnose/plan/report.ts";
import { drawPlan } from "../diagnose/plan-screen.ts";
import { Screen, spansOf, type Text, type Tone } from "../diagnose/screen.ts";
import { displayName } from "../files.ts";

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

const STDIN = displayName("-");
const PLACE = new RegExp(`^${STDIN}(?::(\\d+):(\\d+))?: `);

/** The command reads the manifest from standard input, of which the page's user knows nothing. */
export function aboutPasted(text: string): string {
  return text
    .replace(PLACE, (_, line, column) => (line ? `Line ${line}, column ${column}: ` : ""))
    .replace(new RegExp(`${STDIN}$`), "the manifest");
}

export function drawnPlan(made: Plan, shape: Pick<Screen["shape"], "connection">): DrawnPlan {
  const plan = { ...made, findings: made.findings.map((one) => ({ ...one, text: aboutPasted(one.text) })) };
  const screen = new PageScreen({ ...shape, width: Number.POSITIVE_INFINITY, colour: false });
  drawPlan(screen, plan, true);
  return { plan, sections: screen.sections.filter(({ lines }) => lines.length > 0) };
}
