"""The route template that Starlette, FastAPI or Litestar matched, from what is in the scope."""

from collections.abc import Mapping
from typing import Any

from causaltrace.tracing import internals


def template(scope: Mapping[str, Any], root_path: str) -> str | None:
    """`root_path` is what the scope had before routing; mounts have since added to it."""
    if litestars := scope.get("path_template"):
        return str(litestars)
    mounts: str = scope.get("root_path", "")
    path = _innermost(scope)
    if mounts == root_path:
        return path and mounts.rstrip("/") + path
    path = path or "/{path}"
    names = {
        str(value): f"{{{name}}}"
        for name, value in scope.get("path_params", {}).items()
        if f"{{{name}}}" not in path
    }
    return "/".join(names.get(segment, segment) for segment in mounts.split("/")) + path


def _innermost(scope: Mapping[str, Any]) -> str | None:
    if (endpoint := scope.get("endpoint")) is None:
        return None
    if included := internals.included_route(scope):
        for route in (getattr(included, "starlette_route", None), included):
            if getattr(route, "endpoint", None) is endpoint:
                return getattr(route, "path_format", None)
    if getattr(route := scope.get("route"), "endpoint", None) is endpoint:
        return getattr(route, "path_format", None)
    # FastAPI leaves no word of a plain Starlette route.
    for route in getattr(scope.get("app"), "routes", ()):
        if getattr(route, "endpoint", None) is endpoint and route.matches(scope)[1]:
            return str(route.path_format)
    return None
