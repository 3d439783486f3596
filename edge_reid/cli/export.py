"""The commands `edge-reid export` and `edge-reid platforms`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Dict, List, Optional

import typer

from edge_reid.cli import options
from edge_reid.cli.common import parse_size
from edge_reid.errors import EdgeReidError

if TYPE_CHECKING:
    from edge_reid.engines.platforms import Platform
    from edge_reid.models.manifest import Manifest


def export(
    model: str = typer.Argument(
        ..., help="detector, embedder, a recipe's name or file, a checkpoint, an ONNX file, or timm:NAME."
    ),
    platform: str = typer.Option(..., metavar="NAME", help="A platform that `edge-reid platforms` lists."),
    out: Path = typer.Option(..., metavar="DIR", help="The output directory for the weights and the manifest."),
    precision: Optional[str] = typer.Option(None, metavar="NAME", help="int8, float16 or float32."),
    calibration: Optional[Path] = typer.Option(
        None, metavar="PATH", help="A video or a directory of images, to calibrate int8 and to check the result."
    ),
    size: Optional[str] = typer.Option(None, metavar="WxH", help="The input size, if the model's is dynamic."),
    layout: Optional[str] = typer.Option(None, metavar="NAME", help="An ONNX file's layout, if it is ambiguous."),
    weights: Optional[Path] = typer.Option(None, metavar="FILE", help="Your own checkpoint for a library's network."),
    untrained: bool = typer.Option(False, "--untrained", help="Give a library's network random weights, for timing."),
    as_json: bool = options.JSON_OPTION,
) -> None:
    """Convert a model for a platform, and check its accuracy."""
    import msgspec

    from edge_reid.engines.selection import parse_engine
    from edge_reid.export.exporter import export_model
    from edge_reid.export.recipes import find_recipe

    runtime = parse_engine(f"{platform}:{precision}" if precision else platform, "platform")
    if out.exists() and not out.is_dir():
        raise EdgeReidError(f"--out must be a directory, but {out} is a file")
    name, recipe = find_recipe(
        model,
        calibration=calibration,
        size=parse_size(size),
        layout=layout,
        weights=weights,
        untrained=untrained or None,
    )
    manifest_path, exported_model = export_model(name, recipe, runtime, out)
    manifest = exported_model.manifest
    if as_json:
        print(json.dumps({"manifest": str(manifest_path), "task": manifest.task, **msgspec.to_builtins(manifest)}))
    else:
        _print_export_summary(manifest_path, manifest)


def platforms(as_json: bool = options.JSON_OPTION) -> None:
    """List the platforms, and mark those that match this machine."""
    from edge_reid.engines.platforms import list_platforms
    from edge_reid.engines.selection import parse_engine

    profiles = list_platforms()
    missing_requirements = {
        profile.name: parse_engine(profile.name).find_missing_requirement()
        for profile in profiles
        if profile.is_present
    }
    if as_json:
        _print_platforms_json(profiles, missing_requirements)
    else:
        _print_platforms_table(profiles, missing_requirements)


def _print_export_summary(manifest_path: Path, manifest: "Manifest") -> None:
    width, height = manifest.size
    print(
        f"{manifest_path}: {manifest.task} ({manifest.layout}), {width}x{height}, {manifest.precision}, "
        f"for {manifest.platform}"
    )
    for check in manifest.checks:
        if check.scores:
            scores = ", ".join(f"{name} {score:.3f}" for name, score in check.scores.items())
            image_kind = "real" if check.real else "synthetic"
            print(f"Against float32, on {check.pictures} {image_kind} images: {scores} ({check.ran_on})")
    for note in manifest.notes:
        print(f"Note: {note}")


def _print_platforms_json(profiles: List["Platform"], missing_requirements: Dict[str, str]) -> None:
    """`missing_requirements` has an entry for each platform that is present, which is empty if it is ready."""
    rows = [
        {
            "name": profile.name,
            "title": profile.title,
            "runtime": profile.runtime,
            "precisions": profile.precisions,
            "devices": profile.devices,
            "present": profile.name in missing_requirements,
            "ready": missing_requirements.get(profile.name) == "",
        }
        for profile in profiles
    ]
    print(json.dumps({"platforms": rows}))


def _print_platforms_table(profiles: List["Platform"], missing_requirements: Dict[str, str]) -> None:
    from rich.console import Console
    from rich.table import Table

    from edge_reid.engines.platforms import get_ncs1_notice

    statuses = {name: "detected" if missing else "ready" for name, missing in missing_requirements.items()}
    table = Table("Platform", "Description", "Precisions", "Status", box=None, pad_edge=False)
    table.columns[0].no_wrap = True
    for profile in profiles:
        table.add_row(profile.name, profile.title, " ".join(profile.precisions), statuses.get(profile.name, ""))
    Console(highlight=False).print(table)
    for name, missing_requirement in missing_requirements.items():
        if missing_requirement:
            print(f"Note: {name}: {missing_requirement}")
    if notice := get_ncs1_notice():
        print(f"Note: {notice}")


COMMANDS = (export, platforms)
