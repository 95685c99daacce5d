/** Every service, or one, or one of its operations. */
import { useRef } from "preact/hooks";
import { readCalls, readServices } from "../api/client";
import { useResource } from "../api/resource";
import type { Report, Services } from "../api/types";
import { moment, round } from "../format";
import { Callout } from "../parts/Callout";
import { Field, Form } from "../parts/Form";
import { Heading } from "../parts/Heading";
import { useHeld } from "../parts/held";
import { Loaded } from "../parts/Loaded";
import { RangeFields, rangeOf, rangeQuery, withRange } from "../parts/Range";
import { amended, href, type Route } from "../route";
import { conditionsIn } from "../search/query";
import { CallsPanel } from "./CallsPanel";
import { Charts } from "./Charts";
import { SeriesTable } from "./SeriesTable";

type Query = Route["query"];

const SPLITS = [
  ...["service.version", "host.name", "k8s.pod.name", "deployment.environment.name"],
  ...["http.response.status_code", "http.route"],
];
const ORDER = "Those that got slower come first, then those that took the most time in all.";

const figures = async ({ service, operation, split, attributes, ...range }: Query) =>
  readServices({
    ...rangeQuery(range),
    service,
    operation,
    split,
    attribute: conditionsIn(attributes),
  });
const calls = async (range: Query) => readCalls(rangeQuery(range));

function Found({ found, query }: { found: Services; query: Query }) {
  const { service, operation, split } = query;
  if (found.services.length === 0) {
    return (
      <p class="panel empty">
        No span meets these conditions.{" "}
        {query.last !== "all" && (
          <a href={amended({ last: "all", since: null, until: null })}>Look at any time</a>
        )}
      </p>
    );
  }
  const table = { found, query, hint: query.order ? "The highest come first." : ORDER };
  return (
    <>
      {found.more && (
        <Callout tone="unsure">
          Only the 100 that took the most time are listed. Narrow the view to see the others.
        </Callout>
      )}
      {service ? (
        <Charts found={found} series={found.services} query={query} />
      ) : (
        <SeriesTable {...table} title="Services" noun="services" series={found.services} />
      )}
      <SeriesTable
        {...table}
        title={operation ? (split ? `By ${split}` : "In all") : "Operations"}
        noun="operations"
        series={found.operations}
      />
    </>
  );
}

export function ServicesPage({ query: address, report }: { query: Query; report: Report }) {
  const query = withRange(address, useHeld(report, null)[0]);
  const { service, operation, split, attributes, last, since, until } = query;
  const range = { last, since, until };
  const found = useResource(figures, [{ ...range, service, operation, split, attributes }]);
  // At first only after the figures, which so come sooner. Every service then shares one answer.
  const begun = useRef(false);
  begun.current ||= Boolean(found.data) && !operation;
  const between = useResource(begun.current ? calls : null, [range]);
  function again() {
    found.retry?.();
    between.retry?.();
  }
  const up = (service?: string) => href("services", "", { service, split, ...rangeOf(query) });
  const slowest = { service, operation, attributes, ...rangeOf(query) };
  const { since_ns, until_ns, step_ns = 0 } = found.data ?? {};
  return (
    <>
      <Heading
        title={[service, operation].filter(Boolean).join(": ") || "Services"}
        tools={
          <a
            class="button"
            href={href("search", "", { ...slowest, sort: service ? "span_duration" : "duration" })}
          >
            Slowest traces
          </a>
        }
      >
        {service && <a href={up()}>All services</a>}
        {service && " · "}
        {operation && <a href={up(service)}>All of {service}</a>}
        {operation && " · "}
        {since_ns && until_ns
          ? `${moment(since_ns).slice(0, -4)} to ${moment(until_ns)}, in steps of ${round(step_ns)}.`
          : "Rate, errors and latency."}
      </Heading>
      <Form section="services" query={query} submit="Show" onRepeat={again} folds>
        <RangeFields query={query} live={report.files.length === 0} />
        <Field name="split" label="Split by" placeholder="An attribute" suggestions={SPLITS} />
        <Field name="attributes" label="Attributes" placeholder="key=value" rare={!attributes} />
        <input type="hidden" name="service" />
        <input type="hidden" name="operation" />
      </Form>
      <Loaded from={found}>{(data) => <Found found={data} query={query} />}</Loaded>
      {found.data && !operation && (
        <Loaded from={between}>{(data) => <CallsPanel found={data} query={query} />}</Loaded>
      )}
    </>
  );
}
