/**
 * A trace's horizontal axis. A clock 2 s off, or a five-minute wait, would squeeze everything else
 * into one pixel, so idle gaps that dwarf the rest are folded to a narrow, labelled band.
 */
import { scaleLinear } from "d3-scale";

export type Stretch = [from: number, to: number];

export interface Timeline {
  /** From a time to its place, between 0 and 1, and back. */
  place: (value: number) => number;
  valueAt: (place: number) => number;
  open: Stretch[];
  folds: Stretch[];
  foldable: boolean;
}

/** More folds than this leave no room for their labels, so they must magnify far more again. */
const [LABELLED_FOLDS, MOST_FOLDS, FURTHER_GAIN] = [5, 24, 15];
/** Folding must magnify the rest at least this much to be worth a broken axis. */
const LEAST_GAIN = 2.5;

const length = ([from, to]: Stretch) => to - from;

function foldsOf(busy: Stretch[], [start, end]: Stretch): Stretch[] {
  const gaps: Stretch[] = [];
  let reached = start;
  for (const [from, to] of busy.toSorted((a, b) => a[0] - b[0])) {
    if (from > reached) gaps.push([reached, from]);
    reached = Math.max(reached, to);
  }
  gaps.sort((a, b) => length(b) - length(a));

  const folding = (most: number) => {
    let [left, kept, taken] = [end - start, end - start, 0];
    gaps.slice(0, Math.min(most, Math.ceil(gaps.length / 3))).forEach((gap, index) => {
      left -= length(gap);
      // A lone gap must dwarf the rest. Many need only do so together.
      if (left > 0 && length(gap) * (index + 1) >= left * 2) [kept, taken] = [left, index + 1];
    });
    return { kept, taken };
  };
  const [few, many] = [folding(LABELLED_FOLDS), folding(MOST_FOLDS)];
  const { kept, taken } = many.kept * FURTHER_GAIN < few.kept ? many : few;
  if (kept * LEAST_GAIN > end - start) return [];
  const margin = kept / (30 + 10 * taken);
  return gaps
    .slice(0, taken)
    .map(([from, to]): Stretch => [from + margin, to - margin])
    .sort((a, b) => a[0] - b[0]);
}

/** `busy` holds every instant that must stay in view, and every stretch that must not fold. */
export function timelineOf(busy: Stretch[], folding: boolean): Timeline {
  const start = busy.reduce((least, [from]) => Math.min(least, from), busy[0]?.[0] ?? 0);
  const end = busy.reduce((most, [, to]) => Math.max(most, to), start + 1);
  const possible = foldsOf(busy, [start, end]);
  const folds = folding ? possible : [];

  const knots = [start, ...folds.flat(), end];
  const open = [...folds, null].map(
    (_, index): Stretch => [knots[2 * index], knots[2 * index + 1]],
  );
  const foldWidth = Math.min(0.07, 0.3 / folds.length);
  const pace = (1 - foldWidth * folds.length) / open.reduce((sum, part) => sum + length(part), 0);
  let reached = 0;
  const places = knots.map((knot, index) => {
    if (index > 0) reached += index % 2 ? (knot - knots[index - 1]) * pace : foldWidth;
    return reached;
  });
  const scale = scaleLinear(knots, places);
  return { place: scale, valueAt: scale.invert, open, folds, foldable: possible.length > 0 };
}
