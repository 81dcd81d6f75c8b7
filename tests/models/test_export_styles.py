"""Small models of many architectures, exported in many ways, give TensorFlow's answers."""

import pytest

from support import needs
from support.exports import arrays, check_export, export_function, export_keras, export_v1
from support.operands import sample

tf, keras = needs.module("tensorflow"), needs.module("keras")
layers, v1 = keras.layers, tf.compat.v1

SENTENCES = ["The quick brown fox.", "", "Él dijo: the FOX, the fox!"]
TOKENS = [[3, 1, 4, 0, 0], [2, 7, 1, 8, 2]]
STYLES = []


def style(export):
    """Registers a function that exports a model to a folder and returns inputs for it."""
    STYLES.append(export)
    return export


def export_layers(folder, x, *stack):
    inputs = arrays(x=x)
    kind = "string" if inputs["x"].dtype == object else inputs["x"].dtype.name
    y = start = keras.Input(inputs["x"].shape[1:], dtype=kind)
    for layer in stack:
        y = layer(y)
    model = keras.Model(start, y)
    # Fresh biases and statistics are all zeros or ones.
    for seed, weight in enumerate(model.weights):
        if len(weight.shape) == 1 and weight.dtype == "float32":
            weight.assign(abs(sample(*weight.shape, salt=seed)) / 2 + 0.2)
    return export_keras(folder, model, inputs)


@style
def u_net(folder):
    def levels(x):
        skip = layers.Conv2D(4, 3, padding="same", activation="relu")(x)
        x = layers.BatchNormalization()(
            layers.SeparableConv2D(8, 3, 1, "same")(layers.MaxPool2D()(skip))
        )
        x = layers.GroupNormalization(2)(layers.Conv2D(8, 3, padding="same", dilation_rate=2)(x))
        up = (
            layers.Conv2DTranspose(4, 3, 2, "same")(x),
            layers.UpSampling2D(interpolation="bilinear")(x),
        )
        return layers.Conv2D(4, 1, groups=2)(layers.Concatenate()([skip, *up]))

    return export_layers(folder, sample(2, 12, 12, 3), levels)


@style
def volumes_and_sequences(folder):
    return export_layers(
        folder,
        sample(2, 6, 6, 6, 2),
        layers.Conv3D(4, 3, padding="same", activation="elu"),
        layers.AveragePooling3D(2),
        layers.Conv3DTranspose(2, 2, 2),
        layers.ConvLSTM2D(2, 3),
        layers.Reshape((16, 2)),
        layers.Conv1D(4, 3, padding="causal", dilation_rate=2),
        layers.MaxPool1D(),
    )


@style
def masked_recurrence(folder):
    return export_layers(
        folder,
        TOKENS,
        layers.Embedding(9, 4, mask_zero=True),
        layers.Bidirectional(layers.GRU(3, return_sequences=True)),
        layers.LSTM(3),
    )


@style
def text_vectorization(folder):
    vectorize = layers.TextVectorization(ngrams=2, output_sequence_length=8)
    vectorize.set_vocabulary(["the", "fox", "the fox", "quick"])
    stack = vectorize, layers.Embedding(6, 4), layers.GlobalAveragePooling1D()
    return export_layers(folder, [[sentence] for sentence in SENTENCES], *stack)


@style
def tabular_preprocessing(folder):
    word, number = keras.Input((1,), dtype="string"), keras.Input((1,))
    bucket = layers.Discretization([-0.5, 0.5])(number)
    features = [
        layers.StringLookup(vocabulary=["a", "b"], num_oov_indices=2, output_mode="one_hot")(word),
        layers.Hashing(5, salt=7, output_mode="one_hot")(word),
        layers.HashedCrossing(5, output_mode="one_hot")((word, bucket)),
        layers.Normalization(mean=1.0, variance=4.0)(number),
    ]
    features = [keras.ops.cast(feature, "float32") for feature in features]
    model = keras.Model([word, number], layers.Dense(3)(layers.Concatenate()(features)))
    return export_keras(folder, model, arrays(word=[["a"], ["zz"], ["b"]], number=sample(3, 1)))


@style
def attention_decoder_loop(folder):
    embedding, mixer = tf.Variable(sample(9, 4)), tf.Variable(sample(8, 9))

    def decode(memory):
        token = tf.zeros(tf.shape(memory)[:1], tf.int32)
        steps = tf.TensorArray(tf.float32, 0, dynamic_size=True)
        for step in tf.range(6):
            query = tf.gather(embedding, token)
            weights = tf.nn.softmax(tf.einsum("bd,btd->bt", query, memory))
            logits = tf.concat([query, tf.einsum("bt,btd->bd", weights, memory)], 1) @ mixer
            token, steps = tf.argmax(logits, 1, tf.int32), steps.write(step, logits)
            if tf.reduce_all(token == 0):
                break
        return steps.stack()

    return export_function(folder, decode, arrays(memory=sample(2, 5, 4)), owned=[embedding, mixer])


@style
def audio_front_end(folder):
    def features(wave):
        magnitudes = tf.abs(tf.signal.stft(wave, 100, 40, pad_end=True))
        mel = magnitudes @ tf.signal.linear_to_mel_weight_matrix(10, 65, 8000)
        return tf.signal.mfccs_from_log_mel_spectrograms(tf.math.log(mel + 1e-6))

    return export_function(folder, features, arrays(wave=sample(2, 500)))


