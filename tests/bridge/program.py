"""An ordinary TensorFlow program, which knows nothing of tfhost. It prints what worked."""

import atexit
import os
import sys

os.environ["SET_BEFORE_THE_IMPORT"] = str("tensorflow" not in sys.modules)

import tensorflow as tf

root = sys.argv[1]
gfile = tf.io.gfile
print(tf.__version__.rpartition(".")[0])


def step(function):
    function()
    print(function.__name__, flush=True)


def expect_error(kind, function, *arguments):
    try:
        function(*arguments)
    except kind:
        return
    raise AssertionError(f"{function.__name__}{arguments} did not raise {kind.__name__}")


@step
def imported_by_the_program():
    assert os.environ["SET_BEFORE_THE_IMPORT"] == "True"
    assert __name__ == "__main__"
    assert sys.path[0] == os.path.dirname(__file__)


@step
def files():
    gfile.makedirs(f"{root}/files/empty")
    with gfile.GFile(f"{root}/files/a", "w") as file:
        file.write("one\n")
    with gfile.GFile(f"{root}/files/a", "a") as file:
        file.write("two\n")
        assert file.tell() == 8
    gfile.copy(f"{root}/files/a", f"{root}/files/b")
    gfile.rename(f"{root}/files", f"{root}/moved")
    assert gfile.GFile(f"{root}/moved/b").readlines() == ["one\n", "two\n"]
    assert sorted(gfile.listdir(f"{root}/moved")) == ["a", "b", "empty"]
    assert gfile.glob(f"{root}/mov*/[ab]") == [f"{root}/moved/a", f"{root}/moved/b"]
    assert gfile.stat(f"{root}/moved/a").length == 8
    assert gfile.isdir(f"{root}/moved/empty")
    gfile.rmtree(f"{root}/moved")
    assert not gfile.exists(f"{root}/moved/a")
    expect_error(tf.errors.NotFoundError, tf.io.read_file, f"{root}/moved/a")


@step
def mapped_file():
    tf.io.write_file(f"{root}/floats", tf.constant([1.0, 2.0]).numpy().tobytes())
    mapped = tf.raw_ops.ImmutableConst(
        dtype=tf.float32, shape=[2], memory_region_name=f"{root}/floats"
    )
    assert mapped.numpy().tolist() == [1, 2]


def records():
    shards = tf.data.Dataset.list_files(f"{root}/data/*.tfrecord")
    return tf.data.TFRecordDataset(shards, num_parallel_reads=4, buffer_size=20_000)


@step
def parallel_records():
    written = [f"{number:04}".encode() * 100 for number in range(800)]
    for shard in range(4):
        with tf.io.TFRecordWriter(f"{root}/data/{shard}.tfrecord") as writer:
            for record in written[shard::4]:
                writer.write(record)
    assert sorted(records().as_numpy_iterator()) == written


class Scale(tf.Module):
    def __init__(self, factor):
        self.factor = tf.Variable(factor)

    @tf.function(input_signature=[tf.TensorSpec([], tf.float32)])
    def __call__(self, x):
        return self.factor * x


@step
def checkpoint():
    model = Scale(1.0)
    manager = tf.train.CheckpointManager(tf.train.Checkpoint(model), f"{root}/ckpt", max_to_keep=1)
    for factor in (2.0, 3.0):
        model.factor.assign(factor)
        manager.save()
    restored = Scale(0.0)
    tf.train.Checkpoint(restored).restore(tf.train.latest_checkpoint(f"{root}/ckpt"))
    assert restored.factor.numpy() == 3
    assert len(gfile.glob(f"{root}/ckpt/*.index")) == 1


@step
def saved_model():
    tf.saved_model.save(Scale(5.0), f"{root}/model")
    assert tf.saved_model.load(f"{root}/model")(2.0).numpy() == 10


summaries = tf.summary.create_file_writer(f"{root}/logs")


@step
def appended_summaries():
    with summaries.as_default():
        for number in (1, 2):
            tf.summary.write("loss", 0.5, step=number)
            summaries.flush()
        (events,) = gfile.glob(f"{root}/logs/*")
        steps = [event.step for event in tf.compat.v1.train.summary_iterator(events)]
        assert steps == [0, 1, 2]
        tf.summary.write("never-flushed", 0.5, step=3)


atexit.register(tf.io.write_file, f"{root}/from-exit-handler", "saved")
unclosed = gfile.GFile(f"{root}/unclosed", "w")
unclosed.write("saved")
iterator = iter(records().repeat().prefetch(100_000))
next(iterator)
