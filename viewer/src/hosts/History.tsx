/** One host's proven interval through time. */
import { scaleLinear, scaleSymlog, scaleUtc } from "d3-scale";
import { area, line } from "d3-shape";
import { useState } from "preact/hooks";
import type { HostDetail, Reading } from "../api/types";
import { clockTick, duration, interval, milliseconds, moment, round, signed } from "../format";
import { STATUS_TONES } from "../parts/Badge";
import { Panel } from "../parts/Panel";
import { SvgDownload } from "../parts/SvgDownload";
import { circle, nearest } from "../parts/shapes";
import { useSize } from "../parts/size";
import { Tip } from "../parts/Tip";
import { landmarks } from "./OffsetPlot";

const [HEIGHT, LEFT, TOP, BOTTOM] = [280, 78, 26, 28];

/** Linear around the readings, unless they differ so much that the small ones would vanish. */
function verticalScale(history: Reading[]) {
  const values = history
    .flatMap(({ low_ns, high_ns }) => [low_ns, high_ns])
    .filter((ns) => ns !== null);
  const [least, most] = [Math.min(...values), Math.max(...values)];
  const widths = history
    .flatMap(({ low_ns, high_ns }) => (low_ns === null || high_ns === null ? [] : high_ns - low_ns))
    .sort((a, b) => a - b);
  const typical = Math.max(1e3, widths[widths.length >> 1] ?? Math.max(-least, most));
  const range = [HEIGHT - BOTTOM, TOP];
  if (most - least < typical * 60) {
    const pad = Math.max(typical, most - least) * 0.5;
    // Zero joins in when it is near enough not to flatten the band.
    const near = Math.min(Math.abs(least), Math.abs(most)) < typical * 12;
    const [from, to] = near ? [Math.min(0, least), Math.max(0, most)] : [least, most];
    const y = scaleLinear([from - pad, to + pad], range);
    const ticks = y.ticks(5);
    return { y, ticks, write: (ns: number) => duration(ns, ticks[1] - ticks[0]) };
  }
  const y = scaleSymlog(
    [Math.min(-typical, least) * 3, Math.max(typical, most) * 3],
    range,
  ).constant(typical);
  const [from, to] = y.domain();
  return { y, ticks: landmarks(y, 26).filter((ns) => ns >= from && ns <= to), write: round };
}

/** Nothing is proven of a silence longer than this, or than this share of the whole history. */
const [SILENCE_MS, SILENT_SHARE] = [300_000, 0.01];

/** Readings with no step or silence between them, so that the band claims nothing across one. */
function runs({ history, steps }: HostDetail): Reading[][] {
  const result: Reading[][] = [];
  const times = history.map(({ at_ns }) => milliseconds(at_ns));
  const longest = Math.max(SILENCE_MS, (Math.max(...times) - Math.min(...times)) * SILENT_SHARE);
  history.forEach((reading, index) => {
    const jumped = steps.some(({ after_ns, before_ns }) => {
      const middle = (BigInt(after_ns) + BigInt(before_ns)) / 2n;
      return (
        index > 0 && BigInt(history[index - 1].at_ns) < middle && middle <= BigInt(reading.at_ns)
      );
    });
    if (index === 0 || jumped || Math.abs(times[index] - times[index - 1]) > longest)
      result.push([]);
    result.at(-1)?.push(reading);
  });
  return result;
}

