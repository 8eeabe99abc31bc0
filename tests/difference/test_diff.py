"""``diff`` from Python and from the command line."""

import json
from dataclasses import replace

import numpy as np
import pandas
import pytest
from feeds import build_sparse_model, get_edge_pairs, merge_feeds, sample_state_matrix

from streamising import InputError, diff
from streamising.cli import main
from streamising.difference import Snapshots
from streamising.difference.block_variance import estimate_sum_variance
from streamising.difference.tuning import BLOCK_COUNT
from streamising.logs import LogReader
from streamising.model import Metropolis, from_matrix, simulate

NORMS = [None, "l1", "group", "node"]
MODEL = build_sparse_model(10, 0.4)
REMOVED = MODEL.edges[0][:2]
ADDED = next((5, b) for b in range(6, 10) if not MODEL.coupling_matrix()[5, b])
CHANGED = MODEL.with_coupling(*REMOVED, 0).with_coupling(*ADDED, 0.5)
EXPECTED = {frozenset(REMOVED), frozenset(ADDED)}
UNCHANGED_SITE = min(set(range(10)) - {*REMOVED, *ADDED})
EXPECTED_NAMES = {frozenset(f"s{site}" for site in pair) for pair in EXPECTED}


def simulate_log(model, seed, duration=2000):
    return simulate(model, duration, seed=seed)


def simulate_table(model, seed, row_count=3000, step=2.0):
    return sample_state_matrix(
        simulate_log(model, seed, row_count * step), step * np.arange(row_count)
    )


def simulate_frame(model, seed):
    return pandas.DataFrame(simulate_table(model, seed)).add_prefix("s")


def to_long_frame(reports):
    times, sites, states = reports
    return pandas.DataFrame({"time": times, "site": [f"s{k}" for k in sites], "state": states})


@pytest.fixture
def run_diff(tmp_path, capsys):
    def run_command(frames, *options, **csv_options):
        paths = [tmp_path / f"{k}.csv" for k in range(len(frames))]
        for frame, path in zip(frames, paths, strict=True):
            frame.to_csv(path, **{"index": False} | csv_options)
        status = main(["diff", *map(str, paths), *options])
        out, err = capsys.readouterr()
        return err if status else json.loads(out) if "--json" in options else out

    return run_command


def get_named_pairs(result):
    return {frozenset((change["a"], change["b"])) for change in result["changes"]}


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("simulate_input", [simulate_log, simulate_table])
def test_finds_exactly_the_changed_pairs(simulate_input, norm):
    result = diff(simulate_input(MODEL, 1), simulate_input(CHANGED, 2), norm=norm)
    assert get_edge_pairs(result.changes) == EXPECTED
    assert not result.fields
    before, after = MODEL.coupling_matrix(), CHANGED.coupling_matrix()
    for change in result.changes:
        pair = change.a, change.b
        assert change.low < after[pair] - before[pair] < change.high
        assert (change.before, change.after) == pytest.approx((before[pair], after[pair]), abs=0.12)
        assert change.direct * change.difference > 0 if norm else change.direct is None


def test_a_log_is_compared_with_snapshots_and_progress_is_reported():
    fractions = []
    result = diff(simulate_log(MODEL, 1), simulate_table(CHANGED, 2), progress=fractions.append)
    assert (len(set(fractions)) > 10, fractions[-1]) == (True, 1) and np.diff(
        fractions
    ).min() > -1e-9
    assert (get_edge_pairs(result.changes), result.kinds) == (EXPECTED, ("flips", "snapshots"))


def test_the_direct_estimate_keeps_its_sign_when_the_second_table_is_longer():
    result = diff(simulate_table(MODEL, 1, 2000), simulate_table(CHANGED, 2), norm="l1")
    assert [change.direct * change.difference > 0 for change in result.changes] == [True, True]
    assert not result.direct.steps[0].selected


@pytest.mark.parametrize("norm", [None, "node"])
def test_a_rewired_site_is_reported(norm):
    couplings = MODEL.coupling_matrix()
    couplings[0] *= -1
    couplings[:, 0] *= -1
    result = diff(simulate_log(MODEL, 1), simulate_log(from_matrix(couplings), 2), norm=norm)
    assert result.rewired == [0]
    assert get_edge_pairs(result.changes) == {
        frozenset((0, b)) for b in np.flatnonzero(couplings[0])
    }


@pytest.mark.parametrize("norm", [None, "l1"])
@pytest.mark.parametrize("simulate_input", [simulate_log, simulate_table])
def test_fields_and_clocks_are_not_edges(simulate_input, norm):
    fields = np.zeros(10)
    fields[list(REMOVED)] = 0.7
    modified = replace(MODEL, fields=fields, clocks=np.linspace(0.5, 3, 10), dynamics=Metropolis())
    result = diff(simulate_input(MODEL, 1), simulate_input(modified, 2), norm=norm)
    assert not result.changes
    assert {change.site for change in result.fields} == set(REMOVED)
    assert all(change.low < 0.7 < change.high for change in result.fields)


