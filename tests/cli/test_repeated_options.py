import pytest
import typer
from typer.testing import CliRunner

from edge_reid.cli import benchmark, options
from edge_reid.cli.main import app


def iter_single_options(command, path=()):
    """Yield the command path and the parameter of each option that cannot repeat, in `command` and below it."""
    for parameter in command.params:
        if parameter.param_type_name == "option" and not parameter.multiple:
            yield path, parameter
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from iter_single_options(subcommand, (*path, name))


@pytest.mark.parametrize("typer_app", [app, benchmark.app], ids=["edge-reid", "benchmark"])
def test_repeated_option_is_refused_in_every_command(typer_app, capsys):
    root_command = typer.main.get_command(typer_app)
    single_options = list(iter_single_options(root_command))
    assert len(single_options) > 10
    for path, parameter in single_options:
        arguments = [parameter.opts[0]] if parameter.is_flag else [parameter.opts[0], "1"]
        with pytest.raises(SystemExit) as exit_info:
            root_command.main([*path, *arguments, *arguments, "--help"], "edge-reid")  # --help: no command ever runs
        assert exit_info.value.code == 2, (path, arguments)
        assert f"'{parameter.opts[0]}' was given 2 times" in capsys.readouterr().err


def test_option_name_as_value_is_not_repetition():
    example_app = typer.Typer(**options.TYPER_SETTINGS)
    example_app.callback()(lambda: None)

    @example_app.command("print")
    def print_text(text: str = typer.Option(...)):
        print(text)

    assert CliRunner().invoke(example_app, ["print", "--text", "--text"]).stdout == "--text\n"
