"""Reads the recipes in platforms/provisioning/, which list what each type of machine needs besides edge-reid."""

from dataclasses import dataclass
from pathlib import Path
from typing import Dict, List, Literal, Optional, Tuple

import msgspec

from edge_reid.config import Settings, get_data_directory, read_toml
from edge_reid.engines.platforms import Platform, list_platforms, load_platform
from edge_reid.errors import EdgeReidError
from edge_reid.provisioning.paths import EDGE_ROLE, Role
from edge_reid.utils.versions import SERVER_PYTHON

SERVER_TARGET = "centre"  # the server's value of `bundle --platform`, and the name of its recipe
_SERVER_TARGET_SPELLINGS = (SERVER_TARGET, "center")
_JETPACK_PREFIX = "jetpack"  # of a recipe's name, before the major version
_ARCHITECTURE_ALIASES = {"arm64": "aarch64", "amd64": "x86_64"}
_SOURCE_BUILD_REQUIREMENTS = ("pip", "setuptools", "wheel")


class VendorComponent(Settings, frozen=True):
    """Third-party software that is not a wheel on PyPI.

    The bundle builder unpacks a `wheel` or an `archive` into the bundle. The other kinds are deferred to the target,
    which compiles a `source`, runs an `installer`, and must already have a `system` component.

    Other releases decode this from a bundle's header and reject unknown keys, so the fields must not change.
    """

    name: str
    kind: Literal["wheel", "archive", "source", "installer", "system"]
    machine: str = ""  # if set, the component is only for this architecture
    zed: bool = False  # if set, it is only for bundles built with --zed
    file: str = ""  # glob pattern for its file name in the vendor directory
    url: str = ""  # where to download it if it is not in the vendor directory
    sha256: str = ""  # of the download
    requirement: str = ""  # source, instead of `url`: its release on PyPI
    get: str = ""  # if it cannot be downloaded: instructions for obtaining it
    wheels: Tuple[str, ...] = ()  # its requirements from PyPI
    imports: Tuple[str, ...] = ()  # modules that the target imports to verify it
    libraries: Tuple[str, ...] = ()  # archive: glob patterns of libraries whose directories go in LD_LIBRARY_PATH
    packages: Tuple[str, ...] = ()  # archive: glob patterns of Python packages
    arguments: Tuple[str, ...] = ()  # installer: its command-line arguments
    path: str = ""  # installer: a file that it creates; system: the component's location
    apt: str = ""  # system: the Debian package that provides it
    link: str = ""  # system: a symbolic link to create for it, relative to the release's directory


class InterpreterSpec(Settings, frozen=True):
    """The conda-forge packages of a bundle, for one architecture."""

    python: str = SERVER_PYTHON  # set it where vendor libraries need an older version
    conda: Tuple[str, ...] = ()  # additional package specifications


class ProvisioningRecipe(Settings, frozen=True):
    """The contents of one recipe file."""

    system: str  # the supported operating systems, for messages
    glibc: str  # the oldest version that the bundle must run on
    machines: Dict[str, InterpreterSpec]  # by architecture, as `uname -m` prints it; the first is the default
    l4t: Optional[Tuple[str, str]] = None  # for a JetPack: the half-open range of supported Jetson Linux versions
    role: Role = EDGE_ROLE
    extras: Tuple[str, ...] = ()  # extras of edge-reid to include besides the edge dependencies
    wheels: Tuple[str, ...] = ()  # additional requirements and version pins
    without: Tuple[str, ...] = ()  # dependencies of edge-reid to leave out
    groups: Tuple[str, ...] = ()  # additional Unix groups of the service user
    environment: Dict[str, str] = msgspec.field(default_factory=dict)  # variables that the launcher exports
    boot_commands: Tuple[Tuple[str, ...], ...] = ()  # run as root before the node starts; failures are ignored
    parts: Tuple[VendorComponent, ...] = ()