def test_no_false_changes_with_strong_couplings_and_unequal_autocorrelated_tables():
    model = build_sparse_model(10, 1.0)
    before = [simulate_table(model, seed, 8000, 0.2) for seed in range(20)]
    after = [simulate_table(model, 50 + seed, 500, 0.2) for seed in range(20)]
    assert sum(bool(result.changes) for result in map(diff, before, after)) <= 1


def test_no_false_changes_with_a_few_long_dwells_between_bursts():
    rng = np.random.default_rng(0)

    def simulate_bursts(row_count):
        gaps = rng.exponential(np.where(rng.random((20, 2000)) < 0.06, 300, 1))
        times = np.arange(row_count)
        return np.column_stack([np.searchsorted(row.cumsum(), times) % 2 for row in gaps])

    results = [diff(simulate_bursts(6000), simulate_bursts(3000)) for _ in range(20)]
    assert sum(bool(result.changes) for result in results) <= 1


def test_more_data_lowers_the_detection_limit():
    tables = [[simulate_table(MODEL, seed, count) for seed in (1, 2)] for count in (1000, 16_000)]
    limits = [diff(before, after).hiding for before, after in tables]
    assert 3 < limits[0] / limits[1] < 5.5


def test_block_variance_accounts_for_autocorrelation():
    rng = np.random.default_rng(0)
    series = [rng.normal(size=BLOCK_COUNT // 8).repeat(8) for _ in range(200)]
    variances = [estimate_sum_variance(blocks)[0] for blocks in series]
    assert np.mean(variances) == pytest.approx(8 * BLOCK_COUNT, rel=0.15)


def test_a_site_in_one_log_is_reported_and_causes_no_false_change():
    times, sites, states = simulate_log(MODEL, 2)
    is_kept = sites != 3
    result = diff(simulate_log(MODEL, 1), (times[is_kept], sites[is_kept], states[is_kept]))
    assert (result.only_before, result.only_after, result.changes) == ([3], [], [])


def test_a_stuck_sensor_is_reported_and_causes_no_false_change():
    times, sites, states = simulate_log(MODEL, 2, 8000)
    is_kept = (sites != 3) | (times == 0)
    result = diff(simulate_log(MODEL, 1, 8000), (times[is_kept], sites[is_kept], states[is_kept]))
    assert not result.changes and result.notes[0].startswith("3 does not flip after")


@pytest.mark.parametrize("norm", [None, "l1"])
def test_unknown_states_and_a_stuck_site(norm):
    before = np.c_[simulate_table(MODEL, 0), np.ones(3000)]
    after = np.c_[simulate_table(CHANGED, 1), np.ones(3000)]
    before[::2, 10] = 0
    after[np.random.default_rng(0).random(after.shape) < 0.03] = np.nan
    result = diff(before, after, norm=norm)
    assert get_edge_pairs(result.changes) == EXPECTED
    assert result.notes[0].startswith("10 does not flip after")


def test_an_inexact_split_finds_the_changes():
    times, sites, states = simulate_log(CHANGED, 2, 8000)
    combined = merge_feeds(simulate_log(MODEL, 1, 10_000), (times + 10_000, sites, states))
    assert get_edge_pairs(diff(combined, split=8000).changes) == EXPECTED


def test_runs_are_pooled():
    frames = [to_long_frame(simulate_log(CHANGED, k, 500)).assign(run=k) for k in range(4)]
    runs = pandas.concat(frames)
    with LogReader(to_long_frame(simulate_log(MODEL, 9))) as before, LogReader(runs) as after:
        assert get_edge_pairs(diff(before, after).changes) == EXPECTED_NAMES


def test_insufficient_data_reports_no_change():
    before, after = np.random.default_rng(0).choice([-1, 1], (2, 12, 30))
    result = diff(before, after, norm="l1")
    assert not result.changes
    assert "unbounded" in result.notes[0]
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["hiding"] is None


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"norm": "l2"}, "not one of"),
        ({"alpha": 0}, "alpha"),
        ({"split": 3}, "two recordings"),
        ({"strength": 2}, "a norm"),
        ({"groups": {"a": [0, 1]}}, "group norm"),
        ({"norm": "group", "groups": {"a": "x*"}}, "fewer than two"),
        ({"norm": "group", "groups": {"a": [0, 1], "b": [1, 2]}}, "one group at most"),
        ({"after": Snapshots(np.eye(2), ["x", "y"])}, "same name in both"),
        ({"after": [[0, 1, 7]]}, "Row 0, column 2"),
        ({"after": "after.csv"}, "LogReader"),
        ({"after": None, "split": 3}, "from 1 to 2"),
    ],
)
def test_invalid_arguments_raise_input_error(settings, message):
    with pytest.raises(InputError, match=message):
        diff(np.eye(3), **{"after": np.eye(3)} | settings)


def test_command_on_logs(run_diff):
    logs = [to_long_frame(simulate_log(MODEL, 1)), to_long_frame(simulate_log(CHANGED, 2))]
    result = run_diff(logs, "--json", "--norm", "group", "--group", f"pair=s{ADDED[0]},s{ADDED[1]}")
    assert (get_named_pairs(result), result["changed_groups"]) == (EXPECTED_NAMES, ["pair"])
    assert result["input"][0]["used"] == len(logs[0])


