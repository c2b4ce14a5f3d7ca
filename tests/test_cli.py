"""The `margent` command, from a file to predictions."""

import gzip
import io
import lzma
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from commands import as_csv, as_libsvm, people, run
from reference import blobs
from sklearn.datasets import dump_svmlight_file

import margent
from margent.formats.table import Table
from margent.workflows.training_table import TrainingTable

ROWS = people()
CLEAN = as_csv(ROWS)
FIT = ("fit", "data.csv", "--target", "kind", "--ignore", "pay")


@pytest.fixture
def data(folder):
    Path("data.csv").write_text(CLEAN, "utf-8")


@pytest.fixture
def model(data):
    run(*FIT, "-C", 30, "--gamma", 0.3, "--probability", "-o", "model")


def test_landsat():
    result = run("fit", Path(__file__).parents[1] / "examples/landsat.csv", "--target", "cover", "--json").json
    assert result["scores"]["accuracy"] >= 0.91
    assert result["certificate"]["converged"]


def test_fit_says_what_it_did(data):
    out = run(*FIT, "-o", "model").out
    for phrase in (
        "classification into 3",
        "constant: 'planet'",
        "identifiers: 'id'",
        "Filled 9",
        "categories: 'town'",
        "Tuned",
        "Confusion",
        "margin width",
        "KKT",
    ):
        assert phrase in out
    assert run("inspect", "model", "--json").json["classes"] == ["-1", "+1", "007"]
    assert run("evaluate", "model", "data.csv", "--json").json["scores"]["accuracy"] > 0.9


def test_regression_is_in_the_targets_own_units(data):
    assert (
        run(
            "fit", "data.csv", "--target", "PAY", "--ignore", "kind", "-o", "model", "--report", "page.html", "--json"
        ).json["scores"]["r2"]
        > 0.8
    )
    errors = [
        float(row["prediction"]) - float(row["pay"])
        for row in run("predict", "model", "data.csv", "--keep", "pay").rows
    ]
    assert np.median(np.abs(errors)) < 200


def test_novelty(data):
    run("fit", "data.csv", "--task", "novelty", "--ignore", "kind", "-o", "model")
    Path("new.csv").write_text("height,age,town,pay\n1.7,45,Oslo,22400\n9,45,Oslo,22400\n")
    assert [row["prediction"] for row in run("predict", "model", "new.csv", "--scores").rows] == ["1", "-1"]


def test_the_score_is_honest_about_noise_and_groups(folder):
    rng, groups = np.random.default_rng(0), np.arange(600) // 4
    frame = pd.DataFrame(rng.normal(size=(150, 5))[groups] + 0.01 * rng.normal(size=(600, 5)), columns=list("abcde"))
    frame.assign(y=rng.integers(2, size=150)[groups], site=groups).to_csv("data.csv")
    grouped = run("fit", "data.csv", "--target", "y", "--group", "site", "--json").json
    assert grouped["columns"] == list("abcde")
    assert grouped["scores"]["accuracy"] < 0.7


def test_a_test_file_may_hold_a_new_class(data):
    Path("test.csv").write_text(
        as_csv([*people(40, seed=1), ["1", "1.7", "30", "Oslo", "Earth", "new", "1"]]).replace("+1", "1.0"), "utf-8"
    )
    scores = run(*FIT, "--test", "test.csv", "--class-weight", "007=2,1=3", "--json").json["scores"]
    assert scores["classes"] == ["-1", "+1", "007", "new"]
    assert scores["rows"] == 41


def test_predict_matches_columns_by_name_and_reports_unseen_values(model):
    Path("new.csv").write_text("note,TOWN , Age,height\n=1+1,oslo,30,1.9\n-5,Lima,?,1.5\n@x,Lima,60,1.5\n")
    result = run("predict", "model", "new.csv", "--keep", "note", "--scores", "--probabilities")
    assert [(row["note"], row["prediction"]) for row in result.rows][::2] == [("'=1+1", "+1"), ("'@x", "007")]
    assert result.rows[1]["note"] == "-5"
    assert sum(float(result.rows[0][f"probability_{label}"]) for label in ("-1", "+1", "007")) == pytest.approx(1)
    assert "2 values in 'town'" in result.err
    assert list(margent.load("model").predict(pd.read_csv("new.csv"))) == [row["prediction"] for row in result.rows]


