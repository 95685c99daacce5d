/** What a closed row stands for. Spans come in tree order, so its own lie right after it. */
import type { Trace } from "../api/types";
import type { Stretch } from "./timeline";

export interface Hidden {
  spans: number[];
  errors: number;
  /** The critical path through the row and all below it, counted from the row's start. */
  critical: Stretch[];
}

export function hiddenBy({ spans }: Trace, index: number): Hidden {
  const { depth, corrected_start_ns } = spans[index];
  const below: number[] = [];
  for (let at = index + 1; spans[at]?.depth > depth; at++) below.push(at);
  const stretches = [index, ...below].flatMap((at) => {
    const later = spans[at].corrected_start_ns - corrected_start_ns;
    return spans[at].critical.map(([from, to]): Stretch => [later + from, later + to]);
  });
  const critical: Stretch[] = [];
  for (const [from, to] of stretches.sort((a, b) => a[0] - b[0])) {
    const last = critical.at(-1);
    if (last && from <= last[1]) last[1] = Math.max(last[1], to);
    else critical.push([from, to]);
  }
  return { spans: below, errors: below.filter((at) => spans[at].error).length, critical };
}
