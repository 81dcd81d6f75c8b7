import json
import os
import resource
import signal
import subprocess
import sys

import pytest
from click.testing import CliRunner

from support.cli import run_tfhost
from tfhost import errors
from tfhost.cli import tfhost


def fs(*arguments):
    result = CliRunner().invoke(tfhost, ["fs", *arguments], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "d").mkdir()
    (tmp_path / "d/b.txt").write_text("bb")
    (tmp_path / "a.txt").write_text("a")
    return tmp_path


def test_looking():
    assert fs("ls").stdout == "a.txt\nd/\n"
    assert fs("ls", "-R").stdout == "a.txt\nd/\nd/b.txt\n"
    assert fs("ls", "-l", "d").stdout.split()[::2] == ["2", "b.txt"]
    assert fs("glob", "**/*.txt").stdout == "a.txt\nd/b.txt\n"
    assert fs("cat", "a.txt", "d/*").stdout == "abb"
    assert json.loads(fs("stat", "--json", "a.txt").stdout)["size"] == 1
    assert "type:     directory" in fs("stat", "d").stdout
    assert any("posix_fs" in line for line in fs("schemes").stdout.splitlines())


def test_a_name_that_is_not_utf8(folder):
    (folder / os.fsdecode(b"d/\xff")).touch()
    assert fs("ls", "d").stdout_bytes == b"b.txt\n\xff\n"


def test_changing_across_schemes(folder):
    fs("mkdir", "-p", "ram://command/in")
    assert "100%" in fs("cp", "-r", "--progress", "a.txt", "d", "ram://command/in").stderr
    fs("mv", "ram://command/in", "back")
    assert fs("ls", "ram://command").stdout == ""
    fs("cp", "a.txt", "made/")
    fs("rm", "-rf", "d", "*.txt", "missing", "missing*")
    assert fs("glob", "**/*.txt").stdout == "back/a.txt\nback/d/b.txt\nmade/a.txt\n"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("cp d e", "use -r"),
        ("rm d", "use -r"),
        ("rm -r .", "refusing"),
        ("rm *.pb", "nothing matches"),
        ("cp a.txt d/b.txt new", "new: not a directory"),
        ("cp a.txt .", "same file"),
        ("mv missing d", "missing"),
        ("mkdir x/y", "x/y"),
        ("cat d", "d: is a directory"),
    ],
)
def test_refusals_change_nothing(arguments, cause):
    with pytest.raises(errors.Error, match=cause):
        fs(*arguments.split())
    assert fs("ls", "-R").stdout == "a.txt\nd/\nd/b.txt\n"


def test_a_move_that_runs_out_of_space_keeps_both_files(folder):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 24, 1 << 24))

    with open("large", "wb") as file:
        file.truncate(1 << 25)
    arguments = ("fs", "mv", f"local://{folder}/large", "a.txt")
    done = run_tfhost(*arguments, status=1, preexec_fn=limit_file_size)
    assert done.stderr.startswith("error: ")
    assert "a.txt" in done.stderr
    assert sorted(os.listdir()) == ["a.txt", "d", "large"]
    assert (folder / "a.txt").read_text() == "a"


def test_a_terminated_copy_keeps_the_old_file(folder):
    script = f"""if True:
        import os, sys
        from tfhost import cli
        from tfhost.fs import transfer
        transfer.no_progress = lambda count: os.kill(os.getpid(), {signal.SIGTERM:d})
        sys.argv[1:] = ["fs", "cp", "d/b.txt", "a.txt"]
        cli.main()
    """
    assert subprocess.run([sys.executable, "-c", script]).returncode == 128 + signal.SIGTERM
    assert sorted(os.listdir()) == ["a.txt", "d"]
    assert (folder / "a.txt").read_text() == "a"


def test_a_pipe_is_a_source(folder):
    for command, *target in (["cp", "copy"], ["cat"]):
        reading, writing = os.pipe()
        os.write(writing, b"piped")
        os.close(writing)
        output = fs(command, f"/dev/fd/{reading}", *target).stdout
        os.close(reading)
    assert output == (folder / "copy").read_text() == "piped"


def test_a_source_that_ends_in_dots_stays_inside_the_target(folder):
    (folder / "d/sub").mkdir()
    fs("cp", "-r", "d/sub/..", "out/")
    assert sorted(os.listdir("out")) == ["b.txt", "sub"]
    assert not (folder / "b.txt").exists()


@pytest.mark.parametrize("command", ["cp", "mv", "rm"])
def test_a_missing_source_does_not_stop_the_others(folder, command):
    target = [] if command == "rm" else ["d"]
    done = run_tfhost("fs", command, "gone", "*.pb", "a.txt", *target, status=1)
    assert "gone: no such file" in done.stderr.lower()
    assert "*.pb: nothing matches" in done.stderr
    assert (folder / "a.txt").exists() == (command == "cp")
    assert (folder / "d/a.txt").exists() == (command != "rm")


def test_sync_and_du(folder):
    assert fs("sync", "--dry-run", "d", "e").stdout == "copy e/b.txt\n"
    assert not (folder / "e").exists()
    assert "100%" in fs("sync", "--progress", "d", "e").stderr
    (folder / "e/old").write_bytes(bytes(1534))
    assert fs("du", "d", "a.txt").stdout == "2\td\n1\ta.txt\n"
    assert fs("du", "-H", "e").stdout == "1.5 KiB\te\n"
    assert json.loads(fs("du", "--json").stdout) == {"path": ".", "size": 1539, "files": 4}
    assert fs("sync", "-v", "--delete", "d", "e").stdout == "delete e/old\n"
    assert fs("sync", "-v", "a.txt", "e").stdout == "copy e/a.txt\n"
    for source, target in ("d", "."), ("d", "d/inside"), ("d", "a.txt"), ("", "d"):
        with pytest.raises(errors.Error):
            fs("sync", "--delete", source, target)
    assert fs("ls", "-R").stdout == "a.txt\nd/\nd/b.txt\ne/\ne/a.txt\ne/b.txt\n"


def test_a_move_finishes_its_own_copy_and_joins_no_other(folder):
    (folder / "e").mkdir()
    (folder / "e/b.txt").write_text("BB")
    with pytest.raises(OSError, match="not empty"):
        fs("mv", "-T", "d", "e")
    (folder / "e/b.txt").write_text("bb")
    (folder / "d/c.txt").touch()
    fs("mv", "-T", "d", "e")
    assert fs("ls", "-R").stdout == "a.txt\ne/\ne/b.txt\ne/c.txt\n"
