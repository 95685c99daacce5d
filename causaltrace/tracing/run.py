"""What belongs to one operating-system process, and is made anew in a forked child."""

import uuid

from causaltrace.clocks.locked import Locked
from causaltrace.tracing import machine


class Run(Locked):
    def __init__(self) -> None:
        super().__init__()
        self.app_module = "__main__"
        self._begin()

    def _begin(self) -> None:
        self.instance_id = str(uuid.uuid4())
        self.partly_sampled = False
        # Said of every span. Replaced, never changed, so that a reader can cache by identity.
        self.attributes = {"causal.clock": machine.describe_clock()}

    def _forked(self) -> None:
        super()._forked()
        self._begin()

    def left_unsampled(self) -> None:
        if not self.partly_sampled:
            self.partly_sampled = True
            self.attributes = self.attributes | {"causal.sampled": "partly"}
