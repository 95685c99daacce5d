/** Nanoseconds as text. Moments stay decimal strings or bigints, since they do not fit a number. */

const UNITS: [name: string, ns: number][] = [
  ["d", 86_400e9],
  ["h", 3_600e9],
  ["min", 60e9],
  ["s", 1e9],
  ["ms", 1e6],
  ["µs", 1e3],
  ["ns", 1],
];

function unitOf(ns: number): [string, number] {
  // Minutes and above start at two, so that 90 s stays 90 s.
  return UNITS.find(([, size]) => Math.abs(ns) >= size * (size > 1e9 ? 2 : 0.9995)) ?? ["ns", 1];
}

/** As the collector writes it, or to the precision of `step` where neighbours must be told apart. */
export function duration(ns: number, step?: number): string {
  if (ns === 0) return "0";
  const [unit, size] = step && Math.abs(ns) >= 1e9 && Math.abs(ns) < 1e13 ? ["s", 1e9] : unitOf(ns);
  const value = Math.abs(ns) / size;
  const wanted = step
    ? Math.ceil(-Math.log10(step / size) - 1e-9)
    : value < 9.995
      ? 2
      : value >= 99.95 && unit === "µs"
        ? 0
        : 1;
  const digits = size === 1 ? 0 : Math.min(9, Math.max(0, wanted));
  return `${ns < 0 ? "−" : ""}${value.toFixed(digits)} ${unit}`;
}

/** A round amount, such as a threshold or a tick, without its trailing zeros. */
export function round(ns: number): string {
  return duration(ns)
    .replace(/(\.\d*?)0+ /, "$1 ")
    .replace(". ", " ");
}

const TYPED_UNITS = new Map([...UNITS, ["us", 1e3], ["m", 60e9]]);

/** A duration as people type one. Throws an error that says what is wrong with it. */
export function nanoseconds(text?: string): number | undefined {
  if (!text) return undefined;
  const [, amount, unit] = text.match(/^(\d*\.?\d+)\s*(\S+)$/) ?? [];
  const ns = Math.round(Number(amount) * (TYPED_UNITS.get(unit) ?? Number.NaN));
  if (ns > 100 * 86_400e9) throw new Error(`“${text}” is more than 100 days, which is the most.`);
  if (ns >= 0) return ns;
  throw new Error(`“${text}” is not a duration. Write it like 500us, 20ms or 1.5s.`);
}

/** The same for a date and time in UTC. */
export function instant(text?: string): bigint | undefined {
  if (!text) return undefined;
  const ms = Date.parse(`${text}Z`);
  if (ms >= 0 && ms < Date.UTC(2200, 0)) return BigInt(ms) * 1_000_000n;
  throw new Error(`“${text}” is not a date and time from 1970 to 2199.`);
}

export function signed(ns: number, write: (ns: number) => string = duration): string {
  return `${ns > 0 ? "+" : ""}${write(ns)}`;
}

export function aheadOrBehind(ns: number): string {
  return `${duration(Math.abs(ns))} ${ns > 0 ? "ahead" : "behind"}`;
}

export interface Bounds {
  low_ns: number | null;
  high_ns: number | null;
}

/** Both ends in one unit, rounded outwards so that what is shown still holds the truth. */
export function interval({ low_ns: low, high_ns: high }: Bounds): string {
  if (low === null && high === null) return "no bound";
  const reach = Math.max(Math.abs(low ?? 0), Math.abs(high ?? 0));
  const [unit, size] = unitOf(Math.max(reach, 1e6));
  const width = (low === null || high === null ? reach : high - low) / size;
  const digits = Math.min(4, Math.max(reach < 10 * size ? 2 : 1, Math.ceil(-Math.log10(width))));
  const end = (ns: number, outwards: (value: number) => number) => {
    const value = outwards((ns * 10 ** digits) / size) / 10 ** digits;
    const figure = Number.isFinite(value) ? Math.abs(value).toFixed(digits) : "∞";
    return `${value > 0 ? "+" : value < 0 ? "−" : ""}${figure}`;
  };
  return `${end(low ?? -Infinity, Math.floor)} to ${end(high ?? Infinity, Math.ceil)} ${unit}`;
}

export function milliseconds(moment: string | bigint): number {
  return Number(BigInt(moment) / 1_000_000n);
}

/** In UTC, like the logs it will be read beside, with `digits` figures after the second. */
export function moment(ns: string | bigint, digits = 0): string {
  const billion = 1_000_000_000n;
  const fraction = ((BigInt(ns) % billion) + billion) % billion;
  const date = new Date(milliseconds(BigInt(ns) - fraction)).toISOString();
  const tail = digits ? `.${String(fraction).padStart(9, "0").slice(0, digits)}` : "";
  return `${date.slice(0, 10)} ${date.slice(11, 19)}${tail} UTC`;
}

/** A tick on a time axis that covers `rangeMs`, in UTC. */
export function clockTick(date: Date, rangeMs: number): string {
  const text = date.toISOString();
  if (rangeMs > 86_400_000) return `${text.slice(5, 10)} ${text.slice(11, 16)}`;
  return text.slice(11, date.getUTCMilliseconds() ? 23 : 19);
}

export function count(amount: number, noun: string, plural = `${noun}s`): string {
  return `${amount.toLocaleString("en")} ${amount === 1 ? noun : plural}`;
}

export function percent(part: number, whole: number): string {
  const share = (100 * part) / whole;
  return share > 0 && share < 1 ? "<1%" : `${Math.round(share)}%`;
}

export function list(names: string[], most = 3): string {
  const rest = names.length - most;
  return names.slice(0, most).join(", ") + (rest > 0 ? ` and ${rest} more` : "");
}

/** For SVG, which has no ellipsis of its own. The end of a name often tells hosts apart. */
export function shorten(text: string, most: number): string {
  const letters = [...text];
  if (letters.length <= most) return text;
  const tail = Math.floor(most / 3);
  return [...letters.slice(0, most - tail - 1), "…", ...letters.slice(letters.length - tail)].join(
    "",
  );
}

export function capital(text: string): string {
  return text.charAt(0).toUpperCase() + text.slice(1);
}
