import type { ComponentChildren } from "preact";
import { readSpan } from "../api/client";
import { useResource } from "../api/resource";
import type { SpanDetails, Trace } from "../api/types";
import { capital, count, duration, moment, signed } from "../format";
import { Callout } from "../parts/Callout";
import { Facts } from "../parts/Facts";
import { IconButton } from "../parts/Icon";
import { Loaded } from "../parts/Loaded";
import { HostLink, TraceLink } from "../parts/links";
import { adjust, href } from "../route";

const FLAWS: Partial<Record<string, string>> = {
  ends_before_start: "It ends before it starts",
  absurd_time: "Its times are impossible",
  no_time: "It has no time",
  adjusted: "Another tool moved it",
};

function Attributes({ of }: { of: SpanDetails["attributes"] }) {
  if (of.length === 0) return null;
  return (
    <dl class="attributes">
      {of.map(({ key, value, type }, index) => (
        <div key={index}>
          <dt>{key}</dt>
          <dd title={type}>{value}</dd>
        </div>
      ))}
    </dl>
  );
}

function Group(props: { name: string; size: number; open?: boolean; children: ComponentChildren }) {
  if (props.size === 0) return null;
  return (
    <details open={props.open}>
      <summary>
        {props.name} <span class="hint">{props.size}</span>
      </summary>
      {props.children}
    </details>
  );
}

function Details({ details }: { details: SpanDetails }) {
  const { events, links, resource, scope, dropped } = details;
  const stamps = details.attributes.filter(({ key }) =>
    /^causal\.(send|recv|mark|clock)/.test(key),
  );
  const attributes = details.attributes.filter((attribute) => !stamps.includes(attribute));
  return (
    <>
      <Group name="Attributes" size={attributes.length} open>
        <Attributes of={attributes} />
      </Group>
      <Group name="Events" size={events.length} open>
        {events.map(({ name, offset_ns, attributes }, index) => (
          <div key={index} class="entry">
            {name} <span class="hint">{offset_ns !== null && signed(offset_ns)}</span>
            <Attributes of={attributes} />
          </div>
        ))}
      </Group>
      <Group name="Links" size={links.length} open>
        {links.map((link, index) => (
          <div key={index} class="entry">
            <TraceLink to={link}>
              Span <code>{link.span_id}</code> of trace
            </TraceLink>
            <Attributes of={link.attributes} />
          </div>
        ))}
      </Group>
      <Group name="Stamps" size={stamps.length}>
        <Attributes of={stamps} />
      </Group>
      <Group name="Resource" size={resource.length}>
        <Attributes of={resource} />
      </Group>
      <Group name="Scope" size={scope.attributes.length}>
        <Attributes of={scope.attributes} />
      </Group>
      <Facts
        facts={[
          ["Recorded by", `${scope.name} ${scope.version}`.trim() || null],
          ["Trace state", details.trace_state || null],
          ["Left out", dropped > 0 && `${count(dropped, "item")}, by its tracer`],
        ]}
      />
    </>
  );
}

export function SpanPanel({ trace, index }: { trace: Trace; index: number }) {
  const span = trace.spans[index];
  const details = useResource(readSpan, [trace.trace_id, span.span_id]);
  const shift = span.corrected_start_ns - span.start_ns;
  const start = BigInt(trace.origin_ns) + BigInt(span.start_ns);
  const violations = trace.violations.filter(({ span_id }) => span_id === span.span_id);
  return (
    // biome-ignore lint/a11y/noNoninteractiveTabindex: it scrolls
    <aside class="side" aria-label="Span" tabIndex={0}>
      <header>
        <h2>{span.name}</h2>
        <IconButton name="close" label="Close" onClick={() => adjust({ span: null })} />
      </header>
      {violations.slice(0, 5).map(({ text }, at) => (
        <Callout key={at} tone="bad">
          {capital(text)}.
        </Callout>
      ))}
      {span.error && (
        <Callout tone="bad">
          <b>Error.</b> {details.data?.status_message}
        </Callout>
      )}
      {span.flaw && (
        <Callout tone="unsure">{FLAWS[span.flaw]}, so it is no evidence about clocks.</Callout>
      )}
      {span.orphan && <Callout tone="unsure">Its parent span is missing.</Callout>}
      <Facts
        facts={[
          ["Service", span.service],
          ["Host", <HostLink host={span.host} />],
          ["Kind", span.kind !== "unspecified" && span.kind],
          ["Duration", duration(span.end_ns - span.start_ns)],
          [
            trace.already_corrected ? "Started" : "Recorded",
            span.flaw !== "no_time" && moment(start, 9).slice(11),
          ],
          ["Corrected", shift !== 0 && `by ${signed(shift)}`],
          ["Span id", <code>{span.span_id}</code>],
        ]}
      />
      <Loaded from={details}>{(data) => <Details details={data} />}</Loaded>
      <a href={href("order", "", { a: `${trace.trace_id}/${span.span_id}` })}>
        Order it against another span
      </a>
    </aside>
  );
}
