from pathlib import PurePosixPath

import pytest
from packaging.requirements import Requirement

from edge_reid.engines.platforms import list_platforms
from edge_reid.errors import EdgeReidError
from edge_reid.provisioning.recipes import SERVER_TARGET, list_recipe_names, load_target


def test_recipe_files_match_platform_profiles():
    used_names = {
        name for platform in list_platforms() for name in (platform.provisioning, *platform.other_provisioning)
    }
    assert set(list_recipe_names()) == {SERVER_TARGET, *used_names}


@pytest.mark.parametrize("name", list_recipe_names())
def test_recipe_components_have_an_origin(name):
    for component in load_target(name, with_zed=True).recipe.parts:
        if component.kind == "system":
            assert component.path
            assert component.apt
        else:
            assert component.url or component.get or component.requirement
        if component.url:
            assert component.url.startswith("https://")
            assert PurePosixPath(component.url).match(component.file)


@pytest.mark.parametrize("name", [name for name in list_recipe_names() if name.startswith("jetpack")])
def test_jetpack_recipe_excludes_onnxruntime_that_aborts_with_offline_cores(name):
    requirements = map(Requirement, load_target(name).recipe.wheels)
    (specifier,) = (requirement.specifier for requirement in requirements if requirement.name == "onnxruntime")
    assert list(specifier.filter(f"1.{minor}.{patch}" for minor in range(19, 27) for patch in range(4))) == []


@pytest.mark.parametrize("name", list_recipe_names())
def test_recipe_with_zed_installer_includes_zstd(name):
    target = load_target(name, with_zed=True)
    assert ("zstd" in target.interpreter.conda) == any(component.zed for component in target.components)


@pytest.mark.parametrize(
    ("name", "jetpack", "expected_label", "expected_python"),
    [
        ("jetson-orin-nano", None, "jetson-orin-nano", "3.10"),
        ("jetson-orin-nano", 6, "jetson-orin-nano", "3.10"),
        ("jetson-orin-nano", 7, "jetson-orin-nano-jetpack7", "3.12"),
        ("JetPack7", None, "jetpack7", "3.12"),
    ],
)
def test_load_target_selects_jetpack(name, jetpack, expected_label, expected_python):
    target = load_target(name, jetpack=jetpack)
    assert (target.file_label, target.interpreter.python) == (expected_label, expected_python)


@pytest.mark.parametrize(
    ("name", "expected_error"), [("jetson-nano", "use 4"), ("jetpack6", "use 6$"), ("cpu", "only for a Jetson")]
)
def test_load_target_rejects_unsupported_jetpack(name, expected_error):
    with pytest.raises(EdgeReidError, match=expected_error):
        load_target(name, jetpack=7)


def test_load_target_maps_intel_recipe_to_cpu_platform():
    assert load_target("intel").platform.name == "intel-cpu"
