"""Adds a site's own models, from `bundle --models`, to a release."""

from __future__ import annotations

from pathlib import Path
from typing import Sequence

from edge_reid.engines.selection import Runtime, parse_engine
from edge_reid.errors import EdgeReidError
from edge_reid.export.artefact import replace_weights, write_artefact
from edge_reid.models.manifest import CHECKPOINT_KEY
from edge_reid.models.model import Model, open_model
from edge_reid.provisioning.recipes import BundleTarget

MODELS_DIRECTORY_NAME = "models"  # in a release's directory
_MODEL_TASKS = {"detector": "detection", "embedder": "re-id"}


def load_site_models(target: BundleTarget, models_directory: Path | None) -> list[Model]:
    """Load the detector and embedder in `models_directory`, and check that `target` can run them.

    Only their inference weights are kept: training output also holds checkpoints and labels of the site's footage.
    """
    models = []
    if models_directory:
        for name, task in _MODEL_TASKS.items():
            manifest_path = models_directory / f"{name}.toml"
            if manifest_path.is_file():
                models.append(open_model(manifest_path, task))
        if not (models and target.platform):
            raise EdgeReidError(
                f"--models is {models_directory}: it is only for an edge bundle, "
                "and must be a directory with detector.toml or embedder.toml"
            )
    if not target.platform:
        return []
    runtime = parse_engine(target.platform.name)
    if runtime.compiler and len(models) < len(_MODEL_TASKS):
        raise EdgeReidError(
            f"{target.name} runs only compiled models: run `edge-reid export detector --platform {target.name} "
            "--out models`, do the same for `embedder`, and pass `--models models`"
        )
    return [_keep_inference_weights(model, runtime) for model in models]


def _keep_inference_weights(model: Model, runtime: Runtime) -> Model:
    if not model.manifest.trained:
        raise EdgeReidError(f"{model.name} has untrained weights, which are only for benchmarks")
    engine_config = model.make_engine_config(runtime)  # raises the same errors as the edge device would
    weights = {key: model.read_weights(key) for key in model.manifest.weights if key != CHECKPOINT_KEY}
    if runtime.compiler:
        weights[runtime.compiler.weights_format.key] = engine_config.weights  # the user may have compiled it by hand
    return replace_weights(model, weights)


def install_models(target: BundleTarget, release_directory: Path, models: Sequence[Model]) -> None:
    """Write `models` into the release, and delete the bundled models' checkpoints, which only PyTorch reads."""
    for model in models:
        write_artefact(model, release_directory / MODELS_DIRECTORY_NAME)
    for checkpoint in (release_directory / target.site_packages).glob("edge_reid/models/bundled/*.safetensors"):
        checkpoint.unlink()
