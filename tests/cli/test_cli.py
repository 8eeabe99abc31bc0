"""The commands, as a user runs them."""

import gc
import io
import json
import math
import os
import subprocess
import sys
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pytest

from streamising import Edge, Estimator, Graph, SiteSummary
from streamising.cli import main
from streamising.cli.options.values import parse_duration
from streamising.cli.output import graph as graph_output
from streamising.cli.output import terminal
from streamising.model import Metropolis, compare, from_edges, load_model, save_model, simulate

HEADER = "time,site,state\n"
PLANT = from_edges([("pump", "valve", 0.6), ("valve", "fan", -0.6)])


@pytest.fixture
def run_command(capsys, tmp_path, monkeypatch):
    """Return a function that runs a command in an empty directory and returns its output.

    If the expected ``status`` is not 0, it returns standard error instead.
    """
    monkeypatch.chdir(tmp_path)

    def run_line(line, status=0):
        try:
            exit_status = main(line.split())
        except SystemExit as error:
            exit_status = error.code
        out, err = capsys.readouterr()
        assert exit_status == status, err
        assert not (status and out)
        return err if status else out

    return run_line


@pytest.fixture
def plant_log(run_command):
    save_model("plant.json", PLANT)
    run_command("simulate log.csv --model plant.json")
    return Path("log.csv")


def get_pairs(edges):
    return {frozenset((edge["a"], edge["b"])) for edge in edges}


def test_replay_recovers_the_simulated_graph(run_command):
    run_command("simulate log.csv.gz --sites 8 --mixed-signs")
    result = json.loads(run_command("replay log.csv.gz --json --truth log.truth.json"))
    assert (result["truth"]["found"], result["truth"]["false"]) == (12, [])
    assert result["truth"]["largest_error"] < 0.1
    text = run_command("replay log.csv.gz --truth log.truth.json --top 5")
    assert "Confirmed 12 of 12 true edges, and 0 false edges." in text
    assert "and 7 more" in text


def test_replay_agrees_with_the_library(run_command, plant_log):
    rows = [line.split(",") for line in plant_log.read_text().splitlines()[1:]]
    times, sites, states = zip(*rows, strict=True)
    estimator = Estimator(window=1800, alpha=0.01)
    updates = estimator.observe_many(np.array(times, float), sites, np.array(states, int))
    updates += estimator.flush()
    result = json.loads(run_command("replay log.csv --json --window 30m --alpha 0.01 --updates u"))
    assert result.pop("reading")["shape"] == "reports"
    assert result.pop("input")["flips"] == len(rows) - 3
    assert result == estimator.graph().to_dict()
    assert len(result["edges"]) == 2
    written = [json.loads(line) for line in Path("u").read_text().splitlines()]
    assert written == [update.to_dict() for update in updates]


def test_dates_and_other_column_names(run_command):
    start = datetime(2024, 5, 1)
    rows = [
        f"{start + timedelta(seconds=time)};hall;{PLANT.sites[site]};{'ON' if state else 'off'}\n"
        for time, site, state in zip(*simulate(PLANT, 5000), strict=True)
    ]
    Path("log.csv").write_text("when;room;thing;value\n" + "".join(rows))
    flags = "--time when --site room,thing --state value --window 1h"
    result = json.loads(run_command(f"replay log.csv --json {flags}"))
    assert get_pairs(result["edges"]) == {
        frozenset((f"hall/{a}", f"hall/{b}")) for a, b, _ in PLANT.edges
    }
    assert result["time"].startswith("2024-05-01T01:23")
    assert "the last 3,600 seconds" in run_command(f"replay log.csv {flags}")


def test_every_row_is_accounted_for(run_command):
    rows = "x,1,a,1\nx,2,a,1\nx,3,a,0\n,,,\nx,4,a,unknown\ny,1,a,1\ny,2,a,0\n"
    Path("log.csv").write_text("Title\nrun," + HEADER + rows)
    counts = json.loads(run_command("replay log.csv --json"))["input"]
    assert {key: count for key, count in counts.items() if count} == {
        "rows": 7,
        "used": 6,
        "sites": 1,
        "runs": 2,
        "flips": 2,
        "first_or_unknown": 3,
        "repeats": 1,
        "empty_rows": 1,
        "lines_above_header": 1,
    }
    assert json.loads(run_command("replay log.csv --json --initial off"))["input"]["flips"] == 4
    text = run_command("replay log.csv")
    assert "7 rows: 2 flips of 1 site in 2 runs" in text
    assert "Too few flips to test 1 site: a." in text


def test_intervals_from_standard_input_give_the_same_edges(run_command, monkeypatch):
    on_times, rows = {}, ["thing,from,to,kind\n", "fan,1,2,test\n"]
    for time, site, state in zip(*simulate(PLANT, 5000), strict=True):
        if state > 0:
            on_times[site] = time
        elif site in on_times:
            rows.append(f"{PLANT.sites[site]},{on_times[site]},{time},real\n")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO("".join(rows).encode())))
    flags = "--site thing --start from --end to --where kind!=test"
    result = json.loads(run_command(f"replay - --json {flags}"))
    assert get_pairs(result["edges"]) == {frozenset((a, b)) for a, b, _ in PLANT.edges}
    counts = result["input"]
    assert (counts["used"], counts["filtered_out"]) == (len(rows) - 2, 1)
    assert counts["flips"] == 2 * counts["used"]


