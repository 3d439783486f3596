"""The `demo` command, which runs the whole system on one machine."""

import math
import os
import sys
import threading
import time
from contextlib import closing
from dataclasses import astuple
from pathlib import Path
from typing import Callable, Dict, Optional

import typer

from edge_reid.cli import options
from edge_reid.cli.common import install_stop_handler, require_server_dependencies
from edge_reid.cli.start_times import parse_start_times
from edge_reid.errors import EdgeReidError

_NON_INTERACTIVE_DURATION_S = 120.0  # so that a script that runs the demo terminates
_LINE_OPTION = typer.Option(
    None, metavar=options.LINE_METAVAR, help=f"{options.LINE_HELP} Default: the vertical centre line."
)


def demo(
    entrance: Optional[str] = typer.Argument(None, help="A recording of the entrance, instead of the simulation."),
    exit: Optional[str] = typer.Argument(None, help="A recording of the exit."),
    entrance_line: Optional[str] = _LINE_OPTION,
    exit_line: Optional[str] = _LINE_OPTION,
    entrance_start: Optional[str] = options.START_TIME_OPTION,
    exit_start: Optional[str] = options.START_TIME_OPTION,
    seed: Optional[int] = typer.Option(
        None, min=0, max=2**32, help="The random seed of the simulated people and cameras."
    ),
    stay: Optional[float] = typer.Option(
        None, min=0, metavar="SECONDS", help="How long to show the live page. Default: until Ctrl-C; in a script, 120."
    ),
    csv: Optional[Path] = options.JOURNEYS_CSV_OPTION,
    plot: Optional[Path] = options.WAIT_PLOT_OPTION,
    fps: Optional[float] = options.DIRECTORY_FPS_OPTION,
    engine: str = options.ENGINE_OPTION,
    as_json: bool = options.JSON_OPTION,
) -> None:
    """Run the whole system on a simulated queue.

    It starts two nodes, a broker and the matcher, and then shows the live dashboard. Given two recordings, it
    processes those instead, and prints their waits.
    """
    require_server_dependencies("the demo")
    from edge_reid.cli.output.measurement import MeasurementWriter
    from edge_reid.demo import simulation
    from edge_reid.demo.batch import run_batch_demo
    from edge_reid.engines.selection import choose_runtime
    from edge_reid.sources.simulated.scenario import Scenario

    def print_log_line(line: str) -> None:
        if not as_json:
            print(line, file=sys.stderr)

    writer = MeasurementWriter(csv, plot, as_json, [entrance, exit], choose_runtime(engine))
    ground_truth = None
    if entrance and exit and seed is None:
        entrance_start_s, exit_start_s = parse_start_times(entrance_start, exit_start)
        node_configs = [
            _build_recording_config(entrance, entrance_line, entrance_start_s, fps, print_log_line),
            _build_recording_config(exit, exit_line, exit_start_s, fps, print_log_line),
        ]
    elif any([entrance, entrance_line, exit_line, entrance_start, exit_start, fps]):
        raise EdgeReidError(
            "give two recordings, with optional lines and start times; the simulation takes only --seed"
        )
    else:
        scenario = Scenario() if seed is None else Scenario(seed)
        print_log_line(f"This scene is simulated: {scenario.people} people queue under two overhead depth cameras.")
        node_configs = simulation.build_node_configs(scenario)
        ground_truth = simulation.compute_ground_truth(scenario)

    install_stop_handler(_raise_interrupted)  # the exception unwinds the stack, which stops the child processes
    measurement = run_batch_demo([{**config, "engine": engine} for config in node_configs], print_log_line)
    writer.write(measurement, truth=ground_truth)
    if ground_truth and not as_json and stay != 0:
        default_duration_s = math.inf if sys.stdout.isatty() else _NON_INTERACTIVE_DURATION_S
        _show_live_dashboard(scenario.seed, engine, stay or default_duration_s)


def _raise_interrupted() -> None:
    raise EdgeReidError("interrupted")


def _show_live_dashboard(seed: int, engine: str, duration_s: float) -> None:
    """Run the live demo until a stop signal, or until its page has been up for `duration_s`."""
    import webbrowser

    from edge_reid.demo.live import run_live_demo

    deadline = math.inf

    def request_stop() -> None:
        nonlocal deadline
        deadline = 0

    def announce_url(url: str) -> None:
        nonlocal deadline
        deadline = min(deadline, time.monotonic() + duration_s)
        stop_hint = "Ctrl-C stops it" if duration_s == math.inf else f"It stays up for {duration_s:g} s"
        print(f"\n    {url}\n\nThat page is live, and its first figures take a few moments. {stop_hint}.", flush=True)
        has_display = sys.platform == "darwin" or "DISPLAY" in os.environ or "WAYLAND_DISPLAY" in os.environ
        if sys.stdout.isatty() and has_display:
            threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()

    install_stop_handler(request_stop)
    print("Now the same system in real time, with its dashboard...", flush=True)
    run_live_demo(seed, engine, on_ready=announce_url, should_stop=lambda: time.monotonic() > deadline)


def _build_recording_config(
    address: str, line_text: Optional[str], start_s: float, fps: Optional[float], on_log_line: Callable[[str], None]
) -> Dict[str, object]:
    """Check a recording and its line, and return the configuration keys of the node that will process it."""
    from edge_reid.perception.line import Line
    from edge_reid.sources.addresses import is_path
    from edge_reid.sources.factory import open_recording

    with closing(open_recording(address, fps)) as source:
        centre_x = source.width // 2
        line = Line.parse(line_text) if line_text else Line(centre_x, 0, centre_x, source.height)
        line.check_bounds(address, source.width, source.height)
    if not line_text:
        on_log_line(f"No line was given for {address}, so it counts left to right over {line}")
    return {
        "source": str(Path(address).absolute()) if is_path(address) else address,
        "line": astuple(line),
        "start": start_s,
        "fps": fps if Path(address).is_dir() else None,
    }
