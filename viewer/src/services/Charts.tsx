/** Latency, rate and errors over time, of one service or operation. */
import type { Series, Services } from "../api/types";
import { round } from "../format";
import { Choice } from "../parts/Choice";
import { Panel } from "../parts/Panel";
import { amended, type Parameters, type Route } from "../route";
import { type Line, Lines } from "./Lines";
import { MEASURES, type Measure, PERCENTILES, splitName, tracesOf } from "./series";

const MOST_LINES = 8;

interface Props {
  found: Services;
  /** One for each value of the attribute that is split by. */
  series: Series[];
  query: Route["query"];
}

export function Charts({ found, series, query }: Props) {
  const drawn = series
    .slice(0, MOST_LINES)
    .sort((a, b) => (a.split ?? "").localeCompare(b.split ?? "", "en", { numeric: true }));
  const linesOf = (measure: Measure, more?: Parameters): Line[] =>
    drawn.map((one, tint) => ({
      name: splitName(one, query.split) ?? measure.name,
      tint,
      measure,
      points: one.points,
      traces: (point) => tracesOf(one, query, point, point.errors ? more : {}),
    }));
  const chosen = PERCENTILES.find((name) => name === query.percentile) ?? "p95";
  const latency = query.split
    ? linesOf(MEASURES[chosen])
    : PERCENTILES.map((name, tint) => ({ ...linesOf(MEASURES[name])[0], tint }));
  const options = PERCENTILES.map((value) => ({
    value,
    label: value,
    href: amended({ percentile: value }),
  }));
  const chart = { over: found, height: 150 };
  return (
    <>
      <Panel
        title="Latency"
        hint="Select a point for its traces, the slowest first. Times are UTC, as recorded."
        tools={query.split && <Choice label="Percentile" chosen={chosen} options={options} />}
      >
        <Lines {...chart} label="Latency over time" lines={latency} tick={round} height={210} />
        <ul class="legend" aria-label="Legend">
          {latency.map(({ name, tint }) => (
            <li key={tint} class={`tint-${tint}`}>
              <span class="sample series" /> {name}
            </li>
          ))}
          {series.length > MOST_LINES && <li>Only these, which took the most time, are drawn.</li>}
        </ul>
      </Panel>
      <div class="pair">
        <Panel title="Rate">
          <Lines
            {...chart}
            label="Rate over time"
            lines={linesOf(MEASURES.rate, { sort: "time" })}
            tick={MEASURES.rate.write}
          />
        </Panel>
        <Panel title="Errors">
          <Lines
            {...chart}
            label="Errors over time"
            lines={linesOf(MEASURES.errors, { error: 1 })}
            tick={(share) => `${Number((100 * share).toFixed(2))}%`}
          />
        </Panel>
      </div>
    </>
  );
}
