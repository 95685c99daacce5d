import type { Tone } from "./Badge";
import { Callout } from "./Callout";
import { IconButton } from "./Icon";

export function Toast(props: { tone: Tone; onClose: () => void; children: string }) {
  const dismiss = <IconButton name="close" label="Dismiss" onClick={props.onClose} />;
  return (
    <div class="toast">
      <Callout tone={props.tone} role="alert" tools={dismiss}>
        {props.children}
      </Callout>
    </div>
  );
}
