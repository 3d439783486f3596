"""A server's return to release 0.4.0."""

import pytest

from benchmarks.support.servers import fetch_rows
from edge_reid.central.db.connection import open_database
from edge_reid.errors import EdgeReidError
from edge_reid.provisioning import paths
from edge_reid.provisioning.downgrade import install_revert_hook
from edge_reid.provisioning.installer import complete_revert, install_bundle, roll_back
from edge_reid.provisioning.target_system import TargetSystem
from tests.helpers.fake_root_filesystem import requires_root, snapshot_tree

pytestmark = requires_root


def remove_node_unit(release_directory):
    """Give the release the units of a 0.4.0 server."""
    paths.join_root(release_directory / "system", paths.UNIT_DIRECTORY / paths.NODE_UNIT).unlink()


@pytest.fixture
def database(root, bundles):
    """The migrated database of a server whose active release is like 0.4.0."""
    install_bundle(TargetSystem(root), bundles.build_bundle("centre", edit=remove_node_unit), host="192.0.2.1")
    with paths.join_root(root, paths.MATCHER_CONFIG_FILE).open("a") as config_file:
        config_file.write("[queues.q]\nentrances = ['door']\nexits = ['desks']\n")
    paths.join_root(root, paths.BROKER_CONFIG_FILE).touch()
    path = paths.join_root(root, paths.DATABASE_FILE)
    open_database(path).dispose()
    return path


def test_roll_back_converts_database_unless_dry_run(root, bundles, database):
    install_bundle(TargetSystem(root), bundles.build_bundle("centre"))
    roll_back(TargetSystem(root, dry_run=True))
    assert fetch_rows(database, "PRAGMA user_version") == [(4,)]
    assert roll_back(TargetSystem(root)).version == "1.0"
    assert fetch_rows(database, "PRAGMA user_version") == [(2,)]


def test_roll_back_with_named_lines_changes_nothing(root, bundles, database):
    install_bundle(TargetSystem(root), bundles.build_bundle("centre"))
    with open_database(database).begin() as connection:
        connection.exec_driver_sql("INSERT INTO camera_lines (camera, line) VALUES ('shop', 'till')")
    original_tree = snapshot_tree(root / "opt")
    with pytest.raises(EdgeReidError, match="named lines of shop"):
        roll_back(TargetSystem(root))
    assert snapshot_tree(root / "opt") == original_tree


def test_revert_hook_converts_database_only_under_old_release(root, bundles, database):
    complete_revert(TargetSystem(root))
    assert fetch_rows(database, "PRAGMA user_version") == [(2,)]

    release = install_bundle(TargetSystem(root), bundles.build_bundle("centre"))
    open_database(database).dispose()
    install_revert_hook(TargetSystem(root), release)
    [drop_in_path] = (root / "run/systemd/system/edge-reid-matcher.service.d").iterdir()
    assert f"{release.name}/bin/edge-reid prepare --revert" in drop_in_path.read_text()
    complete_revert(TargetSystem(root))
    assert fetch_rows(database, "PRAGMA user_version") == [(4,)]
