"""`tfhost batch --records`: each format, files as people save them, and bad rows."""

import datetime
import gzip
import json
import sys

import numpy as np
import pytest
from click.testing import CliRunner

from support import needs
from support.cli import run_tfhost
from tfhost import cli, tfrecord
from tfhost.execute.examples import pack_example
from tfhost.graph import Graph, dtypes, make_node

pa = needs.module("pyarrow")
parquet = needs.module("pyarrow.parquet")


def const(name, value):
    value = np.asarray(value)
    return make_node("Const", name, value=value, dtype=dtypes.from_numpy(value.dtype))


def placeholder(name, dtype, shape=(None,)):
    return make_node("Placeholder", name, dtype=dtype, shape=shape)


def output(name, source, dtype):
    return make_node("Identity", name, [source], T=dtype)


def pricing(price, kind, tier):
    """`total` is the price times a rate that the tier chooses, and fails for a tier past 2."""
    return [
        const("rates", np.float32([1, 2, 4])),
        make_node("Gather", "rate", ["rates", tier], Tparams="float32", Tindices="int64"),
        make_node("Mul", "total", [price, "rate"], T="float32"),
        make_node("StringUpper", "label", [kind]),
    ]


def by_name():
    names = {"unit_price": "float32", "kind": "string", "tier": "int64"}
    return [*(placeholder(*each) for each in names.items()), *pricing(*names)]


def by_example():
    constants = [
        const("none", np.empty(0, object)),
        const("dense", np.array([b"unit_price", b"kind", b"tier"], object)),
        const("ragged", np.array([b"tags"], object)),
        const("no_price", np.float32([])),
        const("no_kind", np.array(b"other", object)),
        const("no_tier", np.int64(0)),
    ]
    parse = make_node(
        "ParseExampleV2",
        "parse",
        ["examples", "none", "none", "dense", "ragged", "no_price", "no_kind", "no_tier"],
        Tdense=["float32", "string", "int64"],
        dense_shapes=[(), (), ()],
        num_sparse=0,
        sparse_types=[],
        ragged_value_types=["string"],
        ragged_split_types=["int64"],
    )
    tags = output("tags", "parse:3", "string")
    inputs = [placeholder("examples", "string"), *constants]
    return [*inputs, parse, tags, *pricing("parse:0", "parse:1", "parse:2")]


def echo(dtype, shape):
    return [placeholder("x", dtype, shape), output("y", "x", dtype)]


@pytest.fixture
def score(host, tmp_path):
    """Runs the command in this process on one file. Returns the rows written and the messages."""

    def score(name, data, *flags, model=by_name, outputs="total,label", status=0):
        nodes = model() if callable(model) else model
        host.save_graph(Graph.of(nodes), tmp_path / "model.pb")
        source, folder = tmp_path / "in" / name, tmp_path / f"out{len(list(tmp_path.iterdir()))}"
        source.parent.mkdir(exist_ok=True)
        if isinstance(data, list):
            with tfrecord.Writer(source, "gzip" if name.endswith(".gz") else None) as writer:
                for record in data:
                    writer.write(record)
        elif isinstance(data, dict):
            parquet.write_table(pa.table(data), source, row_group_size=2)
        else:
            source.write_bytes(data.encode() if isinstance(data, str) else data)
        outputs = outputs if callable(model) else "y"
        arguments = [tmp_path / "model.pb", "--inputs", source, "-o", folder, "--outputs", outputs]
        done = CliRunner().invoke(
            cli.tfhost,
            list(map(str, ["batch", "--records", *arguments, *flags])),
            catch_exceptions=False,
        )
        assert done.exit_code == status, done.output
        if "parquet" in flags:
            return parquet.read_table(folder / f"{name}.parquet"), done.stderr
        if not (folder / f"{name}.jsonl").exists():
            assert not list(folder.iterdir())
            return None, done.stderr
        return list(
            map(json.loads, (folder / f"{name}.jsonl").read_text().splitlines())
        ), done.stderr

    return score


