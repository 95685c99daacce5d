import { useEffect, useState } from "preact/hooks";
import { readFacets, readPlot, readSearch } from "../api/client";
import { type Resource, useResource } from "../api/resource";
import type { Plot, Report, TraceRow } from "../api/types";
import { count, duration, list, moment } from "../format";
import { Badge } from "../parts/Badge";
import { Choice } from "../parts/Choice";
import { Field, Form } from "../parts/Form";
import { Heading } from "../parts/Heading";
import { useHeld } from "../parts/held";
import { Loaded } from "../parts/Loaded";
import { shortId } from "../parts/links";
import { Pager, paging } from "../parts/Pager";
import { Panel } from "../parts/Panel";
import { RangeFields, withRange } from "../parts/Range";
import { amended, href, type Route } from "../route";
import { conditionsIn, searchQuery } from "./query";
import { Scatter } from "./Scatter";

const PAGE = 20;
/** The collector pages no further. */
const MOST_LISTED = 100_000;
const SORTS = { time: "Latest", duration: "Slowest", span_duration: "Slowest matching span" };

type Sort = keyof typeof SORTS;
type Query = Route["query"];

function Conditions(props: { query: Query; live: boolean; onRepeat: () => void }) {
  const { query, live, onRepeat } = props;
  const services = new Map(Object.entries(useResource(readFacets, []).data?.services ?? {}));
  const [service, setService] = useState(query.service);
  useEffect(() => setService(query.service), [query.service]);
  const operations = services.get(service ?? "") ?? [...new Set([...services.values()].flat())];
  const field = (name: string, label: string) => ({ name, label, rare: !query[name] });
  return (
    <Form section="search" query={query} submit="Search" onRepeat={onRepeat} folds>
      <Field
        name="service"
        label="Service"
        suggestions={[...services.keys()]}
        onInput={setService}
      />
      <Field {...field("operation", "Operation")} suggestions={operations} />
      <Field {...field("host", "Host")} />
      <Field
        {...field("attributes", "Attributes")}
        placeholder="http.response.status_code>=500 url.path=/api/* event=exception"
        wide
      />
      <span class="break" />
      <RangeFields query={query} live={live} />
      <Field {...field("min", "Lasts at least")} placeholder="20ms" />
      <Field {...field("max", "Lasts at most")} placeholder="1.5s" />
      <span class="break" />
      <Field
        {...field("trace", "Trace id")}
        placeholder="An id, trace/span or a traceparent"
        wide
      />
      {["violations", "error"].map((name) => (
        <label key={name} class={query[name] ? "check" : "check rare"}>
          <input type="checkbox" name={name} value="1" />
          Has {name === "error" ? "errors" : name}
        </label>
      ))}
      <input type="hidden" name="sort" />
    </Form>
  );
}

function Results({ traces, pasted }: { traces: TraceRow[]; pasted?: string }) {
  const longest = Math.max(1, ...traces.map((trace) => trace.duration_ns));
  return (
    <table class="results">
      <thead>
        <tr>
          {["Trace", "Duration", "Spans", "Problems", "Started"].map((name) => (
            <th key={name} scope="col">
              {name}
            </th>
          ))}
        </tr>
      </thead>
      <tbody>
        {traces.map(({ match, ...trace }) => (
          <tr key={trace.trace_id}>
            <th scope="row">
              {/* What was pasted may name a span too. */}
              <a href={href("traces", pasted ?? trace.trace_id, { span: match?.span_id })}>
                {trace.service}: {trace.name}
              </a>
              <small>
                <code>{shortId(trace.trace_id)}</code> ·{" "}
                {match
                  ? `${duration(match.duration_ns)} in ${match.service}: ${match.name}`
                  : list(trace.services, 5)}
              </small>
            </th>
            <td>
              {duration(trace.duration_ns)}
              <div class="meter" style={{ width: `${(100 * trace.duration_ns) / longest}%` }} />
            </td>
            <td>{trace.spans.toLocaleString("en")}</td>
            <td>
              {trace.violations > 0 && (
                <Badge tone="bad">{count(trace.violations, "violation")}</Badge>
              )}{" "}
              {trace.errors > 0 && (
                <Badge tone="unsure" icon="error">
                  {count(trace.errors, "error")}
                </Badge>
              )}
            </td>
            <td class="hint">{moment(BigInt(Math.round(trace.start_ms)) * 1_000_000n)}</td>
          </tr>
        ))}
      </tbody>
    </table>
  );
}

