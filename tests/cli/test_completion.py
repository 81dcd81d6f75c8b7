import click.shell_completion
import pytest

from support.cli import run_tfhost
from tfhost.cli import tfhost


def complete(line):
    *words, last = line.split(" ")
    completer = click.shell_completion.ShellComplete(tfhost, {}, "tfhost", "_TFHOST_COMPLETE")
    return [(item.type, item.value) for item in completer.get_completions(words, last)]


@pytest.mark.parametrize(
    "line",
    [
        "--plugin-dir ",
        "run ",
        "run model --inputs ",
        "optimize model -o ",
        "fs cp one ",
        "plugins check ",
        "serve ",
        "serve --model_config_file ",
    ],
)
def test_the_shell_is_asked_for_paths(line):
    assert complete(f"{line}mo") == [("file", "mo")]


def test_commands_and_flags():
    assert complete("fs sy") == [("plain", "sync")]
    assert complete("run --sig") == [("plain", "--signature")]
    assert complete("run --signature mo") == []


def test_the_script_for_bash():
    assert "complete -o" in run_tfhost(env={"_TFHOST_COMPLETE": "bash_source"}).stdout
