"""What belongs to one operating-system process, and is made anew in a forked child or a clone."""

import os
import uuid
from binascii import hexlify

from causaltrace.clocks.locked import Locked
from causaltrace.tracing import machine

_MAX_LOT = 128
_IDS_KEEP_NS = 20_000_000


class Run(Locked):
    def __init__(self) -> None:
        super().__init__()
        self.app_module = "__main__"
        self._epoch = ""
        self._begin()

    def _begin(self) -> None:
        self._ids: list[bytes] = []
        self._lot = self._drawn_ns = 0
        self.instance_id = str(uuid.uuid4())
        self.partly_sampled = False
        # Said of every span. Replaced, never changed, so that a reader can cache by identity.
        self.attributes = {"causal.clock": machine.describe_clock(self._epoch)}

    def _forked(self) -> None:
        super()._forked()
        self._begin()

    def resumed(self, epoch: str) -> None:
        self._epoch = epoch
        self._begin()

    def new_id(self, now_ns: int) -> bytes:
        """Eight random bytes in hex.

        Clones of a snapshot would share any generator of ours. So ids come from the kernel, and
        are kept for less time than a snapshot takes.
        """
        if 0 <= now_ns - self._drawn_ns < _IDS_KEEP_NS:
            try:
                return self._ids.pop()
            except IndexError:
                pass
        # Twice as many as were used of the last lot, so that a quiet process throws few away.
        self._lot = min(max(2 * (self._lot - len(self._ids)), 2), _MAX_LOT)
        first, *self._ids = hexlify(os.urandom(8 * self._lot), b" ", 8).split()
        self._drawn_ns = now_ns
        return first

    def left_unsampled(self) -> None:
        if not self.partly_sampled:
            self.partly_sampled = True
            self.attributes = self.attributes | {"causal.sampled": "partly"}
