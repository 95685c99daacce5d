import type { Proof } from "../api/types";
import { duration, moment, shorten } from "../format";
import { TraceLink } from "../parts/links";
import { arrow, circle } from "../parts/shapes";

/** The hop as its clocks recorded it. An arrow that points back in time is the contradiction. */
function Sketch({ proof }: { proof: Proof }) {
  const backwards = proof.gap_ns < 0;
  const look = backwards ? "violated" : "hop";
  const [from, to] = [
    { x: backwards ? 200 : 40, y: 24 },
    { x: backwards ? 40 : 200, y: 60 },
  ];
  const { line, head } = arrow(from, to, 6, 9);
  return (
    <svg class="sketch" width={240} height={84} aria-hidden="true">
      <path class="lifeline" d={`M0 ${from.y}h240M0 ${to.y}h240`} />
      <path class={`${look} shaft`} d={line} />
      <path class={`${look} head`} d={head} />
      <path class="dot equal" d={circle(from, 4.5) + circle(to, 4.5)} />
      <text class={backwards ? "tick end" : "tick"} x={backwards ? 240 : 0} y={13}>
        first, on {shorten(proof.cause_host, 28)}
      </text>
      <text class={backwards ? "tick" : "tick end"} x={backwards ? 0 : 240} y={79}>
        then, on {shorten(proof.host, 28)}
      </text>
      <text class={backwards ? "early-label" : "tick strong end"} x={backwards ? 0 : 240} y={40}>
        {duration(Math.abs(proof.gap_ns))} {backwards ? "too early" : "later"}
      </text>
    </svg>
  );
}

export function Proofs({ proofs }: { proofs: Proof[] }) {
  return (
    <ul class="items proofs" aria-label="Hops that prove it">
      {proofs.map((proof) => (
        <li key={`${proof.span_id} ${proof.kind} ${proof.cause_host} ${proof.host}`}>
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
  );
}
