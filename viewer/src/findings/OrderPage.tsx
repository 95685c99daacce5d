/** How any two stored events or spans are ordered, in one trace or two. */
import { readOrder } from "../api/client";
import { useResource } from "../api/resource";
import type { Order, Waypoint } from "../api/types";

import { duration } from "../format";
import { Callout } from "../parts/Callout";
import { Field, Form } from "../parts/Form";
import { Heading } from "../parts/Heading";
import { Loaded } from "../parts/Loaded";
import { HostLink, shortId } from "../parts/links";
import { Panel } from "../parts/Panel";
import { href, type Route } from "../route";
import { EVENT_KINDS, VERDICTS } from "../trace/events";

function Stop({ at, letter }: { at: Waypoint; letter?: string }) {
  const kind = at.event.split(":")[1] as keyof typeof EVENT_KINDS;
  return (
    <li>
      {letter && <span class="letter">{letter}</span>} <b>{EVENT_KINDS[kind]}</b> by {at.service} on{" "}
      <HostLink host={at.host} />
      <span class="hint">
        {at.name} ·{" "}
        <a href={href("traces", at.trace_id, { view: "spacetime", time: "causal", a: at.event })}>
          Trace <code>{shortId(at.trace_id)}</code>
        </a>
        {at.hlc && (
          <>
            {" · HLC "}
            <code>{at.hlc}</code>
          </>
        )}
      </span>
    </li>
  );
}

function Answer({ order: { order, a, b, path, text, in_time } }: { order: Order }) {
  const letter = (stop: Waypoint) =>
    "AB"[[a, b].findIndex((end) => end.trace_id === stop.trace_id && end.event === stop.event)];
  const ends = (in_time?.order ?? order) === "after" ? [b, a] : [a, b];
  return (
    <Panel title={VERDICTS[order]} hint={text}>
      {in_time && (
        <Callout tone="plain">
          <b>In real time, {in_time.order === "before" ? "A came before B" : "B came before A"}</b>,
          by at least {duration(in_time.by_ns)}: the proven offsets of their clocks show that.
        </Callout>
      )}
      <ol class={path.length ? "chain body" : "chain unlinked body"}>
        {(path.length ? path : ends).map((stop, index) => (
          <Stop key={index} at={stop} letter={letter(stop)} />
        ))}
      </ol>
    </Panel>
  );
}

export function OrderPage({ query }: Route) {
  const { a = "", b = "" } = query;
  const order = useResource(a && b ? readOrder : null, [a, b]);
  return (
    <>
      <Heading title="Which came first?">
        Name two events or spans, from one trace or two: a span id, TRACE/SPAN, or the value of a
        traceparent or causal-hlc header.
      </Heading>
      <Form section="order" submit="Compare" query={query} onRepeat={order.retry}>
        <Field name="a" label="A" wide required />
        <Field name="b" label="B" wide required />
      </Form>
      {a && b && <Loaded from={order}>{(data) => <Answer order={data} />}</Loaded>}
    </>
  );
}