def test_predict_streams_batches_in_order(model):
    Path("long.csv").write_text(as_csv(ROWS[:1]) + as_csv(ROWS[1:]) * 800 + "1,tall,3,Oslo,Earth,1,1\n", "utf-8")
    assert "line 120002: 'tall'" in run("predict", "model", "long.csv", "-o", "out.csv", fails=True).err
    assert not list(Path().glob("*out.csv*"))
    Path("long.csv").write_text(as_csv(ROWS[:1]) + as_csv(ROWS[1:]) * 800, "utf-8")
    assert run("predict", "model", "long.csv").rows == run("predict", "model", "data.csv").rows * 800


def parquet():
    return pd.read_csv(io.StringIO(CLEAN), dtype={"kind": str}).to_parquet()


COMMAS = [[cell.replace(".", ",") for cell in row] for row in ROWS]
SPELLINGS = {
    "semicolons and decimal commas": as_csv(COMMAS, ";").encode(),
    "quoted decimal commas": as_csv(COMMAS).encode(),
    "tabs": as_csv(ROWS, "\t").encode(),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.encode("utf-16"),
    "Windows-1252": CLEAN.encode("cp1252"),
    "CRLF": CLEAN.replace("\n", "\r\n").encode(),
    "blank rows": ("\n" + CLEAN.replace("\n", "\n\n,,,,,,\n  \n", 9) + "\n").encode(),
    "title": ("People, by kind\n\n" + CLEAN).encode(),
    "padded title": ("kind,,,,,,\n,,,,,,\n" + CLEAN).encode(),
    "spaces": CLEAN.replace(",", " , ").encode(),
    "quotes after spaces": "".join(", ".join(f'"{cell}"' for cell in row) + "\n" for row in ROWS).encode(),
    "comments": (CLEAN + "#end\n# checked, and correct\n").encode(),
    "spaces as separators": as_csv([[cell or "NA" for cell in row] for row in ROWS], " ").encode(),
    "NA": CLEAN.replace(",,", ",NA,").encode(),
    "question marks": CLEAN.replace(",,", ",?,").encode(),
    "letter case": CLEAN.replace("Earth", "EARTH", 3).encode(),
    "gzip": gzip.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "Parquet": parquet(),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_files_as_people_save_them(model, spelling):
    options = ("-C", 30, "--gamma", 0.3, "--json")
    expected = run(*FIT, *options).json, run("predict", "model", "data.csv", "--scores", "--keep", "town").out
    Path("data.csv").write_bytes(SPELLINGS[spelling])
    assert (run(*FIT, *options).json, run("predict", "model", "data.csv", "--scores", "--keep", "town").out) == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN.replace(ROWS[4][1], "1.7o", 1), "'1.7o' in column 'height' is not a finite number"),
        (CLEAN.replace("\n", "\n\n \n", 1) + "1,inf,3,Oslo,Earth,1,1\n", "line 154: 'inf'"),
        (CLEAN + "1,2\n", "line 152: there are 2 cells"),
        (CLEAN + "#1042,2\n", "line 152: there are 2 cells"),
        (CLEAN.replace("age", "height", 1), "two columns named 'height'"),
        (CLEAN.replace("kind", "sort", 1), "no column 'kind'"),
        ('x,kind,pay\n"1,234",a,1\n"2,345",b,1\n', "line 2: '1,234' in column 'x' is ambiguous"),
        ("x,kind,pay\n1,a,1\n2,a,1\n", "only one value"),
        ("x,kind,pay\n", "no rows"),
        ("", "empty"),
        ("PK\3\4", "workbook"),
    ],
    ids=lambda value: value[-30:],
)
def test_mistakes_in_a_table_are_named(folder, text, cause):
    Path("data.csv").write_text(text, "utf-8")
    assert cause in run(*FIT, fails=True).err


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (("fit", "nowhere.csv", "--target", "kind"), "nowhere.csv: No such file"),
        (("fit", "data.csv"), "--target"),
        ((*FIT, "-o", "data.csv"), "Will not write"),
        ((*FIT, "-o", "nowhere/model"), "folder does not exist"),
        ((*FIT, "-C", -1), "above 0"),
        ((*FIT, "--kernel", "gauss"), "kernel"),
        ((*FIT, "--class-weight", "z=2"), "'z'"),
        ((*FIT, "--hard-margin", "--kernel", "linear"), "weighted means of lines"),
        (("fit", "data.csv", "--target", "pay", "--probability"), "task is regression"),
        (("predict", "model", "data.csv", "-o", "model"), "Will not write"),
        (("predict", "model", "short.csv"), "no column 'age', 'town'"),
        (("predict", "data.csv", "model"), "not a margent model"),
        (("export", "model", "--format", "libsvm"), "categories: 'town'"),
    ],
    ids=str,
)
def test_mistakes_in_a_command_are_named_and_change_nothing(model, words, cause):
    Path("short.csv").write_text("height\n1.7\n")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert cause in run(*words, fails=True).err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_libsvm_text(folder):
    X, y = blobs(100)
    clean = as_libsvm(X, y)
    Path("data").write_text(clean)
    expected = run("fit", "data", "-o", "model", "--json").json
    Path("data").write_text("# a comment\n\n" + clean.replace("\n", "  # why\r\n\r\n").replace(" 3:", " 2000000000:"))
    assert run("fit", "data", "--json").json == expected
    for line, cause in (
        ("1 3000000000:1", "past the largest index"),
        ("1 1:2 1:3", "given twice"),
        ("1 1:2,5", "'1:2,5'"),
        ("1:2 2:3", "label"),
    ):
        Path("data").write_text(clean + line)
        message = run("predict", "model", "data", fails=True).err
        assert "data, line 101" in message
        assert cause in message