/** Says how the conditions were read, in case that is why. */
function Nothing({ form }: { form: Query }) {
  const conditions = conditionsIn(form.attributes);
  return (
    <div class="panel empty">
      <p>
        No trace has a span that meets all these conditions.{" "}
        {form.last !== "all" && !form.trace && (
          <a href={amended({ last: "all", since: null, until: null })}>Look at any time</a>
        )}
      </p>
      {conditions.length > 1 && (
        <p>
          The attributes were read as {count(conditions.length, "condition")}:{" "}
          <code>{conditions.join(" · ")}</code>. Put a value that has spaces in quotes.
        </p>
      )}
    </div>
  );
}

const search = async (form: Query, sort: Sort, offset: number) =>
  readSearch({ ...searchQuery(form), sort, offset, limit: PAGE });
const plot = async (form: Query) => readPlot(searchQuery(form));

function title({ data }: Resource<Plot>): string {
  return data ? `${data.more ? "More than " : ""}${count(data.traces, "trace")}` : "Traces";
}

export function SearchPage({ query, report }: { query: Query; report: Report }) {
  // The default range goes by the size of the store, and must not change under the reader.
  const [known] = useHeld(report, null);
  const { page: _, sort: asked, ...form } = withRange(query, known);
  const sort: Sort = asked && Object.hasOwn(SORTS, asked) ? (asked as Sort) : "time";
  const page = paging(PAGE, "page", MOST_LISTED);
  const found = useResource(search, [form, sort, page.start]);
  // After the first list, which leaves it less to do.
  const [started, setStarted] = useState("");
  const conditions = JSON.stringify(form);
  useEffect(() => {
    if (found.data) setStarted(conditions);
  }, [found.data, conditions]);
  const plotted = useResource(started === conditions ? plot : null, [form]);
  function again() {
    found.retry?.();
    plotted.retry?.();
  }
  const narrowed = form.service || form.operation || form.host || form.attributes || form.error;
  const sorts = Object.entries(SORTS)
    .filter(([value]) => value !== "span_duration" || narrowed || value === sort)
    .map(([value, label]) => ({ value, label, href: amended({ sort: value, page: null }) }));
  const none = found.data?.traces.length === 0 && (page.start === 0 || plotted.data?.traces === 0);
  return (
    <>
      <Heading title="Search traces" />
      <Conditions
        query={{ ...form, sort: asked }}
        live={report.files.length === 0}
        onRepeat={again}
      />
      {none ? (
        <Nothing form={form} />
      ) : started !== conditions && !found.data ? (
        <Loaded from={found}>{() => null}</Loaded>
      ) : (
        <Panel
          title={title(plotted)}
          hint={`The plot shows ${plotted.data?.more ? "the slowest" : "all"} of them: duration against recorded start, in UTC.`}
          tools={<Choice label="Order" chosen={sort} options={sorts} />}
        >
          <div class="scatter">
            <Loaded from={plotted}>
              {({ dots }) => <Scatter dots={dots} listed={found.data?.traces ?? []} />}
            </Loaded>
          </div>
          <Loaded from={found}>
            {({ traces, more }) => {
              const seen = traces.length ? page.start + traces.length : 0;
              const total = more || !seen ? Math.max(seen, plotted.data?.traces ?? 0) : seen;
              return (
                <>
                  {traces.length > 0 && <Results traces={traces} pasted={form.trace} />}
                  <Pager of={page} total={total} more={more && total === seen} noun="traces" />
                </>
              );
            }}
          </Loaded>
        </Panel>
      )}
    </>
  );
}
