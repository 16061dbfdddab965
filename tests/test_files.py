"""Every format gives the same rows, however it was saved, and a bad file gets a message that names the cause."""

import gzip
import io
import json
import struct
import zipfile
from pathlib import Path

import h5py
import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from safetensors.numpy import save_file
from scipy import sparse

import gougu as gg

ROWS = np.float32([[0.5, -2, 1200.25], [1.5, 0, 3], [2.5, 4, 0.125]])
IDS, TEXTS = ["007", "René", "c"], ["a, b", "今天下午有大雨", "x"]
TABLE = pl.DataFrame({"id": IDS, "text": TEXTS, "embedding": ROWS})
CLEAN = 'id,text,x,y,z\n007,"a, b",0.5,-2,1200.25\nRené,今天下午有大雨,1.5,0,3\nc,x,2.5,4,0.125\n'
SEMICOLONS = "id;text;x;y;z\n007;a, b;0,5;-2;1200,25\nRené;今天下午有大雨;1,5;0;3\nc;x;2,5;4;0,125\n"


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(name, content, **options):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return gg.read_vectors(name, **options)


def assert_is_the_table(found):
    assert_array_equal(found.vectors, ROWS)
    assert found.ids.tolist() == IDS
    assert found.columns.to_series().to_list() == TEXTS


def vecs(rows):
    return b"".join(struct.pack("<i", len(row)) + row.tobytes() for row in rows)


def write_hdf5(path):
    with h5py.File(path, "w") as file:
        file["train"], file["test"], file["neighbors"] = ROWS, ROWS[:1], [[0, 1]]


def tensor_file(dtype, shape, payload):
    header = json.dumps({"t": {"dtype": dtype, "shape": shape, "data_offsets": [0, len(payload)]}}).encode()
    return struct.pack("<Q", len(header)) + header + payload


def as_npy(array):
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()


