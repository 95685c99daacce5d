"""Instruments each Python process under `causaltrace run`, workers and reloaded ones included."""

import importlib.machinery
import importlib.util
import os
import sys


def _run_the_hidden_sitecustomize() -> None:
    here = os.path.dirname(__file__)
    sys.path[:] = [folder for folder in sys.path if folder != here]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize")
    if spec and spec.loader:
        sys.modules["sitecustomize"] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


def _instrument() -> None:
    if importlib.util.find_spec("causaltrace") is None:
        print(f"causaltrace is not installed for {sys.executable}: not tracing", file=sys.stderr)
        return
    try:
        from causaltrace.adapters import instrumentors, setup

        setup.instrument_process()
        instrumentors.switch_on()
    except Exception as error:
        print(f"causaltrace could not start ({error!r}): not tracing", file=sys.stderr)


if __name__ == "sitecustomize":
    _run_the_hidden_sitecustomize()
    _instrument()
