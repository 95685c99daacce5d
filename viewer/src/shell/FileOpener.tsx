/** A trace file, dropped anywhere on the page or picked with the button. */
import { useEffect, useRef, useState } from "preact/hooks";
import { readSearch, sendFile } from "../api/client";
import type { Tone } from "../parts/Badge";
import { IconButton } from "../parts/Icon";
import { Toast } from "../parts/Toast";
import { href, visit } from "../route";

/** A file of one trace opens on that trace, and any other on its hosts. */
async function landing(files: FileList): Promise<string> {
  if (files.length > 1) {
    throw new Error("Drop one file at a time, or open several with causaltrace view FILE...");
  }
  const { id: file, traces } = await sendFile(files[0]);
  const only = traces === 1 ? (await readSearch({ file })).traces[0] : undefined;
  return only ? href("traces", only.trace_id, { file }) : href("hosts", "", { file });
}

export function FileOpener() {
  const picker = useRef<HTMLInputElement>(null);
  const [hovering, setHovering] = useState(false);
  const [news, setNews] = useState<[Tone, string]>();

  async function open(files?: FileList | null) {
    if (!files?.length) return;
    setNews(["plain", `Reading ${files[0].name}…`]);
    try {
      visit(await landing(files));
      setNews(undefined);
    } catch (error) {
      setNews(["bad", (error as Error).message]);
    }
    if (picker.current) picker.current.value = "";
  }

  useEffect(() => {
    const listening = new AbortController();
    function drag(event: DragEvent) {
      if (!event.dataTransfer?.types.includes("Files")) return;
      event.preventDefault();
      setHovering(event.type === "dragover" || event.relatedTarget !== null);
      if (event.type === "drop") open(event.dataTransfer.files);
    }
    for (const type of ["dragover", "dragleave", "drop"] as const) {
      addEventListener(type, drag, { signal: listening.signal });
    }
    return () => listening.abort();
  }, []);

  return (
    <>
      <IconButton name="file" label="Open a trace file" onClick={() => picker.current?.click()} />
      <input
        ref={picker}
        type="file"
        hidden
        onChange={(event) => open(event.currentTarget.files)}
      />
      {hovering && <div class="drop">Drop a trace file to inspect it. It is not stored.</div>}
      {news && (
        <Toast tone={news[0]} onClose={() => setNews(undefined)}>
          {news[1]}
        </Toast>
      )}
    </>
  );
}
