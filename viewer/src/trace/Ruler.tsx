/** The axis above a waterfall or a diagram, and the grid behind it. */
import { scaleLinear } from "d3-scale";
import { useMemo, useState } from "preact/hooks";
import { duration } from "../format";
import { Paths } from "../parts/Paths";
import { Batches, box } from "../parts/shapes";
import type { Layout } from "./layout";
import type { Stretch } from "./timeline";
import { type Frame, frameOf, WHOLE, zoomTo } from "./zoom";

const OVERVIEW = 30;
const LABEL_ROOM = 36;
export const RULER_HEIGHT = OVERVIEW + 26;

interface Tick {
  x: number;
  label: string;
}

function foldsIn(frame: Frame) {
  return frame.timeline.folds
    .map(([from, to]) => ({ left: frame.clamped(from), right: frame.clamped(to), by: to - from }))
    .filter(({ left, right }) => right > left);
}

function ticksOf({ axis }: Layout, frame: Frame): Tick[] {
  const { timeline } = frame;
  const [first, last] = [0, frame.width].map(frame.valueAt);
  // A tick may stand over a fold that is too narrow for a label of its own.
  const labelled = foldsIn(frame).some(({ left, right }) => right - left > LABEL_ROOM);
  const ticks = timeline.open.flatMap(([start, end]) => {
    const [from, to] = [Math.max(start, first), Math.min(end, last)];
    if (to <= from) return [];
    const [left, right] = [frame.x(from), frame.x(to)];
    const values = scaleLinear([from, to], WHOLE).ticks(
      Math.max(1, (right - left) / (frame.width < 400 ? 60 : 110)),
    );
    const step = values.length > 1 ? values[1] - values[0] : to - from;
    const [least, most] = [
      !labelled || start === timeline.open[0][0] ? 0 : left,
      !labelled || end === timeline.open.at(-1)?.[1] ? frame.width : right,
    ];
    // A stretch too short to hold a round time is still told apart by its middle.
    return (values.length ? values : [Math.round((from + to) / 2)])
      .filter(Number.isInteger)
      .map((value) => ({
        x: frame.x(value),
        label: axis === "causal" ? String(value) : duration(value, step),
      }))
      .filter(({ x, label }) => x - label.length * 3 >= least && x + label.length * 3 <= most);
  });
  let reached = Number.NEGATIVE_INFINITY;
  return ticks.filter(({ x, label }) => {
    const clear = x - label.length * 3.6 > reached;
    if (clear) reached = x + label.length * 3.6 + 8;
    return clear;
  });
}

export function Grid({ layout, frame, height }: { layout: Layout; frame: Frame; height: number }) {
  const grid = new Batches();
  for (const { x } of ticksOf(layout, frame))
    grid.add("gridline", `M${Math.round(x) + 0.5} 0v${height}`);
  for (const { left, right } of foldsIn(frame)) {
    grid.add("fold", box(left, right, -2, height + 4));
  }
  return <Paths of={grid} />;
}

/** Dragging across the element zooms to what was covered. */
function useBrush(onBrush: (pixels: Stretch) => void) {
  const [drag, setDrag] = useState<Stretch | null>(null);
  const pointer = (event: PointerEvent) =>
    event.clientX - (event.currentTarget as Element).getBoundingClientRect().left;
  const covered = drag && ([Math.min(...drag), Math.max(...drag)] as Stretch);
  const handlers = {
    onPointerDown(event: PointerEvent) {
      (event.currentTarget as Element).setPointerCapture(event.pointerId);
      setDrag([pointer(event), pointer(event)]);
    },
    onPointerMove: (event: PointerEvent) => drag && setDrag([drag[0], pointer(event)]),
    onPointerCancel: () => setDrag(null),
    onPointerUp() {
      if (covered && covered[1] - covered[0] > 4) onBrush(covered);
      setDrag(null);
    },
  };
  return { covered, handlers };
}

function Brush({ frame, top, height }: { frame: Frame; top: number; height: number }) {
  const { covered, handlers } = useBrush((pixels) =>
    zoomTo(pixels.map((x) => frame.timeline.place(frame.valueAt(x))) as Stretch, frame.rows),
  );
  return (
    <>
      {covered && <path class="brushed" d={box(covered[0], covered[1], top, height)} />}
      <rect class="brush" y={top} width={frame.width} height={height} {...handlers}>
        <title>Drag to zoom</title>
      </rect>
    </>
  );
}

interface Props {
  layout: Layout;
  frame: Frame;
  /** The colour class of each span. */
  tints: string[];
}

/** The whole trace in miniature, with the part in view framed; below it, that part's ticks. */
export function Ruler({ layout, frame, tints }: Props) {
  const { width } = frame;
  const whole = useMemo(() => frameOf(layout.timeline, WHOLE, width), [layout, width]);
  const miniature = useMemo(() => {
    const bars = new Batches();
    const pitch = Math.min(4, (OVERVIEW - 8) / layout.spans.length);
    layout.spans.forEach(([from, to], index) => {
      const left = Math.round(whole.x(from));
      const right = Math.max(left + 2, Math.round(whole.x(to)));
      const [top, height] = [4 + Math.round(index * pitch), Math.max(2, Math.floor(pitch))];
      bars.add(`miniature ${tints[index]}`, box(left, right, top, height));
    });
    return <Paths of={bars} />;
  }, [layout, whole, tints]);

  const [left, right] = [0, width].map((x) => whole.clamped(frame.valueAt(x)));
  const baseline = RULER_HEIGHT - 9;
  return (
    <>
      {miniature}
      {right - left < width - 1 && (
        <>
          <path class="veil" d={box(0, left, 0, OVERVIEW) + box(right, width, 0, OVERVIEW)} />
          <path class="window" d={box(left, Math.max(right, left + 1), 1, OVERVIEW - 2)} />
        </>
      )}
      <path class="gridline" d={`M0 ${OVERVIEW + 0.5}h${width}`} />
      {foldsIn(frame).map(({ left, right, by }) => (
        <g key={left}>
          <title>{`${duration(by)}, folded`}</title>
          <path class="fold" d={box(left, right, OVERVIEW + 1, RULER_HEIGHT)} />
          <text class="tick middle strong" x={(left + right) / 2} y={baseline}>
            {right - left > LABEL_ROOM && `‹${duration(by, by / (right - left > 40 ? 10 : 1))}›`}
          </text>
        </g>
      ))}
      {ticksOf(layout, frame).map(({ x, label }) => (
        <text key={x} class="tick middle" x={x} y={baseline}>
          {label}
        </text>
      ))}
      <Brush frame={whole} top={0} height={OVERVIEW} />
      <Brush frame={frame} top={OVERVIEW} height={RULER_HEIGHT - OVERVIEW} />
    </>
  );
}
