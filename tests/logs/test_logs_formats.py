"""Each file format gives the reports of the equivalent CSV file, or a clear error."""

import gzip
import json
from datetime import timedelta

import numpy as np
import openpyxl
import pytest
from log_reading import (
    format_csv,
    list_changes,
    list_intervals,
    read_log,
    read_reports,
    simulate_flips,
    to_date,
)
from vcd import VCDWriter

from streamising import InputError, LimitError
from streamising.logs import workspace

SITES = ["pump", "main valve", "fan"]
FLIPS = simulate_flips(SITES)
EXPECTED = list_changes(FLIPS)
HEADER = "time,site,state"


@pytest.mark.parametrize("padding", ["\t", " "])
def test_aligned_columns(write_file, padding):
    def align(cells):
        gaps = (3 - len(c) // 8 if padding == "\t" else 24 - len(c) for c in map(str, cells))
        return "".join(f"{cell}{padding * gap}" for cell, gap in zip(cells, gaps, strict=True))

    rows = [(to_date(time), site, state) for time, site, state in FLIPS]
    lines = map(align, [("Time", "Sensor name", "State"), ("----", "-----", "---"), *rows])
    assert list_changes(read_reports(write_file("\n".join(lines)))) == EXPECTED


def test_numpy_savetxt(tmp_path):
    flips = simulate_flips([0, 1, 2])
    np.savetxt(tmp_path / "log.txt", flips, header="time site state")
    assert read_reports(tmp_path / "log.txt") == [(t, str(site), s) for t, site, s in flips]


@pytest.mark.parametrize("skip", [False, True])
def test_tables_with_different_headers_in_one_file(write_file, skip):
    def format_table(site, names):
        cells = [{"_time": t, "_value": s, "_field": site} for t, name, s in FLIPS if name == site]
        rows = [("", "", 0, *(row.get(name, "x") for name in names)) for row in cells]
        return format_csv(
            f"#group,false,true\n#datatype,long\n,result,table,{','.join(names)}", rows
        )

    names = ["_time", "_value", "_field"]
    text = "\n".join(map(format_table, SITES, [names, ["note", *names[::-1]], names]))
    path = write_file(text.replace("\n", "\r\n"))
    assert list_changes(read_reports(path, skip_unreadable=skip)) == EXPECTED
    assert read_log(path, run_per_file=True)[1].runs == 1
    with pytest.raises(InputError, match=f"line {text.count(chr(10)) + 1}: The time 'x'"):
        read_reports(write_file(text + ",,0,x,1,fan\n"))


def list_records(site, is_minimal=False):
    records = [{"state": s, "last_changed": t} for t, name, s in FLIPS if name == site]
    attributes = {"entity_id": site, "attributes": {"forecast": [{"time": 1}]}}
    return [r | attributes if k == 0 or not is_minimal else r for k, r in enumerate(records)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize(
    "document",
    [
        [record for site in SITES for record in list_records(site)],
        [list_records(site) for site in SITES],
        [list_records(site, is_minimal=True) for site in SITES],
        {"status": "success", "data": {"rows": [r for s in SITES for r in list_records(s)]}},
        {s: [{"t": t, "value": v} for t, name, v in FLIPS if name == s] for s in SITES},
        [{"metric": {"job": s}, "values": [[t, v] for t, n, v in FLIPS if n == s]} for s in SITES],
        [{"tag": s, "data": [{"t": t, "val": v} for t, n, v in FLIPS if n == s]} for s in SITES],
    ],
)
def test_json_documents(write_file, document, encoding):
    path = write_file(json.dumps(document, indent=1).encode(encoding), "log.json")
    assert list_changes(read_reports(path)) == EXPECTED


def write_workbook(path, **sheets):
    workbook = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    workbook.save(path)
    return path


def test_workbook_sheets_are_read_together(tmp_path):
    header, path = HEADER.split(","), tmp_path / "log.xlsx"
    rows = [(to_date(time), site, bool(state)) for time, site, state in FLIPS]
    write_workbook(
        path,
        about=[["Notes"]],
        early=[["Title"], [], header, *rows[:30]],
        late=[header, *rows[30:]],
    )
    reports, contents = read_log(path)
    assert list_changes(reports) == EXPECTED
    assert contents.skipped_sheets == [f"{path}, sheet 'about'"]
    assert len(read_reports(path, sheet="early")) == 30
    with pytest.raises(InputError, match=r"no sheet 'x'.*'early'"):
        read_reports(path, sheet="x")


def test_each_sheet_without_a_site_column_is_a_site(tmp_path):
    rows = {site: [(time, state) for time, name, state in FLIPS if name == site] for site in SITES}
    sheets = {site: [("time", "value"), *rows[site]] for site in SITES}
    assert list_changes(read_reports(write_workbook(tmp_path / "a.xlsx", **sheets))) == EXPECTED


def test_workbook_durations_and_row_numbers(tmp_path):
    rows = [(to_date(a), timedelta(seconds=b - a), site) for a, b, site in list_intervals(FLIPS)]
    table = [[], ["start", "duration", "site"], *rows]
    assert list_changes(read_reports(write_workbook(tmp_path / "a.xlsx", log=table))) == EXPECTED
    with pytest.raises(InputError, match=f"sheet 'log', line {len(table) + 1}: The time 'Total'"):
        read_reports(write_workbook(tmp_path / "a.xlsx", log=[*table, ["Total", 1, "a"]]))


def test_value_change_dump(tmp_path):
    with (tmp_path / "log.vcd").open("w") as file, VCDWriter(file, "10 ms") as writer:
        wire = writer.register_var("top.cpu", "irq", "wire", 1)
        bus = writer.register_var("top", "phase", "wire", 2, init=0)
        for step in range(1, 8):
            writer.change(wire, 50 * step, "z" if step == 3 else step % 2)
            writer.change(bus, 50 * step, step % 3)
    reports, contents = read_log(tmp_path / "log.vcd")
    assert contents.sites == ["cpu.irq", "phase=0", "phase=1", "phase=2"]
    changes = list_changes(reports)
    assert changes[0, "cpu.irq"][:5] == [(0, None), (0.5, 1), (1, 0), (1.5, None), (2, 0)]
    assert changes[0, "phase=2"] == [(1, 1), (1.5, 0), (2.5, 1), (3, 0)]


def test_value_change_dump_with_spaces_in_names(write_file):
    text = "$var wire 1 ! Tür 0 $end\n$enddefinitions $end\n#0 0!\n#5 1!\n"
    assert read_reports(write_file(text, "a.vcd")) == [(0, "Tür 0", 0), (5, "Tür 0", 1)]


VCD_HEADER = (
    "$timescale 1 ms $end $var wire 2 # a $end $var real 1 b b $end\n$enddefinitions\n$end\n"
)


def test_value_change_dump_with_every_kind_of_word(write_file):
    """The identifier codes # and b also begin a time and a vector."""
    body = "$dumpvars b00 # r0 b $end\n$comment 1# #9\n$end #500.0 B01\n# r1e0 b\r\n#1500 bx1 # L#"
    assert read_reports(write_file(VCD_HEADER + body, "a.vcd")) == [
        *[(0, "a", 0), (0, "b", 0), (0.5, "a", 1), (0.5, "b", 1)],
        *[(1.5, "a", None), (1.5, "a", 0)],
    ]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("1?", "line 5 has an undeclared identifier"),
        ("#1.5", "line 5 has an invalid time"),
        ("b12 #", "line 5 has an invalid time, value"),
        ("$timescale 1 s $end", "line 5 has an invalid time, value or keyword"),
        ("b01", "line 5 is incomplete"),
        ("$comment\n#5 1#", "line 6 is incomplete"),
    ],
)
def test_invalid_value_change_is_reported_with_its_line(write_file, body, message):
    with pytest.raises(InputError, match=message):
        read_reports(write_file(f"{VCD_HEADER}#0 0#\n{body}", "a.vcd"))


