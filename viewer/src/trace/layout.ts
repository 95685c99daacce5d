/** Where a trace's spans and events lie along the chosen axis. */
import type { Trace, TraceEdge } from "../api/types";
import { type Stretch, type Timeline, timelineOf } from "./timeline";

export type View = "waterfall" | "spacetime";
export type Axis = "recorded" | "corrected" | "causal";

const AXIS_NAMES: Record<Axis, string> = {
  recorded: "Recorded time",
  corrected: "Corrected time",
  causal: "Causal order",
};

/** The times in a file that was written in corrected time are not those that were recorded. */
export function axisName({ already_corrected }: Trace, axis: Axis): string {
  return AXIS_NAMES[already_corrected && axis === "recorded" ? "corrected" : axis];
}

export interface Layout {
  axis: Axis;
  name: string;
  /** Times count from the start of the first root span. */
  spans: Stretch[];
  events: number[];
  folding: boolean;
  timeline: Timeline;
}

const TINTS = 8;

/** Each span's colour class, by service. Names are always written too, since colours repeat. */
export function tintsOf({ spans }: Trace): string[] {
  const tints = new Map<string, string>();
  return spans.map(({ service }) => {
    const tint = tints.get(service) ?? `tint-${tints.size % TINTS}`;
    tints.set(service, tint);
    return tint;
  });
}

/** Whether the edge's effect is drawn before its cause. */
export function contradicted(edge: TraceEdge, axis: Axis): boolean {
  return axis === "recorded" ? edge.violated : axis === "corrected" && edge.set_aside;
}

function ranks(trace: Trace): Pick<Layout, "spans" | "events"> {
  const reach = new Map<number, Stretch>();
  for (const { span, rank } of trace.events) {
    const [from, to] = reach.get(span) ?? [rank, rank];
    reach.set(span, [Math.min(from, rank), Math.max(to, rank)]);
  }
  return {
    spans: trace.spans.map((_, index) => reach.get(index) ?? [0, 0]),
    events: trace.events.map((event) => event.rank),
  };
}

function times({ spans, events }: Trace, corrected: boolean): Pick<Layout, "spans" | "events"> {
  const zero = corrected ? spans[0].corrected_start_ns : spans[0].start_ns;
  return {
    spans: spans.map((span) => {
      const start = corrected ? span.corrected_start_ns : span.start_ns;
      const end = corrected ? span.corrected_end_ns : span.end_ns;
      return [start - zero, Math.max(start, end) - zero];
    }),
    events: events.map((event) => (corrected ? event.corrected_ns : event.at_ns) - zero),
  };
}

/** What must stay unfolded for these spans. A waterfall is read for where the time went. */
export function work(trace: Trace, spans: Stretch[], indexes: number[]): Stretch[] {
  return indexes.flatMap((index): Stretch[] => {
    const leaf = trace.spans[index + 1]?.parent !== index;
    return leaf ? [spans[index]] : spans[index].map((at) => [at, at]);
  });
}

export function layOut(trace: Trace, view: View, axis: Axis, folding: boolean): Layout {
  const { spans, events } = axis === "causal" ? ranks(trace) : times(trace, axis === "corrected");
  const busy =
    view === "waterfall"
      ? work(trace, spans, [...spans.keys()])
      : [...new Set(events.concat(spans.flat()))].map((at): Stretch => [at, at]);
  return {
    axis,
    name: axisName(trace, axis),
    spans,
    events,
    folding,
    timeline: timelineOf(busy, folding),
  };
}
