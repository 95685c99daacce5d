"""Evaluates the rules, keeps their state in the store, and delivers the changes.

Each receiver has its own outbox and thread, so one that is down delays nothing else. A change is
saved before it is sent and struck off after, so a kill between the two repeats it; none is lost.
"""

import logging
import threading
import time
from collections.abc import Callable

import httpx
import msgspec

from causaltrace_collector.alerts import receivers, rules
from causaltrace_collector.alerts.conditions import Conditions
from causaltrace_collector.alerts.receivers import Message, Receiver
from causaltrace_collector.alerts.settings import SECOND_NS, AlertSettings
from causaltrace_collector.alerts.shapes import Alert, Alerts
from causaltrace_collector.analysis.shapes import ClockReport
from causaltrace_collector.findings.shapes import Findings
from causaltrace_collector.store.protocol import Store, Unavailable

log = logging.getLogger(__name__)

STATE_NAME = "alerts"
MAX_OWED = 10_000
TICK_SECONDS = 1.0
# The rules go through every host, so for a larger fleet than this the ticks are further apart.
HOSTS_PER_SECOND, LONGEST_TICK_SECONDS = 2_000, 5.0
LONGEST_RETRY_SECONDS = 15.0
# Firing alerts' figures change with every report, and are saved only this often.
SAVE_EVERY_NS = 15 * SECOND_NS
# A longer gap between evaluations is a pause or a leap of our own clock, not the fleet's silence.
LONGEST_GAP_NS = 120 * SECOND_NS
# These refuse the message itself, so sending it again would only block the ones behind it.
FINAL_STATUSES = (400, 413, 422)


class Outbox(msgspec.Struct):
    owed: list[Alert] = []
    dropped: int = 0
    error: str | None = None


class State(msgspec.Struct):
    ledger: rules.Ledger = msgspec.field(default_factory=rules.Ledger)
    outboxes: dict[str, Outbox] = {}
    evaluated_ns: int = 0


