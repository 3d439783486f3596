from pathlib import Path

import pytest

from edge_reid.errors import EdgeReidError
from edge_reid.provisioning.bundle_format import Release
from edge_reid.provisioning.compatibility import check_compatibility
from edge_reid.provisioning.recipes import VendorComponent, load_target
from edge_reid.provisioning.target_system import TargetSystem
from tests.helpers.fake_root_filesystem import create_root_filesystem, write_script

ZED_INSTALLER = VendorComponent("ZED SDK", "installer", zed=True, file="ZED_SDK_Tegra_L4T36.4_v4.2.5.zstd.run")


def check_jetson_image(directory, recipe_name, l4t_version, files=(), components=()):
    root = create_root_filesystem(directory / "image", "aarch64", "2.39")
    if l4t_version:
        major, revision = l4t_version.split(".", 1)
        (root / "etc/nv_tegra_release").write_text(f"# R{major} (release), REVISION: {revision}, GCID: 1\n")
    for path, text in dict(files).items():
        write_script(root / path).write_text(text)
    recipe = load_target(recipe_name).recipe
    release = Release(
        "1", recipe_name, "box", "aarch64", recipe.glibc, recipe.system, (), (), components, 1, l4t=recipe.l4t
    )
    check_compatibility(TargetSystem(root), release, Path("bundle.run"))


@pytest.mark.parametrize(
    ("recipe_name", "l4t_version", "files"),
    [
        ("jetpack4", "32.7.1", {"etc/nv_boot_control.conf": "TNSPEC 3310-B02-1000-E.0-1-0-tx2\nTEGRA_CHIPID 0x18\n"}),
        ("jetpack5", "35.4.1", {}),
        ("jetpack6", "36.5.0", {"etc/nv_boot_control.conf": "TNSPEC 3767-300-0005-S.1-1-1-orin-nano-\n"}),
        ("jetpack7", "39.2.1", {"proc/device-tree/compatible": "nvidia,p3701-0005\0nvidia,tegra234\0"}),
        ("cpu", "39.2.1", {}),
    ],
)
def test_check_compatibility_accepts_matching_jetson(tmp_path, recipe_name, l4t_version, files):
    assert check_jetson_image(tmp_path, recipe_name, l4t_version, files) is None


@pytest.mark.parametrize(
    ("recipe_name", "l4t_version", "expected_error"),
    [
        ("jetpack6", "39.2.0", r"for JetPack 6.* has JetPack 7 \(L4T 39.2.0\): .*--platform jetpack7"),
        ("jetpack7", "36.4.3", r"for JetPack 7.* has JetPack 6 \(L4T 36.4.3\): .*--platform jetpack6"),
        ("jetpack4", "32.6.1", r"L4T 32.7.* has JetPack 4 \(L4T 32.6.1\): flash"),
        ("jetpack7", "41.0", "has L4T 41.0: flash"),
        ("jetpack6", None, "is not a Jetson"),
    ],
)
def test_check_compatibility_rejects_other_jetpack(tmp_path, recipe_name, l4t_version, expected_error):
    with pytest.raises(EdgeReidError, match=expected_error):
        check_jetson_image(tmp_path, recipe_name, l4t_version)


@pytest.mark.parametrize(
    "files",
    [
        {"proc/device-tree/compatible": "nvidia,p9999-0001\0nvidia,tegra194\0"},
        {"etc/nv_boot_control.conf": "TNSPEC 9999-400-0001-M.0-1-2-future-\nTEGRA_CHIPID 0x19\n"},
    ],
)
def test_check_compatibility_rejects_jetson_without_profile(tmp_path, files):
    with pytest.raises(EdgeReidError, match=r"nvidia,p9999-0001.* has no platform profile"):
        check_jetson_image(tmp_path, "jetpack5", "35.4.1", files)


@pytest.mark.parametrize(
    "files",
    [
        {"usr/local/zed/zed-config-version.cmake": 'set(PACKAGE_VERSION "5.3.0")'},
        {"usr/local/zed/include/sl/Camera.hpp": "#define ZED_SDK_MAJOR_VERSION 5\n#define ZED_SDK_MINOR_VERSION 3\n"},
    ],
)
def test_check_compatibility_rejects_other_zed_sdk(tmp_path, files):
    with pytest.raises(EdgeReidError, match=r"holds ZED SDK 5\.3, .* is for 4\.2"):
        check_jetson_image(tmp_path, "jetpack6", "36.4.3", files, (ZED_INSTALLER,))


def test_check_compatibility_accepts_other_zed_sdk_patch_version(tmp_path):
    files = {"usr/local/zed/zed-config-version.cmake": 'set(PACKAGE_VERSION "4.2.1")'}
    assert check_jetson_image(tmp_path, "jetpack6", "36.4.3", files, (ZED_INSTALLER,)) is None
