"""The manual's examples run as they are written, and its links lead somewhere."""

import contextlib
import importlib.util
import os
import re
import signal
import subprocess
import sys

import pytest

import tfhost
from support import compile, needs, servers
from support.needs import ROOT
from tfhost.host import environment_of

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PATH = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
RUNNABLE = ("sh", "python")
DATA = ("text", "json", "toml", "cmake")

# What runs every block of this language on this page, in place of the test here.
RUN_ELSEWHERE = {
    ("benchmarks.md", "sh"): "whoever measures: they take hours",
    ("deployment.md", "sh"): ".ci/run and tests/install/test_installed.py",
    ("eager.md", "python"): "tests/eager/test_models.py",
    ("graphs.md", "python"): "tests/api/test_graphs.py",
    ("writing-plugins.md", "sh"): "tests/plugins/test_authoring.py",
}
# Of the README's lines, .ci/run runs the first, and tests/install/test_installed.py the second.
SETUP = re.compile(r"^scripts/(setup|demo)\b.*\n", re.M)

# A piece of what each page's examples print.
PRINTS = {
    "README.md": "[0, 3, 4, 7]",
    "cluster.md": "2.71828",
    "compat.md": "saved_model.pb",
    "filesystems.md": "x,y\n1,2\n",
    "models.md": "[0, 3, 4, 7]",
    "object-stores.md": "hello.txt",
    "optimizer.md": "squares",
    "plugins.md": "[0, 3, 4, 7]",
    "records.md": '{"id": "007", "digit": ',
    "serving.md": "[0,3,4,7]",
    "sessions.md": "_HostDense",
    "tensorflow-bridge.md": "a record",
    "transfers.md": "archive/digits",
    "transformers.md": "[0, 3, 4, 7]",
}
IMPORTS = {
    "cluster.md": ["distributed"],
    "filesystems.md": ["pandas", "pyarrow"],
    "records.md": ["pyarrow"],
    "serving.md": ["grpc"],
    "tensorflow-bridge.md": ["s3fs", "tensorflow"],
    "transfers.md": ["s3fs"],
}


def blocks(page):
    return re.findall(r"^ *```(.*?)\n(.*?)^ *```", page.read_text(), re.S | re.M)


def examples(page, language):
    if (page.name, language) in RUN_ELSEWHERE:
        return ""
    return "\n".join(code for marked, code in blocks(page) if marked == language)


@pytest.fixture(scope="module")
def bucket():
    with servers.s3() as server:
        store = servers.S3(server.port, "bucket")
        store.create_bucket()
        store.put("hello.txt", b"hello")
        yield store


def shell(script, folder, environment):
    """Runs the script, and ends whatever it leaves in the background."""
    log = folder / "stdout", folder / "stderr"
    with log[0].open("w") as out, log[1].open("w") as err:
        process = subprocess.Popen(
            ["sh", "-ec", f"{script}\nwait"],
            cwd=folder,
            env=environment,
            stdout=out,
            stderr=err,
            process_group=0,
        )
    try:
        process.wait()
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    printed, errors = (file.read_text() for file in log)
    assert process.returncode == 0, printed + errors
    return printed, errors


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if any(examples(page, language) for language in RUNNABLE)],
    ids=lambda page: page.name,
)
def test_examples_run(page, tmp_path, request):
    """A page's commands run in order, and then its Python, in a folder that has what they name."""
    for name in IMPORTS.get(page.name, []):
        if not importlib.util.find_spec(name):
            needs.missing(f"needs the Python package {name}")
    script, program = SETUP.sub("", examples(page, "sh")), examples(page, "python")
    code = script + program
    environment = {**os.environ, "PATH": PATH, "no_proxy": "127.0.0.1"}

    (tmp_path / "examples").symlink_to(ROOT / "examples")
    if "libdemo.so" in page.read_text():
        (tmp_path / "plugins").mkdir()
        compile.posix_fs(tmp_path / "plugins/libdemo.so")
        compile.strip_debug(tmp_path / "plugins/libtidy.so")
    if "intel/" in code:
        (tmp_path / "intel").symlink_to(needs.dependency("intel"))
    if "s3://" in code:
        environment |= request.getfixturevalue("bucket").environment
    if "s3=plugin" in code:
        environment["PYTHONPATH"] = str(needs.dependency("tensorflow-io"))
    if program:
        (tmp_path / "page.py").write_text(program)
        script += "\npython page.py"

    with servers.port_of_our_own() as grpc, servers.port_of_our_own() as rest:
        ports = {"8500": str(grpc), "8501": str(rest)}
        script = re.sub(r"\b850[01]\b", lambda port: ports[port[0]], script)
        printed, errors = shell(script, tmp_path, environment)
    assert PRINTS[page.name].replace(" ", "") in (printed + errors).replace(" ", "")
    if "tensorflow" not in IMPORTS.get(page.name, []):  # It has warnings of its own.
        assert "warning" not in errors.lower()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_block_is_run_or_is_data(page):
    for language, code in blocks(page):
        assert language in RUNNABLE + DATA, f"nothing runs a block marked {language!r}:\n{code}"
        assert not re.search(r"^(\$|>>>) ", code, re.M), f"nothing runs a transcript:\n{code}"


def test_the_example_settings_are_read(host, tmp_path, monkeypatch):
    config = needs.module("tfhost.serve.config")
    models, batching = re.findall(
        r"```text\n(.*?)```", (ROOT / "docs/serving.md").read_text(), re.S
    )
    (tmp_path / "models").write_text(models)
    (tmp_path / "batching").write_text(batching)
    files = environment_of(host).router
    assert [model.name for model in config.read_models(files, f"{tmp_path}/models")] == ["ranker"]
    assert config.read_batching(files, f"{tmp_path}/batching") != config.read_batching(files, None)

    needs.module("s3fs")
    (tmp_path / "options").write_text(examples(ROOT / "docs/filesystems.md", "toml"))
    monkeypatch.setenv("TFHOST_FS_CONFIG", f"{tmp_path}/options")
    assert tfhost.Host().fs.get_options("s3")["endpoint_url"] == "http://localhost:9000"


def test_the_example_cmake_project_builds(tmp_path):
    needs.program("cmake")
    project = examples(ROOT / "docs/writing-plugins.md", "cmake")
    header = "cmake_minimum_required(VERSION 3.20)\nproject(mine C)\n"
    (tmp_path / "CMakeLists.txt").write_text(header + project)
    (tmp_path / "mine.c").symlink_to(ROOT / "examples/scaled_square/scaled_square.c")
    script = 'cmake -B build -Dtfhost_DIR="$(tfhost plugins cmake-dir)"; cmake --build build'
    shell(script, tmp_path, {**os.environ, "PATH": PATH})
    assert (tmp_path / "build/libmine.so").exists()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    prose = re.sub(r"```.*?```|`.*?`", "", page.read_text(), flags=re.S)
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_api_reference_is_current():
    page = subprocess.check_output([sys.executable, ROOT / "scripts/document-api"], text=True)
    assert (ROOT / "docs/api.md").read_text() == page, "run scripts/document-api > docs/api.md"


def test_the_table_of_variables_is_complete():
    sources = [*ROOT.glob("host/**/*.py"), *ROOT.glob("plugin*/**/*.cc")]
    read = {name for file in sources for name in re.findall(r'"(TFHOST_\w+)"', file.read_text())}
    assert "TFHOST_PASSES" in read
    assert read <= set(re.findall(r"TFHOST_\w+", (ROOT / "docs/environment.md").read_text()))
