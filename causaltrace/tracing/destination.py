"""Where spans go, by the environment."""

from dataclasses import dataclass, field
from urllib.parse import urlsplit

from opentelemetry.util.re import parse_env_headers

from causaltrace.tracing.settings import setting

_DEFAULT_ENDPOINT = "http://localhost:4318"


class Undelivered(Exception):
    """`retry_after_s` is None when trying again cannot help."""

    def __init__(self, reason: str, retry_after_s: float | None) -> None:
        super().__init__(reason)
        self.retry_after_s = retry_after_s


@dataclass(frozen=True)
class Destination:
    url: str = field(repr=False)
    headers: dict[str, str] = field(default_factory=dict, repr=False)
    compressed: bool = False
    timeout_s: float = 10
    authority_file: str | None = None
    certificate_file: str | None = None
    key_file: str | None = None
    is_collector: bool = False  # said to be ours, and not just any receiver
    is_named: bool = True  # by the user, and not by default

    def __str__(self) -> str:
        """Without the credentials that a URL may hold."""
        return urlsplit(self.url).netloc.rpartition("@")[2]


def _url(text: str) -> str:
    parts = urlsplit(text)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("it must be a URL such as http://collector:4318")
    return text


def _traces_url(text: str) -> str:
    return _url(text).rstrip("/").removesuffix("/v1/traces") + "/v1/traces"


def _otlp_names(option: str) -> tuple[str, str]:
    return f"OTEL_EXPORTER_OTLP_TRACES_{option}", f"OTEL_EXPORTER_OTLP_{option}"


def _token() -> dict[str, str]:
    token = setting(str, "", "CAUSALTRACE_TOKEN")
    return {"authorization": f"Bearer {token}"} if token else {}


def collector_at(url: str) -> Destination:
    """It never gets the OTLP headers, which hold another backend's keys."""
    authority_file = setting(str, None, "CAUSALTRACE_CA_FILE")
    return Destination(_traces_url(url), _token(), authority_file=authority_file, is_collector=True)


def added_destination() -> Destination | None:
    return setting(collector_at, None, "CAUSALTRACE_ENDPOINT")


def uses_grpc() -> bool:
    return setting(str.lower, "", *_otlp_names("PROTOCOL")) == "grpc"


def standard_destination(added: Destination | None) -> Destination | None:
    """What the `OTEL_EXPORTER_OTLP_*` variables name; localhost when nothing else is named."""
    if setting(str.lower, "", "OTEL_TRACES_EXPORTER") == "none" or uses_grpc():
        return None
    for_traces, for_all = _otlp_names("ENDPOINT")
    url = setting(_url, "", for_traces) or setting(_traces_url, "", for_all)
    if added and url in ("", added.url):
        return None
    headers = parse_env_headers(setting(str, "", *_otlp_names("HEADERS")), liberal=True)
    return Destination(
        url or _traces_url(_DEFAULT_ENDPOINT),
        ({} if added else _token()) | dict(headers),
        compressed=setting(str.lower, "", *_otlp_names("COMPRESSION")) == "gzip",
        timeout_s=setting(float, 10.0, *_otlp_names("TIMEOUT")),
        authority_file=setting(str, None, *_otlp_names("CERTIFICATE")),
        certificate_file=setting(str, None, *_otlp_names("CLIENT_CERTIFICATE")),
        key_file=setting(str, None, *_otlp_names("CLIENT_KEY")),
        is_named=bool(url),
    )
