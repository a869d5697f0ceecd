/** Keeps the page up to date, and knows when it is not. */
import { createContext } from "preact";
import { useContext, useEffect, useRef, useState } from "preact/hooks";
import { messageOf } from "../../runtime/errors.ts";
import type { Pulse } from "../api.ts";
import { Refused, request } from "./request.ts";

const PULSE_MS = 1_000;
/** Until the first reading is there. */
const FIRST_PULSE_MS = 150;
/** `zea ui` gives no answer while it takes in a large cluster, which is no reason for alarm. */
const SILENCE_MS = 15_000;

/** `pulse` is the last one that has arrived. */
export type Live = { link: "up" | "down" | "refused"; pulse?: Pulse | undefined };

export const LiveContext = createContext<Live>({ link: "up" });
export const useLive = (): Live => useContext(LiveContext);

/** Whether what is shown is the present state. */
export const isCurrent = ({ link, pulse }: Live): boolean => link === "up" && pulse?.stale === false;

/** A hidden tab asks nothing, and so lets `zea ui` stop reading the cluster. */
export function usePulse(): Live {
  const [live, setLive] = useState<Live>({ link: "up" });
  useEffect(() => {
    let [isAsking, last] = [false, ""];
    let soon: ReturnType<typeof setTimeout> | undefined;
    async function beat(): Promise<void> {
      if (isAsking || document.hidden) return;
      isAsking = true;
      clearTimeout(soon);
      try {
        const text = await request("pulse", { signal: AbortSignal.timeout(SILENCE_MS) });
        const pulse: Pulse = JSON.parse(text);
        if (text !== last) setLive({ link: "up", pulse });
        if (pulse.serial === 0 && !pulse.error) soon = setTimeout(beat, FIRST_PULSE_MS);
        last = text;
      } catch (error) {
        last = "";
        setLive(({ pulse }) => ({ link: error instanceof Refused ? "refused" : "down", pulse }));
      }
      isAsking = false;
    }
    void beat();
    setInterval(beat, PULSE_MS);
    document.addEventListener("visibilitychange", beat);
  }, []);
  return live;
}

/** After a failure, `data` is the last that was got. */
export type Loaded<T> = { data?: T | undefined; error?: string | undefined };

/** Loads a view again after each reading of the cluster, or with `once` only until it has succeeded. "" is no view. */
export function useView<T>(view: string, name = "", once = false): Loaded<T> {
  const { link, pulse } = useLive();
  const path = `${view}?${new URLSearchParams({ name })}`;
  const [loaded, setLoaded] = useState<Loaded<T> & { path?: string; text?: string }>({});
  const [attempts, setAttempts] = useState(0);
  const asked = useRef({ path: "", serial: 0, isOpen: false });
  const own = loaded.path === path ? loaded : {};
  // The overview is also there in part, before the first reading has ended.
  const early = view === "overview" ? -(pulse?.partsRead ?? 0) : 0;
  const serial = link === "up" ? pulse?.serial || early : 0;

  // A request is never given up for a newer reading, or a slow view would never arrive.
  useEffect(() => {
    const last = asked.current;
    if (!serial || !view || (last.path === path && (last.isOpen || last.serial === serial || (once && own.data))))
      return;
    const mine = { path, serial, isOpen: true };
    asked.current = mine;
    void request(path)
      .then(
        (text) => (old: typeof loaded) =>
          old.path === path && old.text === text
            ? { ...old, error: undefined }
            : { path, text, data: JSON.parse(text) },
        (error: unknown) => (old: typeof loaded) => ({ ...(old.path === path && old), path, error: messageOf(error) }),
      )
      .then((update) => {
        mine.isOpen = false;
        if (asked.current !== mine) return;
        setLoaded(update);
        setAttempts((count) => count + 1);
      });
  }, [path, serial, attempts]);
  return own;
}
