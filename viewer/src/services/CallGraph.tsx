/** Which service calls which, with each call's rate, errors and latency. */
import type { RefObject } from "preact";
import { useMemo } from "preact/hooks";
import type { Call } from "../api/types";
import { duration, percent } from "../format";
import { abbreviator } from "../parts/names";
import { NODE, place, smooth } from "../parts/placement";
import { arrow } from "../parts/shapes";
import { amended } from "../route";
import { rate } from "./series";

export const MOST_DRAWN = 40;
const LABEL = { width: 112, height: 34 };

const nodeId = (name: string, traced = true) => `${traced ? "service" : "address"} ${name}`;

export function calleeName({ callee, traced }: Call): string {
  return callee === "?" && !traced ? "no address" : callee;
}

interface Props {
  calls: Call[];
  chosen: string | undefined;
  figure: RefObject<HTMLDivElement>;
}

export function CallGraph({ calls, chosen, figure }: Props) {
  const { drawn, nodes, placement } = useMemo(() => {
    const drawn = calls.slice(0, MOST_DRAWN);
    const ends = drawn.flatMap((call) => [
      { id: nodeId(call.caller), name: call.caller, traced: true },
      { id: nodeId(call.callee, call.traced), name: calleeName(call), traced: call.traced },
    ]);
    const nodes = [...new Map(ends.map((end) => [end.id, end])).values()];
    const lines = drawn.map((call) => ({
      from: nodeId(call.caller),
      to: nodeId(call.callee, call.traced),
      label: LABEL,
    }));
    return { drawn, nodes, placement: place({ nodes, lines }, Math.min(1400, innerWidth * 1.2)) };
  }, [calls]);
  const { width, height, centres, routes } = placement;
  const short = abbreviator(
    nodes.map(({ name }) => name),
    17,
  );
  return (
    <div class="map" ref={figure}>
      <svg
        class="picture"
        width={width}
        height={height}
        viewBox={`0 0 ${width} ${height}`}
        style={{ minWidth: width * 0.7 }}
        aria-label="Graph of services"
      >
        {routes.map(({ points }, index) => (
          <g key={index}>
            <path class="hop shaft" d={smooth(points) ?? ""} />
            <path
              class="hop head"
              d={arrow(points[points.length - 2], points[points.length - 1], 0, 9).head}
            />
          </g>
        ))}
        {drawn.map((call, index) => {
          const { x, y } = routes[index].label;
          return (
            <g key={index} class="call" transform={`translate(${x} ${y})`}>
              <title>{`${call.caller} calls ${calleeName(call)}`}</title>
              <rect x={-LABEL.width / 2} y={-LABEL.height / 2} {...LABEL} rx={6} />
              <text class="tick middle" y={-3}>
                {rate(call.rate_per_s)}
                {call.errors > 0 && (
                  <tspan class="early-label"> {percent(call.errors, call.count)} fail</tspan>
                )}
              </text>
              <text class="tick strong middle" y={11}>
                p95 {duration(call.p95_ns)}
              </text>
            </g>
          );
        })}
        {nodes.map(({ id, name, traced }, index) => {
          const { x, y } = centres[index];
          const box = (
            <g transform={`translate(${x - NODE.width / 2} ${y - NODE.height / 2})`}>
              <title>{name}</title>
              <rect {...NODE} rx={8} />
              <text class="lane-name middle" x={NODE.width / 2} y={27}>
                {short(name)}
              </text>
            </g>
          );
          return traced ? (
            <a
              key={id}
              class={name === chosen ? "node current" : "node"}
              href={amended({ service: name, operation: null, operations: null, calls: null })}
              aria-label={name}
            >
              {box}
            </a>
          ) : (
            <g key={id} class="node untraced">
              {box}
            </g>
          );
        })}
      </svg>
    </div>
  );
}