CLEAN = 'id,unit_price,kind,tier\n007,1.5,tea,1\n8,1250.25,café,0\n9,-3,"a,b",2\n'
COLUMNS = {
    "id": ["007", "8", "9"],
    "unit_price": [1.5, 1250.25, -3.0],
    "kind": ["tea", "café", "a,b"],
    "tier": [1, 0, 2],
}
ROWS = [dict(zip(COLUMNS, row, strict=True)) for row in zip(*COLUMNS.values(), strict=True)]
LINES = "".join(json.dumps(row) + "\n" for row in ROWS)
EXAMPLES = [pack_example(row, {}) for row in ROWS]
SCORED = [
    {"id": "007", "total": 3.0, "label": "TEA"},
    {"id": "8", "total": 1250.25, "label": "CAFé"},
    {"id": "9", "total": -12.0, "label": "A,B"},
]
GERMAN = "id;unit_price;kind;tier\r\n007;1,5;tea;1\r\n8;1.250,25;café;0\r\n9;-3;a,b;2\r\n"


@pytest.mark.parametrize("model", [by_name, by_example])
@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("a.csv", CLEAN),
        ("a.CSV.gz", gzip.compress(CLEAN.encode())),
        ("a.jsonl", LINES),
        ("a.parquet", COLUMNS),
        ("part-0", COLUMNS | {"kind": pa.array(COLUMNS["kind"]).dictionary_encode()}),
        ("a.tfrecord-00000-of-00001", EXAMPLES),
        ("part-0.gz", EXAMPLES),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)
def test_each_format_gives_a_line_for_each_row(score, model, name, data):
    assert score(name, data, "--keep", "id", "--batch-size", 2, model=model)[0] == SCORED


SAVED = {
    "semicolons and decimal commas": GERMAN,
    "a BOM": "\ufeff" + CLEAN,
    "UTF-16 with tabs": GERMAN.replace(";", "\t").encode("utf-16"),
    "old line ends": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.strip(),
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n,,,\n  \n"),
    "a title": '"Prices\nby kind",,,\nkind\n\n' + CLEAN,
    "a separator line": "sep=;\r\n" + GERMAN,
    "other spelling": CLEAN.replace("id,unit_price,kind", "ID,Unit Price ,KIND"),
    "an empty column": CLEAN.replace("\n", ",\n"),
    "padded numbers": CLEAN.replace("1.5,tea,1", " +1.5 ,tea,1.0").replace("1250.25", '"1,250.25"'),
}


@pytest.mark.parametrize("data", SAVED.values(), ids=SAVED)
def test_csv_as_people_save_it(score, data):
    assert score("a.csv", data, "--keep", "id") == (SCORED, "")


@pytest.mark.parametrize(
    ("data", "cause", "flags", "total"),
    [
        ("unit_price;kind;tier\n1.250;é;0\n", "give --decimal", ["--decimal", ","], 1250),
        ('unit_price,kind,tier\n"1,250",é,0\n', "give --decimal", ["--decimal", ","], 1.25),
        (
            "unit_price,kind,tier\n2,é,0\n".encode("cp1252"),
            "--encoding",
            ["--encoding", "cp1252"],
            2,
        ),
        (
            "cost,kind,tier\n2,é,0\n",
            "no column for 'unit_price'; its columns are 'cost',",
            ["--column", "unit_price=cost"],
            2,
        ),
    ],
)
def test_what_cannot_be_guessed_names_its_flag(score, data, cause, flags, total):
    assert cause in score("a.csv", data, status=1)[1]
    assert score("a.csv", data, *flags)[0] == [{"total": total, "label": "é"}]


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("a.csv", "", "it is empty"),
        ("a.csv", CLEAN.replace("id,", "key,"), "no column 'id' to keep"),
        ("a.csv", CLEAN.replace("tier", "kind"), "the columns 'kind', 'kind' all match"),
        ("a.csv", CLEAN + '1,2,"' + "x\n" * 2**21, "never closed"),
        ("a.csv.gz", CLEAN, "cannot be read as csv"),
        ("a.json", json.dumps(ROWS), "it is a JSON array"),
        ("a.jsonl", LINES.replace('"id"', '"key"'), "no row has a value for 'id'"),
        ("a.parquet", "PAR1 and no more", "cannot be read as parquet"),
        ("a.tfrecord", CLEAN, "damaged record at offset 0"),
        ("a.xlsx", "PK" * 20, "does not end in .csv"),
    ],
    ids=lambda value: value[:20],
)
def test_a_file_that_cannot_be_read_gets_no_output(score, name, data, cause):
    rows, messages = score(name, data, "--keep", "id", status=1)
    assert rows is None
    assert f"{name}: " in messages
    assert cause in messages


