"""Writes an artefact: a model's weights files and its manifest. After any failure, the previous artefact is intact."""

from __future__ import annotations

import hashlib
from dataclasses import replace
from pathlib import Path
from typing import Mapping

import msgspec

from edge_reid.config import read_toml
from edge_reid.engines.base import WeightsFormat
from edge_reid.engines.selection import list_backends
from edge_reid.errors import EdgeReidError
from edge_reid.models.manifest import CHECKPOINT_KEY, REFERENCE_KEY, Manifest, Weights
from edge_reid.models.model import Model
from edge_reid.utils.files import write_atomically

_CHECKPOINT_FORMAT = WeightsFormat(CHECKPOINT_KEY, "safetensors")
_REFERENCE_FORMAT = WeightsFormat(REFERENCE_KEY, "msgpack")


def make_weights_entry(model_name: str, key: str, weights: bytes) -> Weights:
    """Return the manifest entry for `weights`. The file name includes their hash, so no file in use is overwritten."""
    digest = hashlib.sha256(weights).hexdigest()
    weights_format = _find_weights_format(key)
    return Weights(f"{model_name}-{weights_format.label or key}-{digest[:8]}.{weights_format.suffix}", digest)


def replace_weights(model: Model, weights_by_key: Mapping[str, bytes], **manifest_changes: object) -> Model:
    """Return `model` with only the given weights, held in memory for `write_artefact`."""
    entries = {key: make_weights_entry(model.name, key, weights) for key, weights in weights_by_key.items()}
    return replace(model.replace_manifest(weights=entries, **manifest_changes), in_memory_weights=weights_by_key)


def add_weights(model: Model, key: str, weights: bytes) -> Model:
    """Return `model` with `weights` under `key`, held in memory for `write_artefact`. Its other files are kept."""
    entries = {**model.manifest.weights, key: make_weights_entry(model.name, key, weights)}
    return replace(model.replace_manifest(weights=entries), in_memory_weights={**model.in_memory_weights, key: weights})


def list_artefact_files(manifest_path: Path) -> set[str]:
    """Return the weights files that `manifest_path` lists, if it exists. Raise EdgeReidError if it is another file."""
    if not manifest_path.exists():
        return set()
    try:
        manifest = read_toml(manifest_path, Manifest)
    except EdgeReidError:
        raise EdgeReidError(
            f"{manifest_path} is not an exported model, and would be overwritten: choose another --out"
        ) from None
    return {entry.file for entry in manifest.weights.values()}


def write_artefact(model: Model, directory: Path) -> Path:
    """Write the in-memory weights and then the manifest, delete superseded weights, and return the manifest's path."""
    manifest_path = directory / f"{model.name}.toml"
    previous_files = list_artefact_files(manifest_path)
    entries = model.manifest.weights
    directory.mkdir(parents=True, exist_ok=True)
    for key, weights in model.in_memory_weights.items():
        write_atomically(directory / entries[key].file, weights)
    write_atomically(manifest_path, msgspec.toml.encode(model.manifest))
    for file_name in previous_files - {entry.file for entry in entries.values()}:
        if Path(file_name).name == file_name:  # never delete outside `directory`
            (directory / file_name).unlink(missing_ok=True)
    return manifest_path


def _find_weights_format(key: str) -> WeightsFormat:
    """Return the format that a backend declares for `key`. A copied manifest may have keys that none declares."""
    formats = [_CHECKPOINT_FORMAT, _REFERENCE_FORMAT]
    for backend in list_backends():
        formats += backend.weights_formats
    return next((weights_format for weights_format in formats if weights_format.key == key), WeightsFormat(key, "bin"))
