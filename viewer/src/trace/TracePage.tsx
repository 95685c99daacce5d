import { useEffect, useMemo, useRef } from "preact/hooks";
import { locate, otlpAddress, readTrace } from "../api/client";
import { REFRESH_MS, useResource } from "../api/resource";
import type { Trace } from "../api/types";
import { count, duration, moment } from "../format";
import { useKeys } from "../keys";
import { Choice } from "../parts/Choice";
import { Finder } from "../parts/Finder";
import { Heading } from "../parts/Heading";
import { Icon } from "../parts/Icon";
import { Loaded } from "../parts/Loaded";
import { SvgDownload } from "../parts/SvgDownload";
import { adjust, amended, href, type Parameters, type Route, redirect, visit } from "../route";
import { Diagnosis } from "./Diagnosis";
import { EventsView } from "./EventsView";
import { useFinding } from "./finding";
import { type Axis, axisName, layOut, tintsOf, type View } from "./layout";
import { SpanPanel } from "./SpanPanel";
import { Waterfall } from "./Waterfall";
import { ZoomTools } from "./ZoomTools";
import { parseZoom, type Shown } from "./zoom";

/** The span that spends the longest on the critical path, which is where to look first. */
function costliest({ spans }: Trace): [index: number, ns: number] {
  return spans.reduce<[number, number]>(
    (most, { critical }, index) => {
      const ns = critical.reduce((sum, [from, to]) => sum + to - from, 0);
      return ns > most[1] ? [index, ns] : most;
    },
    [-1, 0],
  );
}

const LEGEND = {
  ".hop.shaft": "message",
  ".violated.shaft": "received before it was sent",
  ".proof.shaft": "the path that orders A and B",
  ".shade.before": "causal past of A",
  ".shade.after": "causal future of A",
  ".shade.concurrent": "concurrent with A",
  ".fold": "gap, folded",
};