@pytest.mark.parametrize("model", [by_name, by_example])
def test_bad_rows_are_marked_and_the_rest_go_on(score, model):
    data = 'id,unit_price,kind,tier\na,1,"x\ny",1\nb,\x1b1,x,1\n\n'
    data += "c,1\nd,,x,0\ne,1,x,7\nf,1,x,1.5\ng,2,x,2\nh\n"
    rows, messages = score("a.csv", data, "--keep", "id", model=model, status=1)
    assert [row["id"] for row in rows] == ["a", "b", None, "d", "e", "f", "g", None]
    assert [row.get("total") for row in rows] == [2, *[None] * 5, 8, None]
    causes = [
        r"row 2 (line 4): column 'unit_price': '\x1b1' is not a valid float32",
        "row 3 (line 6): it has 2 cells, and the header has 4",
        "'unit_price' has no value",
        "7, which is not in [0, 3)",
        "row 6 (line 9): column 'tier': '1.5' is not a valid int64",
        "row 8 (line 11): it has 1 cells",
    ]
    marks = [row["error"] for row in rows if "error" in row]
    for cause, line, mark in zip(
        causes, messages.splitlines()[model is by_example :], marks, strict=True
    ):
        assert cause in line
        assert "a.csv: row " in line
        assert line.endswith(mark)


def test_bytes_that_are_no_text_fail_only_their_rows(score):
    data = b"unit_price,kind,tier,note\n1,\xe9,0,\n\xe9\n2,a,0,\xe9\n"
    rows = score("a.csv", data, status=1)[0]
    assert ["--encoding" in rows[0]["error"], "1 cells" in rows[1]["error"]] == [True, True]
    assert rows[2] == {"total": 2, "label": "A"}


def test_rows_stay_in_order_from_block_to_block(score):
    count, filler = 4000, "x" * 700
    lines = [f"{n},{n},{filler},0" if n % 3 else f"{n},{filler}" for n in range(count)]
    rows, messages = score(
        "a.csv", "\n".join([CLEAN.split()[0], *lines]), outputs="total", status=1
    )
    assert [row.get("total") for row in rows] == [n if n % 3 else None for n in range(count)]
    assert "row 2998 (line 2999)" in messages
    assert messages.endswith("334 more rows are bad; the output marks them all\n")


def test_json_lines_of_all_sorts(score):
    lines = [
        '\ufeff{"id": 18446744073709551615, "unit_price": 1, "kind": "2024-01-02", "tier": 0}',
        '{"id": 2, "unit_price": "2.5", "kind": {"b64": "/w=="}, "tier": 1.0, "more": [{}]}',
        "",
        '{"id": 3, "unit_price": 1',
        '{"id": 4, "unit_price": [1, 2], "kind": "a", "tier": 0}',
        '{"id": 5, "kind": "a", "tier": 0}',
        '{"more": ' + "[" * 100_000 + "]" * 100_000 + "}",
        "null",
        '{"ID": "six", "Unit_Price": NaN, "kind": 12, "tier": true}',
    ]
    rows, messages = score("a.jsonl", "\r\n".join(lines), "--keep", "id", status=1)
    assert rows[:2] == [
        {"id": 2**64 - 1, "total": 1, "label": "2024-01-02"},
        {"id": 2, "total": 5, "label": {"b64": "/w=="}},
    ]
    causes = [
        "not a JSON object",
        "needs shape []",
        "no value",
        "nested more than",
        "not start with",
    ]
    assert all(cause in row["error"] for cause, row in zip(causes, rows[2:-1], strict=True))
    assert "row 3 (line 4)" in messages
    assert (rows[-1]["id"], np.isnan(rows[-1]["total"]), rows[-1]["label"]) == ("six", True, "12")


