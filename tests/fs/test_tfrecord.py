import gzip
import random
import struct
import subprocess
import sys

import pytest

from support import needs
from tfhost import errors, tfrecord

RECORDS = [b"", b"a", random.Random(0).randbytes(5 << 20), bytes(3 << 20), b"last"]
COMPRESSIONS = [None, "gzip", "zlib"]


def write(uri, records, compression=None):
    with tfrecord.Writer(uri, compression) as writer:
        for record in records:
            writer.write(record)


@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_tensorflow_reads_ours_and_we_read_its(tmp_path, compression):
    tf = needs.module("tensorflow")
    ours, theirs, name = str(tmp_path / "ours"), str(tmp_path / "its"), (compression or "").upper()
    write(ours, RECORDS, compression)
    assert list(tf.data.TFRecordDataset(ours, name).as_numpy_iterator()) == RECORDS
    with tf.io.TFRecordWriter(theirs, name) as writer:
        for record in RECORDS:
            writer.write(record)
    assert list(tfrecord.read(theirs)) == list(tfrecord.read(theirs, name)) == RECORDS


def test_patterns_lists_and_literal_names():
    for index, compression in enumerate(COMPRESSIONS):
        write(f"ram://records/part-{index}", [b"%d" % index], compression)
        write(f"ram://records/empty-{index}", [], compression)
    write("ram://records/part-[1]", [bytearray(b"literal")])
    assert list(tfrecord.read("ram://records/part-?")) == [b"0", b"1", b"2"]
    assert list(tfrecord.read(["ram://records/part-[1]", "ram://records/empty-*"])) == [b"literal"]
    with pytest.raises(FileNotFoundError, match="nothing matches"):
        tfrecord.read("ram://records/other-*")


@pytest.mark.parametrize("length", [0x8B1F, 0x9C78])
def test_a_length_that_looks_like_a_compressed_stream(tmp_path, length):
    write(tmp_path / "f", [bytes(length)])
    assert list(tfrecord.read(tmp_path / "f")) == [bytes(length)]


def test_every_damaged_byte_and_every_cut_is_found_at_its_record(tmp_path):
    write(path := tmp_path / "f", [b"first", b"second"])
    whole, second = path.read_bytes(), 16 + len(b"first")
    for at in range(second, len(whole)):
        flipped = whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]
        for content in [flipped] + [whole[:at]] * (at > second):
            for stored in (content, gzip.compress(content)):
                path.write_bytes(stored)
                records = tfrecord.read(path)
                assert next(records) == b"first"
                with pytest.raises(errors.DataLossError, match=f"f: damaged .* offset {second}"):
                    next(records)


def test_a_huge_length_is_not_allocated(tmp_path):
    length = struct.pack("<Q", 1 << 62)
    (tmp_path / "f").write_bytes(length + struct.pack("<I", tfrecord._checksum(length)) + b"short")
    with pytest.raises(errors.DataLossError, match="ends inside"):
        list(tfrecord.read(tmp_path / "f"))


def test_joined_and_truncated_gzip_streams(tmp_path):
    write(path := tmp_path / "f", [b"one"], "gzip")
    path.write_bytes(both := path.read_bytes() * 2)
    assert list(tfrecord.read(path)) == [b"one", b"one"]
    path.write_bytes(both[:-3])
    with pytest.raises(errors.DataLossError, match="cut short"):
        list(tfrecord.read(path))


def test_a_failed_or_forgotten_writer_leaves_the_old_file(tmp_path):
    write(path := tmp_path / "f", [b"old"])
    with pytest.raises(TypeError):
        write(path, [b"new", "text"])
    with pytest.warns(errors.TfhostWarning, match="never closed"):
        tfrecord.Writer(path).write(b"new")
    with pytest.raises(ValueError, match="unknown compression 'lz4'"):
        tfrecord.Writer(path, "lz4")
    assert list(tfrecord.read(tmp_path / "*")) == [b"old"]
    assert list(tmp_path.iterdir()) == [path]


def test_the_import_is_light():
    script = "import sys, tfhost; tfhost.tfrecord; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "tfhost.tfrecord" in loaded
    assert not {"numpy", "google.protobuf", "fsspec"} & set(loaded)
