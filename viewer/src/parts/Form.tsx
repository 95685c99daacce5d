import type { ComponentChildren } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { currentRoute, href, type Route, visit } from "../route";

interface FormProps {
  section: string;
  query: Route["query"];
  submit: string;
  /** Called when the same form is sent again, which changes no address. */
  onRepeat?: () => void;
  /** Whether some fields are `rare`. A narrow screen then shows those only on request. */
  folds?: boolean;
  children: ComponentChildren;
}

/** Its fields become the view's address, and are filled in from it. */
export function Form({ section, query, submit, onRepeat, folds, children }: FormProps) {
  const form = useRef<HTMLFormElement>(null);
  const sent = useRef("");
  const [unfolded, setUnfolded] = useState(false);
  const here = () => href(section, "", currentRoute().query);

  useLayoutEffect(() => {
    // After sending, the fields are right already, and may be being typed in.
    const own = sent.current === here();
    sent.current = "";
    if (own) return;
    for (const field of form.current?.querySelectorAll<HTMLInputElement>("[name]") ?? []) {
      if (field.type === "checkbox") field.checked = Boolean(query[field.name]);
      else field.value = query[field.name] ?? "";
    }
  }, [JSON.stringify(query)]);

  function send(event: SubmitEvent) {
    event.preventDefault();
    const fields = [...new FormData(event.currentTarget as HTMLFormElement)];
    const address = href(
      section,
      "",
      Object.fromEntries(fields.map(([name, value]) => [name, `${value}`.trim()])),
    );
    if (address === here()) onRepeat?.();
    else {
      sent.current = address;
      visit(address);
    }
    // On a phone, the whole form would fill the screen and hide its answer.
    setUnfolded(false);
  }
  return (
    <form ref={form} class={unfolded ? "panel form" : "panel form folded"} onSubmit={send}>
      {children}
      {folds && (
        <button
          type="button"
          class="narrow-only"
          aria-expanded={unfolded}
          onClick={() => setUnfolded(!unfolded)}
        >
          {unfolded ? "Fewer fields" : "More fields"}
        </button>
      )}
      <button type="submit" class="primary">
        {submit}
      </button>
    </form>
  );
}

interface FieldProps {
  name: string;
  label: string;
  placeholder?: string;
  suggestions?: string[];
  type?: "text" | "datetime-local";
  wide?: boolean;
  rare?: boolean;
  required?: boolean;
  onInput?: (value: string) => void;
}

export function Field({ label, suggestions, wide, rare, onInput, ...input }: FieldProps) {
  const list = suggestions && `${input.name}-suggestions`;
  return (
    <label class={`field${wide ? " wide" : ""}${rare ? " rare" : ""}`}>
      {label}
      <input
        {...input}
        list={list}
        step="any"
        autocomplete="off"
        autocapitalize="off"
        spellcheck={false}
        onInput={(event) => onInput?.(event.currentTarget.value)}
      />
      {suggestions && (
        <datalist id={list}>
          {suggestions.slice(0, 1000).map((suggestion) => (
            <option key={suggestion} value={suggestion} />
          ))}
        </datalist>
      )}
    </label>
  );
}
