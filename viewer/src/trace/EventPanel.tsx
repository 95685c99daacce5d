import { useEffect, useRef } from "preact/hooks";
import type { Resource } from "../api/resource";
import type { Cone, Ordering, Relation, Trace } from "../api/types";
import { count, duration, moment } from "../format";
import { Callout } from "../parts/Callout";
import { Facts } from "../parts/Facts";
import { IconButton } from "../parts/Icon";
import { Loaded } from "../parts/Loaded";
import { HostLink, spanAddress } from "../parts/links";
import { adjust, amended, href } from "../route";
import { eventName, VERDICTS } from "./events";
import { RELATION_SHAPES } from "./marks";

const RELATIONS: [Relation, string][] = [
  ["before", "Causal past"],
  ["after", "Causal future"],
  ["concurrent", "Concurrent"],
  ["unknown", "Unknown"],
];

const MOST_STEPS = 200;

function EventCard({ trace, index, letter }: { trace: Trace; index: number; letter: string }) {
  const event = trace.events[index];
  const span = trace.spans[event.span];
  const time = (ns: number) => moment(BigInt(trace.origin_ns) + BigInt(ns), 6).slice(11);
  return (
    <section>
      <h3 class="event">
        <span class="letter">{letter}</span> {eventName(trace, event)}
      </h3>
      <Facts
        facts={[
          [
            "Span",
            <a href={spanAddress(trace.trace_id, span.span_id)}>
              {span.service} {span.name}
            </a>,
          ],
          ["Host", <HostLink host={span.host} />],
          [trace.already_corrected ? "Time" : "Recorded", time(event.at_ns)],
          ["Corrected", event.corrected_ns !== event.at_ns && time(event.corrected_ns)],
          ["HLC", event.hlc ? <code>{event.hlc}</code> : "none: this span has no stamps"],
        ]}
      />
    </section>
  );
}

function Shading({ trace, cone }: { trace: Trace; cone: Cone }) {
  return (
    <>
      <ul class="relations" aria-label="Other events, as they stand to A">
        {RELATIONS.map(([relation, name]) => (
          <li key={relation} class={relation}>
            <svg width={16} height={16} aria-hidden="true">
              <path class={`dot ${relation}`} d={RELATION_SHAPES[relation]({ x: 8, y: 8 }, 4.5)} />
            </svg>
            {name}{" "}
            <b>
              {cone.relations.filter((other) => other === relation).length.toLocaleString("en")}
            </b>
          </li>
        ))}
      </ul>
      {cone.vector.length > 0 && (
        <section>
          <h3>Vector of A</h3>
          <ul class="vector">
            {cone.vector.map(({ process, hlc, lane }) => (
              <li key={process} title={`Process ${process}`}>
                <span>
                  {lane === null ? `process ${process.slice(0, 6)}` : trace.lanes[lane].host}
                </span>{" "}
                <code>{hlc}</code>
              </li>
            ))}
          </ul>
        </section>
      )}
    </>
  );
}

function Proof({ trace, ordering, path }: { trace: Trace; ordering: Ordering; path: number[] }) {
  return (
    <section aria-label="Order">
      <Callout tone={ordering.order === "unknown" ? "unsure" : "plain"} role="status">
        {ordering.text}
      </Callout>
      <ol class="chain" aria-label="The path that proves it">
        {path.slice(0, MOST_STEPS).map((index) => {
          const event = trace.events[index];
          const { name, host } = trace.spans[event.span];
          return (
            <li key={index}>
              <b>{eventName(trace, event)}</b> on {host} <span class="hint">{name}</span>
            </li>
          );
        })}
        {path.length > MOST_STEPS && <li>and {count(path.length - MOST_STEPS, "more step")}</li>}
      </ol>
    </section>
  );
}

interface Props {
  trace: Trace;
  chosen: number[];
  cone: Resource<Cone>;
  ordering: Resource<Ordering>;
  path: number[];
}

export function EventPanel({ trace, chosen, cone, ordering, path }: Props) {
  // The answer is at the top, and a small panel may have been scrolled down to its buttons.
  const panel = useRef<HTMLElement>(null);
  useEffect(() => {
    panel.current?.scrollTo(0, 0);
  }, [chosen.join()]);
  if (chosen.length === 0) {
    const early = trace.edges.filter((edge) => edge.violated);
    return (
      <aside class="side idle" aria-label="Events">
        <h2>What happened first?</h2>
        <p>Select an event to shade its causal past and future.</p>
        <p>
          Then hold <kbd>Shift</kbd> and select another, to see how the two are ordered and the path
          that proves it.
        </p>
        {early.length > 0 && <h2>Recorded before their cause</h2>}
        <ul class="suspects">
          {early.slice(0, 20).map(({ cause, effect }) => {
            const [from, to] = [trace.events[cause], trace.events[effect]];
            return (
              <li key={`${cause} ${effect}`}>
                <a href={amended({ a: from.id, b: to.id })}>
                  <b>
                    {eventName(trace, to)} {duration(from.at_ns - to.at_ns)} too early
                  </b>
                  <small>
                    {trace.spans[from.span].host} → {trace.spans[to.span].host}
                  </small>
                </a>
              </li>
            );
          })}
          {early.length > 20 && (
            <li class="hint">and {(early.length - 20).toLocaleString("en")} more</li>
          )}
        </ul>
      </aside>
    );
  }
  const first = trace.events[chosen[0]].id;
  return (
    // biome-ignore lint/a11y/noNoninteractiveTabindex: it scrolls
    <aside class="side" aria-label="Events" tabIndex={0} ref={panel}>
      <header>
        <h2>
          {ordering.data
            ? VERDICTS[ordering.data.order]
            : chosen.length > 1
              ? "Two events"
              : "Event"}
        </h2>
        <IconButton name="close" label="Close" onClick={() => adjust({ a: null, b: null })} />
      </header>
      {chosen.length > 1 &&
        (chosen[0] === chosen[1] ? (
          <Callout tone="plain" role="status">
            Select the second event.
          </Callout>
        ) : (
          <Loaded from={ordering}>
            {(data) => <Proof trace={trace} ordering={data} path={path} />}
          </Loaded>
        ))}
      <div aria-live="polite">
        {[...new Set(chosen)].map((index, at) => (
          <EventCard key={at} trace={trace} index={index} letter={"AB"[at]} />
        ))}
      </div>
      <Loaded from={cone}>{(data) => <Shading trace={trace} cone={data} />}</Loaded>
      {chosen.length === 1 && (
        <div class="tools">
          <a class="button" href={amended({ b: first })}>
            Compare with another event
          </a>
          <a class="button" href={href("order", "", { a: `${trace.trace_id}/${first}` })}>
            Compare across traces
          </a>
        </div>
      )}
    </aside>
  );
}
