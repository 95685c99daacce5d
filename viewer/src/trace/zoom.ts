/** The part of the timeline in view, kept in the address as two places between 0 and 1. */
import { adjust } from "../route";
import type { Stretch, Timeline } from "./timeline";

export const WHOLE: Stretch = [0, 1];
const NARROWEST = 1e-7;
/** Room at both ends, so that a dot or a bar at the very edge shows whole. */
const INSET = 14;

export function parseZoom(text = ""): Stretch {
  const [from, to] = text.split("_").map(Number);
  return from >= 0 && to > from && to <= 1 ? [from, to] : WHOLE;
}

/** `rows` is as in a `Frame`. */
export function zoomTo([from, to]: Stretch, rows?: string): void {
  const width = Math.min(1, Math.max(NARROWEST, to - from));
  const start = Math.min(1 - width, Math.max(0, (from + to - width) / 2));
  const ends = [start, start + width].map((place) => Number(place.toFixed(9)));
  adjust(width < 1 ? { zoom: ends.join("_"), rows } : { zoom: null, rows: null });
}

export function scaled([from, to]: Stretch, factor: number, centre = (from + to) / 2): Stretch {
  const half = ((to - from) * factor) / 2;
  return [centre - half, centre + half];
}

const MOST_WEIGHED = 200;

/** Half the view: the half with the most of these places in it, and the middle one if it will do. */
export function closer(zoom: Stretch, places: number[]): Stretch {
  const [from, to] = zoom;
  const inside = places.filter((place) => place >= from && place <= to);
  const some = inside.filter((_, at) => at % Math.ceil(inside.length / MOST_WEIGHED) === 0);
  const reach = (to - from) / 4;
  const held = (centre: number) => some.filter((place) => Math.abs(place - centre) <= reach).length;
  const centres = some.map((place) => Math.min(to - reach, Math.max(from + reach, place)));
  const best = centres.reduce(
    (one, other) => (held(other) > held(one) ? other : one),
    (from + to) / 2,
  );
  return scaled(zoom, 0.5, best);
}

export function panned([from, to]: Stretch, share: number): Stretch {
  return [from + (to - from) * share, to + (to - from) * share];
}

/** A zoomed timeline on screen, in pixels. */
export interface Frame {
  timeline: Timeline;
  /** The first and last span, as `3_40`, if the timeline is fitted to those rows alone. */
  rows?: string;
  width: number;
  x: (value: number) => number;
  /** The same, but never far outside the frame, however deep the zoom. */
  clamped: (value: number) => number;
  valueAt: (x: number) => number;
}

/** What a drawing last showed: its frame, and the indexes of the spans in view. */
export interface Shown {
  frame: Frame;
  spans: number[];
}

export function frameOf(timeline: Timeline, [from, to]: Stretch, width: number): Frame {
  const pace = Math.max(1, width - 2 * INSET) / (to - from);
  const x = (value: number) => INSET + (timeline.place(value) - from) * pace;
  return {
    timeline,
    width,
    x,
    clamped: (value) => Math.min(width + 4, Math.max(-4, x(value))),
    valueAt: (pixel) => timeline.valueAt(from + (pixel - INSET) / pace),
  };
}