def test_command_splits_one_log_at_a_date(run_diff):
    times, sites, states = simulate_log(CHANGED, 2)
    frame = to_long_frame(merge_feeds(simulate_log(MODEL, 1), (times + 2000, sites, states)))
    frame["time"] = pandas.Timestamp("2024-05-01") + pandas.to_timedelta(frame["time"], "s")
    result = run_diff([frame], "--json", "--split", "2024-05-01T00:33:20")
    assert get_named_pairs(result) == EXPECTED_NAMES
    assert "nothing before" in run_diff([frame], "--split", "2023-01-01")
    assert "one log and --split" in run_diff([frame])


@pytest.mark.parametrize(
    ("transform", "csv_options"),
    [
        (lambda frame: frame, {}),
        (lambda frame: frame.rename(columns={f"s{UNCHANGED_SITE}": "t"}), {}),
        (lambda frame: 2.0 * frame - 1, {"sep": ";", "index": True}),
        (lambda frame: frame.assign(time=frame.index), {}),
        (lambda frame: frame.assign(time=frame.index**1.1), {}),
        (lambda frame: frame.map(["off", "on"].__getitem__), {}),
    ],
)
def test_command_on_snapshots(run_diff, transform, csv_options):
    frames = [transform(simulate_frame(MODEL, 1)), transform(simulate_frame(CHANGED, 2))]
    result = run_diff(frames, "--json", **csv_options)
    assert (get_named_pairs(result), len(result["sites"])) == (EXPECTED_NAMES, 10)
    assert (result["kinds"], result["sizes"]) == (["snapshots"] * 2, [3000] * 2)


def test_names_in_snapshots_are_read_as_in_logs(run_diff):
    before = simulate_frame(MODEL, 1).rename(columns={"s0": "Tu\u0308r"})
    after = simulate_frame(CHANGED, 2).rename(columns={"s0": "T\u00fcr"})
    result = run_diff([before, after], "--json")
    assert "T\u00fcr" in result["sites"]


def test_snapshots_with_no_rows_are_rejected(tmp_path, capsys):
    (path := tmp_path / "none.csv").write_text("pump,fan\n")
    assert main(["diff", str(path), str(path)]) == 1
    assert "none.csv has a header but no rows" in capsys.readouterr().err


def test_command_numbers_the_columns_of_a_table_with_no_header(run_diff):
    frames = [simulate_frame(MODEL, 1), simulate_frame(CHANGED, 2)]
    result = run_diff(frames, "--json", header=False)
    assert get_named_pairs(result) == {frozenset(map(str, pair)) for pair in EXPECTED}


@pytest.mark.parametrize("title", ["Line 4" + "," * 9 + "\n", "Line 4,,\r\n,,\n\n"])
def test_a_title_above_snapshots_is_not_read_as_the_header(tmp_path, capsys, title):
    paths = [tmp_path / "before.csv", tmp_path / "after.csv"]
    for seed, (path, model) in enumerate(zip(paths, [MODEL, CHANGED], strict=True), 1):
        path.write_bytes((title + simulate_frame(model, seed).to_csv(index=False)).encode())
    assert main(["diff", *map(str, paths), "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert (get_named_pairs(result), result["sizes"]) == (EXPECTED_NAMES, [3000] * 2)


@pytest.mark.parametrize(
    "text", ["pump,fan\n0,1\n1,0,1\n", "Line 4,May,\npump,fan,door\n0,1,1\n1,0,1\n"]
)
def test_a_table_that_does_not_match_its_header_is_rejected(tmp_path, capsys, text):
    path = tmp_path / "ragged.csv"
    path.write_text(text)
    assert main(["diff", str(path), str(path)]) == 1
    assert "same number of cells on every line" in capsys.readouterr().err


def test_default_groups_use_name_prefixes(run_diff):
    names = {f"s{k}": f"{'hall' if k < 5 else 'yard'}/{k}" for k in range(10)}
    frames = [simulate_frame(MODEL, 0), simulate_frame(CHANGED, 1)]
    frames = [frame.rename(columns=names) for frame in frames]
    result = run_diff(frames, "--json", "--norm", "group")
    assert list(result["direct"]["groups"]) == ["hall", "yard"]
    assert "yard" in result["changed_groups"]
    frames = [simulate_frame(MODEL, 1), simulate_frame(MODEL, 2)]
    assert "--group NAME=" in run_diff(frames, "--norm", "group")


def test_tables_show_names_as_plain_text(run_diff):
    names = {f"s{ADDED[0]}": "[bold]\x1b[2Jpump"}
    frames = [simulate_frame(MODEL, 0), simulate_frame(CHANGED, 1)]
    frames = [frame.rename(columns=names) for frame in frames]
    text = run_diff(frames, "--norm", "l1", "--path")
    assert "2 changed couplings" in text
    assert r"[bold]\x1b[2Jpump" in text
    assert "\x1b" not in text
