/** Figures over time. Every point leads to its traces. */
import { scaleLinear, scaleUtc } from "d3-scale";
import { useState } from "preact/hooks";
import type { SeriesPoint, Services } from "../api/types";
import { clockTick, count, milliseconds, moment } from "../format";
import { circle, nearest } from "../parts/shapes";
import { useSize } from "../parts/size";
import { Tip } from "../parts/Tip";
import { visit } from "../route";
import type { Measure } from "./series";

export interface Line {
  name: string;
  tint: number;
  measure: Measure;
  points: SeriesPoint[];
  traces: (point: SeriesPoint) => string;
}

interface Props {
  label: string;
  lines: Line[];
  over: Services;
  /** Writes the labels of the vertical axis. A sparkline has no axes. */
  tick?: (value: number) => string;
  height: number;
}

const middle = ({ since_ns, until_ns }: SeriesPoint) =>
  (milliseconds(since_ns) + milliseconds(until_ns)) / 2;

function Picture({ label, lines, over, tick, height, width }: Props & { width: number }) {
  const [pointed, setPointed] = useState(-1);
  const [left, right, top, bottom] = tick
    ? [62, width - 14, 10, height - 24]
    : [4, width - 4, 4, height - 4];
  const [first, last] = [over.since_ns, over.until_ns].map((at) => milliseconds(at ?? "0"));
  const x = scaleUtc([first, last], [left, right]);
  const values = lines.flatMap(({ points, measure }) => points.map(measure.of));
  const y = scaleLinear([0, Math.max(...values) || 0.01], [bottom, top]);
  if (tick) y.nice(4);
  const marks = lines.flatMap((line) =>
    line.points.map((point) => ({
      line,
      point,
      x: x(middle(point)),
      y: y(line.measure.of(point)),
    })),
  );
  const mark = marks[pointed];
  const told =
    mark &&
    `${mark.line.name} ${mark.line.measure.write(mark.line.measure.of(mark.point))}, of ` +
      `${count(mark.point.count, "span")} from ${moment(mark.point.since_ns).slice(11)}`;
  const open = (chosen?: typeof mark) => chosen && visit(chosen.line.traces(chosen.point));

  function press(event: KeyboardEvent) {
    const by = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (by)
      setPointed(((by < 0 ? Math.max(pointed, 0) : pointed) + by + marks.length) % marks.length);
    if (event.key === "Enter") open(mark);
  }
  return (
    <>
      <svg
        class={mark && "pointing"}
        width={width}
        height={height}
        role={tick ? "application" : "img"}
        tabindex={tick && 0}
        aria-label={tick ? `${label}. The arrow keys choose a point, and Enter opens it.` : label}
        onMouseMove={(event) => setPointed(nearest(marks, event, 40))}
        onMouseLeave={() => setPointed(-1)}
        onClick={(event) => open(marks[nearest(marks, event, 40)])}
        onKeyDown={press}
      >
        {!tick && <title>{told}</title>}
        {tick &&
          y.ticks(4).map((value) => (
            <g key={value}>
              <path class="gridline" d={`M${left} ${Math.round(y(value)) + 0.5}H${right}`} />
              <text class="tick end" x={left - 8} y={y(value) + 4}>
                {tick(value)}
              </text>
            </g>
          ))}
        {tick &&
          x
            .ticks(Math.max(2.6, (right - left) / 130))
            .filter((date) => x(date) < width - 28)
            .map((date) => (
              <text key={+date} class="tick middle" x={x(date)} y={height - 7}>
                {clockTick(date, last - first)}
              </text>
            ))}
        {lines.map((line, index) => {
          const own = marks.filter((other) => other.line === line);
          // A step with no span breaks the line.
          const joined = (at: number) =>
            at > 0 &&
            at < own.length &&
            BigInt(own[at].point.since_ns) - BigInt(own[at - 1].point.until_ns) === 1n;
          const dotted = own.filter((_, at) => tick || !(joined(at) || joined(at + 1)));
          return (
            <g key={index} class={`tint-${line.tint % 8}`}>
              <path
                class="curve"
                d={own.map((at, place) => `${joined(place) ? "L" : "M"}${at.x} ${at.y}`).join("")}
              />
              <path class="chip" d={dotted.map((at) => circle(at, tick ? 2 : 1.3)).join("")} />
            </g>
          );
        })}
        {mark && <circle class="ring" cx={mark.x} cy={mark.y} r={tick ? 6 : 3} />}
      </svg>
      {tick && (
        <div aria-live="polite">
          {mark && (
            <Tip at={mark} width={width}>
              {told}
            </Tip>
          )}
        </div>
      )}
    </>
  );
}

export function Lines(props: Props) {
  const { ref, width } = useSize();
  return (
    <div class="chart" ref={ref} style={{ height: props.height }}>
      {width > 0 && <Picture {...props} width={width} />}
    </div>
  );
}
