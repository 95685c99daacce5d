import type { Proof } from "../api/types";
import { duration, moment } from "../format";
import { Newer, useHeld } from "../parts/held";
import { TraceLink } from "../parts/links";
import { abbreviator } from "../parts/names";
import { arrow, circle } from "../parts/shapes";

/** The hop as its clocks recorded it. An arrow that points back in time is the contradiction. */
function Sketch({ proof }: { proof: Proof }) {
  const backwards = proof.gap_ns < 0;
  const look = backwards ? "violated" : "hop";
  const [from, to] = [
    { x: backwards ? 200 : 40, y: 24 },
    { x: backwards ? 40 : 200, y: 60 },
  ];
  const short = abbreviator([proof.cause_host, proof.host], 28);
  const { line, head } = arrow(from, to, 6, 9);
  return (
    <svg class="sketch" width={240} height={84} aria-hidden="true">
      <path class="lifeline" d={`M0 ${from.y}h240M0 ${to.y}h240`} />
      <path class={`${look} shaft`} d={line} />
      <path class={`${look} head`} d={head} />
      <path class="dot equal" d={circle(from, 4.5) + circle(to, 4.5)} />
      <text class={backwards ? "tick end" : "tick"} x={backwards ? 240 : 0} y={13}>
        first, on {short(proof.cause_host)}
      </text>
      <text class={backwards ? "tick" : "tick end"} x={backwards ? 0 : 240} y={79}>
        then, on {short(proof.host)}
      </text>
      <text class={backwards ? "early-label" : "tick strong end"} x={backwards ? 0 : 240} y={40}>
        {duration(Math.abs(proof.gap_ns))} {backwards ? "too early" : "later"}
      </text>
    </svg>
  );
}

/** New evidence keeps coming. What is shown stays for as long as the claim, `about`, does. */
export function Proofs({ proofs: latest, about }: { proofs: Proof[]; about?: unknown }) {
  const [proofs, update] = useHeld(latest, [about, latest.length > 0]);
  return (
    <>
      <ul class="items proofs" aria-label="Hops that prove it">
        {proofs.map((proof, index) => (
          <li key={index}>
            <Sketch proof={proof} />
            <div>
              <p>{proof.text}.</p>
              <p class="hint">
                {proof.trace_id && (
                  <>
                    <TraceLink to={proof} /> ·{" "}
                  </>
                )}
                {moment(proof.at_ns)}
              </p>
            </div>
          </li>
        ))}
      </ul>
      <Newer waiting={JSON.stringify(proofs) !== JSON.stringify(latest)} onClick={update}>
        Show newer proof
      </Newer>
    </>
  );
}
