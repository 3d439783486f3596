"""The commands that build bundles, provision machines, and set up and diagnose an edge device."""

import functools
import json
import logging
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Dict, Iterator, List, Optional

import typer

from edge_reid.cli.common import install_stop_handler, require_server_dependencies
from edge_reid.cli.options import JSON_OPTION
from edge_reid.errors import EdgeReidError
from edge_reid.provisioning import paths

if TYPE_CHECKING:
    from edge_reid.doctor.check_result import CheckResult
    from edge_reid.doctor.report import DoctorReport
    from edge_reid.node.local_state import LocalState
    from edge_reid.provisioning.bundle_format import Release
    from edge_reid.provisioning.target_system import TargetSystem

log = logging.getLogger(__name__)

_MAX_SETUP_MINUTES = 240
_ROOT_OPTION = typer.Option(
    Path("/"), metavar="DIRECTORY", show_default=False, help="A mounted disk image, instead of this machine."
)
_NODE_CONFIG_OPTION = typer.Option(
    [], metavar="FILE", show_default=False, help="A node's file, for each camera; by default, the provisioned ones."
)
_DRY_RUN_OPTION = typer.Option(False, "--dry-run", help="List the changes without making them.")


def bundle(
    platform: str = typer.Option(
        ..., metavar="NAME", help="A platform that `edge-reid platforms` lists, a recipe, or centre for the server."
    ),
    jetpack: Optional[int] = typer.Option(
        None, metavar="VERSION", help="The major version of JetPack, for a Jetson that supports several."
    ),
    out: Path = typer.Option(
        Path(), metavar="DIRECTORY", show_default=False, help="The output directory; by default, the current one."
    ),
    arch: Optional[str] = typer.Option(None, metavar="NAME", help="x86_64 or aarch64, if the platform has both."),
    zed: List[str] = typer.Option(
        [],
        metavar="SERIALS",
        show_default=False,
        help="Comma-separated ZED serial numbers. Adds their calibrations, and the SDK on platforms with CUDA.",
    ),
    vendor: Path = typer.Option(
        Path("vendor"), metavar="DIRECTORY", help="Where vendor files are looked up and downloaded to."
    ),
    models: Optional[Path] = typer.Option(
        None, metavar="DIRECTORY", help="The output of `export`, `train` or `adapt`, to replace the bundled models."
    ),
    key: Optional[Path] = typer.Option(
        None,
        metavar="FILE",
        help="The private signing key, which is generated if it does not exist; by default, your own.",
    ),
) -> None:
    """Build one file that installs edge-reid without internet access."""
    require_server_dependencies("building a bundle")
    from edge_reid.bundling.builder import build_bundle
    from edge_reid.provisioning.recipes import load_target

    zed_serials = _parse_zed_serials(zed)
    target = load_target(platform, arch, with_zed=bool(zed_serials), jetpack=jetpack)
    path = build_bundle(target, out, vendor, zed_serials, models, key)
    host_option = "" if target.platform else " --host NAME"
    print(f"Built {path} ({path.stat().st_size // 10**6} MB), for {target.recipe.system}")
    print(f"To install, copy it to the machine and run: sudo sh {path.name}{host_option}")
    print(f"To upgrade, verifying its signature: sudo edge-reid provision {path.name}")


def _parse_zed_serials(option_values: List[str]) -> List[str]:
    """Return the distinct serial numbers in the values of --zed, without any "SN" prefix."""
    serials = " ".join(option_values).replace(",", " ").split()
    return list(dict.fromkeys(serial.upper().replace("SN", "") for serial in serials))


