import type { RefObject } from "preact";
import { useEffect, useMemo, useState } from "preact/hooks";
import type { Trace, TraceEdge } from "../api/types";
import { useKeys } from "../keys";
import { abbreviator } from "../parts/names";
import { Switch } from "../parts/Switch";
import { useSize } from "../parts/size";
import { adjust } from "../route";
import { hiddenBy } from "./hidden";
import { contradicted, type Layout, work } from "./layout";
import { Grid, RULER_HEIGHT, Ruler } from "./Ruler";
import { useRows } from "./rows";
import { ROW_HEIGHT, type Row, SpanRow, STACKED_HEIGHT } from "./SpanRow";
import { type Stretch, timelineOf } from "./timeline";
import { frameOf, type Shown, WHOLE } from "./zoom";

export interface DrawingProps {
  trace: Trace;
  layout: Layout;
  zoom: Stretch;
  /** The colour class of each span. */
  tints: string[];
  /** The spans that were found, if anything was looked for. */
  matches: Set<number> | null;
  /** Set by the drawing, for the zoom. */
  shown: RefObject<Shown>;
}

interface Props extends DrawingProps {
  selected: number;
  fit: string | undefined;
  /** As in a `Frame`. */
  zoomedRows: string | undefined;
}

const BLOCK = 6;

/** The spans that no closed span hides. Spans come in tree order. */
function unhidden({ spans }: Trace, closed: Set<number>): number[] {
  const shown: number[] = [];
  let hiddenBelow = Number.POSITIVE_INFINITY;
  spans.forEach(({ depth }, index) => {
    if (depth > hiddenBelow) return;
    hiddenBelow = closed.has(index) ? depth : Number.POSITIVE_INFINITY;
    shown.push(index);
  });
  return shown;
}

/** The contradicted edge that ends in each span, if any. */
function earlyEffects({ edges, events }: Trace, { axis }: Layout): Map<number, TraceEdge> {
  const early = edges.filter((edge) => contradicted(edge, axis));
  return new Map(early.map((edge) => [events[edge.effect].span, edge]));
}

function mostlySlivers({ spans, timeline: { place } }: Layout): boolean {
  const slivers = spans.filter(([from, to]) => place(to) - place(from) < 1 / 500);
  return spans.length > 60 && slivers.length > spans.length / 2;
}

/** Pixels for each depth. A tree too deep for `room` is indented from the shallowest row in view. */
function useIndent({ spans }: Trace, inView: number[], room: number) {
  const deepest = useMemo(
    () => spans.reduce((most, { depth }) => Math.max(most, depth), 0),
    [spans],
  );
  const depths = deepest * 9 > room ? inView.map((index) => spans[index].depth) : [0, deepest];
  const [least, most] = [Math.min(...depths), Math.max(...depths)];
  const step = Math.min(14, room / (most - least));
  return (depth: number) => Math.max(0, Math.min(room, (depth - least) * step));
}

