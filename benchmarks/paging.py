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

from tests.live.stories import STORIES, firing
from tests.programs import eventually


def _run(name: str, watch_s: float) -> str:
    with tempfile.TemporaryDirectory() as folder, STORIES[name](Path(folder)) as (served, expected):
        began = time.monotonic()

        def probed() -> list[dict]:
            return [host for host in served.hosts().values() if host["basis"] == "probes"]

        time.sleep(10)
        sides = [(host["low_ns"], host["high_ns"]) for host in probed()]
        widths = [math.inf if None in (low, high) else high - low for low, high in sides]
        with contextlib.suppress(AssertionError):
            eventually(lambda: firing(served) >= expected, 80)
        took = f"{time.monotonic() - began:.0f} s" if firing(served) >= expected else "never"
        time.sleep(watch_s)
        alerts = served.get("/api/alerts")
        seen = {(a["name"], a["labels"].get("host")) for a in alerts["firing"] + alerts["history"]}
        widest = f"{max(widths) / 1e6:.2f} ms" if widths else ""
        return (
            f"| {name} | {took} | {sorted(seen - expected) or 'none'} | {len(widths)} | {widest} |"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stories", nargs="*", help=f"by default all of {', '.join(STORIES)}")
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--watch", type=float, default=5)
    args = parser.parse_args()
    print("| Story | Paged after | Other alerts | Probed at 10 s | Widest interval |")
    for name in args.stories or list(STORIES)[: 1 if args.quick else None]:
        print(_run(name, args.watch), flush=True)


if __name__ == "__main__":
    main()
