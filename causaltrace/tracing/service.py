"""A service name for an app that was given none, from how it was started."""

import re
import sys
from pathlib import Path

_TARGET = re.compile(r"([A-Za-z_][\w.]*):([A-Za-z_][\w.]*)(?:\(.*\))?")
# Celery, Flask and gunicorn also take a module alone.
_MODULE = re.compile(r"(?:(?:-A|--app)[ =]([A-Za-z_][\w.]*)|([\w.]*\b[aw]sgi))(?!\S)")
_GENERIC = frozenset({"app", "application", "create_app", "main", "run", "server", "src"})
_GENERIC |= {"asgi", "celery", "manage", "wsgi"}


def guess_name(app_module: str) -> str:
    """`orders` for `uvicorn orders:app` or `python orders.py`; `orders.main` for orders/main.py.

    `app_module` is the module that asked for tracing, for when the command line names none.
    """
    targets = [found.groups() for word in sys.argv[1:] if (found := _TARGET.fullmatch(word))]
    targets += [(found[1] or found[2], "") for found in _MODULE.finditer(" ".join(sys.argv[1:]))]
    module, attribute = next((each for each in targets if each[0] in sys.modules), (app_module, ""))
    file = getattr(sys.modules.get(module), "__file__", None)
    path = Path(file or "main").absolute()
    if module in ("__main__", "__mp_main__"):
        module = path.parent.name if path.stem == "__main__" else path.stem
    parts = f"{module}.{attribute}".split(".")
    if telling := [part for part in parts if part and part not in _GENERIC]:
        return ".".join(telling)
    folders = [name for name in path.parts[1:-1] if name not in _GENERIC]
    return ".".join([*folders[-1:], module])
