/** What stands around every page: the cluster's name, the menu, the theme, and how fresh it all is. */
import type { JSX } from "preact";
import { useLayoutEffect, useState } from "preact/hooks";
import { Icon, type IconName } from "./icons.tsx";
import { isCurrent, useLive } from "./live.ts";
import { Badge, Notice, Prose, Time } from "./parts.tsx";
import { linkTo } from "./route.ts";

export type MenuEntry = { page: string; title: string; icon: IconName; isClusterWide?: boolean };

const THEME = "zea-theme";

function ThemeMenu(): JSX.Element {
  const [theme, setTheme] = useState(localStorage.getItem(THEME) ?? "System");
  useLayoutEffect(() => {
    document.documentElement.dataset.theme = theme;
    localStorage.setItem(THEME, theme);
  }, [theme]);
  return (
    <select aria-label="Theme" value={theme} onChange={(event) => setTheme(event.currentTarget.value)}>
      {["System", "Light", "Dark"].map((name) => (
        <option key={name} value={name}>
          {name} theme
        </option>
      ))}
    </select>
  );
}

export function Sidebar({ menu, current }: { menu: MenuEntry[]; current: string }): JSX.Element {
  const live = useLive();
  const { cluster, team, readAt, errors = 0, warnings = 0, stale } = live.pulse ?? {};
  const state = live.link !== "up" ? (["bad", "Cut off"] as const) : stale ? (["warn", "Stale"] as const) : undefined;
  return (
    <header class="sidebar">
      <div class="brand">
        <img src="/icon.svg" alt="" />
        <div>
          <strong>Zea</strong>
          <span class="small name" title={cluster}>
            {cluster}
          </span>
          {team?.namespace && <span class="small">Namespace {team.namespace}</span>}
        </div>
      </div>
      <nav aria-label="Pages">
        {menu.map(({ page, title, icon, isClusterWide }) => (
          <a key={page} href={linkTo(page)} aria-current={page === current ? "page" : undefined}>
            {isClusterWide && team ? <Icon name="lock" label="Locked:" /> : <Icon name={icon} />}
            {title}
            {page === "" && errors + warnings > 0 && (
              <Badge tone={errors > 0 ? "bad" : "warn"}>
                {errors + warnings}
                <span class="unseen"> in trouble</span>
              </Badge>
            )}
          </a>
        ))}
      </nav>
      <div class="foot">
        <span class="freshness small">
          {state && <Badge tone={state[0]}>{state[1]}</Badge>}
          {readAt && isCurrent(live) && <Badge tone="good">Live</Badge>}
          {readAt && <Time at={readAt} />}
        </span>
        <ThemeMenu />
      </div>
    </header>
  );
}

export function Banner(): JSX.Element {
  const { link, pulse } = useLive();
  const age = pulse?.readAt && (
    <>
      What you see is from <Time at={pulse.readAt} />.{" "}
    </>
  );
  return (
    <div role="alert" class="banner">
      {link === "refused" && (
        <Notice tone="bad" title="This page has no valid key">
          {age}
          <Prose text="Open the link that `zea ui` has printed. Each run prints a new one." />
        </Notice>
      )}
      {link === "down" && (
        <Notice tone="bad" title="Cut off from zea ui">
          {age}
          <Prose text="The page keeps trying. If `zea ui` has ended, run it again and open its new link." />
        </Notice>
      )}
      {link === "up" && pulse?.stale && (
        <Notice tone="warn" title={pulse.error ? "The cluster cannot be read" : "Waiting for the cluster"}>
          {age}
          It is being tried again.
          {pulse.error && <div class="small">{pulse.error}</div>}
        </Notice>
      )}
    </div>
  );
}
