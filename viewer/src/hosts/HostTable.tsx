import type { Host, Reading, Report } from "../api/types";
import { aheadOrBehind, count, duration, interval, list, moment } from "../format";
import { STATUS_TONES, StatusBadge } from "../parts/Badge";
import { HostLink } from "../parts/links";
import { useSize } from "../parts/size";
import { href } from "../route";
import { beyond, OffsetAxis, OffsetBar, offsetScale } from "./OffsetPlot";

/** A direction is named only where the interval proves one. */
function provenOffset({ offset_ns, low_ns, high_ns }: Omit<Reading, "at_ns">): string | null {
  const near = low_ns !== null && low_ns > 0 ? low_ns : high_ns !== null && high_ns < 0 && high_ns;
  if (!near) return null;
  const oneSided = low_ns === null || high_ns === null;
  return oneSided ? `at least ${aheadOrBehind(near)}` : aheadOrBehind(offset_ns || near);
}

export function offsetInWords(host: Host): string {
  return provenOffset(host) ?? (host.status === "ok" ? "on time" : "not proven");
}

/** What a host's proof is of. It changes with the verdict, and not with each new measurement. */
export function claimOf({ status, since_ns, steps, offset_ns }: Host): unknown {
  return [
    status,
    status === "skewed" && Math.sign(offset_ns ?? 0),
    Boolean(since_ns),
    steps.length,
  ];
}

/** For whoever arrives after the clock was put right, and wonders what distorted the traces. */
export function formerSkew({ status, worst }: Host, threshold: number): string | null {
  return status !== "skewed" && worst && beyond(worst, threshold) ? provenOffset(worst) : null;
}

/** From when until when the clock was last wrong. */
export function lastSpell({ spells }: Host): string | null {
  const spell = spells.at(-1);
  return spell ? `${moment(spell.from_ns)} until ${moment(spell.until_ns)}` : null;
}

const BASES = { probes: "by probes", hops: "by its traffic", arrivals: "by its spans’ arrival" };

/** What the verdict rests on. */
export function basis(host: Host): string | null {
  return host.basis && BASES[host.basis];
}

const LAPSE_NS = 300e9;

/** An old verdict must not pass for a present one. */
export function lapse({ evidence_seen_ns }: Host, { evaluated_ns }: Report): string | null {
  const age = evidence_seen_ns ? Number(BigInt(evaluated_ns) - BigInt(evidence_seen_ns)) : 0;
  return age > LAPSE_NS ? `no evidence for ${duration(age)}` : null;
}

interface Props {
  hosts: Host[];
  report: Report;
}

export function HostTable({ hosts, report }: Props) {
  const { ref, width } = useSize();
  // Fitted to every host, so that the scale holds still from page to page.
  const scale = offsetScale(report.hosts, report.threshold_ns, width);
  return (
    <table class="offsets hosts">
      <thead>
        <tr>
          <th scope="col">Host</th>
          <th scope="col">Status</th>
          <th scope="col" class="plot">
            <div ref={ref}>{width > 0 && <OffsetAxis scale={scale} />}</div>
          </th>
          <th scope="col">Offset and proven interval</th>
          <th scope="col">Violations</th>
        </tr>
      </thead>
      <tbody>
        {hosts.map((host) => (
          <tr key={host.host} class={host.status}>
            <th scope="row" title={host.host}>
              <HostLink host={host.host} />
              <small>
                {[lapse(host, report), list(host.services)].filter(Boolean).join(" · ")}
              </small>
            </th>
            <td title={host.text}>
              <StatusBadge status={host.status} />
              <small>{basis(host)}</small>
            </td>
            <td class="plot">
              {width > 0 && (
                <OffsetBar
                  scale={scale}
                  bounds={host}
                  estimate={host.offset_ns}
                  tone={STATUS_TONES[host.status]}
                />
              )}
            </td>
            <td>
              <b>{offsetInWords(host)}</b>
              <small>{interval(host)}</small>
            </td>
            <td>
              {host.violations ? (
                <a href={href("search", "", { host: host.host, violations: 1, last: "all" })}>
                  {host.violations.toLocaleString("en")}
                </a>
              ) : (
                <span class="hint">none</span>
              )}
              <small>in {count(host.edges, "message")}</small>
            </td>
          </tr>
        ))}
      </tbody>
    </table>
  );
}
