"""``streamising denoise``, and the models that it shares with ``watch``."""

import csv
import json
from dataclasses import replace

import pytest
from glitches import add_glitches

from streamising.cli import main
from streamising.logs import write_log
from streamising.model import load_model, save_model, simulate, tree

NAMES = ["007", "7", 'say "a,b"', "x/#", "1e3"]
MODEL = replace(tree(5, 1.0), sites=NAMES)


@pytest.fixture(autouse=True)
def work_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_log("noisy.csv", [add_glitches(simulate(MODEL, 3000), 0.05, 0.5)], NAMES)
    return tmp_path


def read_rows(path):
    with path.open(newline="") as file:
        return list(csv.reader(file))


def get_pairs(model):
    return {frozenset(edge[:2]) for edge in model.edges}


def run_denoise(capsys, *arguments):
    assert main(["denoise", *arguments, "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_denoise_writes_a_log_a_summary_and_a_reusable_model(work_directory, capsys):
    summary = run_denoise(capsys, "noisy.csv", "--out", "a.csv", "--save-model", "model.json")
    header, *cleaned = read_rows(work_directory / "a.csv")
    assert header == ["time", "site", "state"]
    assert [site for _, site, _ in cleaned[:5]] == NAMES
    assert {state for *_, state in cleaned} == {"0", "1"}
    assert sum(sensor["flips_written"] for sensor in summary["sensors"]) + 5 >= len(cleaned) - 1
    assert len(cleaned) == summary["rows_written"] < 0.8 * summary["input"]["rows"]
    assert all(edge["coupling"] > edge["as_read"] + 0.1 for edge in summary["edges"])
    assert get_pairs(load_model("model.json").first) == get_pairs(MODEL)
    second_summary = run_denoise(capsys, "noisy.csv", "--out", "b.csv", "--model", "model.json")
    assert second_summary["edges"] == summary["edges"]
    assert second_summary["rows_written"] == pytest.approx(summary["rows_written"], rel=0.03)


def test_a_model_without_error_rates_keeps_its_couplings(capsys):
    save_model("true.json", MODEL)
    assert main(["denoise", "noisy.csv", "--out", "a.csv", "--model", "true.json"]) == 0
    output = capsys.readouterr().out
    assert "Corrected 5 sensors" in output and "007 - 7 +1.00" in output


@pytest.mark.parametrize(("zone", "hour", "suffix"), [("+02:00", "06", "Z"), ("", "08", "")])
def test_dates_runs_and_unknown_intervals_are_preserved(work_directory, capsys, zone, hour, suffix):
    states = [("00.25", "on", 1), ("01", "on", 1), ("02", "unavailable", 1), ("00", "off", 2)]
    lines = [f"2024-03-31T08:15:{second}{zone},door,{state},{n}" for second, state, n in states]
    (work_directory / "log.csv").write_text("\n".join(["time,site,state,run", *lines]))
    assert run_denoise(capsys, "log.csv", "--out", "a.csv")["input"]["repeats"] == 1
    assert read_rows(work_directory / "a.csv") == [
        ["time", "site", "state", "run"],
        [f"2024-03-31T{hour}:15:00.250000{suffix}", "door", "1", "1"],
        [f"2024-03-31T{hour}:15:02.000000{suffix}", "door", "", "1"],
        [f"2024-03-31T{hour}:15:00.000000{suffix}", "door", "0", "2"],
    ]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("denoise noisy.csv --out link.csv", "overwrite the log"),
        ("denoise noisy.csv --out a.csv --save-model noisy.csv", "overwrite the log"),
        ("denoise noisy.csv --out a.csv --save-model a.csv", "overwrite the saved model"),
        ("denoise noisy.csv --out bad.json --model bad.json", "overwrite the model"),
        ("denoise noisy.csv --out a.parquet", "End its name in .csv"),
        ("denoise noisy.csv --out nowhere/a.csv", "no directory nowhere"),
        ("denoise noisy.csv --out a.csv --model bad.json", "higher recovery"),
        ("denoise toggles.csv --toggles --out a.csv", "--initial-states"),
        ("watch --model bad.json", "Add --beliefs"),
    ],
)
def test_invalid_arguments_write_no_file(work_directory, capsys, command, message):
    (work_directory / "link.csv").symlink_to("noisy.csv")
    (work_directory / "toggles.csv").write_text("time,site\n1,a\n2,a\n")
    errors = {"a": {"onset": 2, "recovery": 1}}
    document = {"version": 1, "edges": [["a", "b", 1]], "errors": errors}
    (work_directory / "bad.json").write_text(json.dumps(document))
    original_files = {path: path.read_bytes() for path in work_directory.iterdir()}
    assert main(command.split()) == 1
    assert message in capsys.readouterr().err
    assert {path: path.read_bytes() for path in work_directory.iterdir()} == original_files


@pytest.mark.parametrize("name", ["x.parquet", "x.JSONL", "x.jsonl.gz", "x.xlsx"])
@pytest.mark.parametrize("arguments", [["simulate"], ["denoise", "noisy.csv", "--out"]])
def test_csv_is_not_written_with_another_formats_extension(arguments, name, work_directory, capsys):
    assert main([*arguments, name]) != 0
    assert "would hold CSV" in capsys.readouterr().err
    assert [path.name for path in work_directory.iterdir()] == ["noisy.csv"]
