import type { ComponentChildren } from "preact";
import { currentRoute, href } from "../route";

export function HostLink({ host }: { host: string }) {
  return <a href={href("hosts", host)}>{host}</a>;
}

interface TraceLinkProps {
  to: { trace_id: string; span_id?: string };
  children?: ComponentChildren;
}

/** From a trace in corrected time, a link keeps to it. */
export function spanAddress(traceId: string, span?: string): string {
  const time = currentRoute().query.time === "corrected" ? "corrected" : null;
  return href("traces", traceId, { span, time });
}

export function TraceLink({ to, children }: TraceLinkProps) {
  return (
    <a href={spanAddress(to.trace_id, to.span_id)}>
      {children ?? "Trace"} <code>{shortId(to.trace_id)}</code>
    </a>
  );
}

/** A 64-bit id is padded with zeros in front, which tell no two traces apart. */
export function shortId(traceId: string): string {
  return traceId.replace(/^0+(?=.{8})/, "").slice(0, 8);
}
