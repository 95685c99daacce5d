/** The space-time diagram with its selection, which lives in the address as `a` and `b`. */
import type { RefObject } from "preact";
import { useMemo } from "preact/hooks";
import { readCone, readOrdering } from "../api/client";
import { useResource } from "../api/resource";
import { useKeys } from "../keys";
import { adjust, type Route } from "../route";
import { EventPanel } from "./EventPanel";
import { SpaceTime } from "./SpaceTime";
import type { DrawingProps } from "./Waterfall";

interface Props extends DrawingProps {
  query: Route["query"];
  figure: RefObject<HTMLDivElement>;
}

export function EventsView({ query, ...drawing }: Props) {
  const { trace } = drawing;
  const indexes = useMemo(() => new Map(trace.events.map(({ id }, at) => [id, at])), [trace]);
  const located = (ids: string[]) => ids.flatMap((id) => indexes.get(id) ?? []);
  const [a, b] = [query.a ?? "", query.b ?? ""];
  const chosen = indexes.has(a) ? located([a, b]) : [];
  const comparing = chosen.length > 1;

  const cone = useResource(chosen.length ? readCone : null, [
    trace.trace_id,
    a,
    trace.spans.length,
  ]);
  const ordering = useResource(comparing && a !== b ? readOrdering : null, [trace.trace_id, a, b]);
  const path = located(ordering.data?.path ?? []);

  useKeys({ compare: () => chosen.length > 0 && adjust({ b: comparing ? null : a }) });

  function click(event: number, shifted: boolean) {
    const id = trace.events[event]?.id;
    const second = id && chosen.length > 0 && (shifted || a === b);
    adjust(second ? { b: id } : { a: id, b: null });
  }

  return (
    <>
      <SpaceTime
        {...drawing}
        chosen={[...new Set(chosen)]}
        relations={cone.data?.relations}
        path={path}
        lanes={query.lanes}
        onClick={click}
        onStep={(event) => adjust({ [comparing ? "b" : "a"]: trace.events[event].id })}
      />
      <EventPanel trace={trace} chosen={chosen} cone={cone} ordering={ordering} path={path} />
    </>
  );
}
