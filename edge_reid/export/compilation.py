"""Runs a vendor's compiler on an exported model, together with the camera's other model in the same directory.

An Edge TPU keeps the weights of several models in its memory only if they were compiled in one call.
"""

from __future__ import annotations

import shlex
from typing import Sequence

from edge_reid.engines.base import ModelCompiler
from edge_reid.engines.selection import Runtime
from edge_reid.errors import EdgeReidError
from edge_reid.export import artefact
from edge_reid.models.model import Model, open_model

_CAMERA_TASKS = ("detection", "re-id")  # in order of priority for the device's memory
_NOT_COMPILED_PREFIX = "it is not yet compiled"


def compile_model(model: Model, runtime: Runtime) -> tuple[Model, list[Model]]:
    """Compile the in-memory `model` for `runtime`, or note the command that does so if the compiler is missing.

    Return the model, and any other model in its directory that was compiled again and so must also be written.
    """
    compiler = runtime.compiler
    if compiler is None:
        return model, []
    models = [model, *_find_companions(model, runtime)]
    models.sort(key=lambda candidate: candidate.manifest.task != _CAMERA_TASKS[0])
    if not compiler.find_executable():
        note = _describe_manual_compilation(compiler, models, runtime.weights_key)
        return model.replace_manifest(notes=(*model.manifest.notes, note)), []

    results = compiler.compile_weights([source.read_weights(runtime.weights_key) for source in models])
    compiled_models = {}
    for source, (weights, notes) in zip(models, results):
        previous_notes = [note for note in source.manifest.notes if not note.startswith(_NOT_COMPILED_PREFIX)]
        compiled_model = artefact.add_weights(source, compiler.weights_format.key, weights)
        compiled_models[source.name] = compiled_model.replace_manifest(
            notes=tuple(dict.fromkeys([*previous_notes, *notes]))
        )
    return compiled_models.pop(model.name), list(compiled_models.values())


def _find_companions(model: Model, runtime: Runtime) -> list[Model]:
    """Return the directory's embedder for a detector, or its detector for an embedder, if it has exactly one."""
    if model.manifest.task not in _CAMERA_TASKS:
        return []
    companions = []
    for path in model.directory.glob("*.toml"):
        try:
            other = open_model(path)
            is_other_task = other.manifest.task in _CAMERA_TASKS and other.manifest.task != model.manifest.task
            if is_other_task and other.name != model.name and other.manifest.platform == runtime.platform.name:
                other.read_weights(runtime.weights_key)  # verifies the file
                companions.append(other)
        except EdgeReidError:  # a recipe, or a damaged export that the user may be about to replace
            continue
    return companions if len(companions) == 1 else []


def _describe_manual_compilation(compiler: ModelCompiler, models: Sequence[Model], weights_key: str) -> str:
    paths = [model.directory / model.manifest.weights[weights_key].file for model in models]
    return (
        f"{_NOT_COMPILED_PREFIX}, as {compiler.executable} is not installed (it needs {compiler.host_description}; "
        f"{compiler.install_hint}); next, run: {shlex.join(compiler.make_command(paths))}"
    )