@dataclass(frozen=True)
class BundleTarget:
    """The platform and architecture for which one bundle is built."""

    name: str  # of a platform or a recipe
    platform: Optional[Platform]  # None for the server
    recipe_name: str
    recipe: ProvisioningRecipe
    architecture: str
    components: Tuple[VendorComponent, ...]  # those of the recipe that apply to this bundle

    @property
    def file_label(self) -> str:
        """The part of the bundle's file name that identifies the target. It includes a non-default recipe."""
        is_default_recipe = self.platform is None or self.recipe_name in (self.name, self.platform.provisioning)
        return self.name if is_default_recipe else f"{self.name}-{self.recipe_name}"

    @property
    def interpreter(self) -> InterpreterSpec:
        """The conda-forge packages for this architecture."""
        return self.recipe.machines[self.architecture]

    @property
    def site_packages(self) -> str:
        """The path of site-packages, relative to the release's directory."""
        return f"lib/python{self.interpreter.python}/site-packages"

    @property
    def additional_requirements(self) -> List[str]:
        """The PyPI requirements of the recipe and of its vendor components."""
        requirements = list(self.recipe.wheels)
        for component in self.components:
            requirements.extend(component.wheels)
        if any(component.kind == "source" for component in self.components):
            requirements.extend(_SOURCE_BUILD_REQUIREMENTS)
        return requirements


def list_recipe_names() -> List[str]:
    """Return the name of each recipe file, sorted."""
    return sorted(path.stem for path in _get_recipe_directory().glob("*.toml"))


def _get_recipe_directory() -> Path:
    return get_data_directory("platforms") / "provisioning"


def _list_platform_recipes(platform: Platform) -> Tuple[str, ...]:
    return (platform.provisioning, *platform.other_provisioning)


def _resolve_target_name(name: str) -> Tuple[str, Optional[Platform], str]:
    """Return the canonical form of `name`, its platform and its recipe's name.

    A recipe's name selects the first platform that uses the recipe, preferring a CPU.
    """
    name = name.lower()
    if name in _SERVER_TARGET_SPELLINGS:
        return SERVER_TARGET, None, SERVER_TARGET
    platforms = list_platforms()
    recipe_users = [platform for platform in platforms if name in _list_platform_recipes(platform)]
    if recipe_users and all(platform.name != name for platform in platforms):
        return name, min(recipe_users, key=lambda platform: platform.device != "cpu"), name
    platform = load_platform(name, other_names=list_recipe_names())
    return name, platform, platform.provisioning


def _select_jetpack_recipe(target_name: str, available_recipes: Tuple[str, ...], jetpack: int) -> str:
    versions = [name[len(_JETPACK_PREFIX) :] for name in available_recipes if name.startswith(_JETPACK_PREFIX)]
    if str(jetpack) not in versions:
        advice = f"use {' or '.join(versions)}" if versions else "it is only for a Jetson"
        raise EdgeReidError(f"{target_name} does not support --jetpack {jetpack}: {advice}")
    return f"{_JETPACK_PREFIX}{jetpack}"


def load_target(
    name: str, architecture: Optional[str] = None, with_zed: bool = False, jetpack: Optional[int] = None
) -> BundleTarget:
    """Load the target for the name of a platform or a recipe.

    `with_zed` includes the ZED SDK's components. `jetpack` is a major version, instead of the platform's default.
    """
    target_name, platform, recipe_name = _resolve_target_name(name)
    if jetpack is not None:
        is_platform_name = platform is not None and platform.name == target_name
        available_recipes = _list_platform_recipes(platform) if platform and is_platform_name else (recipe_name,)
        recipe_name = _select_jetpack_recipe(target_name, available_recipes, jetpack)
    recipe = read_toml(_get_recipe_directory() / f"{recipe_name}.toml", ProvisioningRecipe)
    architecture = architecture or next(iter(recipe.machines))
    architecture = _ARCHITECTURE_ALIASES.get(architecture, architecture)
    if architecture not in recipe.machines:
        raise EdgeReidError(f"{target_name} does not support --arch {architecture}: use {' or '.join(recipe.machines)}")
    components = tuple(
        component
        for component in recipe.parts
        if component.machine in ("", architecture) and (with_zed or not component.zed)
    )
    return BundleTarget(target_name, platform, recipe_name, recipe, architecture, components)
