"""What server and client spans share under the stable HTTP conventions."""

from typing import Any

MAX_TEXT = 2048
MAX_METHOD = 64
KEPT_TRAITS = 1024  # for each side: routes or hosts, times methods, times outcomes
DEFAULT_PORTS = {"http": 80, "https": 443, "ws": 80, "wss": 443}

_METHODS = frozenset(
    {"CONNECT", "DELETE", "GET", "HEAD", "OPTIONS", "PATCH", "POST", "PUT", "QUERY", "TRACE"}
)


def of_method(method: str) -> tuple[str, dict[str, Any]]:
    """The span's name so far, and its first attributes."""
    if method in _METHODS:
        return method, {"http.request.method": method}
    original = method[:MAX_METHOD]
    return "HTTP", {"http.request.method": "_OTHER", "http.request.method_original": original}


def redacted(query: str, kept_keys: frozenset[str]) -> str:
    """Any value may be a secret, and so may a word with no `=`, so only listed keys keep theirs."""
    pairs = []
    for pair in query[:MAX_TEXT].split("&"):
        key, _, value = pair.partition("=")
        if key in kept_keys:
            pairs.append(pair)
        else:  # "abc==" is padded base64 rather than a key
            pairs.append(f"{key}=REDACTED" if value.strip("=") else "REDACTED")
    return "&".join(pairs)[:MAX_TEXT]
