/** Lays out boxes and the arrows between them. */
import dagre from "@dagrejs/dagre";
import { curveBasis, line } from "d3-shape";
import type { Point } from "./shapes";

interface Size {
  width: number;
  height: number;
}

export const NODE: Size = { width: 156, height: 46 };

export interface Diagram {
  nodes: { id: string }[];
  /** `label` is the room that an arrow's label needs, if it has one. */
  lines: { from: string; to: string; label?: Size }[];
}

export interface Placement extends Size {
  /** In the order of the diagram's nodes and lines. */
  centres: Point[];
  routes: { points: Point[]; label: Point }[];
}

export const smooth = line<Point>(
  ({ x }) => x,
  ({ y }) => y,
).curve(curveBasis);

/** From left to right, unless that is wider than `room` and downwards is narrower. */
export function place(diagram: Diagram, room = 1400): Placement {
  const across = placed(diagram, "LR");
  if (across.width <= room) return across;
  const down = placed(diagram, "TB");
  return down.width < across.width ? down : across;
}

function placed({ nodes, lines }: Diagram, rankdir: "LR" | "TB"): Placement {
  const graph = new dagre.graphlib.Graph();
  graph.setGraph({
    rankdir,
    nodesep: 18,
    ranksep: rankdir === "LR" ? 64 : 40,
    edgesep: 10,
    marginx: 16,
    marginy: 16,
  });
  const names = new Map(nodes.map(({ id }, index) => [id, `n${index}`]));
  const ends = ({ from, to }: Diagram["lines"][number]) => ({
    v: names.get(from) ?? "",
    w: names.get(to) ?? "",
  });
  for (const name of names.values()) graph.setNode(name, { ...NODE });
  for (const line of lines) {
    const label = line.label ?? { width: rankdir === "LR" ? 44 : 4, height: 8 };
    graph.setEdge(ends(line), { ...label, labelpos: "c" });
  }
  dagre.layout(graph);
  const { width = 0, height = 0 } = graph.graph();
  return {
    width,
    height,
    centres: [...names.values()].map((name) => graph.node(name)),
    routes: lines.map((line) => {
      const { points, x, y } = graph.edge(ends(line));
      return { points, label: { x, y } };
    }),
  };
}
