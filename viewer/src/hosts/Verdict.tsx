/** The headline of the hosts page. It claims no more than the intervals prove. */

import { useContext } from "preact/hooks";
import { readAlerts } from "../api/client";
import { useResource } from "../api/resource";
import type { Host, Report } from "../api/types";
import { count, round } from "../format";
import type { Tone } from "../parts/Badge";
import { Callout } from "../parts/Callout";
import { Heading } from "../parts/Heading";
import { useHeld } from "../parts/held";
import { Icon } from "../parts/Icon";
import { Away } from "../parts/Loaded";
import { HostLink } from "../parts/links";
import { href } from "../route";
import { claimOf, formerSkew, lapse, lastSpell, offsetInWords } from "./HostTable";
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

/** The table has only the violations between two hosts, so the others are told apart. */
function violations({ violation_count, links, spans, traces }: Report): string {
  const between = links.reduce((sum, link) => sum + link.violations, 0);
  const within = violation_count - between;
  const all = `${count(violation_count, "violation")} in ${count(spans, "span")} of ${count(traces, "trace")}`;
  return within > 0
    ? `${all}: ${between.toLocaleString("en")} between hosts, and ${within.toLocaleString("en")} within one host.`
    : `${all}.`;
}

/** The commonest reasons why hosts are unknown. Their sentences differ in names and figures. */
function Unknowns({ hosts }: { hosts: Host[] }) {
  const reasons = new Map<string, Host[]>();
  for (const host of hosts) {
    const kind = host.text.replaceAll(host.host, "").replace(/\S*\d\S*|\b(?:[nµm]?s|min)\b/g, "");
    if (!reasons.get(kind)?.push(host)) reasons.set(kind, [host]);
  }
  const commonest = [...reasons.values()].sort((a, b) => b.length - a.length).slice(0, MOST_CARDS);
  return (
    <Callout tone="unsure">
      <b>Why {count(hosts.length, "clock is", "clocks are")} unknown.</b>
      <ul aria-label="Reasons">
        {commonest.map(([example, ...others], index) => (
          <li key={index}>
            <HostLink host={example.host} />
            {others.length > 0 && ` and ${others.length.toLocaleString("en")} like it`}:{" "}
            {example.text}
          </li>
        ))}
      </ul>
    </Callout>
  );
}

function Card({ host, report }: { host: Host; report: Report }) {
  const [proof] = useHeld(host.proof.length ? `${host.proof[0].text}.` : host.text, claimOf(host));
  return (
    <a href={href("hosts", host.host)}>
      <span class="who">
        {host.host} <span class="hint">{lapse(host, report)}</span>
      </span>
      <strong>{offsetInWords(host)}</strong>
      <span>{proof}</span>
      <span class="more">
        See the proof <Icon name="arrow" />
      </span>
    </a>
  );
}

export function Verdict({ report, live }: { report: Report; live: boolean }) {
  const { hosts, splits } = report;
  const mended = hosts.filter((host) => formerSkew(host, report.threshold_ns));
  const alerts = useResource(live ? readAlerts : null, [], true);
  const blind = alerts.data?.firing.some(({ name }) => name === "ClockEvidenceLost") ?? false;
  const [tone, title] = headline(report, blind);
  const away = useContext(Away);
  const unknown = hosts.filter(({ status }) => status === "unknown");
  const unjudged = !alone(report) && unknown.length > hosts.length / 2;
  const standard = report.standard === "fleet time" ? "the median host’s clock" : report.standard;
  const skewed = hosts.filter(({ status }) => status === "skewed").slice(0, MOST_CARDS);
  return (
    <>
      <Heading title={title} tone={tone} tools={live && !away && <span class="live">Live</span>}>
        {alone(report) && "There is no second clock to compare it with. "}
        {violations(report)} {!alone(report) && `Offsets are from ${standard}.`}
      </Heading>
      {skewed.length > 0 && (
        <ul class="cards" aria-label="The worst clocks">
          {skewed.map((host) => (
            <li key={host.host}>
              <Card host={host} report={report} />
            </li>
          ))}
        </ul>
      )}
      {unjudged && splits.length === 0 && <Unknowns hosts={unknown} />}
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
