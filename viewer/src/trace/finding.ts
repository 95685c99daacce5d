/** The spans that have every word that was typed, in what the page holds or in their details. */
import { useEffect, useMemo, useState } from "preact/hooks";
import { findInTrace } from "../api/client";
import { useResource } from "../api/resource";
import type { Trace } from "../api/types";

const TYPING_MS = 150;
const MOST_WORDS = 16;

export interface Found {
  /** Indexes into the trace's spans. Null if nothing was typed. */
  matches: Set<number> | null;
  /** Whether the details are still to be searched, or could not be. */
  partial: boolean;
}

const wordsOf = (text: string) =>
  text.toLowerCase().split(/\s+/).filter(Boolean).slice(0, MOST_WORDS);

export function useFinding({ trace_id, spans }: Trace, text: string): Found {
  const [typed, setTyped] = useState(text);
  useEffect(() => {
    const timer = setTimeout(() => setTyped(text), TYPING_MS);
    return () => clearTimeout(timer);
  }, [text]);
  const asked = typed === text ? wordsOf(text) : [];
  const { data } = useResource(asked.length ? findInTrace : null, [trace_id, asked, spans.length]);
  return useMemo(() => {
    const words = wordsOf(text);
    if (words.length === 0) return { matches: null, partial: false };
    const inDetails = words.map((_, at) => new Set(data?.[at]));
    const found = spans.flatMap(({ service, name, host, span_id, error }, index) => {
      const own = `${service} ${name} ${host} ${span_id} ${error ? "error" : ""}`.toLowerCase();
      const has = (word: string, at: number) => own.includes(word) || inDetails[at].has(span_id);
      return words.every(has) ? [index] : [];
    });
    return { matches: new Set(found), partial: !data };
  }, [spans, text, data]);
}