@style
def detector_from_image_bytes(folder):
    needs.module("PIL")
    kernel = tf.Variable(sample(4, 4, 3, 5) / 4)

    def detect_one(contents):
        image = tf.image.resize(tf.io.decode_image(contents, 3, expand_animations=False), (16, 16))
        raw = tf.reshape(tf.sigmoid(tf.nn.conv2d(image[None] / 255, kernel, 4, "SAME")), (-1, 5))
        kept = tf.image.non_max_suppression(raw[:, :4], raw[:, 4], 2, 0.9)
        boxes = tf.gather(raw[:, :4], kept)
        return tf.image.crop_and_resize(image[None], boxes, tf.zeros_like(kept), (3, 3))

    pixels = sample(20, 24, 3, dtype="uint8") * 28
    inputs = arrays(files=[tf.io.encode_jpeg(pixels).numpy(), tf.io.encode_png(pixels).numpy()])
    return export_function(
        folder,
        lambda files: tf.map_fn(detect_one, files, fn_output_signature=tf.float32),
        inputs,
        owned=[kernel],
    )


@style
def ragged_text_with_a_vocabulary_asset(folder):
    path = folder.with_name("words.txt")
    path.write_text("the\nfox\nquick\n")
    table = tf.lookup.StaticVocabularyTable(
        tf.lookup.TextFileInitializer(str(path), tf.string, -2, tf.int64, -1), 3
    )
    embedding = tf.Variable(sample(6, 4))

    def encode(text):
        words = tf.strings.split(tf.strings.regex_replace(tf.strings.lower(text), r"\pP", ""))
        ids = table.lookup(words)
        return {
            "mean": tf.nn.safe_embedding_lookup_sparse(embedding, ids.to_sparse()),
            "letters": tf.strings.unicode_split(words, "UTF-8").to_tensor(),
            "reversed": tf.map_fn(lambda row: row[::-1], ids).to_tensor(-1),
        }

    return export_function(folder, encode, arrays(text=SENTENCES), owned=[table, embedding])


@style
def compiled_with_xla(folder):
    weights = tf.Variable(sample(4, 4))

    def function(x):
        return tf.scan(lambda state, row: tf.tanh(state @ weights + row), x)

    return export_function(
        folder, function, arrays(x=sample(3, 2, 4)), owned=[weights], jit_compile=True
    )


@style
def feature_columns(folder):
    path, columns = folder.with_name("colors.txt"), tf.feature_column
    path.write_text("red\ngreen\n")

    def build(records):
        color = columns.categorical_column_with_vocabulary_file(
            "color", str(path), num_oov_buckets=1
        )
        tags = columns.categorical_column_with_hash_bucket("tags", 11)
        age = columns.numeric_column("age", default_value=30.0)
        crossed = columns.crossed_column([color, columns.bucketized_column(age, [20, 40])], 7)
        deep = [age, columns.indicator_column(color), columns.embedding_column(tags, 3)]
        deep.append(columns.embedding_column(crossed, 2, "sqrtn"))
        features = tf.io.parse_example(records, columns.make_parse_example_spec(deep))
        return {"dense": v1.feature_column.input_layer(features, deep)}

    def record(age, **words):
        feature = {key: {"bytes_list": {"value": value}} for key, value in words.items()}
        feature |= {"age": {"float_list": {"value": age}}} if age else {}
        return tf.train.Example(features={"feature": feature}).SerializeToString()

    records = [record([45.0], color=[b"green"], tags=[b"a", b"b"]), record([], color=[b"blue"])]
    return export_v1(folder, build, arrays(records=records))


@style
def tensorflow_1_loops_and_partitioned_variables(folder):
    def build(ids):
        table = v1.get_variable("table", (9, 4), partitioner=v1.fixed_size_partitioner(2))
        weights = v1.get_variable("weights", (4, 4))

        def step(state, row):
            mixed = tf.tanh(state @ weights + row)
            return tf.cond(tf.reduce_sum(row) > 0, lambda: mixed, lambda: state - mixed)

        return {
            "states": tf.scan(step, tf.transpose(v1.nn.embedding_lookup(table, ids), (1, 0, 2)))
        }

    return export_v1(folder, build, arrays(ids=TOKENS))


@pytest.fixture(autouse=True)
def seeded():
    keras.backend.clear_session()
    keras.utils.set_random_seed(0)


@pytest.mark.parametrize("export", STYLES)
def test_export(host, tmp_path, export):
    check_export(host, tmp_path / "model", export(tmp_path / "model"))


@pytest.mark.parametrize(
    ("policy", "tolerance"), [("mixed_float16", 1e-2), ("mixed_bfloat16", 5e-2)]
)
def test_mixed_precision(host, tmp_path, policy, tolerance):
    stack = [
        layers.Conv2D(4, 3, activation="relu", dtype=policy),
        layers.BatchNormalization(dtype=policy),
        layers.GlobalAveragePooling2D(dtype=policy),
        layers.Dense(3, dtype="float32"),
    ]
    inputs = export_layers(tmp_path / "model", sample(2, 6, 6, 3), *stack)
    check_export(host, tmp_path / "model", inputs, tolerance)
