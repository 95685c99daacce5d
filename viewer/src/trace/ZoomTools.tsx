import type { RefObject } from "preact";
import { useKeys } from "../keys";
import { IconButton } from "../parts/Icon";
import { Switch } from "../parts/Switch";
import { adjust } from "../route";
import type { Layout } from "./layout";
import type { Stretch } from "./timeline";
import { closer, panned, type Shown, scaled, WHOLE, zoomTo } from "./zoom";

interface Props {
  layout: Layout;
  zoom: Stretch;
  selected: number;
  folding: boolean;
  shown: RefObject<Shown>;
}

export function ZoomTools({ layout, zoom, selected, folding, shown }: Props) {
  const rows = () => shown.current?.frame.rows;
  function zoomIn() {
    const { place } = shown.current?.frame.timeline ?? layout.timeline;
    const start = selected < 0 ? -1 : place(layout.spans[selected][0]);
    const ends = (shown.current?.spans ?? []).flatMap((index) =>
      layout.spans[index].map((at) => place(at)),
    );
    zoomTo(closer(zoom, start > zoom[0] && start < zoom[1] ? [start] : ends), rows());
  }
  const span = layout.spans[selected]?.map((at) => layout.timeline.place(at)) as
    | Stretch
    | undefined;
  const actions = {
    zoomIn,
    zoomOut: () => zoomTo(scaled(zoom, 2), rows()),
    zoomSpan: () => span && zoomTo(scaled(span, 1.2)),
    zoomReset: () => zoomTo(WHOLE),
    earlier: () => zoomTo(panned(zoom, -0.25), rows()),
    later: () => zoomTo(panned(zoom, 0.25), rows()),
    fold: () => adjust({ gaps: folding ? "open" : null, zoom: null }),
  };
  useKeys(actions);
  return (
    <>
      {layout.timeline.foldable && (
        <Switch label="Fold gaps" on={folding} onChange={actions.fold} />
      )}
      {zoom !== WHOLE && (
        <button type="button" onClick={actions.zoomReset}>
          Reset zoom
        </button>
      )}
      <IconButton name="minus" label="Zoom out" onClick={actions.zoomOut} />
      <IconButton name="plus" label="Zoom in" onClick={actions.zoomIn} />
    </>
  );
}
