"""Reads TOML files into validated, typed settings."""

import io
import sys
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Dict, Iterator, Type, TypeVar

import msgspec

from edge_reid.config.error_messages import describe_syntax_error, describe_validation_error
from edge_reid.errors import ConfigurationError, EdgeReidError, FileUnavailableError
from edge_reid.utils.files import read_bounded

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

MAX_CONFIG_BYTES = 1 << 20
_ESCAPED_CHARACTERS = frozenset("\0\b\f\n\r\t")  # what TOML makes of the backslashes in a Windows path


class Settings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Base class for the schema of a TOML table."""


SettingsT = TypeVar("SettingsT", bound=Settings)


def get_data_directory(name: str) -> Path:
    """Return a top-level directory of the repository, such as platforms/, or its copy inside an installed wheel."""
    package_directory = Path(__file__).parents[1]
    if (package_directory / "data").is_dir():
        return package_directory / "data" / name
    return package_directory.parent / name


def read_config_text(path: Path) -> str:
    """Return the text of a UTF-8 file of at most MAX_CONFIG_BYTES, without any byte order mark."""
    try:
        content = read_bounded(path, MAX_CONFIG_BYTES)
        if content is None:
            raise EdgeReidError(f"{path} is over {MAX_CONFIG_BYTES >> 20} MiB, too large for a configuration file")
        return io.TextIOWrapper(io.BytesIO(content), "utf-8-sig").read()  # with universal newlines
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError) as error:
        raise EdgeReidError(f"cannot read {path}: {error.strerror}") from None
    except OSError as error:
        raise FileUnavailableError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise EdgeReidError(f"{path} is not UTF-8 text: save it as UTF-8") from None


@contextmanager
def raise_as_configuration_error() -> Iterator[None]:
    """Convert an EdgeReidError to a ConfigurationError, unless it is a read error that a retry may fix."""
    try:
        yield
    except FileUnavailableError:
        raise
    except EdgeReidError as error:
        raise ConfigurationError(str(error)) from None


def read_toml(path: Path, settings_type: Type[SettingsT]) -> SettingsT:
    """Parse `path` and validate it as `settings_type`.

    Fields of type `Path` are relative to the file's directory. In any string, a leading `~/` is the home directory.
    """

    def decode_path(_: type, value: object) -> Path:
        if not isinstance(value, str):
            raise TypeError("Expected a path in quotes")
        if _ESCAPED_CHARACTERS.intersection(value):
            raise ValueError("Expected a path with / between its directories")
        return path.parent / value

    def convert_table(table: Dict[str, Any]) -> SettingsT:
        return msgspec.convert(table, settings_type, strict=False, dec_hook=decode_path)

    text = read_config_text(path)
    try:
        table = _expand_home_directories(tomllib.loads(text))
        return convert_table(table)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise EdgeReidError(f"{path} is not valid TOML: {describe_syntax_error(str(error), text)}") from None
    except msgspec.ValidationError as error:
        description = describe_validation_error(str(error), settings_type, table, convert_table)
        raise EdgeReidError(f"{path}: {description}") from None


def _expand_home_directories(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _expand_home_directories(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_expand_home_directories(item) for item in value]
    if isinstance(value, str) and value.startswith("~/"):
        return str(Path(value).expanduser())
    return value