function TraceView({ trace, query }: { trace: Trace; query: Route["query"] }) {
  const { spans, events } = trace;
  const view: View = query.view === "spacetime" ? "spacetime" : "waterfall";
  const axes: Axis[] = [
    "recorded",
    ...(trace.already_corrected ? [] : ["corrected" as const]),
    ...(view === "spacetime" ? ["causal" as const] : []),
  ];
  const axis = axes.find((name) => name === query.time) ?? "recorded";
  const folding = query.gaps !== "open";

  const layout = useMemo(() => layOut(trace, view, axis, folding), [trace, view, axis, folding]);
  const tints = useMemo(() => tintsOf(trace), [trace]);
  const zoom = useMemo(() => parseZoom(query.zoom), [query.zoom]);
  const { matches, partial } = useFinding(trace, query.find ?? "");
  const shown = useRef<Shown>(null);
  const figure = useRef<HTMLDivElement>(null);

  // The selection follows from one view to the other.
  const selected =
    view === "spacetime"
      ? (events.find(({ id }) => id === query.a)?.span ?? -1)
      : spans.findIndex(({ span_id }) => span_id === query.span);
  const selecting = (span: number, within = view): Parameters => ({
    span: within === "waterfall" ? spans[span]?.span_id : null,
    a: within === "spacetime" ? events.find((event) => event.span === span)?.id : null,
    b: null,
  });
  const inView = (other: View) =>
    amended(other === view ? {} : { ...selecting(selected, other), view: other, zoom: null });
  const onAxis = (other: Axis) => amended({ time: other, zoom: null });

  // On a phone the page scrolls, and the details would otherwise cover what was selected.
  const stage = useRef<HTMLDivElement>(null);
  useEffect(() => {
    if (selected >= 0) stage.current?.scrollIntoView({ block: "nearest" });
  }, [spans[selected]?.span_id]);

  function nextMatch() {
    const found = [...(matches ?? [])];
    if (found.length) adjust(selecting(found.find((index) => index > selected) ?? found[0]));
  }
  useKeys({
    time: () => visit(onAxis(axis === "recorded" ? "corrected" : "recorded")),
    view: () => visit(inView(view === "waterfall" ? "spacetime" : "waterfall")),
    order: () =>
      visit(
        amended({
          ...(view === "waterfall" && selecting(selected, "spacetime")),
          view: "spacetime",
          time: "causal",
          zoom: null,
        }),
      ),
    clear: () => adjust(selecting(-1)),
  });

  const drawing = { trace, layout, zoom, tints, matches, shown };
  const head = spans[trace.head];
  const title = `${head.service}: ${head.name}`;
  const outlasted = useMemo(
    () =>
      spans.reduce(
        (most, span) => Math.max(most, span.corrected_end_ns - head.corrected_end_ns),
        0,
      ),
    [spans, head],
  );
  const [slowest, slowestNs] = useMemo(() => costliest(trace), [trace]);
  const hosts = useMemo(() => new Set(spans.map(({ host }) => host)).size, [spans]);
  return (
    <>
      <Heading
        title={title}
        tools={
          <>
            {view === "spacetime" && (
              <SvgDownload
                figure={figure}
                name={trace.trace_id}
                title={`${title}, trace ${trace.trace_id}, in ${layout.name.toLowerCase()}`}
                legend={LEGEND}
              />
            )}
            <a
              class="button"
              href={otlpAddress(trace.trace_id, axis === "corrected" || trace.already_corrected)}
              download
              aria-label="Download as OTLP JSON"
            >
              <Icon name="download" />
              OTLP JSON
            </a>
          </>
        }
      >
        {duration(trace.duration_ns)} · {count(spans.length, "span")} on {count(hosts, "host")}
        {outlasted > trace.duration_ns / 10 && `, the last ending ${duration(outlasted)} later`}
        <span class="wide-only">
          {" · "}
          {moment(BigInt(trace.origin_ns) + BigInt(head.start_ns), 3)} ·{" "}
          <code>{trace.trace_id.replace(/^0{16}/, "")}</code>
        </span>
        {slowest >= 0 && spans.length > 1 && (
          <a href={amended(selecting(slowest))}>
            Most time: {spans[slowest].service} {spans[slowest].name}, {duration(slowestNs)}
          </a>
        )}
      </Heading>
      <Diagnosis trace={trace} axis={axis} view={view} query={query} />
      <div class="toolbar">
        <Choice
          label="View"
          chosen={view}
          options={[
            { value: "waterfall", label: "Waterfall", href: inView("waterfall") },
            { value: "spacetime", label: "Space-time", href: inView("spacetime") },
          ]}
        />
        <Choice
          label="Axis"
          chosen={axis}
          options={axes.map((value) => ({
            value,
            label: axisName(trace, value),
            href: onAxis(value),
          }))}
        />
        <div class="tools">
          {matches && (
            <output class="hint">
              {partial && matches.size === 0 ? "Looking…" : count(matches.size, "match", "matches")}
            </output>
          )}
          <Finder
            label="Find a span"
            value={query.find ?? ""}
            onInput={(find) => adjust({ find })}
            onEnter={nextMatch}
          />
          <ZoomTools
            layout={layout}
            zoom={zoom}
            selected={selected}
            folding={folding}
            shown={shown}
          />
        </div>
      </div>
      <div class="stage" ref={stage}>
        {view === "spacetime" ? (
          <EventsView {...drawing} query={query} figure={figure} />
        ) : (
          <>
            <Waterfall {...drawing} selected={selected} fit={query.fit} zoomedRows={query.rows} />
            {selected >= 0 && (
              <SpanPanel key={spans[selected].span_id} trace={trace} index={selected} />
            )}
          </>
        )}
      </div>
    </>
  );
}

/** A span may come at any time. The page asks less often for a quiet trace, or a large one. */
function pause({ quiet_ns }: Trace, tookMs: number): number | false {
  return quiet_ns !== null && Math.max(REFRESH_MS, 5 * tookMs, Math.min(30_000, quiet_ns / 1e7));
}

/** The address holds a short id, a `traceparent` or the like, and is replaced by the whole id. */
function Locating({ subject, query }: Route) {
  const located = useResource(locate, [subject]);
  useEffect(() => {
    if (!located.data) return;
    const { trace_id, span_id } = located.data;
    redirect(href("traces", trace_id, { ...query, span: query.span ?? span_id }));
  }, [located.data]);
  return <Loaded from={located}>{() => null}</Loaded>;
}

export function TracePage(route: Route) {
  const whole = /^[0-9a-f]{32}$/.test(route.subject);
  const trace = useResource(whole ? readTrace : null, [route.subject], pause);
  if (!whole) return <Locating {...route} />;
  return <Loaded from={trace}>{(data) => <TraceView trace={data} query={route.query} />}</Loaded>;
}
