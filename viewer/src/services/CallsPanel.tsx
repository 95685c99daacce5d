import { useMemo, useRef } from "preact/hooks";
import type { Call, Calls } from "../api/types";
import { count, duration } from "../format";
import { Pager, pageOf, paging } from "../parts/Pager";
import { Panel } from "../parts/Panel";
import { rangeOf } from "../parts/Range";
import { SvgDownload } from "../parts/SvgDownload";
import { href, type Route } from "../route";
import { equalTo } from "../search/query";
import { CallGraph, calleeName, MOST_DRAWN } from "./CallGraph";
import { MEASURES } from "./series";

const COLUMNS = [MEASURES.rate, MEASURES.errors, MEASURES.p50, MEASURES.p95, MEASURES.p99];

function Legs({ legs }: { legs: NonNullable<Call["legs"]> }) {
  const { there_ns, server_ns, back_ns, doubt_ns } = legs;
  const share = (ns: number) => ({ flexGrow: ns / (there_ns + server_ns + back_ns) });
  return (
    <>
      <div class="legs" aria-hidden="true">
        <span class="tint-2" style={share(there_ns)} />
        <span class="tint-0" style={share(server_ns)} />
        <span class="tint-1" style={share(back_ns)} />
      </div>
      <small>
        {duration(there_ns)} there, {duration(server_ns)} server, {duration(back_ns)} back
        {doubt_ns > 0 && ` (each way ±${duration(doubt_ns)})`}
      </small>
    </>
  );
}

function tracesOf({ caller, callee, traced }: Call, query: Route["query"]): string {
  const address = callee === "?" ? "" : equalTo("server.address", callee.replace(/:\d*$/, ""));
  const conditions = traced ? { service: callee } : { service: caller, attributes: address };
  return href("search", "", { ...conditions, ...rangeOf(query), sort: "span_duration" });
}

export function CallsPanel({ found, query }: { found: Calls; query: Route["query"] }) {
  const { service } = query;
  const figure = useRef<HTMLDivElement>(null);
  const calls = useMemo(
    () =>
      found.calls.filter(({ caller, callee }) => !service || [caller, callee].includes(service)),
    [found, service],
  );
  if (calls.length === 0) return null;
  const page = paging(12, "calls");
  return (
    <Panel
      title="Calls between services"
      hint={[
        "The two ways are in corrected time, and ± is what the proven offsets leave open.",
        found.one_in > 1 && ` Estimated from 1 trace in ${found.one_in.toLocaleString("en")}.`,
        calls.length > MOST_DRAWN && ` The ${MOST_DRAWN} busiest are drawn.`,
        query.attributes && " The conditions on attributes do not apply here.",
      ]}
      tools={
        <SvgDownload
          figure={figure}
          name="services"
          title="Calls between services"
          legend={{
            ".hop.shaft": "calls, with their rate, failures and p95",
            ".untraced rect": "an address that sends no spans",
          }}
        />
      }
    >
      <CallGraph calls={calls} chosen={service} figure={figure} />
      <table class="figures calls">
        <thead>
          <tr>
            {["Call", ...COLUMNS.map(({ name }) => name), "Where a mean call’s time goes"].map(
              (name) => (
                <th key={name} scope="col">
                  {name}
                </th>
              ),
            )}
          </tr>
        </thead>
        <tbody>
          {pageOf(calls, page).map((call) => (
            <tr key={JSON.stringify([call.caller, call.callee, call.traced])}>
              <th scope="row">
                <a href={tracesOf(call, query)}>
                  {call.caller} → {calleeName(call)}
                </a>
                <small>
                  {found.one_in > 1 && "about "}
                  {count(call.count, "call")}
                </small>
              </th>
              {COLUMNS.map(({ name, of, write }) => (
                <td key={name}>{write(of(call))}</td>
              ))}
              <td>
                {call.legs ? (
                  <Legs legs={call.legs} />
                ) : (
                  <small>No client span holds a server span.</small>
                )}
              </td>
            </tr>
          ))}
        </tbody>
      </table>
      <Pager of={page} total={calls.length} noun="calls" />
    </Panel>
  );
}
