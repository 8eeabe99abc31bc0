"""Reading and writing logs."""

import gzip
import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest
from log_reading import list_reports, read_reports
from numpy.testing import assert_array_equal

from streamising import InputError
from streamising.logs import Columns, LogReader, write_log
from streamising.logs.workspace import Workspace
from streamising.model import IsingModel, simulate, simulate_chunks
from streamising.parsing.states import Vocabulary, get_default_state, parse_value

HEADER = "time,site,state\n"
ROWS = "0,007,1\n0.5,7,0\n1.25,Küche #2,1\n2,'a',0\n2,007,\n"
CLEAN = HEADER + ROWS
REPORTS = [(0, "007", 1), (0.5, "7", 0), (1.25, "Küche #2", 1), (2, "'a'", 0), (2, "007", None)]


@pytest.mark.parametrize(
    "text",
    [
        pytest.param(CLEAN, id="clean"),
        pytest.param("\ufeff" + CLEAN, id="byte-order mark"),
        pytest.param(CLEAN.replace("\n", "\r\n"), id="CRLF"),
        pytest.param(CLEAN.replace("\n", "\r"), id="CR"),
        pytest.param("\ufeff" + CLEAN.replace("\n", "\r\n", 2), id="mixed line endings"),
        pytest.param("# " + CLEAN, id="commented header"),
        pytest.param("# Export\n#" + CLEAN + "# end, of, data\n", id="comments"),
        pytest.param(HEADER + "----,----,-----\n".replace(",", " ") + ROWS, id="horizontal rule"),
        pytest.param(CLEAN.replace("\n2,", "\n" + HEADER + "2,"), id="repeated header"),
        pytest.param(CLEAN.replace("Küche #", "Küche\u00a0#\u200b"), id="invisible characters"),
        pytest.param(CLEAN.rstrip(), id="no final newline"),
        pytest.param(CLEAN.replace(",", "\t"), id="tabs"),
        pytest.param(CLEAN.replace(",", ";").replace(".", ","), id="decimal commas"),
        pytest.param("\n\n" + CLEAN.replace("\n", "\n\n"), id="blank lines"),
        pytest.param(CLEAN.replace("\n", "\n  \n"), id="lines of spaces"),
        pytest.param(HEADER[:-1] + ",note\n" + ROWS[:-1] + ',"a\nb"\n', id="unused cells omitted"),
        pytest.param("Export of 3 May, plant 2\n\n" + CLEAN, id="title"),
        pytest.param(("Export\n\n\n" + CLEAN).replace("\n", "\r\n"), id="title and CRLF"),
        pytest.param('The 2" pipe\n' + CLEAN, id="title with an inch mark"),
        pytest.param('"Export\nof May",,\n,,\n' + CLEAN + ",,\n", id="spreadsheet title"),
        pytest.param("sep=;\n" + CLEAN.replace(",", ";"), id="separator line"),
        pytest.param(CLEAN.replace("\n", ',"x, y"\n'), id="extra column"),
        pytest.param(HEADER[:-1] + ",note\n" + ROWS.replace("\n", ',"a;b;c;d;e,f"\n'), id="notes"),
        pytest.param("TIME,Site,State\n" + ROWS, id="header case"),
        pytest.param(CLEAN.replace(",", " , "), id="padding"),
        pytest.param('"' + CLEAN.replace(",", '","').replace("\n", '"\n"')[:-1], id="quoted"),
    ],
)
def test_csv_variants_give_the_same_reports(write_file, text):
    assert read_reports(write_file(text)) == REPORTS


@pytest.mark.parametrize("encoding", ["utf-16", "latin-1", "cp1252"])
def test_non_utf8_encoding_must_be_specified(write_file, encoding):
    path = write_file(CLEAN.encode(encoding))
    assert read_reports(path, encoding=encoding) == REPORTS
    with pytest.raises(InputError, match="--encoding"):
        read_reports(path)


def test_gzip_is_read_and_corrupt_gzip_is_rejected(write_file):
    assert read_reports(write_file(gzip.compress(CLEAN.encode()), "log.csv.gz")) == REPORTS
    compressed = gzip.compress(
        (HEADER + "".join(f"{k},a,{k % 2}\n" for k in range(50_000))).encode()
    )
    for corrupt in (compressed[:30], compressed[:-1000], CLEAN.encode()):
        with pytest.raises(InputError, match=r"log\.csv\.gz cannot be read"):
            read_reports(write_file(corrupt, "log.csv.gz"))


def test_file_name_is_not_expanded_as_a_glob(write_file):
    write_file(HEADER + "9,other,1\n", "Bo's1.csv")
    assert read_reports(write_file(CLEAN, "Bo's[1].csv")) == REPORTS


