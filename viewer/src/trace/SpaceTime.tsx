/** A lane for each process, a dot for each event and an arrow for each message. */
import type { RefObject } from "preact";
import { useEffect, useMemo, useState } from "preact/hooks";
import type { Relation } from "../api/types";
import { duration, signed } from "../format";
import { useKeys } from "../keys";
import { abbreviator } from "../parts/names";
import { Paths } from "../parts/Paths";
import { Switch } from "../parts/Switch";
import { nearest, type Point } from "../parts/shapes";
import { useSize } from "../parts/size";
import { Tip } from "../parts/Tip";
import { adjust } from "../route";
import { eventName } from "./events";
import { type Lane, lanesOf, MOST_LANES } from "./lanes";
import { contradicted } from "./layout";
import { activity, arrows, dots, proofPath, rings, type Scene, sceneOf, shading } from "./marks";
import { Grid, RULER_HEIGHT, Ruler } from "./Ruler";
import type { DrawingProps } from "./Waterfall";
import { frameOf } from "./zoom";

interface Props extends DrawingProps {
  figure: RefObject<HTMLDivElement>;
  /** Indexes of the selected events, A then B. */
  chosen: number[];
  lanes: string | undefined;
  relations: Relation[] | undefined;
  path: number[];
  onClick: (event: number, second: boolean) => void;
  onStep: (event: number) => void;
}

function LaneNames(props: { scene: Scene; lanes: Lane[]; tints: string[]; width: number }) {
  const {
    scene: { trace, layout, laneHeight },
    lanes,
    tints,
    width,
  } = props;
  const letters = Math.floor((width - 26) / 6.8);
  const names = abbreviator(
    lanes.map(({ service }) => service),
    letters,
  );
  const moves = layout.axis === "corrected" && letters > 18;
  const notes = abbreviator(
    lanes.map(({ note }) => note),
    letters + (moves ? -8 : 2),
  );
  return (
    <>
      {lanes.map(({ service, note, title, events, shared }, lane) => {
        const first = trace.events[events[0]];
        const shift = !shared && layout.axis === "corrected" ? first.corrected_ns - first.at_ns : 0;
        const moved = shift && letters > 18 ? ` ${signed(shift)}` : "";
        const y = (lane + 0.5) * laneHeight;
        return (
          <g key={lane} class={tints[first.span]}>
            <title>{title}</title>
            <rect class="chip" x={12} y={y - 11} width={3} height={22} rx={1.5} />
            <text class="lane-name" x={22} y={y - 2}>
              {names(service)}
            </text>
            <text class="tick" x={22} y={y + 11}>
              {notes(note)}
              <tspan class="strong">{moved}</tspan>
            </text>
          </g>
        );
      })}
    </>
  );
}

/** How early each contradicted message arrived, where there are few enough to read. */
function EarlyLabels({ scene }: { scene: Scene }) {
  const { trace, layout, points, frame, laneHeight } = scene;
  const placed: (Point & { text: string })[] = [];
  const early = trace.edges.filter((edge) => {
    const { x } = points[edge.effect];
    return contradicted(edge, layout.axis) && x >= 0 && x <= frame.width;
  });
  for (const edge of early.length > 12 ? [] : early) {
    const [from, to] = [points[edge.cause], points[edge.effect]];
    // On the arrow, and between two lanes, where it covers no event.
    const y = Math.max(12, Math.floor((from.y + to.y) / 2 / laneHeight) * laneHeight + 4);
    const x =
      from.x + (to.x - from.x) * (from.y === to.y ? 0.5 : (y - 4 - from.y) / (to.y - from.y));
    const crowded = placed.some((other) => other.y === y && Math.abs(other.x - x) < 110);
    if (x < 0 || x > frame.width || crowded) continue;
    const text = `${duration(layout.events[edge.cause] - layout.events[edge.effect])} too early`;
    placed.push({ x: Math.min(frame.width - 56, Math.max(56, x)), y, text });
  }
  return (
    <>
      {placed.map(({ x, y, text }) => (
        <text key={`${x} ${y}`} class="early-label halo middle" x={x} y={y}>
          {text}
        </text>
      ))}
    </>
  );
}

function useWalking(
  { lanes, points, laneHeight }: Scene,
  at: number | undefined,
  go: Props["onStep"],
) {
  const lane = at === undefined ? -1 : Math.floor(points[at].y / laneHeight);
  const move = (to: (at: number) => number | undefined) => () => {
    const next = at === undefined ? lanes[0]?.[0] : to(at);
    if (next !== undefined) go(next);
  };
  const along = (by: number) => move((from) => lanes[lane][lanes[lane].indexOf(from) + by]);
  const across = (by: number) =>
    move((from) => {
      const away = (event: number) => Math.abs(points[event].x - points[from].x);
      return lanes[lane + by]?.toSorted((a, b) => away(a) - away(b))[0];
    });
  useKeys({ left: along(-1), right: along(1), up: across(-1), down: across(1) });
}

