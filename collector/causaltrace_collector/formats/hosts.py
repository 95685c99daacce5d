"""Which clock a span read, and in which process."""

import ipaddress
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import msgspec

from causaltrace_collector.table import HostSource

CLOCK = "causal.clock"
SESSION = "session.id"
UNKNOWN_SERVICE = "unknown_service"
WINDOWS_TICK_NS = 15_625_000
LONGEST_NAME = 256

_DEVICE_IDS = ("device.id", "app.installation.id", SESSION, "service.instance.id")
_DEVICE_KEYS = (
    "browser.brands",
    "browser.language",
    "browser.mobile",
    "browser.name",
    "browser.platform",
    "browser.user_agent",
    "device.id",
    "device.manufacturer",
    "device.model.identifier",
    "device.model.name",
    "app.installation.id",
    "android.os.api_level",
)
_DEVICE_VALUES = {
    "telemetry.sdk.language": {"webjs"},
    "process.runtime.name": {"browser"},
    "os.name": {"android", "ios", "ipados", "tvos", "watchos", "visionos"},
}
# Each is the first of its keys that is there.
_SCOPES = (
    ("k8s.cluster.name", "k8s.cluster.uid"),
    ("deployment.environment.name", "deployment.environment"),
)
_PLACEHOLDERS = {"", "localhost", "localhost.localdomain", "ip6-localhost", "unknown", "(none)"}

# What Zipkin exporters copy from a resource into each span's tags.
RESOURCE_KEYS = frozenset(
    [
        *_DEVICE_KEYS,
        *_DEVICE_VALUES,
        *(key for keys in _SCOPES for key in keys),
        "host.id",
        "host.name",
        "k8s.namespace.name",
        "k8s.node.name",
        "k8s.pod.name",
        "os.type",
        "process.pid",
        "service.instance.id",
    ]
)


class Origin(NamedTuple):
    """Columns of the span table. A resolution of 0 is left to be inferred from the times."""

    service: str
    host: str
    host_name: str
    host_source: int
    pod: str
    instance: str
    resolution_ns: int


class _Declared(NamedTuple):
    run: str = ""
    resolution_ns: int = 0
    boot: str = ""
    hostname: str = ""


def resolution(text: str | None) -> int:
    """A declared resolution, or 0 if there is no plausible one."""
    return int(text) if text and text.isascii() and text.isdigit() and len(text) <= 11 else 0


def _declared(clock: str) -> _Declared:
    match clock.split(";", 3):
        case [run, tick, boot, hostname] if run and resolution(tick):
            return _Declared(run, int(tick), boot, hostname)
    return _Declared()


def is_device(texts: Mapping[str, str]) -> bool:
    return any(key in texts for key in _DEVICE_KEYS) or any(
        texts.get(key, "").lower() in words for key, words in _DEVICE_VALUES.items()
    )


def _address(text: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        address = ipaddress.ip_address(text)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def _is_name(text: str) -> bool:
    """False for what many machines call themselves."""
    if address := _address(text):
        return not (address.is_loopback or address.is_unspecified)
    return text.lower() not in _PLACEHOLDERS


def _addresses(texts: Mapping[str, str]) -> str:
    """All of a host's addresses, since any one may be a bridge's that other hosts have too."""
    written = texts.get("host.ip") or texts.get("ip", "")
    if written.startswith('{"arrayValue"'):
        try:
            items = msgspec.json.decode(written)["arrayValue"]["values"]
            listed = [str(item["stringValue"]) for item in items]
        except (ValueError, LookupError, TypeError, RecursionError):
            return ""
    elif written.removeprefix("-").isdecimal() and len(written) <= 11:
        listed = [str(ipaddress.ip_address(int(written) % 2**32))]  # Jaeger's Java client
    else:
        listed = [written]
    found = filter(None, map(_address, filter(_is_name, listed)))
    return ",".join(sorted({str(address) for address in found if not address.is_link_local}))


def _names(
    texts: Mapping[str, str], service: str, clock: _Declared
) -> Iterator[tuple[HostSource, str, str]]:
    """(source, identity, name) for each thing that could name the host, the best first."""
    pod = texts.get("k8s.pod.name", "")
    namespace = texts.get("k8s.namespace.name")
    pod_identity = f"{namespace}/{pod}" if namespace and pod else pod
    written = (texts.get("host.name", ""), texts.get("hostname", ""), clock.hostname)
    hostname = next(filter(_is_name, written), "")
    node = texts.get("k8s.node.name", "")
    yield HostSource.NODE, node, node
    yield HostSource.BOOT_ID, clock.boot, hostname or clock.hostname or clock.boot
    if hostname and hostname == pod:
        yield HostSource.POD, pod_identity, pod
    yield HostSource.HOST_NAME, hostname, hostname
    yield HostSource.HOST_ID, texts.get("host.id", ""), texts.get("host.id", "")
    addresses = _addresses(texts)
    yield HostSource.IP, addresses, addresses
    yield HostSource.POD, pod_identity, pod
    if instance := texts.get("service.instance.id"):
        yield HostSource.INSTANCE, f"{service}/{instance}", f"{service}/{instance}"


def _host(
    texts: Mapping[str, str], service: str, clock: _Declared, host_attribute: str | None
) -> tuple[HostSource, str, str]:
    chosen = texts.get(host_attribute, "") if host_attribute else ""
    if is_device(texts):
        which = next((texts[key] for key in _DEVICE_IDS if texts.get(key)), "")
        name = chosen or (f"{service}/{which}" if which else service)
        return HostSource.DEVICE, name, name
    if chosen:
        return HostSource.OVERRIDE, chosen, chosen
    named = (found for found in _names(texts, service, clock) if _is_name(found[1]))
    source, host, name = next(named, (HostSource.SERVICE, service, service))
    # Names repeat from one cluster or environment to the next. A boot id or a machine id does not.
    found = (next(filter(None, map(texts.get, keys)), "") for keys in _SCOPES)
    scope = "/".join(filter(None, found)).replace("[", "(")[: LONGEST_NAME // 2]
    if scope and source not in (HostSource.BOOT_ID, HostSource.HOST_ID):
        host = f"{host[: LONGEST_NAME - len(scope) - 3]} [{scope}]"
    return source, host, name


def origin(texts: Mapping[str, str], host_attribute: str | None) -> Origin:
    """From a resource's attributes, overlaid with those of the span that speak of its clock."""
    service = texts.get("service.name") or UNKNOWN_SERVICE
    clock = _declared(texts.get(CLOCK, ""))
    source, host, name = _host(texts, service, clock, host_attribute)
    pod, pid = texts.get("k8s.pod.name", ""), texts.get("process.pid")
    instance = (
        clock.run
        or texts.get("service.instance.id")
        or texts.get("client-uuid")  # Jaeger's clients
        or (f"{pod or host}/{pid}" if pid else pod)
    )
    windows = texts.get("os.type", "").lower() == "windows"
    return Origin(
        service[:LONGEST_NAME],
        host[:LONGEST_NAME],
        name[:LONGEST_NAME],
        int(source),
        pod[:LONGEST_NAME],
        instance[:LONGEST_NAME],
        clock.resolution_ns or (WINDOWS_TICK_NS if windows else 0),
    )
