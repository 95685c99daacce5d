import type { Report, Status } from "../api/types";
import { Choice } from "../parts/Choice";
import { Finder } from "../parts/Finder";
import { useHeld } from "../parts/held";
import { Pager, pageOf, paging } from "../parts/Pager";
import { Panel } from "../parts/Panel";
import { adjust, amended, type Route } from "../route";
import { HostMap } from "./HostMap";
import { HostTable } from "./HostTable";
import { Notices } from "./Notices";
import { Verdict } from "./Verdict";
import { Welcome } from "./Welcome";

const STATUSES: Status[] = ["skewed", "unknown", "ok"];
const PAGE = 20;

interface Props {
  report: Report;
  live: boolean;
  needsToken: boolean;
  query: Route["query"];
}

export function HostsPage({ report, live, needsToken, query }: Props) {
  const { notices } = report;
  // Estimates waver, and rows must not change places with them. Only a new verdict sorts again.
  const byName = new Map(report.hosts.map((host) => [host.host, host]));
  const verdicts = report.hosts.map(({ host, status }) => `${status} ${host}`).sort();
  const hosts = useHeld([...byName.keys()], verdicts)[0].flatMap((name) => byName.get(name) ?? []);
  if (hosts.length === 0) {
    return (
      <>
        <Welcome needsToken={needsToken} />
        <Notices notices={notices} />
      </>
    );
  }
  const find = query.find?.toLowerCase() ?? "";
  const named = hosts.filter(({ host, services, pods }) =>
    [host, ...services, ...pods].some((name) => name.toLowerCase().includes(find)),
  );
  const having = (status = "") => named.filter((host) => !status || host.status === status);
  const listed = having(query.status);
  const page = paging(PAGE);
  const options = ["", ...STATUSES].map((value) => ({
    value,
    label: `${value || "all"} ${having(value).length.toLocaleString("en")}`,
    href: amended({ status: value, page: null }),
  }));
  return (
    <>
      <Verdict report={{ ...report, hosts }} live={live} />
      <Panel
        title="Clock offsets"
        hint="Worst first, on a logarithmic scale. A violation between two hosts counts for both."
        tools={
          <>
            <Choice label="Status" chosen={query.status ?? ""} options={options} />
            <Finder
              label="Find a host or service"
              value={query.find ?? ""}
              onInput={(text) => adjust({ find: text, page: null })}
            />
          </>
        }
      >
        <HostTable hosts={pageOf(listed, page)} report={report} />
        {listed.length === 0 && <p class="empty">No host matches.</p>}
        <Pager of={page} total={listed.length} noun="hosts" />
      </Panel>
      <Notices notices={notices} />
      <HostMap hosts={hosts} links={report.links} />
    </>
  );
}
