import { useEffect, useState } from "preact/hooks";
import { capital, round } from "../format";
import { Callout } from "../parts/Callout";

/** The one warning that the collector is away, with the age of what is shown. */
export function Staleness({ error, loadedAt }: { error: Error; loadedAt: number }) {
  const [now, setNow] = useState(Date.now);
  useEffect(() => {
    const timer = setInterval(() => setNow(Date.now()), 1000);
    return () => clearInterval(timer);
  }, []);
  return (
    <div class="stale">
      <Callout tone="unsure" role="alert">
        <b>This is out of date.</b> {capital(error.message)}{" "}
        <span aria-live="off">
          Its last answer is {round(Math.max(1, Math.round((now - loadedAt) / 1000)) * 1e9)} old.
        </span>
      </Callout>
    </div>
  );
}
