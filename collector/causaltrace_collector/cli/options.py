"""Options that several commands share. Each can also be set by a CAUSALTRACE_* variable."""

import argparse
import contextlib
import os
import re
from collections.abc import Callable, Mapping
from fractions import Fraction
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote, urlsplit

if TYPE_CHECKING:
    from causaltrace_collector.analysis.offsets import Policy

_SECOND = 10**9
_DURATIONS = {"ns": 1, "us": 10**3, "µs": 10**3, "ms": 10**6, "s": _SECOND} | {
    unit: seconds * _SECOND for unit, seconds in {"m": 60, "h": 3600, "d": 86400}.items()
}
_SIZES = {"B": 1} | {
    f"{prefix}{suffix}": base**power
    for power, prefix in enumerate("KMGT", 1)
    for suffix, base in (("B", 1000), ("iB", 1024))
}


def _quantity(text: str, units: Mapping[str, int], expected: str) -> int:
    match = re.fullmatch(r"([0-9]{1,20}(?:\.[0-9]{1,20})?) ?(\D+)", text.strip())
    if not match or match[2] not in units:
        raise argparse.ArgumentTypeError(f"{text!r} is not {expected}")
    amount = int(Fraction(match[1]) * units[match[2]])
    if amount >= 2**62:
        raise argparse.ArgumentTypeError(f"{text!r} is too large")
    return amount


def duration(text: str) -> int:
    """Nanoseconds."""
    return _quantity(text, _DURATIONS, "a duration such as 50ms, 30s, 5m, 12h or 7d")


def size(text: str) -> int:
    """Bytes."""
    return _quantity(text, _SIZES, "a size such as 500MB or 20GiB")


def port(text: str) -> int:
    if not (text.isdecimal() and int(text) < 65536):
        raise argparse.ArgumentTypeError(f"{text!r} is not a port from 0 to 65535")
    return int(text)


def url(text: str) -> str:
    # The message leaves the text out, since a URL may hold a secret.
    try:
        parts = urlsplit(text)
        if (
            parts.scheme in ("http", "https")
            and parts.hostname
            and parts.port != 0
            and text.isprintable()
        ):
            return text
    except ValueError:
        pass
    raise argparse.ArgumentTypeError("expected a URL such as http://host:port or https://host")


def time_server(text: str) -> tuple[str, int]:
    """The host and port of `HOST[:PORT]`. An IPv6 address needs brackets if a port follows."""
    bare_ipv6 = text.count(":") > 1 and not text.startswith("[")
    with contextlib.suppress(ValueError):
        parts = urlsplit(f"//[{text}]" if bare_ipv6 else f"//{text}")
        if parts.hostname and parts.port != 0 and not re.search("[/?#@]", text):
            return parts.hostname, parts.port or 123
    raise argparse.ArgumentTypeError(f"{text!r} is not a time server such as ntp.internal:123")


def headers(text: str) -> dict[str, str]:
    """As in OTEL_EXPORTER_OTLP_HEADERS."""
    pairs = [pair.partition("=") for pair in text.split(",")]
    parsed = {name.strip().lower(): unquote(value).strip() for name, _, value in pairs}
    if not all(re.fullmatch(r"[\w.-]+=[ -~]+", f"{k}={v}", re.ASCII) for k, v in parsed.items()):
        raise argparse.ArgumentTypeError("expected name=value pairs, separated by commas")
    return parsed


def _boolean(text: str) -> bool:
    if text.lower() not in ("true", "false", "1", "0"):
        raise argparse.ArgumentTypeError(f"{text!r} is neither true nor false")
    return text.lower() in ("true", "1")


def add(
    parser: argparse._ActionsContainer,
    flag: str,
    *,
    help: str,
    default: str | None = None,
    type: Callable[[str], Any] = str,
    **options: Any,
) -> None:
    """Add `--some-flag`, which falls back on CAUSALTRACE_SOME_FLAG and then on `default`."""
    variable = "CAUSALTRACE_" + flag.removeprefix("--").replace("-", "_").upper()
    value = os.environ.get(variable, "")
    # Kubernetes sets CAUSALTRACE_PORT=tcp://... in every pod beside a Service of our name.
    if value.startswith("tcp://"):
        value = ""
    suffix = f" (default {default}; ${variable})" if default else f" (${variable})"
    parser.add_argument(flag, default=value or default, type=type, help=help + suffix, **options)


def add_switch(parser: argparse._ActionsContainer, flag: str, *, help: str) -> None:
    add(
        parser,
        flag,
        help=help,
        type=_boolean,
        default="false",
        nargs="?",
        const=True,
        metavar="BOOL",
    )


class _Extend(argparse.Action):
    """Adds to the values of earlier flags, but replaces those of the variable."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: Any = None) -> None:
        earlier = getattr(namespace, self.dest)
        setattr(namespace, self.dest, [*(earlier if isinstance(earlier, list) else []), *values])


def add_many(
    parser: argparse._ActionsContainer,
    flag: str,
    *,
    help: str,
    type: Callable[[str], Any] = str,
    **options: Any,
) -> None:
    """Add a flag that may be repeated. Its variable holds values separated by spaces."""

    def each(text: str) -> list[Any]:
        return [type(word) for word in text.split()]

    add(parser, flag, help=f"{help}; may be repeated", type=each, action=_Extend, **options)
    name = flag.removeprefix("--").replace("-", "_")
    parser.set_defaults(**{name: parser.get_default(name) or ""})


def add_policy(parser: argparse._ActionsContainer) -> None:
    add(
        parser,
        "--threshold",
        type=duration,
        default="50ms",
        metavar="TIME",
        help="the offset beyond which a host is skewed",
    )
    add(
        parser,
        "--reference",
        metavar="HOST",
        help="measure against this host, or 'collector', instead of the fleet's median",
    )
    add(parser, "--host-attribute", metavar="KEY", help="the attribute that names a span's clock")


def policy(args: argparse.Namespace) -> "Policy":
    from causaltrace_collector.analysis.offsets import Policy

    return Policy(threshold_ns=args.threshold, reference=args.reference)


def add_url(parser: argparse._ActionsContainer) -> None:
    """For commands that ask a running collector, through `cli.remote.ask`."""
    add(
        parser,
        "--url",
        type=url,
        default="http://127.0.0.1:4318",
        help="the collector; its token is read from $CAUSALTRACE_READ_TOKEN or $CAUSALTRACE_TOKEN",
    )
