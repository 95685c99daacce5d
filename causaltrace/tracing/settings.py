"""Settings, from the environment.

A bad value of ours is refused at start-up, by name. A standard variable that we cannot read is only
logged, since it may be meant for a provider that the app is yet to set.
"""

import fnmatch
import ipaddress
import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

from causaltrace.clocks.hybrid import DEFAULT_MAX_OFFSET_NS
from causaltrace.headers.trust import Network
from causaltrace.tracing import log

T = TypeVar("T")

_UNITS_NS = {"ms": 10**6, "s": 10**9, "": 10**9, "m": 60 * 10**9, "h": 3600 * 10**9}


def setting(parse: Callable[[str], T], default: T, *names: str) -> T:
    """The first of the variables `names` that is set and not empty."""
    for name in names:
        if text := os.environ.get(name, "").strip():
            try:
                return parse(text)
            except (ValueError, re.error) as error:
                if not name.startswith("OTEL_"):
                    raise log.BadSetting(f"{name} is not valid: {error}") from None
                log.logger.warning("causaltrace ignores %s: %s", name, error)
    return default


def positive(text: str) -> int:
    if (number := int(text)) <= 0:
        raise ValueError("it must be above zero")
    return number


def _switch(text: str) -> bool:
    if text.lower() not in ("true", "false"):
        raise ValueError("it must be true or false")
    return text.lower() == "true"


def _items(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]


def _keys(text: str) -> list[bytes]:
    if not (keys := _items(text)):
        raise ValueError("it holds no key")
    return [os.fsencode(key) for key in keys]


def _duration_ns(text: str) -> int:
    if match := re.fullmatch(r"(\d+(?:\.\d+)?) *(ms|s|m|h|)", text):
        return round(float(match[1]) * _UNITS_NS[match[2]])
    raise ValueError(f"{text!r} is not a duration such as 500ms, 60s or 5m")


def _networks(text: str) -> list[Network]:
    return [ipaddress.ip_network(item, strict=False) for item in _items(text)]


def _any_regex(text: str) -> re.Pattern[str] | None:
    return re.compile("|".join(items)) if (items := _items(text)) else None


def _any_glob(text: str) -> re.Pattern[str]:
    return re.compile("|".join(map(fnmatch.translate, _items(text) or [""])), re.IGNORECASE)


def _excluded(*libraries: str) -> re.Pattern[str] | None:
    names = (f"OTEL_PYTHON_{library}_EXCLUDED_URLS" for library in libraries)
    return setting(_any_regex, None, *names, "OTEL_PYTHON_EXCLUDED_URLS")


def is_disabled() -> bool:
    return setting(str.lower, "", "OTEL_SDK_DISABLED") == "true"


@dataclass(frozen=True)
class Settings:
    disabled: bool
    max_offset_ns: int
    keys: list[bytes] = field(repr=False)
    trusted_networks: list[Network]
    propagate_to: re.Pattern[str] | None
    kept_query_keys: frozenset[str]
    kept_path_hosts: re.Pattern[str] | None
    exception_messages: bool
    excluded_requests: re.Pattern[str] | None
    excluded_calls: re.Pattern[str] | None

    @classmethod
    def from_environment(cls) -> "Settings":
        return cls(
            disabled=is_disabled(),
            max_offset_ns=setting(_duration_ns, DEFAULT_MAX_OFFSET_NS, "CAUSALTRACE_MAX_OFFSET"),
            keys=setting(_keys, [], "CAUSALTRACE_KEY"),
            trusted_networks=setting(_networks, [], "CAUSALTRACE_TRUSTED_NETWORKS"),
            propagate_to=setting(_any_glob, None, "CAUSALTRACE_PROPAGATE_TO"),
            kept_query_keys=frozenset(setting(_items, list[str](), "CAUSALTRACE_KEEP_QUERY")),
            kept_path_hosts=setting(_any_glob, None, "CAUSALTRACE_KEEP_PATH"),
            exception_messages=setting(_switch, False, "CAUSALTRACE_EXCEPTION_MESSAGES"),
            excluded_requests=_excluded("FASTAPI", "STARLETTE", "FLASK", "DJANGO"),
            excluded_calls=_excluded("HTTPX", "REQUESTS", "AIOHTTP_CLIENT"),
        )