def test_a_bare_estimator_serves_the_commands(folder):
    X, y = blobs(80, 3)
    frame = pd.DataFrame(X, columns=list("abc"))
    search = margent.SVCCV().fit(frame, y)
    margent.save(search, "model")
    frame.assign(y=y)[["y", "c", "b", "a"]].to_csv("data.csv", index=False)
    assert [int(row["prediction"]) for row in run("predict", "model", "data.csv").rows] == search.predict(
        frame
    ).tolist()
    assert run("evaluate", "model", "data.csv", "--target", "y", "--json").json["scores"]["accuracy"] == search.score(
        frame, y
    )


@pytest.fixture
def bare(folder):
    """Rows, with the predictions of a saved estimator that knows no names."""
    X, y = blobs(60, 3, 8)
    margent.save(estimator := margent.SVC().fit(X, y), "model")
    return X, y, list(map(str, estimator.predict(X)))


def predictions(path):
    return [row["prediction"] for row in run("predict", "model", path).rows]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "header",
    [
        [],
        range(8),
        range(2001, 2009),
        np.linspace(900, 400, 8),
        "abcdefgh",
        "01347625",
        [f"2020_0{k}" for k in (3, 1, 2, 4, 5, 6, 7, 8)],
    ],
    ids=str,
)
def test_a_first_line_of_numbers_is_a_header_only_if_it_looks_like_one(bare, header, encoding):
    Path("data.csv").write_text(as_csv([*filter(None, [list(header)]), *bare[0]]), encoding)
    assert predictions("data.csv") == bare[2]


@pytest.mark.parametrize("zero_based", [False, True])
def test_libsvm_text_may_count_from_zero(bare, zero_based):
    dump_svmlight_file(*bare[:2], "data", zero_based=zero_based)
    assert predictions("data") == bare[2]
    Path("data").write_text("1 3:1\n")
    assert "taken to count from 1" in run("predict", "model", "data").err


def column(cells):
    Path("data.csv").write_text("x;y\n" + "".join(f"{cell};a\n" for cell in cells), "utf-8")
    return Table("data.csv").read().numbers("x").tolist()


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["950", "1.200", "0,5"], [950, 1200, 0.5]),
        (["950", "1.200", "0.5"], [950, 1.2, 0.5]),
        (["1.200"] * 20, [1.2] * 20),
        (["$5,740.00", "-$3.10", "$-2"], [5740, -3.1, -2]),
        (["1.200,50 €", "57 %"], [1200.5, 57]),
    ],
)
def test_numbers_as_people_type_them(folder, cells, numbers):
    assert column(cells) == numbers


@pytest.mark.parametrize("cells", [["950"] + ["1.200"] * 30, ["2.500", "2.875"]])
def test_a_point_between_semicolons_may_mark_thousands(folder, cells):
    with pytest.raises(ValueError, match="its point could mark decimals or thousands"):
        column(cells)