def test_the_summary_explains_how_home_automation_values_were_parsed(run_command):
    values = {"door": "on off on ?", "heater": "idle heat idle heat", "hall": "20 21 22 23"}
    rows = [
        f"{site},{value},2024-05-01T10:0{minute}:00.000Z\n"
        for site in values
        for minute, value in enumerate(values[site].split())
    ]
    Path("log.csv").write_text("entity_id,state,last_changed\n" + "".join(rows))
    text = " ".join(run_command("replay log.csv").split())
    for sentence in [
        "12 rows: 5 flips of 2 sites, from 01 May 2024 10:00:00 to 01 May 2024 10:03:00 UTC",
        "4 rows of 1 site had non-binary values: hall (",
        "stray value, read as unknown: door ('?')",
        "on is 'heat' for heater",
    ]:
        assert sentence in text
    assert "6 flips of 3 sites" in run_command("replay log.csv --threshold hall=21.5")


def test_toggles_from_an_unknown_start_have_no_signs(run_command, plant_log):
    rows = plant_log.read_text().splitlines(keepends=True)
    plant_log.write_text(rows[0] + "".join(rows[4:]))
    result = json.loads(run_command("replay log.csv --toggles --json"))
    assert get_pairs(result["edges"]) == {frozenset((a, b)) for a, b, _ in PLANT.edges}
    assert all(edge["coupling"] > 0 for edge in result["edges"])
    assert "no signs are claimed" in " ".join(run_command("replay log.csv --toggles").split())


def test_eviction_is_reported(run_command, plant_log):
    assert "exceeded the memory budget" in run_command("replay log.csv --max-flips 2e3")


def test_the_truth_is_the_model_at_the_end(run_command):
    run_command("simulate log.csv --graph chain --sites 3 --change 1000 0 1 0 --change 500 0 2 0.7")
    schedule = load_model("log.truth.json")
    assert [len(schedule.at(time).edges) for time in (0, 500, 1000)] == [2, 3, 2]
    result = json.loads(run_command("replay log.csv --window 3000 --json --truth log.truth.json"))
    assert get_pairs(result["edges"]) == {frozenset("02"), frozenset("12")}
    assert result["truth"]["false"] == result["truth"]["missed"] == []


def test_names_cannot_inject_markup_or_control_the_terminal(run_command):
    names = ["[red]a[/red]:smile:", "\x1b[2Jb\x9b\u202e"]
    save_model("special.json", from_edges([(*names, 0.8)]))
    run_command("simulate log.csv --model special.json --duration 2000")
    text = run_command("replay log.csv --truth special.json")
    assert "[red]a[/red]:smile:" in text
    assert r"\x1b[2Jb\x9b\u202e" in text
    assert text.replace("\n", "").isprintable()
    assert "\x1b" not in run_command("replay \x1b[2J.csv", status=1)


def test_the_output_reports_unconfirmed_edges_and_insufficient_data(capsys):
    blocked = SiteSummary("pump", 40, 0.1, 0.0, 0.2, 1.0, "glauber", 0.3, ("valve",))
    constant = SiteSummary("door", 0, *[math.nan] * 4, "glauber", math.inf, ())
    edges = [("valve", "pump", True), ("fan", "pump", True), ("fan", "valve", False)]
    likely = tuple(Edge(a, b, 0.5, 0.45, 0.55, 9, confirmed) for a, b, confirmed in edges)
    graph = Graph(1.0, likely, {"pump": blocked, "door": constant}, 0.3, ("door",))
    comparison = graph_output.describe_comparison(compare(graph, PLANT))
    terminal.print_sections(*graph_output.describe_graph(graph, 10), comparison)
    text = capsys.readouterr().out
    for sentence in [
        "1 more edge likely",
        "as strong as 0.30",
        "1 site: door",
        "limited for pump until the state of valve is known",
        "1 of 2 true edges, and 1 false edge",
        "at most 0.100; 0 of 1",
        "Missed: valve - fan (-0.60)",
        "False: fan - pump",
    ]:
        assert sentence in text
    assert "nan" not in text


@pytest.mark.parametrize(
    ("options", "edge_count"),
    [
        ("--graph lattice --sites 12", 17),
        ("--graph lattice --sites 12 --periodic", 24),
        ("--graph chain --sites 5 --periodic", 5),
        ("--graph tree --sites 9 --branching 3", 8),
        ("--sites 40 --degree 30", 600),
    ],
)
def test_graph_kinds(run_command, options, edge_count):
    assert f"with {edge_count} edges" in run_command(f"simulate log.csv --duration 1 {options}")


