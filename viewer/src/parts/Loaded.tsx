import { type ComponentChildren, createContext } from "preact";
import { useContext } from "preact/hooks";
import { Unreachable } from "../api/client";
import type { Resource } from "../api/resource";
import { capital } from "../format";
import { Callout } from "./Callout";

/** Whether the page as a whole already warns that the collector is away. */
export const Away = createContext(false);

interface Props<T> {
  from: Resource<T>;
  children: (data: T) => ComponentChildren;
}

export function Loaded<T>({ from: { data, error, retry }, children }: Props<T>) {
  const away = useContext(Away);
  const loaded = data !== undefined;
  const told = loaded ? away || error instanceof Unreachable : away && error instanceof Unreachable;
  const again = (
    <button type="button" onClick={retry}>
      Try again
    </button>
  );
  return (
    <>
      {error && !told && (
        <Callout tone="unsure" role="alert" tools={again}>
          {loaded && <b>This is out of date. </b>}
          {capital(error.message)}
        </Callout>
      )}
      {error && told && !loaded && <p class="empty">This could not be loaded. {again}</p>}
      {loaded && children(data)}
      {!loaded && !error && (
        <p class="loading" role="status">
          Loading…
        </p>
      )}
    </>
  );
}