def test_title_lines_and_empty_rows_are_counted(write_file):
    with LogReader(write_file("Title\n\n" + HEADER + ",,\n , ,\n" + ROWS), batch_size=2) as log:
        assert list_reports(log) == REPORTS
        assert (log.contents.rows, log.contents.unused["empty_rows"]) == (7, 2)
        assert log.contents.notes["lines_above_header"] == 2
        assert log.fraction_read == 1


def test_state_words():
    words = ["1", "TRUE", " On ", "0", "-1", "False", "oFF", "", "Unknown", "unavailable", "NaN"]
    states = [get_default_state(parse_value(word)) for word in words]
    assert_array_equal(states, [1] * 3 + [0] * 4 + [np.nan] * 4)


@pytest.mark.parametrize(
    ("words", "message"), [({"on": "RUN"}, "take strings"), ({"on": ["2"], "off": ["2.0"]}, "both")]
)
def test_invalid_vocabulary_is_rejected(words, message):
    with pytest.raises(InputError, match=message):
        Vocabulary(**words)


def test_vocabulary_import_does_not_load_duckdb():
    program = (
        "import sys; from streamising.logs import Vocabulary; sys.exit('duckdb' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2024-03-31 08:15:00.25", "2024-03-31T08:15:00.250000"),
        ("2024-03-31T08:15", "2024-03-31T08:15:00"),
        ("2024-03-31", "2024-03-31T00:00:00"),
        ("2024-03-31T08:15:00Z", "2024-03-31T08:15:00"),
        ("2024-03-31T08:15:00+02:00", "2024-03-31T06:15:00"),
        ("2024-03-31 08:15:00-0530", "2024-03-31T13:45:00"),
    ],
)
def test_iso_times(write_file, text, expected):
    [(time, _, _)] = read_reports(write_file(f"{HEADER}{text},a,1\n"))
    assert time.isoformat() == expected


def test_empty_json_file_is_rejected(write_file):
    with pytest.raises(InputError, match=r"log\.jsonl is empty"):
        read_reports(write_file("", "log.jsonl"))


def test_named_and_joined_columns(write_file):
    path = write_file("on,room,when,sensor\n1,hall,3,01\n0,hall ,4,1\n")
    columns = Columns(time="When", site=["room", "sensor"], state="on")
    assert read_reports(path, columns) == [(3, "hall/01", 1), (4, "hall/1", 0)]


def test_joined_site_name_collision_is_rejected(write_file):
    with pytest.raises(InputError, match=r"line 3.*both join to 'a/b/c'"):
        read_reports(write_file("time,x,y,state\n1,a/b,c,1\n2,a,b/c,1\n"), Columns(site=["x", "y"]))


@pytest.mark.parametrize("batch_size", [1, 2, 3, 100])
def test_run_boundaries_do_not_depend_on_batch_size(write_file, batch_size):
    path = write_file("run,time,site,state\nx,1,a,1\ny,1,a,1\nx,2,a,0\nz,0,b,1\n")
    expected = [(1, "a", 1), (2, "a", 0), "new run", (1, "a", 1), "new run", (0, "b", 1)]
    assert read_reports(path, batch_size=batch_size) == expected
    sorted_path = write_file(
        "run,time,site,state\nx,1,a,1\nx,2,a,0\ny,1,a,1\nz,0,b,1\n", "sorted.csv"
    )
    assert read_reports(sorted_path, batch_size=batch_size) == expected
    assert "new run" not in read_reports(path, Columns(run=""), batch_size=batch_size)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("\n\n", "is empty"),
        (HEADER, "no rows"),
        (ROWS, "line 1.*add a header"),
        ("Title\ntick,site,state\n1,a,1\n", "line 2.*no column 'time'.*'tick'.*--time"),
        ("time,site,state,State\n1,a,1,0\n", "line 1: 2 columns are called 'state'"),
        (CLEAN + "nan,a,1\n", "line 7: The time 'nan'"),
        (CLEAN + "inf,a,1\n", "line 7: The time 'inf'"),
        (CLEAN + ",a,1\n", "line 7: The time ''"),
        (CLEAN + '"1,234",a,1\n', "line 7: The time '1,234'"),
        (CLEAN + "2024-01-01,a,1\n", "line 7.*like the log's first time"),
        (CLEAN + CLEAN + "# note\nx,a,1\n", "line 14: The time 'x'"),
        (HEADER + "2024-02-30 03:04:05,a,1\n", "line 2: The time"),
        (HEADER + "2024-01-02 03:04Z,a,1\n2024-01-02 03:05,a,0\n", "line 3.*with a zone"),
        ("Title\n\n" + HEADER + '\n1,"a\nb",1\n,,\n\nx,a,0\n', "line 9: The time 'x'"),
        (CLEAN + "3, ,1\n", "line 7: The site is empty"),
        (HEADER + "3,a\n" + ROWS, "line 2: The row has too few"),
        ("Title\n\n" + CLEAN + "\n3,a,1,1\n", r"line 10 \('3,a,1,1'\).*has 4"),
        (HEADER + '3,"a,1\n' + ROWS, "line 2.*quote"),
        (HEADER + "  \n\n" + ROWS + "x,a,1\n", "line 9: The time 'x'"),
        (' ,",\n' + CLEAN, "line 2: The lines above this header"),
        ("run," + HEADER + "x,1,a,1\n,2,a,0\n", "line 3: The run is empty"),
    ],
)
def test_errors_include_the_line_number(write_file, text, message):
    with pytest.raises(InputError, match=rf"log\.csv.*{message}"):
        read_reports(write_file(text), batch_size=2)


