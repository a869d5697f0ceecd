import { type JSX, render } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";
import { ActionDialog, type Offer, OfferContext } from "./actions.tsx";
import { CapacityPage } from "./capacity.tsx";
import { Banner, type MenuEntry, Sidebar } from "./frame.tsx";
import { LiveContext, usePulse } from "./live.ts";
import { MapPage } from "./map.tsx";
import { OverviewPage } from "./overview.tsx";
import { Empty, Heading } from "./parts.tsx";
import { PlanPage } from "./plan.tsx";
import { ProtectionPage } from "./protection.tsx";
import { linkTo, type Route, useRoute } from "./route.ts";
import { VolumePage } from "./volume.tsx";
import { VolumesPage } from "./volumes.tsx";
import "./page.css";

const PAGES: (MenuEntry & { Page(route: Route): JSX.Element })[] = [
  { page: "", title: "Overview", icon: "overview", Page: OverviewPage },
  { page: "map", title: "Map", icon: "map", Page: MapPage, isClusterWide: true },
  {
    page: "volumes",
    title: "Volumes",
    icon: "volumes",
    Page: (route) => (route.name ? <VolumePage {...route} /> : <VolumesPage {...route} />),
  },
  { page: "capacity", title: "Capacity", icon: "capacity", Page: CapacityPage },
  { page: "protection", title: "Protection", icon: "protection", Page: ProtectionPage },
  { page: "plan", title: "Plan", icon: "plan", Page: PlanPage, isClusterWide: true },
];

function NoPage(): JSX.Element {
  return (
    <>
      <Heading title="Not found" />
      <Empty icon="dim" title="There is no such page">
        <a href={linkTo("")}>Go to the overview</a>
      </Empty>
    </>
  );
}

function LockedPage({ title }: { title: string }): JSX.Element {
  return (
    <>
      <Heading title={title} />
      <Empty icon="lock" title="This page is about the whole cluster">
        It needs the right to list PersistentVolumes and Nodes. If you have that, run <code>zea ui</code> without{" "}
        <code>-n</code>.
      </Empty>
    </>
  );
}

function App(): JSX.Element {
  const route = useRoute();
  const live = usePulse();
  const [offer, setOffer] = useState<Offer>();
  const main = useRef<HTMLElement>(null);
  const { title = "Not found", Page = NoPage, isClusterWide } = PAGES.find(({ page }) => page === route.page) ?? {};

  // The map stays where it is when a node is picked.
  const place = route.page === "map" ? route.page : `${route.page}/${route.name}`;
  const shown = useRef(place);
  useEffect(() => {
    if (shown.current === place) return;
    shown.current = place;
    scrollTo(0, 0);
    main.current?.focus({ preventScroll: true });
  }, [place]);
  useEffect(() => {
    document.title = [route.name || title, live.pulse?.cluster, "Zea"].filter(Boolean).join(" · ");
  });

  return (
    <LiveContext.Provider value={live}>
      <OfferContext.Provider value={setOffer}>
        <button type="button" class="skip" onClick={() => main.current?.focus()}>
          Skip to the content
        </button>
        <Sidebar menu={PAGES} current={route.page} />
        <main ref={main} tabIndex={-1}>
          <Banner />
          {isClusterWide && live.pulse?.team ? <LockedPage title={title} /> : <Page {...route} />}
        </main>
        {offer && <ActionDialog offer={offer} onClose={() => setOffer(undefined)} />}
      </OfferContext.Provider>
    </LiveContext.Provider>
  );
}

document.body.replaceChildren();
render(<App />, document.body);
