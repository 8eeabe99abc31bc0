"""Triggers in the terminal and in JSON."""

import json

import pytest
from trigger_examples import TRIGGER_GRAPH, simulate_pump_and_valve

from streamising import Update
from streamising.cli import main
from streamising.cli.output.graph import print_result
from streamising.cli.output.live import format_update_lines

OPENING_TEXT = "valve turns on 2.0 s (1.9 to 2.1) after pump turns on, in 94% of 212 cases"
CLOSING_TEXT = "valve turns off 0.50 s (0.45 to 0.55) after pump turns off, in 50% of 200 cases"
INHIBITION_TEXT = "fan turns on 0.25 times as often from 10 to 30 ms after valve turns on"


def print_lines(capsys, max_rows):
    print_result("Input", [], TRIGGER_GRAPH, None, max_rows)
    return [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]


def test_the_table_has_a_row_for_each_trigger(capsys):
    lines = print_lines(capsys, 30)
    start = lines.index("2 arrows, 2 confirmed")
    assert lines[start + 1 : start + 5] == [
        "from to effect explains",
        f"pump valve {OPENING_TEXT} 80% confirmed",
        f"{CLOSING_TEXT} 25%",
        f"valve fan {INHIBITION_TEXT} confirmed",
    ]


def test_the_row_limit_counts_arrows(capsys):
    lines = print_lines(capsys, 1)
    assert lines[lines.index(f"{CLOSING_TEXT} 25%") + 1] == "... and 1 more"


def test_a_feed_with_only_arrows_has_no_bound_on_edges(capsys):
    lines = print_lines(capsys, 30)
    assert "No confirmed edges" not in lines
    assert lines[lines.index("Data sufficiency") + 1 :] == [
        "Most links here are arrows, and no bound is computed for a missing arrow. "
        "A rare or weak effect may need more data.",
        "No confirmed link, and fewer than 24 flips, at 1 site: idle.",
    ]


def test_watch_prints_each_trigger_of_a_confirmed_arrow():
    update = Update("arrow_confirmed", 7.0, "pump", "valve", arrow=TRIGGER_GRAPH.arrows[0])
    assert format_update_lines(update) == [
        f"time 7  arrow confirmed: {OPENING_TEXT}; this explains 80% of such flips",
        f"time 7  arrow confirmed: {CLOSING_TEXT}; this explains 25% of such flips",
    ]


@pytest.mark.parametrize("is_events", [False, True], ids=["reports", "events without --hold"])
def test_replay_json_has_the_delay(capsys, tmp_path, is_events):
    rows = [
        f"{t:.3f},{site},{on}\n" for t, site, on in simulate_pump_and_valve() if on >= is_events
    ]
    (path := tmp_path / "log.csv").write_text("time,site,state\n" + "".join(rows))
    assert main(["replay", str(path), "--json", *["--events"] * is_events]) == 0
    [arrow] = (x for x in json.loads(capsys.readouterr().out)["arrows"] if x["confirmed"])
    [trigger] = (x for x in arrow["triggers"] if x["target_state"])
    assert (arrow["source"], arrow["target"], trigger["source_state"]) == ("pump", "valve", True)
    assert trigger["delay"] == pytest.approx(2.0, abs=0.05)
