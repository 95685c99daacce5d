import type { RefObject } from "preact";
import { Icon } from "./Icon";
import { box } from "./shapes";

const SVG = "http://www.w3.org/2000/svg";

const LOOKS = [
  ...["fill", "fill-opacity", "opacity", "paint-order", "font-family", "font-size", "font-weight"],
  ...["stroke", "stroke-width", "stroke-opacity", "stroke-dasharray", "stroke-linecap"],
  ...["stroke-linejoin", "text-anchor"],
];

/** A copy that needs no style sheet. Only the DOM is copied, so users' text stays text. */
function standalone(picture: SVGSVGElement): SVGSVGElement {
  const copy = picture.cloneNode(true) as SVGSVGElement;
  const originals = picture.querySelectorAll("*");
  copy.querySelectorAll("*").forEach((element, index) => {
    const style = getComputedStyle(originals[index]);
    for (const name of LOOKS) element.setAttribute(name, style.getPropertyValue(name));
    for (const name of ["class", "style", "href"]) element.removeAttribute(name);
  });
  return copy;
}

const [LINE, MARGIN] = [20, 12];

function add(parent: Element, name: string, attributes: Record<string, string | number> = {}) {
  const element = parent.appendChild(document.createElementNS(SVG, name));
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, String(value));
  return element;
}

interface Props {
  figure: RefObject<HTMLElement>;
  name: string;
  title: string;
  /** What the marks mean, by a selector for each kind. Kinds that are not drawn are left out. */
  legend: Record<string, string>;
}

/** Stacks the pictures of a figure into one document, between its title and its legend. */
function serialize(figure: HTMLElement, { title, legend }: Props): string {
  const page = document.createElementNS(SVG, "svg");
  add(page, "title").textContent = title;
  const paper = add(page, "rect");
  const { color, fontFamily } = getComputedStyle(figure);
  let [width, height] = [0, 2 * LINE];
  const write = (text: string, x: number, y: number, size: number) => {
    const looks = { fill: color, "font-family": fontFamily, "font-size": size };
    add(page, "text", { x, y, ...looks }).textContent = text;
    width = Math.max(width, x + text.length * size * 0.6);
  };
  write(title, MARGIN, LINE + 4, 15);
  for (const picture of figure.querySelectorAll<SVGSVGElement>("svg.picture")) {
    page.appendChild(standalone(picture)).setAttribute("y", String(height));
    width = Math.max(width, picture.width.baseVal.value);
    height += picture.height.baseVal.value;
  }
  for (const [selector, meaning] of Object.entries(legend)) {
    const mark = figure.querySelector(`svg.picture ${selector}`);
    if (!mark) continue;
    const style = getComputedStyle(mark);
    const looks = Object.fromEntries(LOOKS.map((name) => [name, style.getPropertyValue(name)]));
    height += LINE;
    const d =
      style.fill === "none" ? `M${MARGIN} ${height - 4}h24` : box(MARGIN, 36, height - 9, 10);
    add(page, "path", { d, ...looks });
    write(meaning, 44, height, 12);
  }
  height += MARGIN;
  for (const element of [page, paper]) {
    element.setAttribute("width", String(width));
    element.setAttribute("height", String(height));
  }
  paper.setAttribute("fill", getComputedStyle(figure).getPropertyValue("--surface"));
  // XML has no way to write these characters, and one of them spoils the whole file.
  return new XMLSerializer()
    .serializeToString(page)
    .replace(/[^\t\n\r -\ud7ff\ue000-\ufffd\u{10000}-\u{10ffff}]/gu, "\ufffd");
}

export function SvgDownload(props: Props) {
  const { figure, name } = props;
  function download() {
    if (!figure.current) return;
    const link = document.createElement("a");
    link.href = URL.createObjectURL(
      new Blob([serialize(figure.current, props)], { type: "image/svg+xml" }),
    );
    link.download = `${name}.svg`;
    link.click();
    setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
  }
  return (
    <button type="button" aria-label="Download as SVG" onClick={download}>
      <Icon name="download" />
      SVG
    </button>
  );
}
