"""Finds the files of vendor components in the vendor directory, and downloads those that are missing."""

from __future__ import annotations

import http.client
import re
import shutil
import urllib.request
from pathlib import Path
from typing import Callable, Sequence

from edge_reid.bundling.python_environment import locate_source_distribution
from edge_reid.errors import EdgeReidError
from edge_reid.provisioning.bundle_format import compute_sha256
from edge_reid.provisioning.recipes import VendorComponent

ZED_CALIBRATION_URL = "https://calib.stereolabs.com/?SN={serial}"
_TIMEOUT_S = 30


def make_calibration_component(serial: str) -> VendorComponent:
    """Return the component that describes the factory calibration of the ZED with that serial number."""
    if not re.fullmatch("[0-9]{1,9}", serial):
        raise EdgeReidError(f"--zed serial numbers have up to nine digits, got {serial!r}")
    return VendorComponent(
        name=f"ZED {serial}'s calibration",
        kind="archive",
        file=f"SN{serial}.conf",
        url=ZED_CALIBRATION_URL.format(serial=serial),
    )


def collect_vendor_files(
    components: Sequence[VendorComponent], vendor_directory: Path, log: Callable[[str], None]
) -> dict[VendorComponent, Path]:
    """Return each component's file. One error lists all unavailable files, so that the user can fetch them together."""
    files = {}
    failures = []
    for component in components:
        try:
            local_file = _find_local_file(component, vendor_directory)
            files[component] = local_file or _download_component(component, vendor_directory, log)
        except EdgeReidError as error:
            failures.append(f"{component.name} as {component.file} ({error})")
    if failures:
        raise EdgeReidError(f"put these files in {vendor_directory}: {'; '.join(failures)}")
    return files


def _find_local_file(component: VendorComponent, vendor_directory: Path) -> Path | None:
    """For a source component, prefer a wheel that one device has already compiled to the source distribution."""
    matches = sorted(vendor_directory.glob(component.file))
    if not matches and component.requirement:
        matches = sorted(vendor_directory.glob(_get_sdist_name(component)))
    if not matches:
        return None
    if len(matches) > 1:
        raise EdgeReidError(f"keep only one of {', '.join(path.name for path in matches)}")
    _validate_file(matches[0], matches[0].name)
    return matches[0]


def _get_sdist_name(component: VendorComponent) -> str:
    return f"{component.requirement.replace('==', '-')}.tar.gz"


def _download_component(component: VendorComponent, vendor_directory: Path, log: Callable[[str], None]) -> Path:
    if component.requirement:
        url, sha256 = locate_source_distribution(component.requirement)
        file_name = _get_sdist_name(component)
    elif component.url:
        url = component.url
        sha256 = component.sha256
        file_name = url.rpartition("/")[2] if "*" in component.file else component.file
    else:
        raise EdgeReidError(component.get)
    log(f"download {url}")
    vendor_directory.mkdir(parents=True, exist_ok=True)
    return _download_file(url, sha256, vendor_directory / file_name)


def _download_file(url: str, expected_sha256: str, path: Path) -> Path:
    """Download `url`, and move it to `path` only if it is complete and valid. An empty hash is not checked."""
    partial_path = path.with_name(f".{path.name}.partial")
    try:
        with urllib.request.urlopen(url, timeout=_TIMEOUT_S) as response, partial_path.open("w+b") as file:
            shutil.copyfileobj(response, file)
            expected_bytes = int(response.headers.get("Content-Length", 0))
            if file.tell() < expected_bytes:
                raise EdgeReidError(f"{url} was truncated at {file.tell()} of {expected_bytes} bytes")
            file.seek(0)
            if expected_sha256 and compute_sha256(file) != expected_sha256:
                raise EdgeReidError(f"{url} has unexpected content: its SHA-256 is not {expected_sha256}")
        _validate_file(partial_path, path.name)
        return partial_path.replace(path)
    except (OSError, http.client.HTTPException) as error:
        raise EdgeReidError(f"{url}: {getattr(error, 'reason', error)}") from None
    finally:
        partial_path.unlink(missing_ok=True)


def _validate_file(path: Path, file_name: str) -> None:
    """Reject the HTML pages and zeroed calibrations that servers return, with status 200, for unknown files."""
    with path.open("rb") as file:
        if re.match(rb"\s*(<|$)", file.read(64)):
            raise EdgeReidError(f"{file_name} is empty or an HTML page")
    if file_name.endswith(".conf"):
        from edge_reid.sources.calibration import validate_zed_calibration

        validate_zed_calibration(path)