def as_npz(**members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in members.items():
            archive.writestr(f"{name}.npy", content)
    return buffer.getvalue()


ARRAYS = {
    "a.npy": lambda path: np.save(path, ROWS),
    "a.npz": lambda path: np.savez_compressed(path, ROWS),
    "a.safetensors": lambda path: save_file({"weight": ROWS, "bias": ROWS[0]}, path),
    "a.fvecs": lambda path: Path(path).write_bytes(vecs(ROWS)),
    "a.hdf5": write_hdf5,
    "a.txt": lambda path: np.savetxt(path, ROWS),
    "a.csv": lambda path: np.savetxt(path, ROWS, delimiter=","),
    "pandas.csv": pd.DataFrame(ROWS).to_csv,
    "no index.csv": lambda path: pd.DataFrame(ROWS).to_csv(path, index=False),
    "german.csv": lambda path: pd.DataFrame(ROWS).to_csv(path, sep=";", decimal=",", header=False, index=False),
    "a.jsonl": lambda path: pl.DataFrame({"v": ROWS}).write_ndjson(path),
}
TABLES = {
    "fixed.parquet": TABLE.write_parquet,
    "list[1].parquet": TABLE.cast({"embedding": pl.List(pl.Float64)}).write_parquet,
    "a.arrow": TABLE.write_ipc,
    "stream.arrow": TABLE.write_ipc_stream,
    "a.jsonl": TABLE.write_ndjson,
    "a.json": TABLE.write_json,
    "a.npz": lambda path: np.savez(path, id=IDS, text=TEXTS, embedding=ROWS),
    "arrays.csv": lambda path: pd.DataFrame({"id": IDS, "text": TEXTS, "v": list(ROWS)}).to_csv(path),
    "lists.tsv": lambda path: pd.DataFrame({"id": IDS, "text": TEXTS, "v": ROWS.tolist()}).to_csv(
        path, sep="\t", index=False
    ),
    "lists.xlsx": lambda path: pd.DataFrame({"id": IDS, "text": TEXTS, "v": ROWS.tolist()}).to_excel(path, index=False),
}


def written(name, write, compressed):
    write(name)
    if compressed:
        Path(f"{name}.gz").write_bytes(gzip.compress(Path(name).read_bytes()))
    return gg.read_vectors(f"{name}.gz" if compressed else name)


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize("name", ARRAYS)
def test_arrays(name, compressed):
    found = written(name, ARRAYS[name], compressed)
    assert_array_equal(found.vectors, ROWS)
    assert found.ids.tolist() == [0, 1, 2]


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize("name", TABLES)
def test_tables(name, compressed):
    found = written(name, TABLES[name], compressed)
    assert_array_equal(found.vectors, ROWS)
    assert (found.ids.tolist(), found.columns["text"].to_list()) == (IDS, TEXTS)


def test_npy_is_mapped_and_sparse_npz_stays_sparse():
    assert isinstance(read("a.npy", as_npy(ROWS)).vectors, np.memmap)
    sparse.save_npz("a.npz", sparse.csc_array(ROWS))
    assert_array_equal(gg.read_vectors("a.npz").vectors.toarray(), ROWS)


def test_bfloat16_and_bytes():
    halves = (np.float32([[1.5, -2]]).view(np.uint32) >> 16).astype("<u2")
    assert read("a.safetensors", tensor_file("BF16", [1, 2], halves.tobytes())).vectors.tolist() == [[1.5, -2]]
    assert read("a.bvecs", vecs(np.uint8([[1, 255], [3, 4]]))).vectors.tolist() == [[1, 255], [3, 4]]


@pytest.mark.parametrize("header", ["", "3 2\n"])
def test_word_vectors(header):
    found = read("a.txt", header + 'the 1 2 \n" 3 4 \n. . . 5 6e0 \n')
    assert (found.ids.tolist(), found.vectors.tolist()) == (["the", '"', ". . ."], [[1, 2], [3, 4], [5, 6]])


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        SEMICOLONS,
        SEMICOLONS.replace("1200", "1.200"),
        SEMICOLONS.replace("1200", "1\u00a0200"),
        "sep=;\n" + SEMICOLONS,
        "Export, 2024\n\n" + SEMICOLONS,
        CLEAN.replace("1200.25", '"1,200.25"'),
        CLEAN.replace("-2", "\u22122"),
        "My title\n\n" + CLEAN,
        "My title,,,,\nExported,2024-01-05,,,\n,,,,\n" + CLEAN,
        CLEAN.replace("\nc", "\n\n  \n,,,,\nc") + "\n\n",
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("id,text,x", "ID ,Text,X"),
        CLEAN.replace(",", ", ").replace(",  ", ", "),
        *(CLEAN.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "gbk")),
    ],
)
def test_a_csv_file_as_people_save_it(content):
    assert_is_the_table(read("a.CSV", content))


def test_latin_1_keeps_its_accents():
    assert read("a.csv", "id,x\nRené,1\n0042,2\n".encode("latin-1")).ids.tolist() == ["René", "0042"]


def test_a_few_accents_in_utf_8_are_not_taken_for_chinese():
    table = "id,name,age,income\n1,Reë Sénö-Riçlügé,30.5,52000\n2,bo,31,90000\n3,cy,70,52001\n4,di,30,52500\n"
    assert read("a.csv", table).columns["name"][0] == "Reë Sénö-Riçlügé"


def test_a_header_is_not_a_row_and_a_row_is_not_a_header():
    assert read("a.csv", "who,what,stars\n1,2,3\n").vectors.tolist() == [[1, 2, 3]]
    assert read("a.csv", "0,1,2\n3,4,5\n").vectors.tolist() == [[0, 1, 2], [3, 4, 5]]
    assert read("a.csv", "id,2019,2020\na,1,2\n").vectors.tolist() == [[1, 2]]
    assert read("a.csv", "a,1,2\nb,3,4\n").vectors.tolist() == [[1, 2], [3, 4]]