def test_kilosort_directory(tmp_path):
    np.save(tmp_path / "spike_times.npy", np.array([[100], [300], [900]], np.uint64))
    np.save(tmp_path / "spike_clusters.npy", np.array([7, 2, 7], np.int32))
    with pytest.raises(InputError, match=r"params\.py must give the sampling rate"):
        read_reports(tmp_path)
    (tmp_path / "params.py").write_text("raise SystemExit\nsample_rate = 200.\n")
    (tmp_path / "cluster_group.tsv").write_text("cluster_id\tgroup\n7\tgood\n")
    onsets = [report for report in read_reports(tmp_path) if report[2]]
    assert onsets == [(0.5, "7", 1), (1.5, "2", 1), (4.5, "7", 1)]
    assert read_log(tmp_path, where={"group": "good"})[1].sites == ["7"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("log.xlsx", HEADER, "cannot be read as a workbook"),
        ("log.vcd", HEADER, "not a valid value change dump"),
        ("log.parquet", HEADER, "cannot be read as Parquet"),
        ("log.jsonl", '{"time": 1, "site": "a", "state": 1}\n{"time": 2, "si', "malformed"),
        ("log.json", "[1, 2]", "no JSON objects"),
        ("log.json", '[{"time": 1, "x": 2, "value": 1}]', "no column 'site'"),
        ("log.json", "[" * 100_000 + "]" * 100_000, "nested too deeply"),
    ],
    ids=lambda value: value[:20],
)
def test_damaged_file_gives_an_error_without_database_terms(write_file, name, content, message):
    with pytest.raises(InputError, match=message) as error:
        read_reports(write_file(content, name))
    assert "Error" not in str(error.value)


def test_implausible_compression_is_rejected(write_file, monkeypatch):
    monkeypatch.setattr(workspace, "MIN_EXPANSION_LIMIT_BYTES", 2**20)
    content = gzip.compress((HEADER + "\n" + "1,a,1\n" * 10**6).encode())
    with pytest.raises(LimitError, match="250 times its size"):
        read_reports(write_file(content, "log.csv.gz"))


@pytest.mark.parametrize("row_count", [1, 300_000])
def test_huge_line_is_reported_with_its_number(write_file, row_count):
    text = f"{HEADER}\n" + "1,a,1\n" * row_count + "2," + "b" * 5_000_000 + ",1\n3,a,0\n"
    with pytest.raises(LimitError, match=f"line {row_count + 2}: The line is longer"):
        read_reports(write_file(text))


@pytest.mark.parametrize("skip", [False, True])
@pytest.mark.parametrize("bad_row", ["x,a,1", "1,a,1,1"])
def test_skipping_most_rows_is_neither_advised_nor_allowed(write_file, bad_row, skip):
    path = write_file(f"{HEADER}\n1,a,1\n" + f"{bad_row}\n" * 5)
    with pytest.raises(InputError) as error:
        read_reports(path, skip_unreadable=skip)
    assert "--skip-unreadable" not in str(error.value)
    with pytest.raises(InputError, match="--skip-unreadable"):
        read_reports(write_file(format_csv(HEADER, FLIPS) + f"{bad_row}\n"))
