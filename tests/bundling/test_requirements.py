import importlib.metadata
import re
import zipfile
from dataclasses import replace
from pathlib import Path

import msgspec
import pytest
from packaging.requirements import Requirement

from edge_reid.bundling import python_environment
from edge_reid.bundling.requirements import read_wheel_requirements, select_requirements
from edge_reid.engines.platforms import list_platforms
from edge_reid.provisioning.recipes import SERVER_TARGET, InterpreterSpec, load_target
from edge_reid.utils.versions import SERVER_PYTHON

CHECKOUT = Path(__file__).parents[2]
PYPROJECT_TEXT = (CHECKOUT / "pyproject.toml").read_text("utf-8")
PROJECT = msgspec.toml.decode(PYPROJECT_TEXT)["project"]


def get_names(requirements):
    return {Requirement(requirement).name for requirement in requirements}


SERVER_GROUP = get_names(PROJECT["optional-dependencies"]["server"])
EDGE_GROUP = get_names(PROJECT["dependencies"]) - {"edge-reid"}


def select_names(target):
    return get_names(select_requirements(importlib.metadata.requires("edge-reid"), target))


def test_default_dependencies_add_only_server_group_to_edge_group():
    self_references = [text for text in PROJECT["dependencies"] if Requirement(text).name == "edge-reid"]
    assert self_references == [f"edge-reid[server]; python_version >= '{SERVER_PYTHON}'"]
    assert EDGE_GROUP.isdisjoint(SERVER_GROUP)


def test_server_python_matches_project_files():
    assert (CHECKOUT / ".python-version").read_text().strip() == SERVER_PYTHON
    for extra_requirements in PROJECT["optional-dependencies"].values():
        assert set(re.findall(r"python_version >= '([\d.]+)'", " ".join(extra_requirements))) <= {SERVER_PYTHON}


@pytest.mark.parametrize("platform", list_platforms(), ids=lambda platform: platform.name)
def test_select_requirements_for_edge_device_excludes_server_group(platform):
    for architecture in load_target(platform.name).recipe.machines:
        assert select_names(load_target(platform.name, architecture)) <= EDGE_GROUP


def test_select_requirements_for_edge_device_ignores_python_version():
    target = load_target("raspberry-pi")
    recipe = msgspec.structs.replace(target.recipe, machines={"aarch64": InterpreterSpec("3.99")})
    assert select_names(replace(target, recipe=recipe)).isdisjoint(SERVER_GROUP)


def test_select_requirements_for_edge_device_includes_its_runtime():
    assert select_names(load_target("raspberry-pi")) >= {"ai-edge-litert", "numpy"}


def test_select_requirements_evaluates_markers_for_target():
    names = select_names(load_target("jetson-nano"))  # Python 3.8 on aarch64
    assert "tomli" in names
    assert names.isdisjoint({"ai-edge-litert", "openvino"})


def test_select_requirements_for_server_includes_server_group():
    names = select_names(load_target(SERVER_TARGET))
    assert names >= {"matplotlib", "sqlalchemy", "psycopg", *SERVER_GROUP}
    assert names.isdisjoint({"ai-edge-litert", "torch", "edge-reid"})


def test_repack_distribution_keeps_code_and_dependency_groups(tmp_path):
    info_directory = f"edge_reid-{importlib.metadata.version('edge-reid')}.dist-info"
    installed_files = {
        "edge_reid/errors.py": "",
        "edge_reid/__pycache__/errors.pyc": "",
        f"{info_directory}/METADATA": importlib.metadata.distribution("edge-reid").read_text("METADATA"),
    }
    installed_files[f"{info_directory}/RECORD"] = "".join(f"{name},,\n" for name in installed_files)
    for name, content in installed_files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content, "utf-8")
    distribution = importlib.metadata.PathDistribution(tmp_path / info_directory)

    wheel_path = python_environment.repack_distribution(distribution, tmp_path)

    with zipfile.ZipFile(wheel_path) as wheel:
        assert [name for name in wheel.namelist() if name.startswith("edge_reid/")] == ["edge_reid/errors.py"]
    assert read_wheel_requirements(wheel_path) == importlib.metadata.requires("edge-reid")