@pytest.mark.parametrize("first", ["N/A,0.5,yes", "null,1,no", "3,2.5,yes", "3 2.5 yes"])
def test_a_first_row_with_gaps_or_a_label_is_kept(folder, first):
    Path("data.csv").write_text(first + "\n" + "1,4,yes\n2,3,no\n".replace(",", "," if "," in first else " "))
    with pytest.warns(UserWarning, match="no header"):
        assert Table("data.csv").read().lines.tolist() == [1, 2, 3]


@pytest.mark.parametrize("row", ['"r{}"\t{}\ta\n', "{1}\ta\t\n"], ids=["row names", "last delimiter"])
def test_rows_with_one_more_cell_than_the_header(folder, row):
    Path("data.csv").write_text("x\ty\n" + row.format(1, 5) + row.format(2, 7))
    assert Table("data.csv", ["y"]).read().numbers("x").tolist() == [5, 7]


def test_a_lone_column_is_not_split_at_its_spaces(folder):
    Path("data.csv").write_text("price\n1 200\n3 400\n")
    assert Table("data.csv").read().numbers("price").tolist() == [1200, 3400]


def test_a_few_symbols_in_utf_8(folder):
    Path("data.csv").write_text("a,b\n$5,1\n€5,2\n£5,1\n", "utf-8")
    assert Table("data.csv").read().texts("a").to_pylist() == ["$5", "€5", "£5"]


def test_a_header_as_numpy_writes_it(folder):
    np.savetxt("data.csv", np.eye(2), delimiter=",", header="a,b")
    assert Table("data.csv").find(["a", "# a"]) == {"a": "# a", "# a": "# a"}


def test_times_are_not_libsvm_pairs(folder):
    Path("data.csv").write_text("start,x,end\n" + "1/2/2020 12:30,5,1/2/2020 13:45\n" * 3)
    assert Table("data.csv").names == ["start", "x", "end"]


def test_genotypes_are_not_spellings_of_one_class(folder):
    labels = ["AA", "Aa", "aa", "No", "NO"] * 10
    Path("data.csv").write_text(as_csv([("x", "y"), *((k % 5 + k / 100, label) for k, label in enumerate(labels))]))
    assert run("fit", "data.csv", "--target", "y", "--json").json["classes"] == ["AA", "Aa", "aa", "No"]


def test_a_test_file_that_lacks_a_column_is_refused_before_any_fit(data, monkeypatch):
    Path("test.csv").write_text(as_csv([row[2:] for row in ROWS]), "utf-8")
    monkeypatch.delattr(TrainingTable, "fit")
    assert "no column 'height'." in run(*FIT, "--test", "test.csv", fails=True).err


def test_without_the_raster_extra_only_maps_are_refused():
    script = "import sys, pydoc, margent; sys.modules['shapely'] = None; pydoc.render_doc(margent); margent.map_scene"
    assert "`raster` extra" in subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr


def test_the_report_is_self_contained_and_keeps_text_as_text(folder):
    Path("data.csv").write_text(CLEAN.replace("007", "<script>x</script>").replace("town", "<b>town"), "utf-8")
    run(*FIT, "--report", "page.html")
    page = Path("page.html").read_text("utf-8")
    assert page.count('src="data:image/png') == 2
    assert "&lt;script&gt;" in page
    assert not any(text in page for text in ("<script", "<b>town", "http:", "https:"))


def test_help_imports_nothing_heavy():
    script = "import sys, margent.cli.app, margent.cli.libsvm_tools; assert 'numpy' not in sys.modules;"
    script += "import margent.workflows.libsvm.training; assert 'sklearn' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_copies_of_a_row_do_not_flatter_the_score(folder):
    rng = np.random.default_rng(0)
    rows = [[*rng.normal(size=4), rng.choice(["a", "b"])] for _ in range(200)] * 3
    Path("data.csv").write_text(as_csv([["id", *"pqrs", "y"], *([k, *row] for k, row in enumerate(rows))]))
    assert run("fit", "data.csv", "--target", "y", "-C", 100, "--gamma", 5, "--json").json["scores"]["accuracy"] < 0.7
    Path("data").write_text(as_libsvm([[*row[:4], 1] for row in rows], [row[4] == "a" for row in rows]))
    assert run("fit", "data", "-C", 100, "--gamma", 100, "--json").json["scores"]["accuracy"] < 0.7
