/** The address bar holds all that a view shows, after the `#`, so that any path prefix works. */
import { useEffect, useState } from "preact/hooks";

export type Parameters = Record<string, string | number | null | undefined>;

export interface Route {
  section: string;
  /** The host or trace that the section shows, if any. */
  subject: string;
  query: Partial<Record<string, string>>;
}

/** Browsers refuse to rewrite the address as fast as a held key repeats, so it may lag behind. */
const REWRITE_MS = 150;
let unwritten: string | null = null;
let resting = false;

function rewrite(): void {
  if (unwritten !== null) history.replaceState(history.state, "", unwritten);
  resting = unwritten !== null;
  unwritten = null;
  if (resting) setTimeout(rewrite, REWRITE_MS);
}

addEventListener("popstate", () => {
  unwritten = null;
});

export function currentRoute(): Route {
  const [, section, subject = "", search] =
    (unwritten ?? location.hash).match(/^#\/([^/?]*)(?:\/([^?]*))?(?:\?(.*))?$/) ?? [];
  return {
    section: section || "hosts",
    // Unlike decodeURIComponent, this leaves a stray % alone.
    subject:
      new URLSearchParams(`s=${subject.replace(/[+&]/g, encodeURIComponent)}`).get("s") ?? "",
    query: Object.fromEntries(new URLSearchParams(search)),
  };
}

/** The address of a view. It stays within the opened file unless `file` says otherwise. */
export function href(section: string, subject = "", parameters: Parameters = {}): string {
  const search = new URLSearchParams();
  for (const [name, value] of Object.entries({ file: currentRoute().query.file, ...parameters })) {
    if (value != null && value !== "") search.set(name, String(value));
  }
  const query = search.toString();
  return `#/${section}${subject && `/${encodeURIComponent(subject)}`}${query && `?${query}`}`;
}

/** The address of this view with some parameters changed. */
export function amended(parameters: Parameters): string {
  const { section, subject, query } = currentRoute();
  return href(section, subject, { ...query, ...parameters });
}

export function visit(address: string): void {
  rewrite();
  location.hash = address;
}

/** Changes this view without a new history entry, for steps too small for Back to retrace. */
export function adjust(parameters: Parameters): void {
  redirect(amended(parameters));
}

/** Shows another address in place of this one. */
export function redirect(address: string): void {
  unwritten = address;
  if (!resting) rewrite();
  dispatchEvent(new HashChangeEvent("hashchange"));
}

export function useRoute(): Route {
  const [route, setRoute] = useState(currentRoute);
  useEffect(() => {
    const update = () => setRoute(currentRoute());
    update();
    addEventListener("hashchange", update);
    return () => removeEventListener("hashchange", update);
  }, []);
  return route;
}
