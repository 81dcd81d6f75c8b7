"""A kernel reaches files through its host's filesystems."""

import os
from unittest import mock

import numpy as np
import pytest
from fsspec.implementations.dirfs import DirFileSystem
from fsspec.implementations.local import LocalFileSystem

import tfhost
from support import needs, servers
from support.native import kernel_plugin
from tfhost import errors
from tfhost.graph import Graph, make_node

pytestmark = pytest.mark.native

# Copies all but the first byte of the file at its input to that name with ".tail" added.
COPY = r"""
#include <tfhost/env.h>
#include <tfhost/extensions.h>
#include <string>
#include <thread>
static void CopyTail(void*, Context* context) {
  TF_Tensor* input;
  TF_GetInput(context, 0, &input, status);
  const std::string path = TF_StringGetDataPointer((TF_TString*)TF_TensorData(input));
  TF_DeleteTensor(input);
  TF_FileStatistics found;
  auto stat = [&] { TF_FileStat(path.c_str(), &found, status); };
  path.find("threaded") == std::string::npos ? stat() : std::thread(stat).join();
  if (TF_GetCode(status)) return TF_OpKernelContext_Failure(context, status);
  std::string data(found.length + 10, ' ');
  data.resize(TFHost_ReadFile(path.c_str(), 1, data.size(), data.data(), status));
  TF_WritableFileHandle* file;
  TF_NewWritableFile((path + ".tail").c_str(), &file, status);
  TF_AppendWritableFile(file, data.data(), data.size(), status);
  TF_CloseWritableFile(file, status);
  TF_OpKernelContext_Failure(context, status);
  Mark<1>(nullptr, context);
}
"""
INIT = """
    TF_OpDefinitionBuilder* op = TF_NewOpDefinitionBuilder("CopyTail");
    TF_OpDefinitionBuilderAddInput(op, "path: string");
    TF_OpDefinitionBuilderAddOutput(op, "done: float");
    TF_OpDefinitionBuilderSetIsStateful(op, true);
    TF_RegisterOpDefinition(op, status);
    Add("CopyTail", CopyTail)
"""


@pytest.fixture(scope="module")
def plugins(tmp_path_factory):
    return kernel_plugin(tmp_path_factory.mktemp("copy"), INIT, COPY).parent


def copier(host):
    nodes = [make_node("Placeholder", "path", dtype="string"), make_node("CopyTail", "y", ["path"])]
    session = host.session(Graph.of(nodes))
    return lambda uri: session.run("y", {"path": np.array(uri.encode(), object)})


@pytest.mark.parametrize("isolate", [False, True])
def test_each_session_has_its_own_hosts_filesystems(plugins, tmp_path, isolate):
    copiers = {}
    for name in ("older", "newer"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "f").write_text(name)
        host = tfhost.Host(plugins, isolate=isolate)
        host.register_filesystem("store", DirFileSystem(tmp_path / name, LocalFileSystem()))
        copiers[name] = copier(host)
    for name, copy in copiers.items():
        copy("store://f")
        assert (tmp_path / name / "f.tail").read_text() == name[1:]
        with pytest.raises(errors.NotFoundError, match="store://absent"):
            copy("store://absent")


def test_a_thread_of_the_plugins_own_does_not_get_a_newer_hosts_filesystems(plugins, tmp_path):
    (tmp_path / "threaded").write_text("-text")
    host = tfhost.Host(plugins)
    host.register_filesystem("store", DirFileSystem(tmp_path, LocalFileSystem()))
    copy = copier(host)
    newer = tfhost.Host()
    assert newer.fs.exists(str(tmp_path))
    copy("store://threaded")
    assert (tmp_path / "threaded.tail").read_text() == "text"


def test_a_kernel_reads_and_writes_s3(plugins):
    needs.module("s3fs")
    with servers.s3() as store, mock.patch.dict(os.environ, store.environment):
        store.put("table", b"-vocabulary")
        copier(tfhost.Host(plugins))(store.uri("table"))
        assert store.get("table.tail") == b"vocabulary"


def test_an_entry_point_can_use_local_files(tmp_path):
    init = f'TF_CreateDir("{tmp_path}/made", status); Add("Relu", Mark<1>, nullptr, -9)'
    path = kernel_plugin(tmp_path, init, "#include <tfhost/env.h>")
    tfhost.Host().load_plugin(path)
    assert (tmp_path / "made").is_dir()