function Chart({ host, threshold, width }: { host: HostDetail; threshold: number; width: number }) {
  const { history, steps } = host;
  const [hovered, setHovered] = useState(-1);
  const times = [...history.map((each) => each.at_ns), ...steps.map((each) => each.before_ns)].map(
    milliseconds,
  );
  const [first, last] = [Math.min(...times), Math.max(...times)];
  const pad = Math.max(500, (last - first) * 0.03);
  const x = scaleUtc([first - pad, last + pad], [LEFT, width - 16]);
  const { y, ticks, write } = verticalScale(history);
  const inside = (ns: number) => Math.min(HEIGHT - BOTTOM, Math.max(TOP, y(ns)));

  const across = (reading: Reading) => x(milliseconds(reading.at_ns));
  const bottom = ({ low_ns }: Reading) => (low_ns === null ? HEIGHT - BOTTOM : y(low_ns));
  const top = ({ high_ns }: Reading) => (high_ns === null ? TOP : y(high_ns));
  const bounded = ({ low_ns, high_ns }: Reading) => low_ns !== null || high_ns !== null;
  // With a bound on one side only, the estimate is little more than a guess.
  const twoSided = ({ low_ns, high_ns }: Reading) => low_ns !== null && high_ns !== null;
  const anyTwoSided = history.some(twoSided);
  const band = area(across, bottom, top).defined(bounded);
  const estimate = line(across, ({ offset_ns }: Reading) => inside(offset_ns ?? 0)).defined(
    (reading) => reading.offset_ns !== null && (twoSided(reading) || !anyTwoSided),
  );
  const points = history.map((each) => ({ x: across(each), y: (top(each) + bottom(each)) / 2 }));
  const unbroken = runs(host);
  // A run too short to have a band would otherwise not show.
  const whiskers = unbroken
    .filter((run) => history.length < 40 || across(run[run.length - 1]) - across(run[0]) < 3)
    .flat()
    .filter(bounded)
    .map((each) => `M${across(each)} ${top(each)}V${bottom(each)}`);

  return (
    <>
      <svg
        class={`picture offset ${STATUS_TONES[host.status]}`}
        width={width}
        height={HEIGHT}
        role="img"
        aria-label={`Offset over time, latest ${interval(host)}`}
        onMouseMove={(event) => setHovered(nearest(points, event, HEIGHT))}
        onMouseLeave={() => setHovered(-1)}
      >
        <rect
          class="tolerance"
          x={LEFT}
          y={inside(threshold)}
          width={width - 16 - LEFT}
          height={inside(-threshold) - inside(threshold)}
        />
        {ticks.map((ns) => (
          <g key={ns}>
            <path
              class={ns ? "gridline" : "zero"}
              d={`M${LEFT} ${Math.round(y(ns)) + 0.5}H${width - 16}`}
            />
            <text class="tick end" x={LEFT - 8} y={y(ns) + 4}>
              {signed(ns, write)}
            </text>
          </g>
        ))}
        {x
          .ticks(Math.max(2, width / 150))
          .filter((date) => x(date) < width - 28)
          .map((date) => (
            <text key={+date} class="tick middle" x={x(date)} y={HEIGHT - 9}>
              {clockTick(date, last - first)}
            </text>
          ))}
        {unbroken.map((run) => (
          <g key={run[0].at_ns}>
            <path class="band" d={band(run) ?? ""} />
            <path class="trend" d={estimate(run) ?? ""} />
          </g>
        ))}
        <path class="whisker" d={whiskers.join("")} />
        {steps.map((step) => {
          const at = (x(milliseconds(step.after_ns)) + x(milliseconds(step.before_ns))) / 2;
          return (
            <g key={step.before_ns}>
              <path class="step" d={`M${at} ${TOP - 4}V${HEIGHT - BOTTOM}`} />
              {steps.length <= 6 && (
                <text class="tick strong halo middle" x={Math.min(at, width - 60)} y={TOP - 10}>
                  step {signed(step.by_ns)}
                </text>
              )}
            </g>
          );
        })}
        {history[hovered] && <path class="estimate" d={circle(points[hovered], 4)} />}
      </svg>
      {history[hovered] && (
        <Tip at={points[hovered]} width={width}>
          <b>{interval(history[hovered])}</b> {moment(history[hovered].at_ns)}
        </Tip>
      )}
    </>
  );
}

export function History({ host, threshold }: { host: HostDetail; threshold: number }) {
  const { ref, width } = useSize();
  const drawable = host.history.some(({ low_ns, high_ns }) => (low_ns ?? high_ns) !== null);
  return (
    <Panel
      title="Offset over time"
      hint="The band is the proven interval and the line the estimate. They break where nothing was measured. Times are UTC."
      tools={
        drawable && (
          <SvgDownload
            figure={ref}
            name="offset"
            title={`The clock offset of ${host.host}, in UTC`}
            legend={{
              ".band": "proven interval",
              ".trend": "estimate",
              ".step": "step",
              ".tolerance": "within the threshold",
            }}
          />
        )
      }
    >
      <div class="chart" ref={ref}>
        {!drawable && <p class="empty">No evidence bounds this clock yet.</p>}
        {drawable && width > 0 && <Chart host={host} threshold={threshold} width={width} />}
      </div>
      {host.steps.length > 0 && (
        <ul class="items" aria-label="Steps">
          {host.steps.toReversed().map((step) => (
            <li key={step.before_ns}>
              <p>
                <b>Stepped by {signed(step.by_ns)}</b> between {moment(step.after_ns)} and{" "}
                {moment(step.before_ns)}, as seen by{" "}
                {step.seen_by === "peers" ? "its peers" : "its monotonic clock"}
                {step.towards_fleet && ", back towards its fleet"}.
              </p>
            </li>
          ))}
        </ul>
      )}
    </Panel>
  );
}
