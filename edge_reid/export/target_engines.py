"""Loads the engines on which export checks a converted model: the target itself, or else CPU approximations of it."""

from __future__ import annotations

import logging
from contextlib import ExitStack, closing

from edge_reid.engines.base import Engine
from edge_reid.engines.selection import Runtime, choose_runtime
from edge_reid.errors import EdgeReidError
from edge_reid.export.subprocess_engine import EnvironmentUnavailableError, SubprocessEngine
from edge_reid.models.model import Model

log = logging.getLogger(__name__)


def load_target_engines(model: Model, runtime: Runtime, resources: ExitStack) -> tuple[dict[str, Engine], list[str]]:
    """Return the engines by a description of what runs each, and notes for the user. `resources` closes them."""
    compiler = runtime.compiler
    is_compiled = compiler is None or model.has_weights(compiler.weights_format.key)
    if is_compiled and not runtime.find_missing_requirement():
        return {describe_runtime(runtime): resources.enter_context(closing(model.load_engines(runtime)[0]))}, []

    weights = model.read_weights(runtime.weights_key)
    proxy_engine, description = _load_cpu_proxy(model, runtime, weights)
    engines = {description: resources.enter_context(closing(proxy_engine))}
    notes = []
    if oldest_runtime := runtime.platform.oldest_runtime:
        library = oldest_runtime.packages[0]
        log.info("loading it on %s; the first run downloads that", library)
        try:
            engine = SubprocessEngine(oldest_runtime, runtime.name, weights, model.manifest.size, runtime.precision)
        except EnvironmentUnavailableError as error:
            notes.append(f"it was not checked on {library}, which needs Python {oldest_runtime.python}: {error}")
        else:
            engines[f"{runtime.name} {engine.version}, cpu"] = resources.enter_context(closing(engine))
    note = f"it was checked on {' and '.join(engines)}, not on {runtime.platform.name}"
    if runtime.backend.builds_on_device:
        note += "; its engine is built on the device, at first use"
    return engines, [note, *notes]


def describe_runtime(runtime: Runtime) -> str:
    """Return the backend, its version and the device, as a manifest records them."""
    return f"{runtime.name} {runtime.version}, {runtime.device}"


def _load_cpu_proxy(model: Model, runtime: Runtime, weights: bytes) -> tuple[Engine, str]:
    """Load the backend's CPU approximation of `weights`. Return the engine, and a description of what runs it."""
    size = model.manifest.size
    proxy = runtime.backend.make_cpu_proxy(runtime.make_engine_config(weights, size))
    if proxy is None:
        reason = runtime.find_missing_requirement() or "its compiler is not installed"
        raise EdgeReidError(f"a model for {runtime.platform.name} can only be checked on that device, but {reason}")
    cpu_runtime = choose_runtime(proxy.engine)
    engine = cpu_runtime.load_engines(model.name, cpu_runtime.make_engine_config(proxy.weights, size))[0]
    return engine, describe_runtime(cpu_runtime)
