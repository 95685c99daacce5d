import type { ComponentChildren } from "preact";
import { readFindings } from "../api/client";
import { useResource } from "../api/resource";
import type { Findings, Place, Unanswered, WriteFinding } from "../api/types";
import { capital, count, duration, moment } from "../format";
import { Badge, type Tone } from "../parts/Badge";
import { Choice } from "../parts/Choice";
import { Heading } from "../parts/Heading";
import { Newer, useHeld } from "../parts/held";
import { Loaded } from "../parts/Loaded";
import { HostLink, TraceLink } from "../parts/links";
import { Pager, paging } from "../parts/Pager";
import { Panel } from "../parts/Panel";
import { amended, href, type Route } from "../route";

const PAGE = 10;

const TONES: Record<WriteFinding["kind"] | Unanswered["verdict"], Tone> = {
  lost: "bad",
  inverted: "bad",
  conflict: "unsure",
  handled_reply_lost: "plain",
  handled_late: "plain",
  handled: "plain",
  failed: "bad",
  not_seen: "unsure",
};

const words = (name: string) => name.replace("_reply", ", reply").replaceAll("_", " ");

function Party({ part, place, note }: { part: string; place: Place; note?: string }) {
  return (
    <div>
      <dt>{part}</dt>
      <dd>
        {place.service} on <HostLink host={place.host} />
        {note && <span class="hint"> {note}</span>}
      </dd>
      <dd>
        <TraceLink to={place} />
      </dd>
    </div>
  );
}

function WriteItem({ write }: { write: WriteFinding }) {
  const { other } = write;
  const dated = ({ at_ns, judged_by }: WriteFinding["other"]) =>
    `at ${moment(at_ns, 3).slice(11)} by ${judged_by === "at" ? "its at= time" : "its clock"}`;
  const [a, b] = [other, write].map(({ trace_id, span_id }) => `${trace_id}/${span_id}`);
  return (
    <>
      <p class="tools">
        <Badge tone={TONES[write.kind]}>{write.kind}</Badge>
        <code class="key">{write.key}</code>
        <a class="push" href={href("order", "", { a, b })}>
          Which came first?
        </a>
      </p>
      <p>{write.text}</p>
      <dl class="parties">
        <Party part="Would lose" place={write} note={dated(write)} />
        <Party part="Would win" place={other} note={dated(other)} />
      </dl>
    </>
  );
}

function UnansweredItem({ call }: { call: Unanswered }) {
  return (
    <>
      <p class="tools">
        <Badge tone={TONES[call.verdict]}>{words(call.verdict)}</Badge>
        {call.handled_twice && <Badge tone="bad">handled twice</Badge>}
        <code class="key">{call.route ?? `${call.name} ${call.peer}`}</code>
        {call.route && <span class="hint">at {call.peer}</span>}
        <span class="hint push">{moment(call.at_ns)}</span>
      </p>
      <p>{call.text}</p>
      <dl class="parties">
        <Party part="Caller" place={call} note={`waited ${duration(call.waited_ns)}`} />
        {call.handlings.map((handling) => (
          <Party
            key={handling.span_id}
            part={handling.retry ? "Retry" : "Server"}
            place={handling}
            note={handling.failed ? "failed" : undefined}
          />
        ))}
      </dl>
    </>
  );
}

/** New findings come first, and would push away the one that is being read. So they wait. */
function Items<T extends Place>(props: { latest: T[]; children: (item: T) => ComponentChildren }) {
  const id = ({ trace_id, span_id }: Place) => trace_id + span_id;
  const [held, update] = useHeld(props.latest, props.latest.length > 0);
  const now = new Map(props.latest.map((item) => [id(item), item]));
  const waiting = held.map(id).join() !== [...now.keys()].join();
  if (held.length === 0) return null;
  return (
    <>
      <Newer waiting={waiting} onClick={update}>
        Show newer findings
      </Newer>
      <ul class="items">
        {held.map((item) => (
          <li key={id(item)}>{props.children(now.get(id(item)) ?? item)}</li>
        ))}
      </ul>
    </>
  );
}