export function SpaceTime(props: Props) {
  const { trace, layout, zoom, tints, figure, chosen, relations, path, matches } = props;
  const { ref: scroller, width, height } = useSize();
  const names = width < 600 ? 104 : 190;
  const merged = props.lanes ? props.lanes === "services" : trace.lanes.length > MOST_LANES;
  const lanes = useMemo(() => lanesOf(trace, merged), [trace, merged]);
  const switchLanes = () => adjust({ lanes: merged ? "processes" : "services" });
  useKeys({ fit: switchLanes });
  const laneHeight = Math.max(28, Math.min(84, Math.floor(height / lanes.length)));
  const tall = laneHeight * lanes.length;

  const scene = useMemo(
    () => sceneOf(trace, layout, frameOf(layout.timeline, zoom, width - names), lanes, laneHeight),
    [trace, layout, zoom, width, names, lanes, laneHeight],
  );
  const { frame, points } = scene;
  const every = useMemo(() => [...trace.spans.keys()], [trace]);
  props.shown.current = { frame, spans: every };
  const found = useMemo(() => matches && <Paths of={rings(scene, matches)} />, [scene, matches]);
  const messages = useMemo(
    () => (
      <>
        <Paths of={activity(scene, tints)} />
        <Paths of={arrows(scene)} />
      </>
    ),
    [scene, tints],
  );
  const shades = useMemo(
    () => relations && <Paths of={shading(scene, relations)} />,
    [scene, relations],
  );
  const events = useMemo(
    () => <Paths of={dots(scene, tints, relations)} />,
    [scene, tints, relations],
  );

  const [hovered, setHovered] = useState(-1);
  const latest = chosen.at(-1);
  useWalking(scene, latest, props.onStep);
  const latestY = latest === undefined ? null : points[latest].y;
  useEffect(() => {
    const element = scroller.current;
    if (!element || latestY === null) return;
    if (Math.abs(latestY - element.scrollTop - height / 2) > height / 2 - 12) {
      element.scrollTop = latestY - height / 2;
    }
  }, [scroller, latestY, height]);

  const tip = trace.events[hovered];
  return (
    <div class={`drawing spacetime${scene.radius < 4 ? " crowded" : ""}`} ref={figure}>
      <div class="ruler">
        <svg class="picture" width={width} height={RULER_HEIGHT} aria-hidden="true">
          <text class="lane-name" x={width < 600 ? 4 : 12} y={width < 600 ? 20 : RULER_HEIGHT - 9}>
            {layout.name}
          </text>
          <svg x={names} width={Math.max(0, frame.width)} aria-hidden="true">
            {width > 0 && <Ruler layout={layout} frame={frame} tints={tints} />}
          </svg>
        </svg>
      </div>
      <div
        ref={scroller}
        class="scroller"
        role="application"
        // biome-ignore lint/a11y/noNoninteractiveTabindex: the arrow keys walk its events
        tabIndex={0}
        aria-label="Space-time diagram. The arrow keys select events."
      >
        {width > 0 && (
          <svg class="picture" width={width} height={tall} aria-hidden="true">
            <LaneNames scene={scene} lanes={lanes} tints={tints} width={names} />
            <svg x={names} width={frame.width} aria-hidden="true">
              {shades}
              <Grid layout={layout} frame={frame} height={tall} />
              <path
                class="lifeline"
                d={lanes.map((_, at) => `M0 ${(at + 0.5) * laneHeight}h${width}`).join("")}
              />
              {messages}
              <Paths of={proofPath(scene, path)} />
              {found}
              {events}
              <EarlyLabels scene={scene} />
              {tip && <circle class="ring" cx={points[hovered].x} cy={points[hovered].y} r={8} />}
              {chosen.map((event, at) => (
                <g
                  key={at}
                  class="chosen"
                  transform={`translate(${points[event].x} ${points[event].y})`}
                >
                  <circle r={10} />
                  <text class="middle" y={4}>
                    {"AB"[at]}
                  </text>
                </g>
              ))}
              {/* biome-ignore lint/a11y/noStaticElementInteractions: the scroller takes the keys */}
              <rect
                class={tip ? "surface pointing" : "surface"}
                width={frame.width}
                height={tall}
                onMouseMove={(event) => setHovered(nearest(points, event))}
                onMouseLeave={() => setHovered(-1)}
                onClick={(event) => props.onClick(nearest(points, event), event.shiftKey)}
              />
            </svg>
          </svg>
        )}
        {tip && (
          <Tip at={{ x: names + points[hovered].x, y: points[hovered].y }} width={width}>
            <b>{eventName(trace, tip)}</b> {trace.spans[tip.span].name}
          </Tip>
        )}
      </div>
      <ul class="legend" aria-label="Legend">
        <li>
          <span class="sample hop" /> message
        </li>
        <li>
          <span class="sample violated" /> received before it was sent
        </li>
        {matches && (
          <li>
            <span class="sample found" /> found
          </li>
        )}
        {layout.timeline.folds.length > 0 && (
          <li>
            <span class="sample folded" /> gap, folded
          </li>
        )}
        {(merged ||
          trace.lanes.length > new Set(trace.lanes.map(({ service }) => service)).size) && (
          <li class="push">
            <Switch label="Merge lanes by service" on={merged} onChange={switchLanes} />
          </li>
        )}
      </ul>
    </div>
  );
}
