/** Every shortcut. The handlers and the help dialog both come from this table. */
import { useLayoutEffect } from "preact/hooks";

export const KEYS = {
  help: { keys: ["?"], does: "Show these keys" },
  hosts: { keys: ["1"], does: "Go to hosts" },
  services: { keys: ["s"], does: "Go to services" },
  search: { keys: ["2"], does: "Go to search" },
  findings: { keys: ["3"], does: "Go to findings" },
  alerts: { keys: ["4"], does: "Go to alerts" },
  find: { keys: ["/"], does: "Find a host or a span" },
  time: { keys: ["t"], does: "Switch between recorded and corrected time" },
  order: { keys: ["o"], does: "Draw events in causal order" },
  view: { keys: ["v"], does: "Switch between waterfall and space-time" },
  down: { keys: ["j", "ArrowDown"], does: "Next span, or the lane below" },
  up: { keys: ["k", "ArrowUp"], does: "Previous span, or the lane above" },
  right: { keys: ["l", "ArrowRight"], does: "Open a span's children, or the next event" },
  left: { keys: ["h", "ArrowLeft"], does: "Close a span's children, or the previous event" },
  expand: { keys: ["e"], does: "Open or close every span" },
  violation: { keys: ["n"], does: "Next violation" },
  compare: { keys: ["c"], does: "Compare the selected event with another" },
  zoomIn: { keys: ["+", "="], does: "Zoom in" },
  zoomOut: { keys: ["-"], does: "Zoom out" },
  zoomSpan: { keys: ["z"], does: "Zoom to the selected span" },
  zoomReset: { keys: ["0"], does: "Show the whole trace" },
  earlier: { keys: ["["], does: "Pan left" },
  later: { keys: ["]"], does: "Pan right" },
  fold: { keys: ["g"], does: "Fold or unfold idle gaps" },
  fit: { keys: ["f"], does: "Fit the axis to the rows in view, or merge lanes by service" },
  clear: { keys: ["Escape"], does: "Clear the selection" },
} satisfies Record<string, { keys: string[]; does: string }>;

export type Action = keyof typeof KEYS;

export function useKeys(handlers: Partial<Record<Action, () => void>>): void {
  useLayoutEffect(() => {
    function press(event: KeyboardEvent) {
      // Many layouts type brackets with AltGr, which Windows reports as Ctrl and Alt.
      const chord = event.ctrlKey || event.metaKey || event.altKey;
      if (chord && !event.getModifierState("AltGraph")) return;
      const target = event.target as HTMLElement;
      if (target.closest("input:not([type=checkbox]), select, dialog")) {
        if (event.key === "Escape") target.blur();
        return;
      }
      // Arrows scroll a side panel that has the focus.
      if (event.key.startsWith("Arrow") && target.matches("aside")) return;
      for (const [action, handler] of Object.entries(handlers)) {
        if (KEYS[action as Action].keys.includes(event.key)) {
          event.preventDefault();
          handler();
        }
      }
    }
    addEventListener("keydown", press);
    return () => removeEventListener("keydown", press);
  });
}