/** A filter over counted kinds, and how many findings it lets through. */
function filtering(parameter: string, counts: Record<string, number>, pages: string, chosen = "") {
  const all = Object.values(counts).reduce((sum, amount) => sum + amount, 0);
  const options = Object.entries({ "": all, ...counts })
    .filter(([value, amount]) => amount > 0 || value === chosen)
    .map(([value, amount]) => ({
      value,
      label: `${words(value) || "all"} ${amount.toLocaleString("en")}`,
      href: amended({ [parameter]: value, [pages]: null }),
    }));
  return {
    total: chosen ? (counts[chosen] ?? 0) : all,
    choice: (options.length > 2 || chosen) && (
      <Choice label={capital(parameter)} chosen={chosen} options={options} />
    ),
  };
}

interface Props {
  /** The whole counts. Each list is read a page at a time. */
  counts: Findings;
  query: Route["query"];
  live: boolean;
}

function Writes({ counts, query, live }: Props) {
  const page = paging(PAGE, "writes");
  const found = useResource(readFindings, [page.start, PAGE, { kind: query.kind }], live);
  const { total, choice } = filtering("kind", counts.write_counts, "writes", query.kind);
  const undecided = counts.writes_undecided;
  return (
    <Panel
      title="Writes that last-write-wins would drop"
      hint={`${count(counts.writes_examined, "write")} examined${undecided ? `, ${undecided.toLocaleString("en")} of them undecided` : ""}.`}
      tools={choice}
    >
      <Loaded from={found}>
        {({ writes }) => <Items latest={writes}>{(write) => <WriteItem write={write} />}</Items>}
      </Loaded>
      {counts.writes_examined === 0 && (
        <p class="empty">
          Call <code>causaltrace.mark_write(key)</code> where an app writes, and its writes are
          checked here.
        </p>
      )}
      {counts.writes_examined > 0 && total === 0 && <p class="empty">None was found.</p>}
      <Pager of={page} total={total} noun="writes" />
    </Panel>
  );
}

function Calls({ counts, query, live }: Props) {
  const page = paging(PAGE, "calls");
  const found = useResource(readFindings, [page.start, PAGE, { verdict: query.verdict }], live);
  const { total, choice } = filtering("verdict", counts.unanswered_counts, "calls", query.verdict);
  return (
    <Panel
      title="Requests that got no reply"
      hint="What the server did, which the caller could not know. Not seen never means not handled."
      tools={choice}
    >
      <Loaded from={found}>
        {({ unanswered }) => (
          <Items latest={unanswered}>{(call) => <UnansweredItem call={call} />}</Items>
        )}
      </Loaded>
      {total === 0 && <p class="empty">None was found.</p>}
      <Pager of={page} total={total} noun="requests" />
    </Panel>
  );
}

export function FindingsPage(props: Props) {
  const { write_count, unanswered_count, handled_twice_count, findings_since_ns } = props.counts;
  const parts = [
    write_count > 0 && `${count(write_count, "write")} at risk`,
    unanswered_count > 0 && count(unanswered_count, "unanswered request"),
  ].filter(Boolean);
  return (
    <>
      <Heading
        title={parts.join(", ") || "No lost write or unanswered request was found"}
        tone={parts.length ? "bad" : "plain"}
        tools={
          <a class="button" href={href("order")}>
            Order two events
          </a>
        }
      >
        {handled_twice_count > 0 &&
          `${count(handled_twice_count, "request was", "requests were")} handled twice. `}
        {findings_since_ns
          ? `Spans that arrived since ${moment(findings_since_ns)} were examined.`
          : "Every stored span was examined."}
      </Heading>
      <Writes {...props} />
      <Calls {...props} />
    </>
  );
}
