/** The path data of a space-time diagram. */
import type { Relation, Trace, TraceEdge } from "../api/types";
import {
  arrow,
  Batches,
  box,
  circle,
  diamond,
  type Point,
  square,
  triangle,
} from "../parts/shapes";
import type { Lane } from "./lanes";
import { contradicted, type Layout } from "./layout";
import type { Frame } from "./zoom";

export interface Scene {
  trace: Trace;
  layout: Layout;
  frame: Frame;
  laneHeight: number;
  /** Where each event is, and each lane's events from left to right. */
  points: Point[];
  lanes: number[][];
  radius: number;
}

/** Each relation has its own shape as well as its own colour. */
export const RELATION_SHAPES: Record<Relation, typeof circle> = {
  before: circle,
  equal: circle,
  after: diamond,
  concurrent: square,
  unknown: triangle,
};

export function sceneOf(
  trace: Trace,
  layout: Layout,
  frame: Frame,
  rows: Lane[],
  laneHeight: number,
): Scene {
  const points: Point[] = new Array(trace.events.length);
  const lanes = rows.map(({ events }, lane) => {
    for (const event of events) {
      points[event] = {
        x: Math.round(frame.x(layout.events[event])),
        y: (lane + 0.5) * laneHeight,
      };
    }
    return events.toSorted((a, b) => layout.events[a] - layout.events[b] || a - b);
  });
  const inView = points.filter(({ x }) => x >= 0 && x <= frame.width).length;
  const radius = inView > 600 ? 2.5 : inView > 120 ? 3.5 : 4.5;
  return { trace, layout, frame, laneHeight, points, lanes, radius };
}

function outside({ frame }: Scene, a: Point, b: Point = a): boolean {
  return Math.max(a.x, b.x) < -8 || Math.min(a.x, b.x) > frame.width + 8;
}

function addArrow(marks: Batches, scene: Scene, look: string, cause: number, effect: number) {
  const [from, to] = [scene.points[cause], scene.points[effect]];
  if (outside(scene, from, to)) return;
  const cramped = Math.hypot(to.x - from.x, to.y - from.y) < 16;
  const { line, head } = arrow(from, to, scene.radius + 1, look === "hop" ? scene.radius + 3 : 10);
  marks.add(`${look} shaft`, line);
  if (!cramped || look === "violated") marks.add(`${look} head`, head);
}

/** Order within a lane is told by the lane itself, unless the clock contradicts it. */
function isMessage({ trace, layout }: Scene, edge: TraceEdge): boolean {
  const { events } = trace;
  return contradicted(edge, layout.axis) || events[edge.cause].lane !== events[edge.effect].lane;
}

export function arrows(scene: Scene): Batches {
  const marks = new Batches();
  for (const edge of scene.trace.edges) {
    if (!isMessage(scene, edge)) continue;
    const look = contradicted(edge, scene.layout.axis) ? "violated" : "hop";
    addArrow(marks, scene, look, edge.cause, edge.effect);
  }
  return marks;
}

export function proofPath(scene: Scene, path: number[]): Batches {
  const marks = new Batches();
  for (let step = 1; step < path.length; step++) {
    addArrow(marks, scene, "proof", path[step - 1], path[step]);
  }
  return marks;
}

export function dots(scene: Scene, tints: string[], relations?: Relation[]): Batches {
  const marks = new Batches();
  scene.points.forEach((point, index) => {
    if (outside(scene, point)) return;
    const relation = relations?.[index];
    const look = relation ?? tints[scene.trace.events[index].span];
    marks.add(`dot ${look}`, RELATION_SHAPES[relation ?? "equal"](point, scene.radius));
  });
  return marks;
}

/** A ring around each event of the spans that were found. */
export function rings(scene: Scene, spans: Set<number>): Batches {
  const marks = new Batches();
  scene.points.forEach((point, index) => {
    if (spans.has(scene.trace.events[index].span) && !outside(scene, point)) {
      marks.add("found", circle(point, scene.radius + 4));
    }
  });
  return marks;
}

/** When each process was inside one of the trace's spans. */
export function activity(scene: Scene, tints: string[]): Batches {
  const marks = new Batches();
  scene.trace.events.forEach(({ span }, index) => {
    const [left, right] = scene.layout.spans[span].map(scene.frame.clamped).map(Math.round);
    if (right > left) {
      marks.add(`activity ${tints[span]}`, box(left, right, scene.points[index].y - 4, 8));
    }
  });
  return marks;
}

/**
 * A band behind each run of events that stand in one relation to the selected event. The past
 * reaches back from its last event and the future on from its first, so together they form a cone.
 */
export function shading(scene: Scene, relations: Relation[]): Batches {
  const marks = new Batches();
  const { points, frame, laneHeight } = scene;
  const inFrame = (x: number) => Math.min(frame.width, Math.max(0, x));
  scene.lanes.forEach((events, lane) => {
    let first = 0;
    events.forEach((event, at) => {
      const relation = relations[event];
      if (relation === relations[events[at + 1]]) return;
      const [before, after] = [events[first - 1], events[at + 1]];
      const edge = (own: number, neighbour: number | undefined, side: 1 | -1) => {
        if (neighbour === undefined) {
          return (
            points[own].x + side * (relation === (side > 0 ? "after" : "before") ? Infinity : 10)
          );
        }
        const apart = Math.abs(points[neighbour].x - points[own].x);
        return (
          points[own].x +
          side * (relations[neighbour] === "equal" ? apart : Math.min(10, apart / 2))
        );
      };
      const [left, right] = [edge(events[first], before, -1), edge(event, after, 1)].map(inFrame);
      marks.add(`shade ${relation}`, box(left, right, lane * laneHeight + 1, laneHeight - 2));
      first = at + 1;
    });
  });
  return marks;
}
