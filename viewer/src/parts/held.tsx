/** A refresh must not replace what someone is reading, or the link that has the focus. */
import { useRef, useState } from "preact/hooks";

/** The value as it was when `about` last changed, and a way to take up the latest. */
export function useHeld<T>(latest: T, about: unknown): [held: T, update: () => void] {
  const key = JSON.stringify(about);
  const held = useRef({ key, value: latest });
  const [, redraw] = useState({});
  if (held.current.key !== key) held.current = { key, value: latest };
  const update = () => {
    held.current = { key, value: latest };
    redraw({});
  };
  return [held.current.value, update];
}

interface Props {
  /** Whether anything newer is held back. The button keeps its place either way. */
  waiting: boolean;
  onClick: () => void;
  children: string;
}

export function Newer({ waiting, onClick, children }: Props) {
  return (
    <button
      type="button"
      class={waiting ? "newer" : "newer none"}
      aria-hidden={!waiting}
      tabIndex={waiting ? 0 : -1}
      onClick={onClick}
    >
      {children}
    </button>
  );
}
