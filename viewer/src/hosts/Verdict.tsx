/** The headline of the hosts page. It claims no more than the intervals prove. */
import { readAlerts } from "../api/client";
import { useResource } from "../api/resource";
import type { Report } from "../api/types";
import { count, round } from "../format";
import type { Tone } from "../parts/Badge";
import { Callout } from "../parts/Callout";
import { Heading } from "../parts/Heading";
import { Icon } from "../parts/Icon";
import { HostLink } from "../parts/links";
import { href } from "../route";
import { formerSkew, lapse, lastSpell, offsetInWords } from "./HostTable";
import { Proofs } from "./Proofs";

const MOST_CARDS = 3;

/** One host, which not even a collector or a time server has been compared with. */
function alone({ hosts }: Report): boolean {
  return hosts.length === 1 && hosts[0].as_of_ns === null;
}

function headline(report: Report, blind: boolean): [Tone, string] {
  const { hosts, splits, threshold_ns, violation_count } = report;
  const skewed = hosts.filter(({ status }) => status === "skewed");
  const unknown = hosts.filter(({ status }) => status === "unknown").length;
  const limit = round(threshold_ns);
  if (skewed.length > 0) {
    const verb = skewed.length === 1 ? "is" : "are";
    return ["bad", `${skewed.length} of ${count(hosts.length, "clock")} ${verb} wrong`];
  }
  if (splits.length > 0) return ["bad", "Clocks disagree, and neither side can be named"];
  if (hosts.some(({ disagreeing }) => disagreeing)) {
    return ["unsure", "A host disagrees with itself"];
  }
  if (blind || hosts.every((host) => lapse(host, report))) {
    return ["unsure", "No fresh evidence is arriving"];
  }
  if (alone(report)) {
    return hosts[0].source === "service"
      ? ["plain", "Only one service has reported"]
      : ["plain", "Every service shares one clock"];
  }
  if (unknown === hosts.length && violation_count === 0)
    return ["unsure", "No clock can be judged"];
  if (unknown > 0 && report.links.some(({ violations }) => violations > 0)) {
    return ["unsure", `Some clocks disagree, but none is proven more than ${limit} off`];
  }
  if (unknown > 0) return ["unsure", `No clock is proven more than ${limit} off`];
  const all = hosts.length === 1 ? "The one clock is" : `All ${count(hosts.length, "clock")} are`;
  const within = `${all} within ${limit}`;
  return violation_count
    ? ["plain", `${within}, but some traces are out of order`]
    : ["good", within];
}

export function Verdict({ report, live }: { report: Report; live: boolean }) {
  const { hosts, splits } = report;
  const mended = hosts.filter((host) => formerSkew(host, report.threshold_ns));
  const alerts = useResource(live ? readAlerts : null, [], true);
  const blind = alerts.data?.firing.some(({ name }) => name === "ClockEvidenceLost") ?? false;
  const [tone, title] = headline(report, blind);
  const standard = report.standard === "fleet time" ? "the median host’s clock" : report.standard;
  const skewed = hosts.filter(({ status }) => status === "skewed").slice(0, MOST_CARDS);
  return (
    <>
      <Heading title={title} tone={tone} tools={live && <span class="live">Live</span>}>
        {alone(report) && "There is no second clock to compare it with. "}
        {count(report.violation_count, "violation")} in {count(report.spans, "span")} of{" "}
        {count(report.traces, "trace")}. {!alone(report) && `Offsets are from ${standard}.`}
      </Heading>
      {skewed.length > 0 && (
        <ul class="cards" aria-label="The worst clocks">
          {skewed.map((host) => (
            <li key={host.host}>
              <a href={href("hosts", host.host)}>
                <span class="who">
                  {host.host} <span class="hint">{lapse(host, report)}</span>
                </span>
                <strong>{offsetInWords(host)}</strong>
                <span>{host.proof.length ? `${host.proof[0].text}.` : host.text}</span>
                <span class="more">
                  See the proof <Icon name="arrow" />
                </span>
              </a>
            </li>
          ))}
        </ul>
      )}
      {mended.slice(0, MOST_CARDS).map((host) => (
        <Callout key={host.host} tone="unsure">
          <HostLink host={host.host} /> was {formerSkew(host, report.threshold_ns)}
          {lastSpell(host) && ` from ${lastSpell(host)}`}. Now: {offsetInWords(host)}.
        </Callout>
      ))}
      {splits.map((split) => (
        <section
          key={`${split.ahead[0]} ${split.behind[0]}`}
          class="panel"
          aria-label={`Disagreement of ${split.ahead[0]} with ${split.behind[0]}`}
        >
          <header>
            <h2>{split.text}</h2>
          </header>
          <Proofs proofs={split.proof} />
        </section>
      ))}
    </>
  );
}