@pytest.mark.parametrize("separator", ["\t", ","])
@pytest.mark.parametrize("texts", [['a 5" disk', "it's", 'say "hi" to 3" nails'], ['size 5"', "between", 'size 7"']])
def test_quotes_within_a_cell_are_text(separator, texts):
    found = read("a.csv", f"text{separator}x\n" + "".join(f"{text}{separator}1\n" for text in texts))
    assert found.columns["text"].to_list() == texts


def test_a_sheet_with_a_title_and_blank_rows():
    book = openpyxl.Workbook()
    for row in [
        ["Report"],
        [],
        ["Id", "text", "x", "y", "z"],
        *([id, text, *row] for id, text, row in zip(IDS, TEXTS, ROWS.tolist(), strict=True)),
    ]:
        book.active.append([None, *row])
    book.save("a.xlsx")
    assert_is_the_table(gg.read_vectors("a.xlsx"))


@pytest.mark.parametrize(
    "cell",
    [
        "[1, 2]",
        "{1,2}",
        "[1.\n 2.]",
        "[np.float32(1.0), np.float32(2.0)]",
        "array([1., 2.], dtype=float32)",
        "1.0 2.0",
        "[[1e0; 2,0]]",
    ],
)
def test_a_vector_in_one_cell(cell):
    assert read("a.csv", f'id,year,vector\na,1999,"{cell}"\n').vectors.tolist() == [[1, 2]]


def test_choosing_columns():
    content = "user_id,name,a,b,c1,c2\n7,ann,1,2,3,4\n"
    assert read("a.csv", content).vectors.tolist() == [[1, 2, 3, 4]]
    for vector, expected in (("B,a", [2, 1]), ("c*", [3, 4]), ("b:c2", [2, 3, 4]), (["c2", "a"], [4, 1])):
        found = gg.read_vectors("a.csv", vector=vector, id="NAME")
        assert (found.vectors.tolist(), found.ids.tolist(), found.columns["user_id"].to_list()) == (
            [expected],
            ["ann"],
            [7],
        )


def test_the_decimal_mark_can_be_given():
    assert read("a.csv", "x;y\n1,234;2\n", decimal=",").vectors.tolist() == [[1.234, 2]]
    assert gg.read_vectors("a.csv", decimal=".").vectors.tolist() == [[1234, 2]]


def test_shards_join_in_natural_order_whatever_their_column_order():
    Path("part-2.csv").write_text("id,x,y\n1,1,2\n")
    Path("part-3.csv").write_text("id,x,y\n")
    Path("part-10.csv").write_text("y,id,x\n4,007,3\n")
    found = gg.read_vectors("part-*.csv")
    assert (found.vectors.tolist(), found.ids.tolist()) == ([[1, 2], [3, 4]], ["1", "007"])
    np.save("s1.npy", ROWS)
    np.save("s2.npy", ROWS[:, :2])
    with pytest.raises(ValueError, match=r"s2\.npy: it has 2 dimensions, but the first shard has 3"):
        gg.read_vectors("s?.npy")


def as_parquet(**columns):
    buffer = io.BytesIO()
    pl.DataFrame(columns).write_parquet(buffer)
    return buffer.getvalue()


