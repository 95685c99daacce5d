"""The demo's services, their pretend hosts, and how wrong each host's clock is."""

import argparse
import socket
from dataclasses import dataclass

_MS = 10**6


@dataclass(frozen=True)
class Machine:
    host: str
    offset_ns: int = 0


SERVICES = {
    "frontend": Machine("web-1"),
    "catalog": Machine("catalog-1"),
    "search": Machine("search-1", -3 * _MS),
    "payments": Machine("payments-1", -100 * _MS),
    "shipping": Machine("shipping-1", 2000 * _MS),
    "storage": Machine("storage-1"),
    "mailer": Machine("mailer-1"),
    "reports": Machine("reports-1", -30_000 * _MS),
}

# Each service's base URL.
Peers = dict[str, str]


def listen(address: str, port: int = 0) -> socket.socket:
    listener = socket.create_server((address, port))
    # Accepted sockets inherit this. Without it each response waits 40 ms for a delayed ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def add_peers(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--peers",
        type=_peers,
        required=True,
        help="where the services are: 'http://{name}:8000', or 'frontend=URL,catalog=URL,...'",
    )


def _peers(text: str) -> Peers:
    if "{name}" in text:
        return {name: text.replace("{name}", name) for name in SERVICES}
    peers = dict(pair.partition("=")[::2] for pair in text.split(","))
    if missing := [name for name in SERVICES if not peers.get(name)]:
        raise argparse.ArgumentTypeError(f"no URL for {', '.join(missing)}")
    return peers
