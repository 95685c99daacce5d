import { readAlerts } from "../api/client";
import { useResource } from "../api/resource";
import type { Alert, Alerts } from "../api/types";
import { count, duration, interval, list, moment } from "../format";
import { Proofs } from "../hosts/Proofs";
import { Badge, type Tone } from "../parts/Badge";
import { Callout } from "../parts/Callout";
import { Facts } from "../parts/Facts";
import { Heading } from "../parts/Heading";
import { Loaded } from "../parts/Loaded";
import { HostLink } from "../parts/links";
import { Pager, pageOf, paging } from "../parts/Pager";
import { Panel } from "../parts/Panel";
import { href, type Route } from "../route";

const TONES: Record<Alert["state"], Tone> = { firing: "bad", resolved: "good", unproven: "unsure" };

function AlertItem({ alert, open }: { alert: Alert; open: boolean }) {
  const { hosts, fired_ns, ended_ns } = alert;
  const lasted = ended_ns && duration(Number(BigInt(ended_ns) - BigInt(fired_ns)));
  return (
    <details class="alert" open={open}>
      <summary>
        <Badge tone={TONES[alert.state]}>{alert.state}</Badge>
        <b>{alert.summary}</b>
        <span class="hint">
          {moment(fired_ns)}
          {lasted && `, for ${lasted}`}
        </span>
      </summary>
      {alert.ending && <Callout tone={TONES[alert.state]}>{alert.ending}</Callout>}
      <p class="body">{alert.description}</p>
      <Facts
        layout="tiles"
        facts={[
          [
            hosts.length === 1 ? "Host" : "Hosts",
            hosts.length > 0 && (
              <span class="tools">
                {hosts.map((host) => (
                  <HostLink key={host} host={host} />
                ))}
              </span>
            ),
          ],
          ["Proven interval", (alert.low_ns ?? alert.high_ns) !== null && interval(alert)],
          ["Since", moment(alert.since_ns)],
          ["Services", alert.services.length > 0 && list(alert.services, 6)],
          ["Pods", alert.pods.length > 0 && list(alert.pods, 6)],
          [
            "Writes",
            alert.name === "WritesLost" && <a href={href("findings")}>See the findings</a>,
          ],
          ["Alert", <a href={href("alerts", "", { id: alert.id })}>{alert.name}</a>],
        ]}
      />
      {alert.proof.length > 0 && <Proofs proofs={alert.proof} />}
    </details>
  );
}

function AlertsView({ alerts, id }: { alerts: Alerts; id?: string }) {
  const { receivers, pending } = alerts;
  const linked = [...alerts.firing, ...alerts.history].find((alert) => alert.id === id);
  const firing = alerts.firing.filter((alert) => alert !== linked);
  const [firingPage, historyPage] = [paging(20, "firing"), paging(20)];
  const pendingPage = paging(20, "pending");
  const total = alerts.firing.length;
  return (
    <>
      <Heading
        title={`${total ? count(total, "alert is", "alerts are") : "No alert is"} firing${pending.length ? `, and ${count(pending.length, "is", "are")} pending` : ""}`}
        tone={total ? "bad" : pending.length ? "unsure" : "plain"}
      >
        {receivers.length
          ? `Alerts go to ${list(
              receivers.map(({ name }) => name),
              6,
            )}.`
          : "Alerts are sent nowhere. To be told, start the collector with --alertmanager, --webhook or --slack."}
      </Heading>
      {receivers
        .filter(({ error, dropped }) => error || dropped)
        .map(({ name, error, waiting, dropped }) => (
          <Callout key={name} tone="unsure">
            <b>{name}</b> has {count(waiting, "message")} waiting
            {dropped > 0 && ` and ${dropped} dropped`}. {error}
          </Callout>
        ))}
      {id && !linked && <Callout tone="unsure">That alert is no longer in the history.</Callout>}
      {linked && (
        <Panel title="The alert you followed">
          <AlertItem key={linked.id} alert={linked} open />
        </Panel>
      )}
      {firing.length > 0 && (
        <Panel title={linked?.state === "firing" ? "Also firing" : "Firing"}>
          {pageOf(firing, firingPage).map((alert) => (
            <AlertItem key={alert.id} alert={alert} open={!linked && firing.length <= 3} />
          ))}
          <Pager of={firingPage} total={firing.length} noun="firing alerts" />
        </Panel>
      )}
      {pending.length > 0 && (
        <Panel
          title="Pending"
          hint="Each is proven, and fires once it has stood for --alert-after."
        >
          <ul class="items">
            {pageOf(pending, pendingPage).map(({ name, hosts, summary }) => (
              <li key={`${name} ${hosts[0]}`}>
                <p class="tools">
                  <Badge tone="unsure">pending</Badge>
                  <b>{summary}</b>
                  {hosts.length === 1 && <HostLink host={hosts[0]} />}
                </p>
              </li>
            ))}
          </ul>
          <Pager of={pendingPage} total={pending.length} noun="pending alerts" />
        </Panel>
      )}
      <Panel
        title="History"
        hint="Resolved means that recovery was proven. Unproven means that the evidence stopped."
      >
        {pageOf(alerts.history, historyPage).map((alert) => (
          <AlertItem key={alert.id} alert={alert} open={false} />
        ))}
        {alerts.history.length === 0 && <p class="empty">No alert has ended yet.</p>}
        <Pager of={historyPage} total={alerts.history.length} noun="alerts" />
      </Panel>
    </>
  );
}

export function AlertsPage({ query, live }: { query: Route["query"]; live: boolean }) {
  const alerts = useResource(live ? readAlerts : null, [], true);
  if (!live) {
    return (
      <Heading title="Files raise no alerts" tone="plain">
        A running collector does. Run causaltrace check on files to get an exit code instead.
      </Heading>
    );
  }
  return <Loaded from={alerts}>{(data) => <AlertsView alerts={data} id={query.id} />}</Loaded>;
}
