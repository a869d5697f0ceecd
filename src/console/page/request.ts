/** Requests to `zea ui`, with the key from its link. */

const KEY = "zea-key";

/** Moves the key out of the address, so that a link or a screenshot of a view gives nothing away. */
export function takeKey(): void {
  const [, key] = /^#key=([\w-]+)$/.exec(location.hash) ?? [];
  if (!key) return;
  localStorage.setItem(KEY, key);
  history.replaceState(null, "", "#/");
}

export class Refused extends Error {}

export async function request(path: string, init: RequestInit = {}): Promise<string> {
  const key = localStorage.getItem(KEY);
  if (!key) throw new Refused();
  const response = await fetch(`/api/${path}`, { ...init, headers: { authorization: `Bearer ${key}` } });
  if (response.status === 401) throw new Refused("this link has expired; open the one that `zea ui` has printed");
  const text = await response.text();
  if (!response.ok) throw new Error(text);
  return text;
}

export async function post<T>(path: string, body: string | object, signal?: AbortSignal): Promise<T> {
  const text = typeof body === "string" ? body : JSON.stringify(body);
  return JSON.parse(await request(path, { method: "POST", body: text, signal }));
}