def test_damaged_records(score, tmp_path):
    score(
        "a.tfrecord", [EXAMPLES[0], b"\xff", EXAMPLES[1], EXAMPLES[2]], model=by_example, status=1
    )
    data = (tmp_path / "in/a.tfrecord").read_bytes().replace(b"caf", b"cab")
    rows, messages = score("a.tfrecord", data, model=by_example, status=1)
    assert [row.get("total") for row in rows] == [3, None, None, -12]
    assert "is not a serialized Example" in rows[1]["error"]
    assert "row 3: its data fails the checksum" in messages


def test_tfrecords_need_no_pyarrow(score, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    assert score("a.tfrecord", EXAMPLES, "--keep", "id", model=by_example)[0] == SCORED
    assert score("a.tfrecord", [b"raw"], model=echo("string", (None,)))[0] == [{"y": "raw"}]
    assert "'tables' extra" in score("a.csv", CLEAN, status=1)[1]


def test_features_that_are_lists_or_left_out(score):
    data = 'unit_price,kind,tags\n1,,"[""a"", ""b""]"\n2,x,c\n3,x,\n4,x,"[\'d\']"\n'
    rows, messages = score("a.csv", data, model=by_example, outputs="label,tags")
    assert [row["tags"] for row in rows] == [["a", "b"], ["c"], [], ["d"]]
    assert rows[0]["label"] == "OTHER"
    assert "warning" in messages
    assert "no column for the optional 'tier'" in messages


@pytest.mark.parametrize(
    "odd",
    ['[1]}\n{"":[2]', '[1], "": [2]', '[1], "a": 2', "[1, null]", "[1.5]", "[", "[" * 10**5],
    ids=range(7),
)
def test_a_cell_that_is_no_list_fails_only_its_row(score, odd):
    cells = ["[1, 2]", odd.replace('"', '""'), "[]", "[3]"]
    data = "x\n" + "".join(f'"{cell}"\n' for cell in cells)
    rows = score("a.csv", data, model=echo("int32", (None, None)), status=1)[0]
    assert [row.get("y") for row in rows] == [[1, 2], None, [], [3]]


def test_precision_is_the_sessions(score, host):
    random = np.random.default_rng(0)
    weights, x = (random.standard_normal((rows, 256), np.float32) for rows in (256, 4))
    product = make_node("MatMul", "y", ["x", "w"], T="float32")
    model = [placeholder("x", "float32", (None, 256)), const("w", weights), product]
    narrow = host.session(Graph.of(model), precision="int8").run("y", {"x": x})
    assert np.abs(narrow - x @ weights).max() > 0.01
    rows = score("a.parquet", {"x": x.tolist()}, "--precision", "int8", model=model)[0]
    np.testing.assert_allclose([row["y"] for row in rows], narrow, atol=1e-4)


@pytest.mark.parametrize(
    ("shape", "given", "expected"),
    [
        ((), [1, 2, 3], [1, 2, 3]),
        (None, [[1], [2]], [[1], [2]]),
        ((2,), [1, 2, 3], [1, 2, 3]),
        ((1, 2), [[1, 2], [3, 4]], [[1, 2], [3, 4]]),
        ((None, 1), [1, 2], [[1], [2]]),
        ((None, None), [[1], [2, 3], [], [4]], [[1], [2, 3], [], [4]]),
        (
            (None, 2, 1),
            [[1, 2], [3], None, [4, 2**40], [5, 6]],
            [[[1], [2]], None, None, None, [[5], [6]]],
        ),
        ((None, 1, 2), [[[1, 2]], [[1], [2]], [[1], []]], [[[1, 2]], None, None]),
    ],
)
def test_rows_take_the_shape_of_the_input(score, shape, given, expected):
    model, status = echo("int32", shape), int(None in expected)
    rows = score("a.parquet", {"x": given}, model=model, status=status)[0]
    assert [row.get("y") for row in rows] == expected
    table = score("a.parquet", {"x": given}, "--format", "parquet", model=model, status=status)[0]
    assert table["y"].to_pylist() == expected
    assert table["error"].is_valid().to_pylist() == [each is None for each in expected]


def test_an_input_of_unknown_rank_may_want_one_row(score):
    words = make_node("StringSplitV2", "words", ["text", "x"])
    model = [placeholder("x", "string", None), const("text", np.array([b"a-b c-d"], object))]
    rows = score(
        "a.tfrecord", [b"-", b"?"], model=[*model, words, output("y", "words:1", "string")]
    )[0]
    assert rows == [{"y": ["a", "b c", "d"]}, {"y": ["a-b c-d"]}]


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("a.jsonl", '{"steps": [[1], [2]]}\n{"steps": [[3]]}'),
        ("a.csv", 'steps\n"[[1], [2]]"\n[3]\n'),
    ],
)
def test_the_steps_of_sequence_examples(score, name, data):
    parse = make_node(
        "ParseSequenceExampleV2",
        "parse",
        ["x", *["none"] * 5, "keys", "none", "optional"],
        Nfeature_list_dense=1,
        feature_list_dense_types=["int64"],
        feature_list_dense_shapes=[()],
    )
    constants = {
        "none": np.empty(0, object),
        "keys": np.array([b"steps"], object),
        "optional": [False],
    }
    model = [placeholder("x", "string"), *map(const, constants, constants.values()), parse]
    rows = score(name, data, "--batch-size", 1, model=[*model, output("y", "parse", "int64")])[0]
    assert rows == [{"y": [1, 2]}, {"y": [3]}]


