import { useLayoutEffect, useState } from "preact/hooks";
import { Unreachable } from "./client";

export interface Resource<T> {
  data?: T;
  /** Set beside `data` when a refresh failed, and what is shown has gone stale. */
  error?: Error;
  /** When `data` came, in milliseconds since the epoch. */
  loadedAt?: number;
  retry?: () => void;
}

export const REFRESH_MS = 2000;
/** A refresh that takes this long counts as failed until it is answered. */
const PATIENCE_MS = 5000;

/**
 * Loads `read(...parameters)`, and again when they change. If `live`, it also loads every few
 * seconds while the tab is in view. A function gives the pause from what was loaded and how long
 * that took, or false.
 */
export function useResource<P extends unknown[], T>(
  read: ((...parameters: P) => Promise<T>) | null,
  parameters: P,
  live: boolean | ((data: T, tookMs: number) => number | false) = false,
): Resource<T> {
  const key = JSON.stringify([parameters, read === null]);
  const [state, setState] = useState<Resource<T> & { key?: string }>({});
  const [attempt, setAttempt] = useState(0);
  // Before the paint, so that a request does not wait a frame to leave.
  useLayoutEffect(() => {
    if (!read) return;
    let wanted = true;
    let pause: number | false = live !== false && REFRESH_MS;
    let timer: number | undefined;
    const fail = (error: Error) =>
      wanted && setState((old) => ({ ...(old.key === key ? old : { key }), error }));
    const refresh = (ms: number) => {
      timer = setTimeout(() => (document.hidden ? refresh(REFRESH_MS) : load(true)), ms);
    };
    const load = async (again: boolean) => {
      const began = performance.now();
      const silent = () => fail(new Unreachable("The collector does not answer."));
      if (again) timer = setTimeout(silent, PATIENCE_MS);
      try {
        const data = await read(...parameters);
        if (typeof live === "function") pause = live(data, performance.now() - began);
        if (wanted) setState({ key, data, loadedAt: Date.now() });
      } catch (error) {
        fail(error as Error);
      }
      clearTimeout(timer);
      if (wanted && pause !== false) refresh(pause);
    };
    load(false);
    return () => {
      wanted = false;
      clearTimeout(timer);
    };
  }, [key, live !== false, attempt]);
  const retry = () => {
    setState((old) => ({ ...old, error: undefined }));
    setAttempt(attempt + 1);
  };
  return { ...(state.key === key ? state : {}), retry };
}