def test_site_options_reach_the_model(run_command):
    options = "--clocks 0.1:10 --field -0.2 --coupling 0.3 --dynamics metropolis --propose-on 0.7"
    run_command(f"simulate log.csv --duration 1 --truth model.json {options}")
    model = load_model("model.json").first
    assert model.dynamics == Metropolis(0.7, 1.0)
    assert (set(model.fields), set(model.couplings)) == ({-0.2}, {0.3})
    assert 0.1 <= model.clocks.min() < 0.5 < 2 < model.clocks.max() <= 10


def test_the_seed_determines_the_log(run_command):
    for name, seed in [("a", 1), ("b", 1), ("c", 2)]:
        run_command(f"simulate {name} --duration 10 --seed {seed}")
    assert Path("a").read_text() == Path("b").read_text() != Path("c").read_text()


def test_duration_parsing():
    texts = ["2.5", "1e3", "250ms", "90s", "15m", "15min", "2h", "7d"]
    assert list(map(parse_duration, texts)) == [2.5, 1000, 0.25, 90, 900, 900, 7200, 604_800]


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("replay absent.csv", 1, "absent.csv: No such file"),
        ("replay .", 1, "no checkpoint. Use a directory"),
        ("replay invalid.csv", 1, "invalid.csv, line 5: "),
        ("replay invalid.csv --run day", 1, "no column 'day'"),
        ("replay log.csv --max-sites 2", 1, "log.csv, line 4: The site 'fan'"),
        ("replay log.csv --where state", 2, "not a condition"),
        ("replay log.csv --events --end time", 1, "are incompatible with --events"),
        ("replay invalid.csv --updates other.json", 1, "--skip-unreadable"),
        ("replay log.csv --alpha 2", 1, "alpha"),
        ("replay log.csv --window soon", 2, "'soon' is not a duration"),
        ("replay log.csv --window 0", 2, "positive"),
        ("replay log.csv --truth log.csv", 1, "not a model file"),
        ("replay log.csv --truth other.json", 1, "are not the data's"),
        ("replay log.csv --updates ./log.csv", 1, "overwrite the log"),
        ("replay log.csv --updates link.csv", 1, "overwrite the log"),
        ("replay log.csv --truth plant.json --updates plant.json", 1, "overwrite the true model"),
        ("simulate plant.json --model plant.json", 1, "overwrite the --model file"),
        ("simulate log.csv --model log.truth.json", 1, "overwrite the --model file"),
        ("simulate new.csv --truth new.csv", 1, "overwrite the log"),
        ("simulate absent/new.csv", 1, "No such file"),
        ("simulate log.csv --model plant.json --sites 5", 1, "--sites has no effect"),
        ("simulate log.csv --propose-on 0.5", 1, "needs --dynamics metropolis"),
        ("simulate log.csv --sites 5", 1, "even"),
        ("simulate log.csv --clocks 2:1", 2, "rising range"),
        ("simulate log.csv --change 10 0 99 1", 1, "no site '99'"),
        ("simulate log.csv --change 1e9 0 1 1", 1, "longer --duration"),
        ("simulate log.csv --change 10 0 1 much", 1, "cannot be read"),
    ],
)
def test_an_error_is_explained_and_changes_no_file(run_command, plant_log, line, status, message):
    Path("invalid.csv").write_text(HEADER + "1,a,1\n\n5,a,0\nlate,a,1\n")
    save_model("other.json", from_edges([("x", "y", 1)]))
    os.link("log.csv", "link.csv")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert message in run_command(line, status)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_an_interrupt_exits_without_a_traceback(run_command, plant_log, monkeypatch):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(Estimator, "observe_many", raise_interrupt)
    assert run_command("replay log.csv", status=130) == "streamising: Interrupted.\n"


@pytest.mark.skipif(os.name == "nt", reason="Windows reports a closed pipe as another error")
def test_a_closed_pipe_prints_no_error(run_command, plant_log):
    run_command("replay log.csv")  # Compile first, so that no compilation notice is printed.
    read_fd, write_fd = os.pipe()
    os.close(read_fd)
    program = [sys.executable, "-m", "streamising", "replay", "log.csv", "--json"]
    result = subprocess.run(program, stdout=write_fd, stderr=subprocess.PIPE)
    os.close(write_fd)
    assert (result.returncode, result.stderr) == (141, b"")


def test_help_imports_no_large_library():
    program = (
        "import sys, streamising.cli; streamising.cli.build_parser().format_help(); "
        "print({'numpy', 'numba', 'duckdb', 'pyarrow', 'rich'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"


def test_a_replay_restores_the_garbage_collector_settings(tmp_path):
    (tmp_path / "log.csv").write_text("time,site,state\n0,a,1\n1,a,0\n")
    before = gc.get_threshold(), gc.get_freeze_count()
    assert main(["replay", str(tmp_path / "log.csv")]) == 0
    assert (gc.get_threshold(), gc.get_freeze_count()) == before