def test_several_columns_make_one_input(score):
    model, data = echo("float32", (None, 3)), "p1,b,p2\n1,2,3\n"
    assert score("a.csv", data, "--column", "x=b,p*", model=model)[0] == [{"y": [2, 1, 3]}]
    assert score("a.csv", 'x\n"[1, 2, 3]"\n[4. 5. 6.]\n', model=model)[0][1] == {"y": [4, 5, 6]}


def test_a_single_column_of_text(score):
    model = echo("string", (None,))
    assert score("a.csv", 'x\na, b\n\n""\n[c]\n', model=model)[0] == [
        {"y": y} for y in ("a, b", "", "[c]")
    ]
    assert score("a.csv", "x\n", model=model)[0] == []


def test_parquet_keeps_the_types_of_kept_columns(score):
    data = COLUMNS | {"day": [datetime.date(2024, 1, 2)] * 3}
    table = score("a.parquet", data, "--keep", "day,tier", "--format", "parquet")[0]
    first = {"day": data["day"][0], "tier": 1, "total": 3, "label": "TEA", "error": None}
    assert (table.to_pylist()[0], table.schema.field("total").type) == (first, pa.float32())
    assert score("a.parquet", data, "--keep", "day")[0][0]["day"] == "2024-01-02"


def test_workers_a_rerun_and_the_old_meaning(host, tmp_path, workers):
    host.save_graph(Graph.of(by_name()), tmp_path / "model.pb")
    (tmp_path / "in/a").mkdir(parents=True)
    (tmp_path / "in/a/b.csv").write_text(CLEAN + "10,x,x,0\n")
    (tmp_path / "in/c.jsonl").write_text(LINES)
    arguments = ["batch", "model.pb", "--inputs", "in/**", "-o", "out", "--outputs", "total,label"]
    records = [*arguments, "--records", "--keep", "id"]
    done = run_tfhost(*records, "--scheduler", workers.address, cwd=tmp_path, status=1)
    assert done.stdout == "2 done, 0 skipped, 0 failed; 7 rows, 1 bad\n"
    assert "in/a/b.csv: row 4 (line 5): column 'unit_price'" in done.stderr
    for name in ("a/b.csv.jsonl", "c.jsonl.jsonl"):
        assert (
            list(map(json.loads, (tmp_path / "out" / name).read_text().splitlines()))[:3] == SCORED
        )
    assert run_tfhost(*records, cwd=tmp_path).stdout.startswith("0 done, 2 skipped")
    assert (
        "to score each of its rows, give --records"
        in run_tfhost(*arguments, cwd=tmp_path, status=1).stderr
    )
