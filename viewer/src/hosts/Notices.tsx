import type { Notice } from "../api/types";
import { capital, list } from "../format";
import { Panel } from "../parts/Panel";

export function Notices({ notices }: { notices: Notice[] }) {
  if (notices.length === 0) return null;
  return (
    <Panel title="What limits the evidence">
      <ul class="items">
        {notices.map(({ code, text, remedy, hosts }, index) => (
          <li key={`${code} ${index}`}>
            <p>
              <b>{capital(text)}</b>{" "}
              {hosts.length > 0 && <span class="hint">{list(hosts, 5)}</span>}
            </p>
            <p>{remedy}</p>
          </li>
        ))}
      </ul>
    </Panel>
  );
}
