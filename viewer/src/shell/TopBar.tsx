import { useState } from "preact/hooks";
import { readAlerts } from "../api/client";
import { useResource } from "../api/resource";
import type { Report } from "../api/types";
import { list } from "../format";
import { useKeys } from "../keys";
import { IconButton } from "../parts/Icon";
import { Toast } from "../parts/Toast";
import { href, type Route, visit } from "../route";
import { FileOpener } from "./FileOpener";
import { Help } from "./Help";
import { switchTheme } from "./theme";

interface Props {
  route: Route;
  report: Report | undefined;
  live: boolean;
  onSignOut?: () => Promise<void>;
}

const HOMES: Partial<Record<string, string>> = { traces: "search", order: "findings" };
const compact = new Intl.NumberFormat("en", { notation: "compact" });

export function TopBar({ route: { section, query }, report, live, onSignOut }: Props) {
  const alerts = useResource(live ? readAlerts : null, [], true);
  const sections: [id: string, name: string, tally?: number][] = [
    ["hosts", "Hosts", report?.hosts.filter(({ status }) => status === "skewed").length],
    ["services", "Services"],
    ["search", "Search"],
    ["findings", "Findings", report && report.write_count + report.unanswered_count],
    ["alerts", "Alerts", alerts.data?.firing.length],
  ];
  const [refusal, setRefusal] = useState("");
  const leave = () =>
    onSignOut?.().catch((error: Error) => setRefusal(`You are still signed in. ${error.message}`));
  const files = report?.files ?? [];
  useKeys(Object.fromEntries(sections.map(([id]) => [id, () => visit(href(id))])));
  return (
    <header class="top">
      <a class="brand" href={href("hosts")} aria-label="causaltrace">
        <img src="./icon.svg" width={24} height={24} alt="" />
        causaltrace
      </a>
      <nav class="sections" aria-label="Sections">
        {sections.map(([id, name, tally]) => (
          <a key={id} href={href(id)} aria-current={id === (HOMES[section] ?? section)}>
            {name}
            {tally ? <span class="tally">{compact.format(tally)}</span> : null}
          </a>
        ))}
      </nav>
      {(files.length > 0 || query.file) && (
        <section class="source" aria-label="Source">
          <span title={files.join("\n")}>
            {list(files.map((path) => path.replace(/^.*[/\\](?=.)/, "")))}
          </span>
          {query.file && <a href={href("hosts", "", { file: null })}>Close file</a>}
        </section>
      )}
      <div class="tools">
        <FileOpener />
        <Help />
        <IconButton name="theme" label="Switch between light and dark" onClick={switchTheme} />
        {onSignOut && <IconButton name="leave" label="Sign out" onClick={leave} />}
        {refusal && (
          <Toast tone="bad" onClose={() => setRefusal("")}>
            {refusal}
          </Toast>
        )}
      </div>
    </header>
  );
}
