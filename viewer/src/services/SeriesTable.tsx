import type { Series, Services } from "../api/types";
import { count } from "../format";
import { Badge } from "../parts/Badge";
import { Pager, pageOf, paging } from "../parts/Pager";
import { Panel } from "../parts/Panel";
import { amended, type Route } from "../route";
import { Lines } from "./Lines";
import { MEASURES, slowing, splitName, tracesOf } from "./series";

interface Props {
  title: string;
  hint: string;
  /** The parameter that holds this table's page, and what its rows are. */
  noun: "services" | "operations";
  series: Series[];
  found: Services;
  query: Route["query"];
}

function Name({ series, query }: { series: Series; query: Route["query"] }) {
  const { service, operation } = series;
  const split = splitName(series, query.split);
  const within = query.operation
    ? tracesOf(series, query)
    : amended({ service, operation, services: null, operations: null });
  const slower = slowing(series);
  const notes = [
    operation !== null && !query.service && service,
    !query.operation && split,
    count(series.count, series.served ? "request" : "span"),
  ];
  return (
    <th scope="row">
      <a href={within}>{(query.operation && split) || (operation ?? service) || "(no name)"}</a>{" "}
      {slower && (
        <Badge tone="unsure" icon="warning">
          {slower.toFixed(1)}× slower
        </Badge>
      )}
      <small>{notes.filter(Boolean).join(" · ")}</small>
    </th>
  );
}

export function SeriesTable({ title, hint, noun, series, found, query }: Props) {
  const order = Object.entries(MEASURES).find(([name]) => name === query.order)?.[1];
  // Otherwise they come with the most time in all first.
  const key = order?.of ?? ((one: Series) => slowing(one) ?? 0);
  const page = paging(10, noun);
  const rows = pageOf(
    series.toSorted((a, b) => key(b) - key(a)),
    page,
  );
  return (
    <Panel title={title} hint={hint}>
      <table class="figures">
        <thead>
          <tr>
            <th scope="col">{noun === "services" ? "Service" : "Operation"}</th>
            {Object.entries(MEASURES).map(([name, measure]) => (
              <th key={name} scope="col" aria-sort={measure === order ? "descending" : undefined}>
                <a href={amended({ order: measure === order ? null : name, [noun]: null })}>
                  {measure.name}
                </a>
              </th>
            ))}
            <th scope="col">p95 over time</th>
          </tr>
        </thead>
        <tbody>
          {rows.map((one) => (
            <tr key={JSON.stringify([one.service, one.operation, one.split])}>
              <Name series={one} query={query} />
              {Object.entries(MEASURES).map(([name, { of, write }]) => (
                <td key={name}>
                  {name === "errors" && one.errors > 0 ? (
                    <a class="failing" href={tracesOf(one, query, undefined, { error: 1 })}>
                      {write(of(one))}
                    </a>
                  ) : (
                    write(of(one))
                  )}
                </td>
              ))}
              <td>
                <Lines
                  label="p95 over time"
                  over={found}
                  height={34}
                  lines={[
                    {
                      name: "p95",
                      tint: 0,
                      measure: MEASURES.p95,
                      points: one.points,
                      traces: (point) => tracesOf(one, query, point),
                    },
                  ]}
                />
              </td>
            </tr>
          ))}
        </tbody>
      </table>
      <Pager of={page} total={series.length} noun={noun} />
    </Panel>
  );
}
