"""What each kind of receiver is sent, and when."""

import contextlib
import hashlib
import html
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime
from typing import Any, Protocol

from causaltrace_collector.alerts.settings import SECOND_NS, AlertSettings
from causaltrace_collector.alerts.shapes import Alert
from causaltrace_collector.analysis.shapes import Moment, Proof
from causaltrace_collector.analysis.wording import listed

# Alertmanager forgets an alert that is not repeated within its resolve_timeout (5 min by default),
# and asks that an ending be repeated for 5 min, since it keeps nothing over a restart.
RESEND_NS = 30 * SECOND_NS
REPEAT_ENDING_NS = 300 * SECOND_NS
# It tells nobody of an alert that ends within group_wait (30 s by default) of reaching it.
OUTLAST_GROUPING_NS = 45 * SECOND_NS

SLACK_ALERTS = 5
SLACK_CHARACTERS = 600


@dataclass(frozen=True)
class Message:
    body: Any
    # The owed changes that it delivers.
    settles: Sequence[Alert]


class Receiver(Protocol):
    name: str
    url: str

    def compose(self, owed: Sequence[Alert], known: Sequence[Alert], now_ns: int) -> Message | None:
        """The next message, if one is due.

        `owed` has each alert as it stood when it fired or ended, in order. `known` has the ended
        alerts and then the firing ones, as they stand now.
        """

    def answered(self, date: str) -> None:
        """Take the `Date` header of any answer, which may be empty."""

    def delivered(self, message: Message, now_ns: int) -> None: ...


def configured(settings: AlertSettings) -> list[Receiver]:
    base = settings.external_url.rstrip("/")
    kinds: list[tuple[type[Alertmanager | Webhook | Slack], Sequence[str]]] = [
        (Alertmanager, settings.alertmanagers),
        (Webhook, settings.webhooks),
        (Slack, settings.slacks),
    ]
    return [
        kind(f"{kind.__name__.lower()}-{number}", url, base)
        for kind, urls in kinds
        for number, url in enumerate(urls, 1)
    ]


@dataclass
class _Target:
    name: str
    url: str = field(repr=False)
    external_url: str

    def answered(self, date: str) -> None:
        pass

    def delivered(self, message: Message, now_ns: int) -> None:
        pass

    def link(self, alert: Alert) -> str:
        return f"{self.external_url}/#/alerts?id={alert['id']}"

    def postable(self, alert: Alert, shift_ns: int = 0) -> dict[str, Any]:
        """The alert as Alertmanager's API takes it. With no end, its own clock times it out."""
        ending = {"endsAt": _rfc3339(alert["ended_ns"], shift_ns)} if alert["ended_ns"] else {}
        return {
            "labels": alert["labels"],
            "annotations": _annotations(alert),
            "startsAt": _rfc3339(alert["fired_ns"], shift_ns),
            "generatorURL": self.link(alert),
            **ending,
        }


