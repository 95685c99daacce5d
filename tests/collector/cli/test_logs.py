import asyncio
import logging

from causaltrace_collector.cli.logs import BURST, EVERY_S, RateLimit, is_news


def test_a_line_that_repeats_is_thinned_and_counted_and_silences_no_other():
    def logged(line):
        record = logging.LogRecord("any", logging.WARNING, "a.py", line, "%d%% full", (99,), None)
        return limit.filter(record) and record.getMessage()

    now = 0
    limit = RateLimit(lambda: now)
    assert [logged(1) for _ in range(BURST + 50)] == ["99% full"] * BURST + [False] * 50
    assert logged(2) == "99% full"
    now += EVERY_S
    assert [logged(1), logged(1)] == ["99% full (50 such lines were left out before)", False]


def test_a_request_that_is_cut_off_at_shutdown_logs_no_traceback_and_a_failed_one_does():
    def record(error):
        raised = type(error), error, None
        return logging.LogRecord("uvicorn.error", logging.ERROR, "a.py", 1, "", (), raised)

    assert not is_news(record(asyncio.CancelledError()))
    assert is_news(record(ValueError()))