ABSURD = as_npy(ROWS).replace(b"(3, 3), }" + b" " * 12, b"(3000000000000, 3), }")
PIXELS = "label," + ",".join(f"pixel{at}" for at in range(9)) + "\n" + "1," * 9 + "1\n"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "v\n[0.1 0.2 0.3 ... 0.7 0.8 0.9]\n", "row 0 .* shortened when it was saved"),
        ("a.csv", 'v\n"[1, 2]"\n"[1, 2"\n', "row 1 of column 'v' is cut off"),
        ("a.csv", "v\n[1 2]\n[1 __import__('os')]\n", "row 1 .* other than a number"),
        ("a.csv", "x,y\n1,2\n3,n/a\n5,6\n", "row 1 holds 'n/a' in column 'y'"),
        ("a.csv", "x,y\n1,2\n3\n5,6\n", "row 1 holds nothing in column 'y'"),
        ("a.csv", "1,2\n3,4,5\n6,7,8\n", "row 0 holds nothing"),
        ("a.csv", "x,y\n1,2\n3,4,5\n6,7\n", "row 1 has more cells than the header"),
        ("a.csv", "x,y\n" + "1,2\n" * 300 + "3,4,5,6\n", "row 300 has more cells"),
        ("a.csv", "x;y\n1,234;2\n", "'1,234' may hold a decimal comma or thousands"),
        ("a.csv", "x;y\n1,5;2,5\n3.5;1\n", "row 1 holds '3.5'"),
        ("a.csv", "id,x\na,1\nb,2\nTotal,3\n", "row 2 holds the totals"),
        ("a.csv", PIXELS, r"choose one with --vector: 'pixel\*', 'label:pixel8'"),
        ("a.csv", "id,text\n1,hello\n", "no vectors .* --text, among: 'id', 'text'"),
        ("a.csv", 'text,x\n"open,1\nb,2\nc,3\nd,4\n', "its quotes do not pair up"),
        ("a.csv", "x,y\n", "no rows"),
        ("a.csv", "", "it is empty"),
        ("a.parquet", as_parquet(a=[[1]], b=[[2]]), "choose one with --vector: 'a', 'b'"),
        ("a.parquet", as_parquet(v=[[1, 2], None]), "row 1 of column 'v' has no vector"),
        ("a.parquet", as_parquet(v=[[1, 2], [3]]), "row 1 of column 'v' has 1 values, but row 0 has 2"),
        ("a.parquet", as_parquet(v=[[1, 2], [3, None]]), "row 1 .* other than a number in place 1"),
        ("a.parquet", as_parquet(v=[[1, 2]])[:-9], "damaged, or not a .parquet file"),
        ("a.jsonl", '{"v": [1]}\n{"v": [1', "damaged"),
        ("a.xlsx", "x,y\n1,2\n", "damaged, or not a .xlsx file"),
        ("a.fvecs", vecs(ROWS)[:-4], "cut off"),
        ("a.fvecs", struct.pack("<i", 2**31 - 1) * 4, "not whole rows of 2,147,483,647 values"),
        ("a.fvecs", vecs([ROWS[0], ROWS[0, :2], ROWS.ravel()[:4]]), "row 1 declares 2 values"),
        ("a.npy", as_npy(np.array([{}])), "not a whole .npy file of numbers"),
        ("a.npy", as_npy(ROWS[0]), "of shape .3,., where rows"),
        ("a.npy", ABSURD, "not a whole .npy file"),
        ("a.npz", as_npz(v=as_npy(np.array([[{}]]))), "never unpickled"),
        ("a.npz", as_npz(v=ABSURD), "declares the shape .3000000000000, 3."),
        ("a.safetensors", struct.pack("<Q", 2**60) + b"{}", "declares a header of"),
        ("a.safetensors", tensor_file("F32", [10**9, 10**9], b"1234"), "which the file does not hold"),
        ("a.txt", "4000000000 2\nthe 1 2\n", "declares 4,000,000,000 rows"),
        ("a.txt", "the 1 2\nof 3 4 5\n", "row 1 has 3 values"),
        ("a.txt", "the 1 2\nof 3\n", "row 1 does not end in 2 numbers"),
        ("a.csv.gz", gzip.compress(CLEAN.encode())[:-9], "damaged"),
        ("a.pkl", "", "cannot tell the format"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "bytes",
)
def test_refusal(name, content, message):
    with pytest.raises(ValueError, match=message) as refusal:
        read(name, content)
    assert name in str(refusal.value)
    assert "\n" not in str(refusal.value)


