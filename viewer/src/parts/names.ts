import { shorten } from "../format";

/** Shortens names to `most` letters, and keeps in view the part that tells similar ones apart. */
export function abbreviator(names: Iterable<string>, most: number): (name: string) => string {
  const alike = new Map<string, string[][]>();
  for (const name of new Set(names)) {
    const short = shorten(name, most);
    alike.set(short, [...(alike.get(short) ?? []), [...name]]);
  }
  return (name) => {
    const [short, letters] = [shorten(name, most), [...name]];
    const others = alike.get(short) ?? [];
    if (others.length < 2 || letters.length <= most) return short;
    // From the beginning of the word in which they first differ.
    const differs = letters.findIndex((letter, at) => others.some((other) => other[at] !== letter));
    let from = differs < 0 ? letters.length - 1 : differs;
    while (from > differs - most / 3 && /[\p{L}\p{N}]/u.test(letters[from - 1] ?? "")) from--;
    return `…${shorten(letters.slice(from).join(""), most - 1)}`;
  };
}
