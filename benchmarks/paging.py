"""How soon common fleets page the right host, with real processes and default flags.

The time runs from when the story's processes are up. There is no peer. `--watch` is how long each
story then goes on, to see that nobody else is paged.
"""

import argparse
import contextlib
import math
import tempfile
import time
from pathlib import Path

import httpx

from tests.live.fleet import services
from tests.live.proxies import slow_link
from tests.live.stories import STORIES, firing, watching
from tests.programs import eventually


def _width_ms(host: dict) -> float:
    sides = host["low_ns"], host["high_ns"]
    return math.inf if None in sides else (sides[1] - sides[0]) / 1e6


def _run(name: str, watch_s: float) -> str:
    with tempfile.TemporaryDirectory() as folder, STORIES[name](Path(folder)) as (served, expected):
        began = time.monotonic()
        time.sleep(10)
        widths = [_width_ms(h) for h in served.hosts().values() if h["basis"] == "probes"]
        with contextlib.suppress(AssertionError):
            eventually(lambda: firing(served) >= expected, 80)
        took = f"{time.monotonic() - began:.0f} s" if firing(served) >= expected else "never"
        time.sleep(watch_s)
        alerts = served.get("/api/alerts")
        seen = {(a["name"], a["labels"].get("host")) for a in alerts["firing"] + alerts["history"]}
        widest = f"{max(widths):.2f} ms" if widths else ""
        return (
            f"| {name} | {took} | {sorted(seen - expected) or 'none'} | {len(widths)} | {widest} |"
        )


def _widths() -> str:
    """On loopback and across an 80 ms link, beside that link's quickest plain round trip."""
    with (
        tempfile.TemporaryDirectory() as folder,
        watching(Path(folder)) as served,
        slow_link(served.port, 0.04, 0.04) as distant,
        services(Path(folder), served.url, {"near-1": 0, "near-2": 0}),
        services(Path(folder), distant, {"far": 0}),
        httpx.Client(base_url=distant) as client,
    ):
        time.sleep(10)
        hosts = served.hosts()
        trip_ms = min(client.get("/healthz").elapsed.total_seconds() for _ in range(5)) * 1e3
    near, far = (max(_width_ms(hosts[n]) for n in of) for of in (("near-1", "near-2"), ("far",)))
    return (
        f"| At 10 s | loopback {near:.2f} ms | slow link {far:.2f} ms | its trip {trip_ms:.2f} ms |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stories", nargs="*", help=f"by default all of {', '.join(STORIES)}")
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--watch", type=float, default=5)
    args = parser.parse_args()
    print(_widths(), flush=True)
    print("| Story | Paged after | Other alerts | Probed at 10 s | Widest interval |")
    for name in args.stories or list(STORIES)[: 1 if args.quick else None]:
        print(_run(name, args.watch), flush=True)


if __name__ == "__main__":
    main()
