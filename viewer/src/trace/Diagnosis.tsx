/** The line above a trace that says which time is shown, and whether to believe it. */
import type { Trace } from "../api/types";
import { capital, count, list, signed } from "../format";
import { useKeys } from "../keys";
import { Callout } from "../parts/Callout";
import { adjust, amended, type Route } from "../route";
import type { Axis, View } from "./layout";

/** A sender's next export may still add spans to a trace that has been quiet for less. */
const ARRIVING_NS = 30e9;

interface Props {
  trace: Trace;
  axis: Axis;
  view: View;
  query: Route["query"];
}

/** The hosts whose spans corrected time moves, the furthest first. */
function moves({ spans }: Trace): string[] {
  const shifts = new Map<string, number>();
  for (const { host, start_ns, corrected_start_ns } of spans) {
    const shift = corrected_start_ns - start_ns;
    if (shift && !shifts.has(host)) shifts.set(host, shift);
  }
  return [...shifts]
    .sort((a, b) => Math.abs(b[1]) - Math.abs(a[1]))
    .map(([host, shift]) => `${host} by ${signed(shift)}`);
}

export function Diagnosis({ trace, axis, view, query }: Props) {
  const { violations, edges, events, spans } = trace;
  const violated = edges.filter((edge) => edge.violated).map((edge) => events[edge.effect]);
  const selectedSpan = view === "waterfall" ? query.span : query.a?.split(":")[0];

  function next() {
    const stops = [
      ...new Set(violated.map(({ id, span }) => (view === "waterfall" ? spans[span].span_id : id))),
    ];
    const parameter = view === "waterfall" ? "span" : "a";
    const stop = stops[(stops.indexOf(query[parameter] ?? "") + 1) % stops.length];
    if (stop) adjust({ [parameter]: stop, b: null });
  }
  useKeys({ violation: next });

  if (axis === "causal") {
    return (
      <Callout tone="plain">
        <b>Causal order.</b> No clock is used: each event stands one step after its latest cause.
      </Callout>
    );
  }
  if (axis === "corrected") {
    const moved = moves(trace);
    const left = edges.filter((edge) => edge.set_aside).length;
    return (
      <Callout tone={left ? "unsure" : "good"}>
        <b>Corrected time.</b> {moved.length ? `Moved ${list(moved)}.` : "No span needed to move."}{" "}
        {left
          ? `No clock offset explains ${count(left, "violation")}, still marked.`
          : "Every effect follows its cause."}
      </Callout>
    );
  }
  if (trace.already_corrected) {
    return (
      <Callout tone={violations.length ? "unsure" : "plain"}>
        <b>Corrected time.</b> This file was written with its spans already moved, each by its{" "}
        <code>causal.shift_ns</code>.{" "}
        {violations.length > 0 && `That left ${count(violations.length, "violation")}.`}
      </Callout>
    );
  }
  if (violations.length === 0) {
    const arriving = trace.quiet_ns !== null && trace.quiet_ns < ARRIVING_NS;
    return (
      <Callout tone="plain">
        <b>Recorded time.</b> Nothing in this trace contradicts its clocks{arriving && " so far"}.
      </Callout>
    );
  }
  const shown =
    violations.find(({ span_id }) => span_id === selectedSpan) ??
    violations.reduce((worst, other) => (other.by_ns > worst.by_ns ? other : worst));
  const span = spans.find(({ span_id }) => span_id === shown.span_id);
  return (
    <Callout
      tone="bad"
      tools={
        <>
          <button type="button" onClick={next}>
            Next violation
          </button>
          <a class="button primary" href={amended({ time: "corrected", zoom: null })}>
            Show corrected time
          </a>
        </>
      }
    >
      <b>Recorded time, with {count(violations.length, "violation")}.</b>{" "}
      {span ? `${span.name} on ${shown.host}: ${shown.text}` : capital(shown.text)}
    </Callout>
  );
}
