/** The stretch of time that a view covers: `last`, or `since` and `until`, in its address. */
import type { Report } from "../api/types";
import { instant, nanoseconds } from "../format";
import type { Parameters, Route } from "../route";
import { Field } from "./Form";

const PRESETS = {
  "5m": "Last 5 minutes",
  "15m": "Last 15 minutes",
  "1h": "Last hour",
  "6h": "Last 6 hours",
  "24h": "Last 24 hours",
  "168h": "Last 7 days",
};
/** Reading more spans than this takes a while, so it is done only when asked for. */
const QUICK_SPANS = 2_000_000;

type Form = Route["query"];

/** The address with the range that is in effect, even if it names none. */
export function withRange(query: Form, report: Report): Form {
  if (query.since || query.until) return { ...query, last: "between" };
  const large = report.files.length === 0 && report.spans > QUICK_SPANS;
  const last = query.last === "between" ? "all" : query.last;
  return { ...query, last: last ?? (large ? "1h" : "all") };
}

export function rangeOf({ last, since, until }: Form): Parameters {
  return last === "between" ? { since, until } : { last };
}

/** As the API takes it. Throws an error that says what is wrong with a field. */
export function rangeQuery({ last, since, until }: Form) {
  return {
    last_ns: last === "all" || last === "between" ? undefined : nanoseconds(last),
    since_ns: instant(since)?.toString(),
    // The fields hold whole milliseconds, and the last of them counts in full.
    until_ns: until && String((instant(until) ?? 0n) + 999_999n),
  };
}

export function RangeFields({ query, live }: { query: Form; live: boolean }) {
  const last = query.last ?? "all";
  const options: Record<string, string> = { ...(live && PRESETS), all: "Any time" };
  options.between = "From and until";
  options[last] ??= `Last ${last}`;
  function keepInStep({ target }: Event) {
    const { form, name, value } = target as HTMLInputElement;
    const field = (name: string) => form?.elements.namedItem(name) as HTMLInputElement;
    if (name !== "last" && value) field("last").value = "between";
    if (name === "last" && value !== "between") field("since").value = field("until").value = "";
  }
  return (
    <div class="fields" onChange={keepInStep}>
      <label class="field">
        Time range
        <select name="last">
          {Object.entries(options).map(([value, label]) => (
            <option key={value} value={value}>
              {label}
            </option>
          ))}
        </select>
      </label>
      <Field name="since" label="From (UTC)" type="datetime-local" wide rare={!query.since} />
      <Field name="until" label="Until (UTC)" type="datetime-local" wide rare={!query.until} />
    </div>
  );
}
