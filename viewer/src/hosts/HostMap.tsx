import { useMemo, useRef } from "preact/hooks";
import type { Host, Link } from "../api/types";
import { count, list, percent } from "../format";
import { STATUS_TONES } from "../parts/Badge";
import { abbreviator } from "../parts/names";
import { Panel } from "../parts/Panel";
import { NODE, type Placement, place, smooth } from "../parts/placement";
import { SvgDownload } from "../parts/SvgDownload";
import { arrow, type Point } from "../parts/shapes";
import { href } from "../route";
import { graphOf, type MapLine, type MapNode } from "./graph";
import { offsetInWords } from "./HostTable";

const PILL = { width: 44, height: 8 };

const nameOf = ({ hosts: [first], grouped }: MapNode) =>
  grouped ? list(first.services) : first.host;

function Node({ node, at, label }: { node: MapNode; at: Point; label: string }) {
  const { hosts, grouped } = node;
  const [first] = hosts;
  const single = !grouped;
  const name = nameOf(node);
  const status = hosts.every((host) => host.status === first.status) ? first.status : "unknown";
  const note = single
    ? `${status === "skewed" ? "⚠\ufe0e " : ""}${offsetInWords(first)}`
    : count(hosts.length, "host");
  return (
    <a
      class={`node ${STATUS_TONES[status]}`}
      href={single ? href("hosts", first.host) : href("hosts", "", { find: first.services[0] })}
      aria-label={`${name}: ${note}`}
    >
      <g transform={`translate(${at.x - NODE.width / 2} ${at.y - NODE.height / 2})`}>
        <title>{`${name} (${list(first.services)})`}</title>
        <rect {...NODE} rx={8} />
        <text class="lane-name" x={11} y={19}>
          {label}
        </text>
        <text class="tick" x={11} y={35}>
          {note}
        </text>
      </g>
    </a>
  );
}

function Line({ line, route }: { line: MapLine; route: Placement["routes"][number] }) {
  const { points, label } = route;
  const look = line.violations ? "violated" : "hop";
  const [before, last] = points.slice(-2);
  return (
    <g>
      <title>{`${count(line.violations, "violation")} in ${count(line.edges, "message")}`}</title>
      <path class={`${look} shaft`} d={smooth(points) ?? ""} />
      <path class={`${look} head`} d={arrow(before, last, 0, 9).head} />
      {line.violations > 0 && (
        <g class="pill" transform={`translate(${label.x} ${label.y})`}>
          <rect x={-22} y={-9} width={44} height={18} rx={9} />
          <text class="early-label middle" y={4}>
            {percent(line.violations, line.edges)}
          </text>
        </g>
      )}
    </g>
  );
}

export function HostMap({ hosts, links }: { hosts: Host[]; links: Link[] }) {
  const figure = useRef<HTMLDivElement>(null);
  const graph = useMemo(() => graphOf(hosts, links), [hosts, links]);
  const shape = JSON.stringify(graph.lines.map(({ from, to }) => [from, to]));
  const placement = useMemo(() => {
    const lines = graph.lines.map((line) => ({
      ...line,
      label: line.violations ? PILL : undefined,
    }));
    return place({ ...graph, lines }, Math.min(1400, innerWidth * 1.2));
  }, [shape]);
  const short = abbreviator(graph.nodes.map(nameOf), 17);
  if (graph.lines.length === 0) return null;
  const { width, height, centres, routes } = placement;
  return (
    <Panel
      title="Who talks to whom"
      hint={[
        "A dashed link is contradicted: that share of its messages arrived before they were sent.",
        graph.nodes.some((node) => node.grouped) && " Hosts are grouped by service, unless skewed.",
        graph.partial && " Only the most contradicted and the busiest links are drawn.",
      ]}
      tools={
        <SvgDownload
          figure={figure}
          name="hosts"
          title="Who talks to whom"
          legend={{
            ".hop.shaft": "calls",
            ".violated.shaft": "calls of which that share arrived before they were sent",
            ".node.bad rect": "a host whose clock is wrong",
          }}
        />
      }
    >
      <div class="map" ref={figure}>
        <svg
          class="picture"
          width={width}
          height={height}
          viewBox={`0 0 ${width} ${height}`}
          style={{ minWidth: width * 0.7 }}
          aria-label="Map of hosts"
        >
          {graph.lines
            .map((line, index) => ({ line, route: routes[index] }))
            .sort((a, b) => a.line.violations - b.line.violations)
            .map((drawn, index) => (
              <Line key={index} {...drawn} />
            ))}
          {graph.nodes.map((node, index) => (
            <Node key={node.id} node={node} at={centres[index]} label={short(nameOf(node))} />
          ))}
        </svg>
      </div>
    </Panel>
  );
}
