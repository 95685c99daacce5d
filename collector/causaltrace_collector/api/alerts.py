"""Alerts, their history, and the verdict behind `causaltrace check`."""

from typing import Annotated

from fastapi import APIRouter, Query

from causaltrace_collector.alerts.shapes import Alerts
from causaltrace_collector.alerts.verdict import Verdict, verdict
from causaltrace_collector.api.state import Collector


def router(collector: Collector) -> APIRouter:
    routes = APIRouter()

    @routes.get("/api/alerts")
    def alerts() -> Alerts:
        """The alerts that are firing, pending or have ended, and the state of their delivery."""
        return collector.alerter.alerts()

    @routes.get("/api/check")
    def check(max_age_ns: Annotated[int | None, Query(ge=0)] = None) -> Verdict:
        """Whether fresh evidence proves a clock wrong. The age defaults to `--alert-silence`."""
        if max_age_ns is None:
            max_age_ns = collector.alerter.settings.silence_ns
        since_ns = collector.store.now_ns() - max_age_ns
        return verdict(collector.report(), since_ns)

    return routes