def test_an_hdf5_file_that_declares_terabytes_is_refused():
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("train", (10**10, 1000), "f4", chunks=True)
    with pytest.raises(ValueError, match=r"declares 40,000\.0 GB"):
        gg.read_vectors("a.h5")


@pytest.mark.parametrize(
    ("content", "options", "rows"),
    [
        ("country,2019,2020\nUK,1,2\nFR,3,4\n", {}, [[1, 2], [3, 4]]),
        ("word,1,2,3\na,4,5,6\n", {}, [[4, 5, 6]]),
        ("name,400,410.5\na,1,2\n", {"id": "name"}, [[1, 2]]),
        ("name,400,410.5\na,1,2\n", {"header": False}, [[400, 410.5], [1, 2]]),
        ("名称,1月,2月\n甲,1,2\n", {}, [[1, 2]]),
        ("city,PM2.5,[K],2020\na,1,2,3\n", {}, [[1, 2, 3]]),
        ("nan,1\n2.5,3\n", {}, [[np.nan, 1], [2.5, 3]]),
        ("phone,x,y\n138 1234 5678,1,2\n", {}, [[1, 2]]),
        ("date,refs,sku,x\n01.02.2020,[1] Smith,007,5\n", {}, [[5]]),
        ("id,v\na,100 200 300\n", {}, [[100, 200, 300]]),
        (",Unnamed: 0,0,1\n0,0,.5,1.5\n", {}, [[0.5, 1.5]]),
    ],
)
def test_only_the_numbers_that_are_measurements_are_read(content, options, rows):
    assert_array_equal(read("a.csv", content, **options).vectors, rows)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("name,400,410.5\na,1,2\n", "--header or --no-header"),
        ("1,NA,3\n4,5,6\n7,8,9\n", "row 0 holds 'NA'"),
        ('id,v\na,"100,200,300"\n', "put vectors in brackets"),
        ("x,text\n1,今天天气很好\n2,中".encode()[:-1], "UTF-8 except in line 3"),
    ],
)
def test_what_could_be_misread_is_refused(content, message):
    with pytest.raises(ValueError, match=message):
        read("a.csv", content)


def test_a_sheet_keeps_every_digit():
    rows = [[1e-10, 1.23456789012e-7], [0.123456789012345, 7]]
    pd.DataFrame(rows, columns=["x", "y"]).to_excel("a.xlsx", index=False)
    assert gg.read_vectors("a.xlsx").vectors.tolist() == rows


def test_ids_come_from_an_hdf5_dataset_and_from_a_pandas_index():
    with h5py.File("a.h5", "w") as file:
        file["emb"], file["ids"] = ROWS, IDS
    assert gg.read_vectors("a.h5").ids.tolist() == IDS
    index = {"pandas": json.dumps({"index_columns": ["user"]})}
    pl.DataFrame({"x": [1.5], "user": [101]}).write_parquet("a.parquet", metadata=index)
    found = gg.read_vectors("a.parquet")
    assert (found.vectors.tolist(), found.ids.tolist()) == ([[1.5]], [101])


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", '{"v": [1, 2], "score": NaN, "note": "NaN"}\n'),
        ("a.jsonl", '{"v": ["1", "2"]}\n'),
        ("a.jsonl", "[1, 2]\n"),
        ("a.txt", "# x y\n1 2\n"),
    ],
)
def test_what_python_programs_write(name, content):
    assert read(name, content).vectors.tolist() == [[1, 2]]


@pytest.mark.parametrize("write", [pl.DataFrame.write_ndjson, pl.DataFrame.write_json])
def test_many_json_keys_keep_their_order(tmp_path, write):
    rows = np.arange(300.0).reshape(3, 100) + 0.5
    write(pl.DataFrame(rows), tmp_path / "wide.json")
    np.testing.assert_array_equal(gg.read_vectors(tmp_path / "wide.json").vectors, rows)