export function Waterfall(props: Props) {
  const { trace, layout, zoom, tints, selected, matches, fit, zoomedRows } = props;
  const { spans } = trace;
  // By id, since the indexes change when more spans arrive.
  const [closedIds, setClosedIds] = useState(new Set<string>());
  const closed = useMemo(
    () => new Set([...spans.keys()].filter((index) => closedIds.has(spans[index].span_id))),
    [spans, closedIds],
  );
  const setClosed = (indexes: Iterable<number>) =>
    setClosedIds(new Set([...indexes].map((index) => spans[index].span_id)));
  const shown = useMemo(() => unhidden(trace, closed), [trace, closed]);
  const hidden = useMemo(
    () => new Map(shown.filter((at) => closed.has(at)).map((at) => [at, hiddenBy(trace, at)])),
    [trace, shown, closed],
  );
  const short = useMemo(
    () =>
      abbreviator(
        spans.map(({ host }) => host),
        24,
      ),
    [spans],
  );
  const early = useMemo(() => earlyEffects(trace, layout), [trace, layout]);

  const { ref: scroller, width, height } = useSize();
  // On a narrow screen each name stands above its bar, and both have the whole width.
  const stacked = width > 0 && width < 600;
  const rowHeight = stacked ? STACKED_HEIGHT : ROW_HEIGHT;
  const rows = useRows(scroller, shown.length, rowHeight);
  const visible = rows.getVirtualItems();
  // Taken in blocks, so that what is fitted to them does not shift with every row scrolled.
  const first = Math.floor((rows.range?.startIndex ?? 0) / BLOCK) * BLOCK;
  const inView = shown.slice(first, first + Math.ceil(height / rowHeight) + BLOCK);
  const names = stacked ? 0 : Math.round(Math.min(400, width * 0.33));
  const indent = useIndent(trace, inView, stacked ? width * 0.2 : names * 0.4);

  // Where most spans would be slivers, the axis follows the rows in view.
  const slivers = useMemo(() => mostlySlivers(layout), [layout]);
  const fitting = zoom === WHOLE && (fit ? fit === "on" : slivers);
  // A zoom keeps the axis that it began on, wherever the rows then scroll.
  const [top, bottom] = (zoom !== WHOLE && zoomedRows?.split("_").map(Number)) || [];
  const fitted = fitting ? inView : shown.filter((index) => index >= top && index <= bottom);
  const timeline = fitted.length
    ? timelineOf(work(trace, layout.spans, fitted), layout.folding)
    : layout.timeline;
  const frame = frameOf(timeline, zoom, width - names);
  if (fitted.length) frame.rows = `${fitted[0]}_${fitted.at(-1)}`;
  props.shown.current = { frame, spans: inView };
  const switchFit = () => adjust({ fit: fitting ? "off" : "on", zoom: null });

  const hasChildren = (index: number) => spans[index + 1]?.parent === index;
  const position = useMemo(() => shown.indexOf(selected), [shown, selected]);

  // A span selected from elsewhere is opened up and scrolled to.
  useEffect(() => {
    const above = new Set<number>();
    for (let at = spans[selected]?.parent; at != null; at = spans[at].parent) above.add(at);
    const kept = [...closed].filter((index) => !above.has(index));
    if (kept.length < closed.size) setClosed(kept);
  }, [spans[selected]?.span_id]);
  useEffect(() => {
    if (position < 0 || height === 0) return;
    const { startIndex = 0, endIndex = 0 } = rows.range ?? {};
    const near = position >= startIndex - 1 && position <= endIndex + 1;
    rows.scrollToIndex(position, { align: near ? "auto" : "center" });
  }, [spans[selected]?.span_id, position < 0, height]);

  function toggle(index: number) {
    const next = new Set(closed);
    if (!next.delete(index)) next.add(index);
    setClosed(next);
  }
  function step(index: number | null | undefined) {
    if (index != null) adjust({ span: spans[index].span_id });
  }
  useKeys({
    fit: switchFit,
    down: () => step(shown[position + 1]),
    up: () => step(shown[position - 1]),
    right: () => (closed.has(selected) ? toggle(selected) : step(shown[position + 1])),
    left: () =>
      hasChildren(selected) && !closed.has(selected)
        ? toggle(selected)
        : step(spans[selected]?.parent),
    expand: () => {
      const inner = [...spans.keys()].filter((at) => spans[at].depth > 0 && hasChildren(at));
      setClosed(closed.size ? [] : inner);
    },
  });

  const rendered = visible.some((item) => item.index === position);
  return (
    <div
      class={`drawing waterfall${fitting ? "" : " steady"}${stacked ? " stacked" : ""}`}
      style={{ "--names": `${names}px` }}
    >
      <div class="ruler">
        <div class="corner">{layout.name}</div>
        <svg width={frame.width} height={RULER_HEIGHT} aria-hidden="true">
          {width > 0 && <Ruler layout={layout} frame={frame} tints={tints} />}
        </svg>
      </div>
      <svg class="backdrop" width={frame.width} height={height} aria-hidden="true">
        <Grid layout={layout} frame={frame} height={height} />
      </svg>
      <div
        ref={scroller}
        class="scroller"
        role="tree"
        tabIndex={0}
        aria-label="Spans"
        aria-activedescendant={rendered ? `span-${selected}` : undefined}
      >
        <div class="rows" style={{ height: rows.getTotalSize() }}>
          {visible.map((item) => {
            const index = shown[item.index];
            const span = spans[index];
            const edge = early.get(index);
            const below = hidden.get(index);
            const row: Row = {
              index,
              span,
              host: short(span.host),
              hidden: below && {
                ...below,
                violations: below.spans.filter((at) => early.has(at)).length,
              },
              top: item.start,
              indent: 6 + indent(span.depth),
              tint: tints[index],
              stretch: layout.spans[index],
              early: edge && [layout.events[edge.effect], layout.events[edge.cause]],
              reply: edge?.kind === "response",
              open: hasChildren(index) ? !closed.has(index) : undefined,
              selected: index === selected,
              found: matches && [index, ...(below?.spans ?? [])].some((at) => matches.has(at)),
            };
            return (
              <SpanRow
                key={index}
                row={row}
                frame={frame}
                onSelect={() => adjust({ span: row.selected ? null : span.span_id })}
                onToggle={() => toggle(index)}
              />
            );
          })}
        </div>
      </div>
      <ul class="legend" aria-label="Legend">
        <li>
          <span class="sample critical" /> critical path
        </li>
        <li>
          <span class="sample early" /> recorded before its cause
        </li>
        {timeline.folds.length > 0 && (
          <li>
            <span class="sample folded" /> idle gap, folded
          </li>
        )}
        <li class="push">
          <Switch label="Fit the rows in view" on={fitting} onChange={switchFit} />
        </li>
      </ul>
    </div>
  );
}
