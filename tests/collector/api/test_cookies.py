import asyncio

import pytest
from starlette.requests import HTTPConnection

from causaltrace_collector.api import cookies
from causaltrace_collector.api.access import Access, Right
from causaltrace_collector.api.cookies import Cookies
from causaltrace_collector.store.memory import MemoryStore
from causaltrace_collector.store.protocol import Unavailable


@pytest.fixture(autouse=True)
def always_refreshed(monkeypatch):
    monkeypatch.setattr(cookies, "_REFRESH_S", -1)


class Collector:
    def __init__(self, store, token="secret"):
        self.cookies = Cookies(Access([(token, Right.READ)]), store)

    def _bearing(self, cookie):
        header = f"{self.cookies.name}={cookie}".encode()
        return HTTPConnection({"type": "http", "headers": [(b"cookie", header)]})

    def sign_in(self):
        return asyncio.run(self.cookies.issue("secret"))

    def sign_out(self, cookie):
        asyncio.run(self.cookies.sign_out(self._bearing(cookie)))

    def reads(self, cookie):
        return asyncio.run(self.cookies.rights(self._bearing(cookie))) == Right.READ


def test_a_session_ends_with_its_time_or_its_token_and_holds_on_one_store_only(monkeypatch):
    collector = Collector(store := MemoryStore())
    assert Collector(store).reads(cookie := collector.sign_in())
    assert not Collector(store, "another").reads(cookie)
    assert not Collector(MemoryStore()).reads(cookie)
    assert not any(map(collector.reads, ("9" + cookie, "", ".", "é.é", cookie[:-1])))
    monkeypatch.setattr(cookies, "SESSION_S", -1)
    assert not collector.reads(collector.sign_in())


def test_a_sign_out_reaches_every_collector_on_the_store_and_ends_no_other_session():
    first, second = Collector(store := MemoryStore()), Collector(store)
    leaving, staying = first.sign_in(), first.sign_in()
    first.sign_out(leaving)
    for collector in (first, second, Collector(store)):
        assert (collector.reads(leaving), collector.reads(staying)) == (False, True)


def test_a_sign_out_holds_while_the_store_is_away_and_is_saved_later():
    def refuse(*_):
        raise Unavailable("the disk is full")

    collector = Collector(store := MemoryStore())
    cookie, store.save = collector.sign_in(), refuse
    collector.sign_out(cookie)
    assert not collector.reads(cookie)
    del store.save
    assert collector.reads(collector.sign_in())
    assert not Collector(store).reads(cookie)


def test_no_number_of_later_sign_outs_revives_a_cookie(monkeypatch):
    monkeypatch.setattr(cookies, "MAX_SIGN_OUTS", 3)
    collector = Collector(MemoryStore())
    issued = [collector.sign_in() for _ in range(10)]
    for cookie in issued:
        collector.sign_out(cookie)
    assert not any(map(collector.reads, issued))
