"""The libraries that `causaltrace run` knows of, and which of them it can trace here."""

import importlib.metadata
import importlib.util
from typing import NamedTuple

from causaltrace.tracing.settings import setting

# By the name of the module that an app imports.
ADAPTED = (
    *("fastapi", "starlette", "flask", "django", "litestar", "quart"),
    *("httpx", "httpx2", "requests", "aiohttp"),
)
# With the names of their instrumentors' entry points.
INSTRUMENTED = {
    "aio_pika": ["aio-pika"],
    "aiokafka": ["aiokafka"],
    "asyncpg": ["asyncpg"],
    "botocore": ["botocore"],
    "celery": ["celery"],
    "confluent_kafka": ["confluent_kafka"],
    "falcon": ["falcon"],
    "grpc": ["grpc_client", "grpc_server", "grpc_aio_client", "grpc_aio_server"],
    "kafka": ["kafka"],
    "MySQLdb": ["mysqlclient"],
    "pika": ["pika"],
    "psycopg": ["psycopg"],
    "psycopg2": ["psycopg2"],
    "pymongo": ["pymongo"],
    "pymysql": ["pymysql"],
    "pyramid": ["pyramid"],
    "redis": ["redis"],
    "sqlalchemy": ["sqlalchemy"],
    "tornado": ["tornado"],
}
_OTHERS = {"bottle": "needs causaltrace.instrument(app)", "sanic": "has no instrumentor"}


class Survey(NamedTuple):
    traced: list[str]
    untraced: dict[str, str]  # with the reason


def instrumentors(library: str) -> list[importlib.metadata.EntryPoint]:
    """Those that are installed, and that the user has not switched off."""
    installed = importlib.metadata.entry_points(group="opentelemetry_instrumentor")
    return [entry for entry in installed if entry.name in _enabled(library)]


def _enabled(library: str) -> list[str]:
    listed = setting(str, "", "OTEL_PYTHON_DISABLED_INSTRUMENTATIONS")
    disabled = {name.strip() for name in listed.split(",")}
    return [name for name in INSTRUMENTED[library] if disabled.isdisjoint({name, "*"})]


def fits(entry: importlib.metadata.EntryPoint) -> bool:
    """Whether an instrumentor supports the installed version of its library."""
    checks = importlib.import_module("opentelemetry.instrumentation.dependencies")
    return checks.get_dist_dependency_conflicts(entry.dist) is None


def survey() -> Survey:
    """What is installed beside us. None of it is imported."""
    found = Survey([name for name in ADAPTED if importlib.util.find_spec(name)], {})
    for library in filter(importlib.util.find_spec, INSTRUMENTED):
        if not (names := _enabled(library)):
            continue
        suffix = "kafka-python" if library == "kafka" else names[0].removesuffix("_client")
        package = f"opentelemetry-instrumentation-{suffix}"
        if not (entries := instrumentors(library)):
            found.untraced[library] = f"needs {package}"
        elif all(map(fits, entries)):
            found.traced.append(library)
        else:
            found.untraced[library] = f"is of a version that this {package} does not support"
    found.untraced.update({n: why for n, why in _OTHERS.items() if importlib.util.find_spec(n)})
    return found
