"""A whole model from text to embedding: tensorflow-text's BERT preprocessing, then an encoder.

python benchmarks/text.py ENCODER VOCABULARY FOLDER

ENCODER is a SavedModel whose signature takes int32 `input_ids` and `attention_mask`, and gives
`embedding`. FOLDER keeps the joined model between runs. Each engine runs in a process of its own.
"""

import multiprocessing
import os
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

SENTENCES = [
    "How do I reset my password?",
    "Café naïve — 東京 😀 don't!",
    "The film is a delight from its first scene to its last, and the cast has never been better.",
    "Our service embeds support tickets so that similar ones can be routed to the same team, and it"
    " has to answer within fifty milliseconds even when a customer pastes a long stack trace.",
]
BATCHES = [
    np.array([text.encode() for text in texts], object) for texts in (SENTENCES[:1], SENTENCES * 8)
]
MAX_TOKENS, SECONDS, ROUNDS = 128, 1.0, 3


def export(encoder: str, vocabulary: str, target: Path) -> None:
    import tensorflow as tf
    import tensorflow_text as text

    words = Path(vocabulary).read_text(encoding="utf-8").removesuffix("\n").split("\n")
    module = tf.Module()
    module.encoder = tf.saved_model.load(encoder)
    pairs = tf.lookup.KeyValueTensorInitializer(words, np.arange(len(words)))
    module.table = tf.lookup.StaticVocabularyTable(pairs, 1)
    tokenizer = text.BertTokenizer(module.table, lower_case=True)

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string, "text")])
    def serve(sentences: Any) -> Any:
        tokens = tf.cast(tokenizer.tokenize(sentences).merge_dims(1, 2), tf.int32)
        trimmed = text.RoundRobinTrimmer(MAX_TOKENS - 2).trim([tokens])
        ids, _ = text.combine_segments(trimmed, words.index("[CLS]"), words.index("[SEP]"))
        encode = module.encoder.signatures["serving_default"]
        return encode(input_ids=ids.to_tensor(), attention_mask=tf.ones_like(ids).to_tensor())

    tf.saved_model.save(module, str(target), serve)


def optimize(source: Path, target: Path) -> None:
    import tfhost

    host = tfhost.Host()
    host.save_graph(
        host.optimize(host.load_graph(source), inputs={"text": BATCHES[1][:4]}).graph, target
    )


def load(engine: str, path: Path) -> Callable[[Any], Any]:
    if engine == "tensorflow":
        import tensorflow as tf
        import tensorflow_text  # noqa: F401  (registers its ops)

        model = tf.saved_model.load(str(path))
        return lambda x: model.signatures["serving_default"](text=tf.constant(x))[
            "embedding"
        ].numpy()
    import tfhost

    signature = tfhost.Host().load_model(path).signatures["serving_default"]
    return lambda x: signature(text=x)["embedding"]


def measure(engine: str, path: Path) -> list[tuple[Any, float]]:
    """For each batch: the embeddings, and the best of a few rounds' median milliseconds."""
    run, results = load(engine, path), []
    for batch in BATCHES:
        embeddings, medians = run(batch), []
        for _ in range(ROUNDS):
            times = [time.perf_counter()]
            while times[-1] < times[0] + SECONDS:
                run(batch)
                times.append(time.perf_counter())
            medians.append(1e3 * statistics.median(np.diff(times)))
        results.append((embeddings, min(medians)))
    return results


def apart(function: Callable[..., Any], *args: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def main(encoder: str, vocabulary: str, folder: str) -> None:
    exported, optimized = Path(folder, "exported"), Path(folder, "optimized")
    if not exported.exists():
        apart(export, encoder, vocabulary, exported)
    if not optimized.exists():
        apart(optimize, exported, optimized)
    theirs = apart(measure, "tensorflow", exported)
    print(
        "| Model | Sentences | TensorFlow, ms | tfhost, ms | Ratio | Largest error |\n"
        + "|---" * 6
        + "|"
    )
    for path in (exported, optimized):
        for (ours, ms), (expected, their_ms) in zip(
            apart(measure, "tfhost", path), theirs, strict=True
        ):
            error = np.abs(ours - expected).max() / np.abs(expected).max()
            cells = (
                path.name,
                len(ours),
                f"{their_ms:.1f}",
                f"{ms:.1f}",
                f"{ms / their_ms:.2f}",
                f"{error:.0e}",
            )
            print("|", " | ".join(map(str, cells)), "|")


if __name__ == "__main__":
    main(*sys.argv[1:])
