/** From the search form, as people fill it in, to the API's parameters. */
import type { PlotQuery } from "../api/client";
import { nanoseconds } from "../format";
import { rangeQuery } from "../parts/Range";
import type { Route } from "../route";

const QUOTED = String.raw`"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'`;
// `key= other=1` has an empty value, and `key = value` has not.
const OPERATOR = String.raw`\s+[=!<>~]+\s*|[=!<>~]+(?:\s+(?![^\s=!<>~"']+[=!<>]))?`;
const CONDITION = new RegExp(
  String.raw`[^\s=!<>~]*(?:${OPERATOR})(?:(?:${QUOTED})(?!\S)|\S*)|\S+`,
  "g",
);

/** The field holds several conditions. The collector reads each. */
export function conditionsIn(text = ""): string[] {
  return text.match(CONDITION)?.map((condition) => condition.trim()) ?? [];
}

/** The condition that an attribute has exactly this value. */
export function equalTo(key: string, value: string): string {
  return `${key}=${/^[\w./:@-]+$/.test(value) ? value : `"${value.replace(/["\\]/g, "\\$&")}"`}`;
}

/** Throws an error that says what is wrong with a field. */
export function searchQuery(form: Route["query"]): PlotQuery {
  return {
    // An id names its trace whenever that ran.
    ...(form.trace ? { trace_id: form.trace } : rangeQuery(form)),
    service: form.service,
    operation: form.operation,
    host: form.host,
    attribute: conditionsIn(form.attributes),
    min_duration_ns: nanoseconds(form.min),
    max_duration_ns: nanoseconds(form.max),
    error: Boolean(form.error),
    violations: Boolean(form.violations),
  };
}
