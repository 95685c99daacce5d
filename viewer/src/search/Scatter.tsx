import { scaleLog, scaleUtc } from "d3-scale";
import { useState } from "preact/hooks";
import type { Dot, TraceRow } from "../api/types";
import { clockTick, count, duration, round } from "../format";
import { shortId } from "../parts/links";
import { Paths } from "../parts/Paths";
import { Batches, circle, nearest, square, triangle } from "../parts/shapes";
import { useSize } from "../parts/size";
import { Tip } from "../parts/Tip";
import { href, visit } from "../route";

const [HEIGHT, LEFT, BOTTOM] = [190, 64, 26];

const LOOKS = {
  "listed, with violations": { look: "point violation", shape: triangle },
  "with errors": { look: "point error", shape: square },
  others: { look: "point", shape: circle },
};

interface Props {
  dots: Dot[];
  /** Only of the traces in the list is it known whether they have violations. */
  listed: TraceRow[];
}

function Plot({ dots, listed, width }: Props & { width: number }) {
  const violated = new Set(listed.filter((row) => row.violations).map((row) => row.trace_id));
  // A trace with no usable time has no place on the axis.
  const traces = dots.filter(({ start_ms }) => start_ms > 0 && start_ms < 2 ** 62 / 1e6 - 1);
  const [hovered, setHovered] = useState(-1);
  const starts = traces.map((trace) => trace.start_ms);
  const lengths = traces.map((trace) => Math.max(1e3, trace.duration_ns));
  const [first, last] = [Math.min(...starts), Math.max(...starts)];
  const pad = Math.max(50, (last - first) * 0.02);
  const x = scaleUtc([first - pad, last + pad], [LEFT, width - 16]);
  const y = scaleLog(
    [Math.min(...lengths) / 1.6, Math.max(...lengths) * 1.6],
    [HEIGHT - BOTTOM, 8],
  );
  const labelled = y.tickFormat(5, "d");
  const points = traces.map((_, index) => ({ x: x(starts[index]), y: y(lengths[index]) }));
  const marks = new Batches();
  traces.forEach((trace, index) => {
    const { look, shape } = violated.has(trace.trace_id)
      ? LOOKS["listed, with violations"]
      : LOOKS[trace.error ? "with errors" : "others"];
    const radius = (traces.length > 100 ? 2.2 : 4) + Math.min(2, Math.log10(trace.traces));
    marks.add(look, shape(points[index], Math.round(radius * 2) / 2));
  });
  const tip = traces[hovered];
  if (traces.length === 0) return null;
  return (
    <>
      {/* biome-ignore lint/a11y/useKeyWithClickEvents: the list below reaches every trace */}
      <svg
        class={tip && "pointing"}
        width={width}
        height={HEIGHT}
        role="img"
        aria-label={`Duration against time, up to ${duration(Math.max(...lengths))}`}
        onMouseMove={(event) => setHovered(nearest(points, event))}
        onMouseLeave={() => setHovered(-1)}
        onClick={(event) => {
          const trace = traces[nearest(points, event)];
          if (trace) visit(href("traces", trace.trace_id));
        }}
      >
        {y
          .ticks(5)
          .filter(labelled)
          .map((ns) => (
            <g key={ns}>
              <path class="gridline" d={`M${LEFT} ${Math.round(y(ns)) + 0.5}H${width - 16}`} />
              <text class="tick end" x={LEFT - 8} y={y(ns) + 4}>
                {round(ns)}
              </text>
            </g>
          ))}
        {x
          .ticks(Math.max(2.6, width / 170))
          .filter((date) => x(date) < width - 28)
          .map((date) => (
            <text key={+date} class="tick middle" x={x(date)} y={HEIGHT - 8}>
              {clockTick(date, last - first)}
            </text>
          ))}
        <Paths of={marks} />
        {tip && <circle class="ring" cx={points[hovered].x} cy={points[hovered].y} r={8} />}
      </svg>
      {tip && (
        <Tip at={points[hovered]} width={width}>
          <b>{duration(tip.duration_ns)}</b> <code>{shortId(tip.trace_id)}</code>
          {tip.traces > 1 && `, the slowest of ${count(tip.traces, "trace")}`}
        </Tip>
      )}
    </>
  );
}

export function Scatter(props: Props) {
  const { ref, width } = useSize();
  return (
    <>
      <div class="chart" ref={ref} style={{ height: HEIGHT }}>
        {width > 0 && <Plot {...props} width={width} />}
      </div>
      <ul class="legend" aria-label="Legend">
        {Object.entries(LOOKS).map(([name, { look, shape }]) => (
          <li key={name}>
            <svg width={14} height={14} aria-hidden="true">
              <path class={look} d={shape({ x: 7, y: 7 }, 4)} />
            </svg>
            {name}
          </li>
        ))}
      </ul>
    </>
  );
}