class Alerter:
    def __init__(
        self,
        store: Store,
        settings: AlertSettings,
        report: Callable[[], ClockReport],
        findings: Callable[[], Findings],
    ) -> None:
        self.settings = settings
        self._store, self._report, self._findings = store, report, findings
        self._receivers = receivers.configured(settings)
        self._lock = threading.Lock()
        # None while another collector leads.
        self._state: State | None = None
        self._watching_since_ns = 0
        self._saved_ns = 0
        self._tick_s = TICK_SECONDS
        # Deliveries are struck off in memory and saved together, not one state for each.
        self._unsaved = False
        self._stopping = threading.Event()
        self._threads: list[threading.Thread] = []

    def start(self) -> None:
        # httpx logs each URL at INFO, and a receiver's URL is often its password.
        logging.getLogger("httpx").setLevel(logging.WARNING)
        self._threads = [threading.Thread(target=self._keep_evaluating, daemon=True)] + [
            threading.Thread(target=self._keep_delivering, args=[receiver], daemon=True)
            for receiver in self._receivers
        ]
        for thread in self._threads:
            thread.start()

    def stop(self) -> None:
        self._stopping.set()
        deadline = time.monotonic() + 5
        for thread in self._threads:
            thread.join(max(0, deadline - time.monotonic()))
        with self._lock:
            self._state = None

    def alerts(self) -> Alerts:
        with self._lock:
            state = self._state or self._load()
            firing = state.ledger.firing()
            return {
                "firing": sorted(firing, key=lambda alert: -int(alert["fired_ns"])),
                "pending": [w.claim for w in state.ledger.watches.values() if not w.alert],
                "history": state.ledger.history[::-1],
                "receivers": [
                    {
                        "name": name,
                        "waiting": len(box.owed),
                        "dropped": box.dropped,
                        "error": box.error,
                    }
                    for name, box in state.outboxes.items()
                ],
            }

    def evaluated_ns(self) -> int:
        """When the rules last ran, on whichever collector leads; 0 if never."""
        with self._lock:
            return (self._state or self._load()).evaluated_ns

    def evaluate(self) -> None:
        if not self._store.lead():
            with self._lock:
                self._state = None
            return
        report, writes = None, []
        try:
            report = self._report()
            writes = self._findings()["writes"] if self.settings.lost_writes else []
        except Exception:
            # With nothing to go on the alerts lapse and say so, which beats standing still.
            log.exception("Cannot read the clocks for alerts")
        now_ns = self._store.now_ns()
        with self._lock:
            if self._state is None:
                self._state, self._watching_since_ns = self._take_over(), now_ns
            state = self._state
            if now_ns - state.evaluated_ns > LONGEST_GAP_NS:
                self._watching_since_ns = now_ns
            state.evaluated_ns = now_ns
            conditions = Conditions(report, self.settings, now_ns)
            changes = rules.advance(state.ledger, conditions, writes, self._watching_since_ns)
            pause_s = len(report["hosts"]) / HOSTS_PER_SECOND if report else 0
            self._tick_s = min(max(pause_s, TICK_SECONDS), LONGEST_TICK_SECONDS)
            for alert in changes:
                log.warning("%s is %s: %r", alert["name"], alert["state"], alert["summary"])
            for outbox in state.outboxes.values():
                outbox.dropped += max(0, len(outbox.owed) + len(changes) - MAX_OWED)
                outbox.owed = [*outbox.owed, *changes][-MAX_OWED:]
            if changes or self._unsaved or now_ns - self._saved_ns >= SAVE_EVERY_NS:
                self._save(state)

    def deliver(self, receiver: Receiver, client: httpx.Client) -> bool:
        """Send what is due to one receiver. False if it failed."""
        settled = True
        while settled and not self._stopping.is_set() and (message := self._due(receiver)):
            try:
                # The answer is never read: it may be endless, or quote the URL.
                with client.stream("POST", receiver.url, json=message.body) as response:
                    receiver.answered(response.headers.get("date", ""))
                    error = None if response.is_success else f"answered {response.status_code}"
                    settled = response.is_success or response.status_code in FINAL_STATUSES
            except (httpx.HTTPError, httpx.InvalidURL) as failure:
                error, settled = f"no answer ({type(failure).__name__})", False
            self._record(receiver, message, error, settled)
        with self._lock:
            if self._state and self._unsaved:
                self._save(self._state)
        return settled

    def _due(self, receiver: Receiver) -> Message | None:
        with self._lock:
            if (state := self._state) is None:
                return None
            known = state.ledger.history + state.ledger.firing()
            return receiver.compose(state.outboxes[receiver.name].owed, known, state.evaluated_ns)

    def _record(
        self, receiver: Receiver, message: Message, error: str | None, settled: bool
    ) -> None:
        with self._lock:
            if (state := self._state) is None:
                return
            outbox = state.outboxes[receiver.name]
            if error and error != outbox.error:
                log.warning("Cannot deliver alerts to %s: %s", receiver.name, error)
            outbox.error = error
            if not settled:
                return
            receiver.delivered(message, state.evaluated_ns)
            if done := {(alert["id"], alert["state"]) for alert in message.settles}:
                outbox.owed = [a for a in outbox.owed if (a["id"], a["state"]) not in done]
                outbox.dropped += len(done) if error else 0
                self._unsaved = True

    def _load(self) -> State:
        saved = self._store.load(STATE_NAME)
        try:
            return msgspec.json.decode(saved, type=State) if saved else State()
        except msgspec.DecodeError as error:
            log.error("The saved alerts are damaged, so alerting starts afresh: %s", error)
            return State()

    def _take_over(self) -> State:
        state = self._load()
        state.outboxes = {
            receiver.name: state.outboxes.get(receiver.name, Outbox(state.ledger.firing()))
            for receiver in self._receivers
        }
        return state

    def _save(self, state: State) -> None:
        self._saved_ns, self._unsaved = state.evaluated_ns, False
        try:
            self._store.save(STATE_NAME, msgspec.json.encode(state))
        except Unavailable as error:
            # Alerts still go out, since a full disk is a time to be heard.
            log.warning("Cannot save the alerts: %s", error)

    def _keep_evaluating(self) -> None:
        while not self._stopping.is_set():
            try:
                self.evaluate()
            except Unavailable as error:
                log.warning("Cannot evaluate the alerts: %s", error)
            except Exception:
                log.exception("Cannot evaluate the alerts")
            self._stopping.wait(self._tick_s)

    def _keep_delivering(self, receiver: Receiver) -> None:
        pause = TICK_SECONDS / 4
        with httpx.Client(timeout=10) as client:
            while not self._stopping.wait(pause):
                sent = self.deliver(receiver, client)
                pause = TICK_SECONDS / 4 if sent else min(2 * pause, LONGEST_RETRY_SECONDS)
