import ssl
import subprocess

import grpc
import httpx
import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2_grpc import TraceServiceStub

from tests.collector.served import PROTOBUF, call, collector, command, protobuf, request
from tests.programs import free_port, program

ALL, WRITE, OLD_WRITE, READ = (f"{name}-0123456789abcdef" for name in ("all", "new", "old", "read"))


def bearer(token):
    return {"authorization": f"Bearer {token}"} if token else {}


def export(http, headers):
    body = protobuf(call("web-1", "db-1"))
    return http.post("/v1/traces", content=body, headers=PROTOBUF | headers).status_code


@pytest.fixture(scope="module")
def on_loopback(tmp_path_factory):
    external = ("--external-url", "https://traces.example")
    with collector(tmp_path_factory.mktemp("data"), *external) as served:
        yield served


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("guarded"), free_port()
    (folder / "senders").write_text(f"{WRITE}\r\n{OLD_WRITE}\n")
    flags = ("--grpc-port", port, "--write-token-file", folder / "senders")
    tokens = {"CAUSALTRACE_TOKEN": ALL, "CAUSALTRACE_READ_TOKEN": READ}
    with (
        collector(folder / "data", *flags, env=tokens) as served,
        grpc.insecure_channel(f"127.0.0.1:{port}") as served.channel,
    ):
        yield served


@pytest.mark.parametrize(
    "headers",
    [
        {"origin": "https://elsewhere.example"},
        {"origin": "http://127.0.0.1:1"},
        {"origin": "null"},
        {"sec-fetch-site": "cross-site", "sec-fetch-dest": "script"},
        {"sec-fetch-site": "same-site", "sec-fetch-dest": "iframe"},
        # DNS rebinding: to the browser, this is the page's own origin.
        {"host": "rebound.example:4318", "sec-fetch-site": "same-origin"},
        {"host": "127.0.0.1.rebound.example"},
        {"host": "localhost.rebound.example"},
    ],
)
def test_a_page_from_another_origin_can_neither_read_nor_write(on_loopback, headers):
    http = on_loopback.http
    before = on_loopback.get("/api/report")["spans"]
    assert export(http, headers) == 403
    assert http.post("/api/v2/spans", content=b"[]", headers=headers).status_code == 403
    assert http.post("/api/files", content=b"[]", headers=headers).status_code == 403
    for path in ("/api/report", "/metrics", "/"):
        assert http.get(path, headers=headers).status_code == 403
    preflight = http.options("/v1/traces", headers=headers)
    assert "access-control-allow-origin" not in preflight.headers
    assert on_loopback.get("/api/report")["spans"] == before


@pytest.mark.parametrize(
    "headers",
    [
        {"host": "localhost:4318", "origin": "http://localhost:4318"},
        {"host": "[::1]:4318"},
        {"host": "host.docker.internal:4318"},
        {"host": "traces.example", "origin": "https://traces.example"},
        {"origin": "https://traces.example"},
        {"sec-fetch-site": "same-origin"},
    ],
)
def test_our_own_names_and_our_own_page_get_in(on_loopback, headers):
    assert export(on_loopback.http, headers) == 200
    assert on_loopback.http.get("/api/report", headers=headers).status_code == 200


def test_a_link_from_another_site_opens_the_viewer_but_a_form_posts_nothing(on_loopback):
    navigation = {"sec-fetch-site": "cross-site", "sec-fetch-dest": "document"}
    assert on_loopback.http.get("/", headers=navigation).status_code == 200
    assert export(on_loopback.http, navigation) == 403


@pytest.mark.parametrize(
    ("token", "writing", "reading"),
    [
        (ALL, 200, 200),
        (WRITE, 200, 403),
        (OLD_WRITE, 200, 403),
        (READ, 403, 200),
        (ALL[:-1], 401, 401),
        (None, 401, 401),
    ],
)
def test_a_token_gives_only_its_role(guarded, token, writing, reading):
    assert export(guarded.http, bearer(token)) == writing
    for path in ("/api/report", "/metrics", "/openapi.json"):
        assert guarded.http.get(path, headers=bearer(token)).status_code == reading
    try:
        metadata = tuple(bearer(token).items())
        TraceServiceStub(guarded.channel).Export(request(call("a-1", "b-1")), metadata=metadata)
        code = grpc.StatusCode.OK
    except grpc.RpcError as refusal:
        code = refusal.code()
    assert code == (grpc.StatusCode.OK if writing == 200 else grpc.StatusCode.UNAUTHENTICATED)