@dataclass
class Alertmanager(_Target):
    """Is sent the whole state, on each change and at intervals.

    It refuses an alert that starts in its future, and goes on firing one that ends there. So it is
    told times on its own clock, which it shows in each answer, and ours cannot stop an alert.
    """

    _sent_ns: int = 0
    # Its clock minus our monotonic clock, or a little less.
    _its_origin_ns: int | None = None
    _held_until_ns: dict[str, int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        path = "/api/v2/alerts"
        base, mark, query = self.url.partition("?")
        self.url = base.rstrip("/").removesuffix(path) + path + mark + query

    def compose(self, owed: Sequence[Alert], known: Sequence[Alert], now_ns: int) -> Message | None:
        # The ending of an alert that fired during an outage waits, or nobody would hear of either.
        untold = {alert["id"] for alert in owed if alert["state"] == "firing"}
        held = self._held_until_ns = {
            **{id: ns for id, ns in self._held_until_ns.items() if now_ns < ns},
            **{
                alert["id"]: now_ns + OUTLAST_GROUPING_NS
                for alert in owed
                if alert["ended_ns"] and alert["id"] in untold
            },
        }
        settles = [alert for alert in owed if alert["state"] == "firing" or alert["id"] not in held]
        if not settles and now_ns - self._sent_ns < RESEND_NS:
            return None
        firing = [alert for alert in (*owed, *known) if alert["state"] == "firing"]
        ended = [
            alert
            for alert in known
            if alert["ended_ns"] and now_ns - int(alert["ended_ns"]) < REPEAT_ENDING_NS
            if alert["id"] not in held
        ]
        # Labels are its only identity, so an old ending must not follow a new firing.
        latest = {_fingerprint(alert): alert for alert in (*ended, *settles, *firing)}
        if not latest:
            return None
        return Message([self._on_its_clock(alert, now_ns) for alert in latest.values()], settles)

    def _on_its_clock(self, alert: Alert, now_ns: int) -> dict[str, Any]:
        if self._its_origin_ns is not None:
            return self.postable(alert, self._its_origin_ns + time.monotonic_ns() - now_ns)
        # It fills in a missing start itself. An ending is soon repeated, and then on its clock.
        posted = self.postable(alert, time.time_ns() - now_ns)
        del posted["startsAt"]
        return posted

    def answered(self, date: str) -> None:
        with contextlib.suppress(ValueError, OverflowError):
            its_ns = int(parsedate_to_datetime(date).timestamp()) * SECOND_NS
            self._its_origin_ns = its_ns - time.monotonic_ns()

    def delivered(self, message: Message, now_ns: int) -> None:
        self._sent_ns = now_ns


class Webhook(_Target):
    """Is sent what Alertmanager would send. Each alert is a group, so that each ends alone."""

    def compose(self, owed: Sequence[Alert], known: Sequence[Alert], now_ns: int) -> Message | None:
        if not owed:
            return None
        alert = owed[0]
        status = "firing" if alert["state"] == "firing" else "resolved"
        posted = {"endsAt": "0001-01-01T00:00:00Z"} | self.postable(alert)
        body = {
            "version": "4",
            "groupKey": f"causaltrace:{_fingerprint(alert)}",
            "truncatedAlerts": 0,
            "status": status,
            "receiver": self.name,
            "groupLabels": alert["labels"],
            "commonLabels": alert["labels"],
            "commonAnnotations": posted["annotations"],
            "externalURL": self.external_url,
            "alerts": [{"status": status, "fingerprint": _fingerprint(alert), **posted}],
        }
        return Message(body, [alert])


class Slack(_Target):
    """Is sent text. Users' words stay inside a code block, where no mention or link is live."""

    def compose(self, owed: Sequence[Alert], known: Sequence[Alert], now_ns: int) -> Message | None:
        alerts = owed[:SLACK_ALERTS]
        return Message({"text": "\n".join(map(self._text, alerts))}, alerts) if alerts else None

    def _text(self, alert: Alert) -> str:
        notes = _annotations(alert)
        lines = [notes["summary"]]
        lines += [f"{key}: {notes[key]}" for key in ("services", "pods", "since") if key in notes]
        words = "\n".join(lines)[:SLACK_CHARACTERS].replace("`", "'")
        return (
            f"*{alert['name']}: {alert['state']}* <{self.link(alert)}|See the proof>\n"
            f"```\n{html.escape(words, quote=False)}\n```"
        )


def _annotations(alert: Alert) -> dict[str, str]:
    # Receivers know only "resolved", so the summary itself says when that proves nothing.
    ending = f"{alert['state'].capitalize()}. {alert['ending']} Was: " if alert["ending"] else ""
    notes = {
        "summary": ending + alert["summary"],
        "description": alert["description"],
        "state": alert["state"],
        "services": listed(alert["services"]),
        "pods": listed(alert["pods"]),
        "since": _rfc3339(alert["since_ns"]),
        "offset_low_seconds": _seconds(alert["low_ns"]),
        "offset_high_seconds": _seconds(alert["high_ns"]),
        "proof": "\n".join(map(_cited, alert["proof"])),
    }
    return {key: text for key, text in notes.items() if text}


def _cited(proof: Proof) -> str:
    return f"{proof['text']} (trace {proof['trace_id']})" if proof["trace_id"] else proof["text"]


def _rfc3339(moment_ns: Moment, shift_ns: int = 0) -> str:
    since_epoch = timedelta(microseconds=(int(moment_ns) + shift_ns) // 1000)
    moment = datetime.fromtimestamp(0, UTC) + since_epoch
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _seconds(bound_ns: int | None) -> str:
    return "" if bound_ns is None else f"{bound_ns / SECOND_NS:.6f}"


def _fingerprint(alert: Alert) -> str:
    return hashlib.sha256(repr(sorted(alert["labels"].items())).encode()).hexdigest()[:16]