@pytest.mark.parametrize("invalid_row", ["1,a", "1,a,1,1", "x,a,1"])
def test_error_line_number_in_a_large_file(write_file, invalid_row):
    with pytest.raises(InputError, match="line 300002"):
        read_reports(write_file(HEADER + ",,\n" * 299_999 + f"1,a,1\n{invalid_row}\n"))


@pytest.mark.parametrize("name", ["log.csv", "log.csv.gz"])
@pytest.mark.parametrize("sites", [[0, 1, "007"], ["a,b", 'the 2" pipe', "Küche"]])
def test_written_log_round_trips(tmp_path, name, sites):
    model = IsingModel(sites)
    times, codes, states = simulate(model, 100)
    row_count = write_log(tmp_path / name, simulate_chunks(model, 100, chunk_size=16), model.sites)
    names = [str(sites[code]) for code in codes]
    assert read_reports(tmp_path / name) == list(zip(times, names, states, strict=True))
    assert row_count == times.size


def test_cp1252_characters_are_preserved(write_file):
    path = write_file(gzip.compress(f"{HEADER}1,Tür „€“,WAHR\r\n".encode("cp1252")), "log.csv.gz")
    assert read_reports(path, encoding="cp1252") == [(1, "Tür „€“", 1)]
    for wrong_encoding in ("ascii", "no such"):
        with pytest.raises(InputError, match="--encoding"):
            read_reports(path, encoding=wrong_encoding)


@pytest.mark.parametrize("skip", [False, True])
def test_rows_may_omit_trailing_attribute_columns(write_file, skip):
    first_path = write_file("entity_id,state,last_changed\ndoor,on,0\n", "first.csv")
    path = write_file("entity_id,state,last_changed,temperature\nheater,on,1,20\ndoor,off,2\n")
    expected = [(0, "door", 1), (1, "heater", 1), (2, "door", 0)]
    assert read_reports([first_path, path], skip_unreadable=skip) == expected


def test_skipped_short_row_does_not_set_the_time_format(write_file):
    assert read_reports(write_file(HEADER + "2024-03-01\n" + ROWS), skip_unreadable=True) == REPORTS


@pytest.mark.parametrize(("ending", "newline"), [("\r\n", "\n"), ("\n", "\r\n"), ("\n", "\r")])
def test_quoted_newline_may_differ_from_the_line_endings(ending, newline, write_file):
    lines = ["time,site,state", f'0,"a{newline}b",0', "1,c,1", f'2,"a{newline}b",1', ""]
    with LogReader([write_file(ending.join(lines))]) as log:
        [batch] = log
    sites = [batch.sites.names[code] for code in batch.sites.codes]
    assert sites == ["a\nb", "c", "a\nb"]


def test_readers_share_no_data_or_settings(write_file):
    """A closed reader's database instance is reused, but that of an open reader is not."""
    with LogReader(write_file("time,site,state\n0,a,1\n1,a,0\n", "open.csv")) as open_log:
        assert open_log.contents.rows == 2
        for site, memory in (("b", 128), ("c", 256)):
            with LogReader(write_file(f"time,site,state\n2,{site},1\n"), memory=memory) as log:
                assert list_reports(log) == [(2, site, 1)]
                query = "SELECT current_setting('memory_limit')"
                [(limit,)] = log._workspace.database.execute(query).fetchall()
                assert float(limit.split()[0]) == pytest.approx(memory / 1.048576, abs=0.1)
        assert list_reports(open_log) == [(0, "a", 1), (1, "a", 0)]


def test_a_database_that_spilled_is_not_reused():
    for row_count in (20_000_000, 1):
        with closing(Workspace(128)) as workspace:
            workspace.database.execute(f"CREATE TABLE staged AS FROM range({row_count})")
            directory = workspace.create_file().parent
            assert (directory / "spill").exists() == (row_count > 1)
        assert not directory.exists()
