"""What server and client spans share under the stable HTTP conventions."""

import re
from typing import Any

MAX_TEXT = 2048
MAX_METHOD = 64
KEPT_TRAITS = 1024  # for each side: routes or hosts, times methods, times outcomes
DEFAULT_PORTS = {"http": 80, "https": 443, "ws": 80, "wss": 443}

_PLAIN_KEY = re.compile(r"[A-Za-z_][\w.%\[\]-]{0,31}", re.ASCII)
_PARAMETERS = re.compile(r";[^/]*")
_METHODS = frozenset(
    {"CONNECT", "DELETE", "GET", "HEAD", "OPTIONS", "PATCH", "POST", "PUT", "QUERY", "TRACE"}
)


def of_method(method: str) -> tuple[str, dict[str, Any]]:
    """The span's name so far, and its first attributes."""
    if method in _METHODS:
        return method, {"http.request.method": method}
    original = method[:MAX_METHOD]
    return "HTTP", {"http.request.method": "_OTHER", "http.request.method_original": original}


def redacted(query: str, kept_keys: frozenset[str], with_keys: bool) -> str:
    """Any value may be a secret, and so may what looks like a key, so only listed keys keep theirs.

    `with_keys` keeps the other keys too, where they are plain names.
    """
    pairs = []
    for pair in query[:MAX_TEXT].split("&"):
        key, _, value = pair.partition("=")
        if key in kept_keys:
            pairs.append(pair)
        elif with_keys and value.strip("=") and _PLAIN_KEY.fullmatch(key):  # "abc==" is base64
            pairs.append(f"{key}=REDACTED")
        else:
            pairs.append("REDACTED")
    return "&".join(pairs)[:MAX_TEXT]


def without_parameters(path: str) -> str:
    """What follows a semicolon in a segment, such as `jsessionid=`, is a query by another name."""
    return _PARAMETERS.sub(";REDACTED", path[:MAX_TEXT]) if ";" in path else path[:MAX_TEXT]
