import { readHost } from "../api/client";
import { useResource } from "../api/resource";
import type { HostDetail, Report } from "../api/types";
import { count, duration, interval, list, moment } from "../format";
import { STATUS_TONES, StatusBadge } from "../parts/Badge";
import { Facts } from "../parts/Facts";
import { Heading } from "../parts/Heading";
import { Loaded } from "../parts/Loaded";
import { HostLink } from "../parts/links";
import { Pager, pageOf, paging } from "../parts/Pager";
import { Panel } from "../parts/Panel";
import { useSize } from "../parts/size";
import { href } from "../route";
import { History } from "./History";
import { basis, claimOf, formerSkew, lastSpell, offsetInWords } from "./HostTable";
import { Notices } from "./Notices";
import { beyond, OffsetAxis, OffsetBar, offsetScale } from "./OffsetPlot";
import { Proofs } from "./Proofs";

function Peers({ host, threshold }: { host: HostDetail; threshold: number }) {
  const { ref, width } = useSize();
  const scale = offsetScale(host.peers, threshold, width);
  const page = paging(10);

  return (
    <Panel title="Against its peers" hint={`The clock of ${host.host} minus each peer’s.`}>
      <table class="offsets peers">
        <thead>
          <tr>
            <th scope="col">Peer</th>
            <th scope="col" class="plot">
              <div ref={ref}>{width > 0 && <OffsetAxis scale={scale} />}</div>
            </th>
            <th scope="col">Proven interval</th>
          </tr>
        </thead>
        <tbody>
          {pageOf(host.peers, page).map((peer) => (
            <tr key={peer.host}>
              <th scope="row" title={peer.host}>
                <HostLink host={peer.host} />
              </th>
              <td class="plot">
                {width > 0 && (
                  <OffsetBar
                    scale={scale}
                    bounds={peer}
                    tone={beyond(peer, threshold) ? "bad" : "plain"}
                  />
                )}
              </td>
              <td>{interval(peer)}</td>
            </tr>
          ))}
        </tbody>
      </table>
      <Pager of={page} total={host.peers.length} noun="peers" />
    </Panel>
  );
}

function rate(ppm: number): string {
  return `${Math.round(ppm).toLocaleString("en")} ppm`;
}

function claim({ synchronised, error_ns }: NonNullable<HostDetail["kernel"]>): string {
  return synchronised ? `to be within ${duration(error_ns)}` : "not to be synchronised";
}

function HostView({ host, report }: { host: HostDetail; report: Report }) {
  const slew = host.slews.at(-1);
  const searching = (violations?: number) =>
    href("search", "", { host: host.host, violations, last: violations && "all" });
  return (
    <>
      <Heading
        title={`${host.host}: ${offsetInWords(host)}`}
        tone={STATUS_TONES[host.status]}
        tools={
          <a class="button" href={searching()}>
            Its traces
          </a>
        }
      >
        {host.text}
      </Heading>
      <Facts
        layout="tiles"
        facts={[
          ["Status", <StatusBadge status={host.status} />],
          ["Proven interval", interval(host)],
          ["Measured", host.basis && `from ${host.standard}, ${basis(host)}`],
          ["Skewed since", host.since_ns && moment(host.since_ns)],
          ["Was", formerSkew(host, report.threshold_ns)],
          ["Wrong from", host.status !== "skewed" && lastSpell(host)],
          ["Latest evidence", host.as_of_ns && moment(host.as_of_ns)],
          ["Rate", host.drift_ppm !== null && rate(host.drift_ppm)],
          ["Slewed", slew && `${rate(slew.ppm)}, until ${moment(slew.until_ns)}`],
          ["Its kernel claims", host.kernel && claim(host.kernel)],
          [
            "Distorts",
            host.distorted_traces > 0 && (
              <a href={searching(1)}>{count(host.distorted_traces, "trace")}</a>
            ),
          ],
          ["Services", list(host.services, 6)],
          ["Pods", host.pods.length > 0 && list(host.pods, 6)],
          ["From the collector", host.from_collector && interval(host.from_collector)],
          ["Named by", host.source.replace("_", " ")],
        ]}
      />
      {host.proof.length > 0 && (
        <Panel
          title="Proof"
          hint="No message arrives before it is sent, so each hop bounds the clock."
        >
          <Proofs proofs={host.proof} about={claimOf(host)} />
        </Panel>
      )}
      <History host={host} threshold={report.threshold_ns} />
      {host.peers.length > 0 && <Peers host={host} threshold={report.threshold_ns} />}
      <Notices notices={report.notices.filter(({ hosts }) => hosts.includes(host.host))} />
    </>
  );
}

export function HostPage({ name, report, live }: { name: string; report: Report; live: boolean }) {
  const host = useResource(readHost, [name], live);
  return <Loaded from={host}>{(data) => <HostView host={data} report={report} />}</Loaded>;
}