def provision(
    bundle: Optional[Path] = typer.Argument(
        None, show_default=False, help="A file that `edge-reid bundle` built. Omit it to change only the cameras."
    ),
    camera: List[Path] = typer.Option(
        [],
        metavar="FILE",
        show_default=False,
        help="A camera to add or update: the file that `enrol` wrote, or a directory of them. It can be repeated.",
    ),
    remove_camera: List[str] = typer.Option([], metavar="NAME", show_default=False, help="A camera to remove."),
    host: Optional[str] = typer.Option(
        None, metavar="NAME", help="For a new server: the name or address at which edge devices will reach it."
    ),
    root: Path = _ROOT_OPTION,
    dry_run: bool = _DRY_RUN_OPTION,
    new_signer: bool = typer.Option(
        False, "--new-signer", help="Accept a bundle signed with a different key from the active release."
    ),
    unpacked: Optional[Path] = typer.Option(None, hidden=True),  # passed by the bundle's own script
) -> None:
    """Install or upgrade an edge device or the server from a bundle, or change its cameras."""
    from edge_reid.provisioning.installer import change_cameras, install_bundle
    from edge_reid.provisioning.node_config import CameraChanges, expand_directories
    from edge_reid.provisioning.target_system import TargetSystem

    system = TargetSystem(root, dry_run)
    camera_changes = CameraChanges(expand_directories(camera), remove_camera)
    if bundle:
        release = install_bundle(system, bundle, camera_changes, host, unpacked, new_signer)
    elif camera_changes and not (host or new_signer):
        release = change_cameras(system, camera_changes)
    else:
        raise EdgeReidError("give a bundle: only --camera and --remove-camera work without one")
    _print_outcome(system, release)


def rollback(root: Path = _ROOT_OPTION, dry_run: bool = _DRY_RUN_OPTION) -> None:
    """Return to the release before the last upgrade.

    Configuration and data are kept.
    """
    from edge_reid.provisioning.installer import roll_back
    from edge_reid.provisioning.target_system import TargetSystem

    system = TargetSystem(root, dry_run)
    release = roll_back(system)
    _print_outcome(system, release)


def _print_outcome(system: "TargetSystem", release: "Release") -> None:
    from edge_reid.provisioning.node_config import list_installed_cameras

    description = f"edge-reid {release.name} for {release.platform}"
    if not system.change_count:
        print(f"Nothing to change: {description} is in use")
    elif system.dry_run:
        print("Nothing was changed")
    else:
        print(f"{description} is in use" if system.is_booted else f"{description} will start with the machine")
        if camera_names := list_installed_cameras(system):
            print(f"Its cameras: {', '.join(sorted(camera_names))}")
        elif release.role == paths.EDGE_ROLE:
            print("Next, copy the camera's file from `edge-reid enrol` to the boot partition, and boot the device")


def prepare(
    finish: Optional[Path] = typer.Option(None, hidden=True),  # passed by the installer of any release
    revert: bool = typer.Option(False, "--revert", hidden=True),  # see provisioning/downgrade.py
) -> None:
    """Finish an installation, and import the cameras' files from the boot partition.

    systemd runs this at each boot.
    """
    from edge_reid.provisioning.installer import complete_revert, finish_installation, prepare_boot
    from edge_reid.provisioning.target_system import TargetSystem

    system = TargetSystem(Path("/"), log=functools.partial(print, flush=True))
    if finish:
        finish_installation(system, finish)
    elif revert:
        complete_revert(system)
    else:
        prepare_boot(system)


def setup(
    config: List[Path] = _NODE_CONFIG_OPTION,
    minutes: float = typer.Option(30, help="How long to wait for a phone, and then how long to stay open."),
    listen: Optional[str] = typer.Option(None, metavar="ADDRESS", help="Listen only on this local address."),
) -> None:
    """Serve the page on which a phone draws the cameras' lines. An edge device also serves it after each boot."""
    from edge_reid.provisioning.privileges import enter_node_environment
    from edge_reid.setup_page.server import serve_setup_page
    from edge_reid.setup_page.session import SetupSession

    if not 0 < minutes <= _MAX_SETUP_MINUTES:
        raise EdgeReidError(f"--minutes must be above 0 and at most {_MAX_SETUP_MINUTES}, got {minutes:g}")
    local_states = _read_local_states(enter_node_environment(config))
    session = SetupSession(local_states, duration_s=60 * minutes)
    install_stop_handler(session.stop)
    serve_setup_page(
        session, [state.file_settings.setup for state in local_states if state.file_settings.setup], listen
    )


