import type { TraceSpan } from "../api/types";
import { count, duration } from "../format";
import { Icon, type IconName } from "../parts/Icon";
import type { Hidden } from "./hidden";
import type { Stretch } from "./timeline";
import type { Frame } from "./zoom";

export const [ROW_HEIGHT, STACKED_HEIGHT] = [30, 46];

export interface Row {
  index: number;
  span: TraceSpan;
  /** Its host's name, shortened. */
  host: string;
  /** Set if it is closed. */
  hidden: (Hidden & { violations: number }) | undefined;
  top: number;
  indent: number;
  tint: string;
  stretch: Stretch;
  /** From an effect in this span forward to the cause that it seems to precede. */
  early: Stretch | undefined;
  reply: boolean;
  /** Undefined for a span with no children. */
  open: boolean | undefined;
  selected: boolean;
  /** Null unless something is looked for. */
  found: boolean | null;
}

function Bar({ row, frame }: { row: Row; frame: Frame }) {
  const { span, early } = row;
  const [start, end] = row.stretch;
  const extent = (from: number, to: number) => ({
    left: frame.clamped(from),
    width: Math.max(2, frame.clamped(to) - frame.clamped(from)),
  });
  const [left, right] = [frame.clamped(start), frame.clamped(Math.max(end, early?.[1] ?? end))];
  const roomRight = frame.width - right;
  const side =
    Math.max(left, roomRight) < (early ? 130 : 60)
      ? { right: Math.min(Math.max(0, roomRight), frame.width / 8) + 4 }
      : roomRight >= Math.min(left, early ? 220 : 150)
        ? { left: Math.max(0, right) + 6, maxWidth: roomRight - 6 }
        : { right: frame.width - Math.min(left, frame.width) + 6, maxWidth: left - 12 };
  return (
    <div class="track">
      {early && <div class="early" style={extent(...early)} />}
      <div class="bar" style={extent(start, end)} />
      {(row.hidden ?? span).critical.slice(0, 200).map(([from, to]) => (
        <div key={from} class="critical" style={extent(start + from, start + to)} />
      ))}
      <div class={"maxWidth" in side ? "caption" : "caption inside"} style={side}>
        {early && (
          <b>
            {row.reply && "reply "}
            {duration(early[1] - early[0])} too early
          </b>
        )}
        <span class="lasted">
          {early && " · "}
          {span.flaw ? span.flaw.replaceAll("_", " ") : duration(end - start)}
        </span>
        <span class="host"> · {row.host}</span>
      </div>
    </div>
  );
}

function Tally({ icon, amount, noun }: { icon: IconName; amount: number; noun: string }) {
  return (
    <span class="tally">
      <Icon name={icon} label={count(amount, noun)} />
      <span aria-hidden="true">{amount.toLocaleString("en")}</span>
    </span>
  );
}

interface Props {
  row: Row;
  frame: Frame;
  onSelect: () => void;
  onToggle: () => void;
}

export function SpanRow({ row, frame, onSelect, onToggle }: Props) {
  const { span, hidden, found } = row;
  return (
    // biome-ignore lint/a11y/useKeyWithClickEvents lint/a11y/useFocusableInteractive: the tree keeps the focus and takes the keys
    <div
      id={`span-${row.index}`}
      class={`span ${row.tint}${row.early ? " flagged" : ""}${found === null ? "" : found ? " found" : " dimmed"}`}
      role="treeitem"
      aria-level={span.depth + 1}
      aria-expanded={row.open}
      aria-selected={row.selected}
      style={{ top: row.top }}
      onClick={(event) => ((event.target as Element).closest(".twisty") ? onToggle() : onSelect())}
    >
      <div class="name" style={{ paddingLeft: row.indent }} title={`${span.service} ${span.name}`}>
        <span class={row.open === undefined ? "leaf" : "twisty"}>
          {row.open !== undefined && <Icon name="chevron" />}
        </span>
        <span class="label">
          <b>{span.service}</b> {span.name}
        </span>
        {hidden && (
          <span class="hint" title={count(hidden.spans.length, "hidden span")}>
            +{hidden.spans.length.toLocaleString("en")}
          </span>
        )}
        {hidden && hidden.errors > 0 && (
          <Tally icon="error" amount={hidden.errors} noun="hidden error" />
        )}
        {hidden && hidden.violations > 0 && (
          <Tally icon="warning" amount={hidden.violations} noun="hidden violation" />
        )}
        {span.orphan && <Icon name="question" label="Its parent is missing" />}
        {span.error && <Icon name="error" label="Error" />}
        {row.early && <Icon name="warning" label="Violation" />}
      </div>
      <Bar row={row} frame={frame} />
    </div>
  );
}