def test_only_health_sign_in_and_the_empty_page_need_no_token(guarded):
    paths = guarded.http.get("/openapi.json", headers=bearer(READ)).json()["paths"]
    reachable = {
        path
        for path, methods in paths.items()
        for method in methods
        if guarded.http.request(method, path).status_code != 401
    }
    assert reachable == {"/healthz", "/api/session"}
    assert guarded.http.get("/").status_code == 200
    for path in ("/api/v2/spans", "/v1/logs"):
        assert guarded.http.post(path, json=[]).status_code == 401


def test_signing_in_lets_a_browser_read_and_never_write(guarded):
    with httpx.Client(base_url=guarded.url, timeout=60, trust_env=False) as browser:
        assert browser.get("/api/session").json() == {"required": True, "signed_in": False}
        assert browser.post("/api/session", json={"token": WRITE}).status_code == 401
        assert browser.post("/api/session", json={"token": "x" * 10**5}).status_code == 413
        cookie = browser.post("/api/session", json={"token": ALL}).headers["set-cookie"]
        assert "HttpOnly" in cookie
        assert "SameSite=strict" in cookie
        assert ALL not in cookie
        assert browser.get("/api/report").status_code == 200
        assert export(browser, {}) == 401
        foreign = {"origin": "http://127.0.0.1:1"}
        assert browser.get("/api/report", headers=foreign).status_code == 403
        browser.delete("/api/session")
        assert not browser.cookies
        copy = {"cookie": cookie.partition(";")[0]}
        assert browser.get("/api/report", headers=copy).status_code == 401


def test_one_browser_stays_signed_in_to_two_collectors_on_one_host(guarded, tmp_path):
    with (
        collector(tmp_path, env={"CAUSALTRACE_TOKEN": "the-other-collectors"}) as other,
        httpx.Client(timeout=60, trust_env=False) as browser,
    ):
        browser.post(f"{guarded.url}/api/session", json={"token": ALL})
        browser.post(f"{other.url}/api/session", json={"token": "the-other-collectors"})
        assert browser.get(f"{other.url}/api/report").status_code == 200
        browser.delete(f"{other.url}/api/session")
        assert browser.get(f"{guarded.url}/api/report").status_code == 200


def test_commands_send_the_token_from_the_environment(guarded, monkeypatch):
    refused = command("hosts", "--url", guarded.url)
    assert (refused.returncode, "CAUSALTRACE_READ_TOKEN" in refused.stderr) == (2, True)
    monkeypatch.setenv("CAUSALTRACE_READ_TOKEN", READ)
    assert command("hosts", "--url", guarded.url).returncode == 0


def test_any_address_but_loopback_needs_a_token(tmp_path):
    result = command("collector", "--data", tmp_path, "--host", "0.0.0.0", "--port", free_port())
    assert result.returncode == 2
    assert "CAUSALTRACE_TOKEN" in result.stderr


def test_tls_covers_http_and_grpc(tmp_path):
    certificate, key, port = tmp_path / "cert.pem", tmp_path / "key.pem", free_port()
    words = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(
        [program("openssl"), *words.split(), "-keyout", key, "-out", certificate],
        check=True,
        capture_output=True,
    )
    flags = ("--tls-cert", certificate, "--tls-key", key, "--grpc-port", port)
    trust = ssl.create_default_context(cafile=certificate)
    credentials = grpc.ssl_channel_credentials(certificate.read_bytes())
    with (
        collector(tmp_path / "data", *flags, env={"CAUSALTRACE_TOKEN": ALL}) as served,
        httpx.Client(
            base_url=served.url.replace("http", "https"), verify=trust, timeout=60
        ) as http,
        grpc.secure_channel(f"127.0.0.1:{port}", credentials) as channel,
    ):
        assert export(http, bearer(ALL)) == 200
        metadata = tuple(bearer(ALL).items())
        TraceServiceStub(channel).Export(request(call("a-1", "b-1")), metadata=metadata)
        assert "Secure" in http.post("/api/session", json={"token": ALL}).headers["set-cookie"]
        assert http.get("/api/report").json()["spans"] == 4
        with pytest.raises(httpx.TransportError):
            served.http.get("/healthz")
