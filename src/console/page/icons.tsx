import type { JSX } from "preact";

const RING = "M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18z";

/** Each tone has a shape of its own, so that nothing is told by colour alone. */
const PATHS = {
  good: `${RING}M8 12.5l2.8 2.8L16 9.5`,
  warn: "M12 3.5 2.5 20h19zM12 10v4.5M12 17.3v.1",
  bad: "M8.2 3h7.6L21 8.2v7.6L15.8 21H8.2L3 15.8V8.2zM9 9l6 6M15 9l-6 6",
  dim: `${RING}M9.5 9.5a2.5 2.5 0 1 1 3.6 2.2c-.7.4-1.1.9-1.1 1.7M12 16.7v.1`,
  work: "M20 11a8 8 0 0 0-14.3-4L4 9M4 4v5h5M4 13a8 8 0 0 0 14.3 4l1.7-2M20 20v-5h-5",
  arrow: "M5 12h14M13 6l6 6-6 6",
  overview: "M3 12h4l3-8 4 16 3-8h4",
  map: "M4 4h6.5v6.5H4zM13.5 4H20v6.5h-6.5zM4 13.5h6.5V20H4zM13.5 13.5H20V20h-6.5z",
  volumes: "M4 6c0-4 16-4 16 0s-16 4-16 0zM4 6v12c0 4 16 4 16 0V6M4 12c0 4 16 4 16 0",
  capacity: "M4 4v16h16M8 15l4-5 3 3 5-7",
  protection: "M12 3 4.5 6v6c0 4.5 3 7.5 7.5 9 4.5-1.5 7.5-4.5 7.5-9V6zM9 12l2.2 2.2L15 10",
  plan: "M6 3h8l5 5v13H6zM12.5 9v5M10 11.5h5M10 17.5h5",
  pod: "M12 3 4 7.5v9L12 21l8-4.5v-9zM4 7.5l8 4.5 8-4.5M12 12v9",
  disk: "M3 14l3-9h12l3 9v5H3zM3 14h18M7 16.5h.1",
  copy: "M9 9h11v11H9zM5 15H4V4h11v1",
  lock: "M5 11h14v10H5zM8 11V7a4 4 0 0 1 8 0v4",
  close: "M6 6l12 12M18 6 6 18",
};

export type IconName = keyof typeof PATHS;

export function Icon({ name, label }: { name: IconName; label?: string | undefined }): JSX.Element {
  return (
    <>
      <svg class={`icon ${name}-icon`} viewBox="0 0 24 24" aria-hidden="true">
        <path d={PATHS[name]} />
      </svg>
      {label && <span class="unseen">{label} </span>}
    </>
  );
}
