/** What a series of figures is called, how it changed, and where its traces are. */
import type { Figures, Series, SeriesPoint } from "../api/types";
import { duration, milliseconds, percent } from "../format";
import { rangeOf } from "../parts/Range";
import { href, type Parameters, type Route } from "../route";
import { equalTo } from "../search/query";

export interface Measure {
  name: string;
  of: (figures: Figures) => number;
  write: (value: number) => string;
}

export function rate(perSecond: number): string {
  const [amount, unit] =
    perSecond >= 0.1 || perSecond === 0
      ? [perSecond, "s"]
      : perSecond * 60 >= 1
        ? [perSecond * 60, "min"]
        : [perSecond * 3600, "h"];
  return `${amount.toLocaleString("en", { maximumSignificantDigits: amount < 1 ? 2 : 3 })}/${unit}`;
}

export const MEASURES = {
  rate: { name: "Rate", of: (figures) => figures.rate_per_s, write: rate },
  errors: {
    name: "Errors",
    of: ({ errors, count }) => errors / count,
    write: (share) => percent(share, 1),
  },
  p50: { name: "p50", of: (figures) => figures.p50_ns, write: duration },
  p95: { name: "p95", of: (figures) => figures.p95_ns, write: duration },
  p99: { name: "p99", of: (figures) => figures.p99_ns, write: duration },
} satisfies Record<string, Measure>;

export const PERCENTILES = ["p50", "p95", "p99"] as const;

export function splitName({ split }: Series, key?: string): string | undefined {
  return key && (split === null ? `no ${key}` : split || '""');
}

const LEAST_SPANS = 20;
const LEAST_SLOWING = 1.25;

/** How many times higher p95 is in the last third of its points than in the first, if clearly so. */
export function slowing({ points }: Series): number | null {
  const third = Math.floor(points.length / 3);
  const parts = [points.slice(0, third), points.slice(points.length - third)];
  if (parts.some((part) => part.reduce((sum, { count }) => sum + count, 0) < LEAST_SPANS))
    return null;
  const [early, late] = parts.map((part) => part.map(({ p95_ns }) => p95_ns).sort((a, b) => a - b));
  const at = (share: number) => Math.floor(third * share);
  // Noise is no slowing: even the quicker late points must be well above the slower early ones.
  const clear = early[at(0.5)] > 0 && late[at(0.25)] >= LEAST_SLOWING * early[at(0.75)];
  return clear ? late[at(0.5)] / early[at(0.5)] : null;
}

const field = (moment: string) => new Date(milliseconds(moment)).toISOString().slice(0, 23);

/** The search for the spans that a series counted, or one of its points. */
export function tracesOf(
  series: Series,
  query: Route["query"],
  point?: SeriesPoint,
  more: Parameters = {},
): string {
  const split = query.split && series.split !== null && equalTo(query.split, series.split);
  return href("search", "", {
    service: series.service,
    operation: series.operation ?? query.operation,
    attributes: [query.attributes, split].filter(Boolean).join(" "),
    ...(point ? { since: field(point.since_ns), until: field(point.until_ns) } : rangeOf(query)),
    sort: "span_duration",
    ...more,
  });
}
