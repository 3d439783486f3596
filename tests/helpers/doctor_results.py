"""Helpers for the tests of `doctor`."""

from contextlib import closing

from edge_reid.doctor.network_checks import NetworkProbe
from edge_reid.node.local_state import LocalState


def write_node_config(directory, toml_text):
    """Write a configuration for the camera "door", and return its path."""
    path = directory / "node.toml"
    path.write_text(f"camera = 'door'\n{toml_text}", "utf-8")
    return path


def index_results(results):
    """Return `results` by check name, after asserting that each problem has a fix."""
    results_by_check = {result.check: result for result in results}
    for result in results_by_check.values():
        if result.status in ("failed", "note"):
            assert result.fix, result
    return results_by_check


def run_network_checks(config_path):
    """Run the network checks as if the node were running, and return the results by check name."""
    with closing(NetworkProbe(LocalState(config_path).get_effective_settings())) as probe:
        return index_results(probe.run_checks(is_node_running=True))
