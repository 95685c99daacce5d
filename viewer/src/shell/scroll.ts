/** A new view starts at the top. Back and Forward return to where the reader was. */
import { useLayoutEffect, useRef } from "preact/hooks";

const places = new Map<string, number>();
/** A view's data may take this long to come, and the page is too short until then. */
const PATIENCE_MS = 10_000;
let restoring: AbortController | undefined;

history.scrollRestoration = "manual";
addEventListener("scroll", () => {
  if (history.state && (!restoring || restoring.signal.aborted)) places.set(history.state, scrollY);
});

function restore(y: number): void {
  const control = new AbortController();
  restoring = control;
  const stop = () => control.abort();
  for (const type of ["wheel", "touchstart", "keydown", "pointerdown"]) {
    addEventListener(type, stop, { signal: control.signal });
  }
  setTimeout(stop, PATIENCE_MS);
  const attempt = () => {
    if (control.signal.aborted) return;
    scrollTo(0, y);
    if (Math.abs(scrollY - y) < 2) stop();
    else requestAnimationFrame(attempt);
  };
  attempt();
}

/** `view` names what is shown. `onNew` is called when that changes. */
export function useScrollPlace(view: string, onNew: () => void): void {
  const shown = useRef({ view: "", entry: "" });
  useLayoutEffect(() => {
    // Each entry of the history is given a name, as its state.
    if (!history.state) history.replaceState(Math.random().toString(36), "");
    const [before, entry] = [shown.current, history.state];
    shown.current = { view, entry };
    if (view !== before.view) onNew();
    if (entry === before.entry) return;
    restoring?.abort();
    const y = places.get(entry) ?? (view === before.view ? scrollY : 0);
    places.set(entry, y);
    if (y !== scrollY || view !== before.view) restore(y);
  });
}
