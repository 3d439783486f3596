"""The entry points of the `edge-reid` and `benchmark` commands."""

import atexit
import gc
import io
import logging
import os
import signal
import sys
from contextlib import contextmanager
from typing import Any, Callable, Iterator, Tuple

import typer

from edge_reid.cli import (
    adapt,
    admin,
    benchmark,
    camera,
    daemons,
    demo,
    evaluate,
    export,
    fleet,
    install,
    match,
    measure,
    options,
    record,
    run,
    score,
    train,
    train_methods,
    validate,
)
from edge_reid.cli.argv_redaction import redact_process_arguments
from edge_reid.cli.repeated_options import SingleOptionGroup
from edge_reid.errors import EdgeReidError
from edge_reid.utils.log_scrubbing import configure_scrubbed_logging
from edge_reid.utils.urls import scrub_text

# In the order that --help lists them. Typer names each command after its function.
_COMMANDS: Tuple[Callable[..., None], ...] = (
    run.run,
    measure.measure,
    match.match,
    score.score,
    demo.demo,
    record.record,
    *daemons.COMMANDS,
    fleet.enrol,
    fleet.revoke,
    camera.camera,
    *install.COMMANDS,
    *admin.COMMANDS,
    validate.validate,
    *export.COMMANDS,
    *evaluate.COMMANDS,
    adapt.adapt,
)


@contextmanager
def _scrub_usage_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if hasattr(error, "format_message") and hasattr(error, "message"):  # Typer does not export the base class
            error.message = scrub_text(error.message)
        raise


class _ScrubbingGroup(SingleOptionGroup):
    """Redacts the URLs in usage errors, which repeat the arguments."""

    def invoke(self, ctx: Any) -> Any:
        with _scrub_usage_errors():
            return super().invoke(ctx)


app = typer.Typer(
    help="Measure waiting times in a queue by re-identifying people between its entrance and its exit.",
    no_args_is_help=True,
    **{**options.TYPER_SETTINGS, "cls": _ScrubbingGroup},
)
for command in _COMMANDS:
    app.command(short_help=(command.__doc__ or "").partition("\n")[0])(command)  # or --help would truncate it
train.app.command("skeleton")(train_methods.train_skeleton)
train.app.command("attributes")(train_methods.train_attributes)
app.add_typer(train.app, name="train")
app.add_typer(benchmark.app, name="benchmark")


def _show_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(f"edge-reid {version('edge-reid')}")
        raise typer.Exit


@app.callback()
def _declare_global_options(
    _: bool = typer.Option(False, "--version", callback=_show_version, help="Show the version."),
) -> None:
    pass


def main() -> None:
    """Run `edge-reid`."""
    _run_app(app, "edge-reid")


def benchmark_main() -> None:
    """Run `benchmark`, which is `edge-reid benchmark` as a separate program."""
    _run_app(benchmark.app, "benchmark")


def _skip_final_garbage_collection() -> None:
    """Save a tenth of a short command's time, unless Triton is loaded: it prints leak warnings if not collected."""
    if "triton" not in sys.modules:
        gc.freeze()


def _configure_process() -> None:
    redact_process_arguments()
    atexit.register(_skip_final_garbage_collection)
    # SystemExit unwinds the stack, so that temporary files are removed.
    signal.signal(signal.SIGTERM, lambda signal_number, _: sys.exit(128 + signal_number))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for names that the locale cannot encode
    if sys.argv[1:2] not in (["evaluate"], ["onboard"]):  # other commands have small matrices, and idle threads spin
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("OPENCV_LOG_LEVEL", "SILENT")  # the commands report unreadable images themselves
    configure_scrubbed_logging()
    logging.getLogger("edge_reid").setLevel(logging.INFO)


def _run_app(typer_app: typer.Typer, program_name: str) -> None:
    """Run `typer_app`, and report a user error as one line with exit status 1."""
    _configure_process()
    try:
        typer_app(prog_name=program_name)
    except EdgeReidError as error:
        sys.exit(f"error: {error}")
    except OSError as error:
        sys.exit(f"error: {error.filename}: {error.strerror}" if error.filename else f"error: {error}")