def _read_local_states(config_paths: List[Path]) -> List["LocalState"]:
    """Read the node files. Like the node, log and skip an invalid one, unless none is valid."""
    from edge_reid.node.local_state import LocalState

    local_states = []
    errors = []
    for path in config_paths:
        try:
            local_states.append(LocalState(path))
        except EdgeReidError as error:
            errors.append(error)
    if not local_states:
        raise errors[0]
    for skipped_error in errors:
        log.error("%s", skipped_error)
    return local_states


def doctor(
    config: List[Path] = _NODE_CONFIG_OPTION,
    as_json: bool = JSON_OPTION,
    report: Optional[Path] = typer.Option(
        None, metavar="FILE", help="Also write versions, sensors and results to this file, with no secret or image."
    ),
) -> None:
    """Check this edge device and each of its cameras, and print a fix for each problem."""
    from edge_reid.doctor.runner import run_checks
    from edge_reid.provisioning.privileges import enter_node_environment

    logging.getLogger("edge_reid").setLevel(logging.ERROR)  # the results repeat any warnings
    logging.getLogger("edge_reid.engines").setLevel(logging.INFO)  # building an engine takes minutes, so log it
    results: List[CheckResult] = []
    with _open_report(report) as doctor_report:  # before dropping privileges, which the file and the sensors may need
        config_paths = enter_node_environment(config, requires_camera=False)
        has_several_cameras = len(config_paths) > 1
        for result in run_checks(config_paths):
            if has_several_cameras and not as_json and results and result.camera != results[-1].camera:
                print(f"\nCamera {result.camera}")
            results.append(result)
            if doctor_report:
                doctor_report.add_result(result)
            if not as_json:
                print(_format_check_result(result), flush=True)
    failed_checks = [
        f"{result.check} ({result.camera})" if has_several_cameras and result.camera else result.check
        for result in results
        if result.status == "failed"
    ]
    if as_json:
        print(json.dumps({"ok": not failed_checks, "checks": [result._asdict() for result in results]}))
    else:
        print(f"\nFailed: {', '.join(failed_checks)}" if failed_checks else "\nNothing failed")
    raise typer.Exit(1 if failed_checks else 0)


@contextmanager
def _open_report(path: Optional[Path]) -> Iterator[Optional["DoctorReport"]]:
    """Yield the report that is written to `path`, and mark it complete unless the context raises."""
    from edge_reid.doctor.report import DoctorReport

    if path is None:
        yield None
        return
    if path.exists() and not path.is_file():
        raise EdgeReidError(f"--report must be a regular file, got {path}")
    with path.open("w", encoding="utf-8") as file:
        report = DoctorReport(file, _read_sensors())
        yield report
        report.mark_complete()


def _read_sensors() -> Dict[str, object]:
    """Return the temperature, and one reading of the power meter that the benchmark would use for each platform."""
    from edge_reid.benchmark.power import describe_meter_error, find_meter
    from edge_reid.engines.platforms import detect_platforms
    from edge_reid.utils.temperature import read_temperature_c

    readings: Dict[str, object] = {}
    for platform in detect_platforms():
        meter, reason = find_meter(platform, "auto")
        if meter is None:
            readings[platform.name] = {"error": reason}
            continue
        with closing(meter):
            try:
                unit = "joules" if meter.is_energy_counter else "watts"
                readings[platform.name] = {"meter": meter.name, "coverage": meter.coverage, unit: meter.read()}
            except (OSError, ValueError) as error:
                readings[platform.name] = {"error": describe_meter_error(meter.name, error)}
    return {"temperature_c": read_temperature_c(), "power": readings}


def _format_check_result(result: "CheckResult") -> str:
    status = "FAILED" if result.status == "failed" else result.status
    fix_line = f"\n{'fix':>20}: {result.fix}" if result.fix else ""
    return f"{status:8}{result.check:>12}: {result.detail}{fix_line}"


COMMANDS = (bundle, provision, rollback, prepare, setup, doctor)
