/** Every view is in the address: `#/PAGE/NAME?FILTER=VALUE`. */
import { useEffect, useState } from "preact/hooks";
import { takeKey } from "./request.ts";

export type Query = Record<string, string | undefined>;
export type Route = { page: string; name: string; query: Query };

function current(): Route {
  takeKey();
  const [path = "", ...search] = location.hash.replace(/^#\/?/, "").split("?");
  const [page = "", ...name] = path.split("/");
  return { page, name: name.join("/"), query: Object.fromEntries(new URLSearchParams(search.join("?"))) };
}

export function useRoute(): Route {
  const [route, setRoute] = useState(current);
  useEffect(() => addEventListener("hashchange", () => setRoute(current())), []);
  return route;
}

export function linkTo(page: string, query: Query = {}): string {
  const search = new URLSearchParams(Object.entries(query).flatMap(([key, value]) => (value ? [[key, value]] : [])));
  return `#/${page}${search.size > 0 ? `?${search}` : ""}`;
}

/** Kubernetes's names need no escaping. */
export const volumeLink = (label: string): string => linkTo(`volumes/${label}`);
export const nodeLink = (name: string): string => linkTo(`map/${name}`);

/** Changes the address without a step in the history, as typing a search does. */
export function replaceRoute(link: string): void {
  history.replaceState(null, "", link);
  dispatchEvent(new HashChangeEvent("hashchange"));
}
