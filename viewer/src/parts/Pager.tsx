import { amended, currentRoute } from "../route";

export interface Paging {
  parameter: string;
  size: number;
  /** The index of the page's first item. */
  start: number;
}

export function paging(size: number, parameter = "page", furthest = 1e9): Paging {
  const page = Math.max(1, Math.trunc(Number(currentRoute().query[parameter])) || 1);
  return { parameter, size, start: Math.min(page - 1, Math.floor(furthest / size)) * size };
}

export function pageOf<T>(items: T[], { start, size }: Paging): T[] {
  return items.slice(start, start + size);
}

interface Props {
  of: Paging;
  total: number;
  /** Whether there are items beyond `total`, uncounted. */
  more?: boolean;
  noun: string;
}

export function Pager({ of, total, more, noun }: Props) {
  const { parameter, size, start } = of;
  if (start === 0 && total <= size) return null;
  const page = start / size + 1;
  const previous = Math.min(page - 1, Math.ceil(total / size));
  const [first, last] = [start + 1, Math.min(start + size, total)];
  const past = start >= total;
  return (
    <nav class="pager" aria-label={`Pages of ${noun}`}>
      <span>
        {past
          ? "This page is past the last."
          : `${first.toLocaleString("en")}–${last.toLocaleString("en")} of ${total.toLocaleString("en")}${more ? "+" : ""} ${noun}`}
      </span>
      {page > 1 && (
        <a class="button" href={amended({ [parameter]: previous > 1 ? previous : null })}>
          {past ? "Last page" : "Previous"}
        </a>
      )}
      {(last < total || more) && (
        <a class="button" href={amended({ [parameter]: page + 1 })}>
          Next
        </a>
      )}
    </nav>
  );
}
