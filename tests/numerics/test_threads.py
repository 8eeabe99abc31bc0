"""The setting for the number of threads."""

import threading

import pytest
from threadpoolctl import threadpool_info

from streamising import InputError, get_thread_count, set_thread_count
from streamising.cli import main
from streamising.logs.workspace import Workspace
from streamising.numerics.threads import run_parallel, submit_background

VARIABLES = "STREAMISING_THREADS", "NUMBA_NUM_THREADS", "OMP_NUM_THREADS"


@pytest.fixture
def set_variables():
    with pytest.MonkeyPatch.context() as patch:

        def set_values(*values):
            for name, value in zip(VARIABLES, values, strict=True):
                patch.setenv(name, value)

        yield set_values
    set_thread_count(None)


@pytest.mark.parametrize(
    ("values", "expected"),
    [(("3", "4", "5"), 3), (("", "4", "5"), 4), (("", "", "5,2"), 5), (("", "many", "1"), 1)],
)
def test_the_first_valid_variable_is_the_default(set_variables, values, expected):
    set_variables(*values)
    set_thread_count(7)
    assert get_thread_count() == 7
    set_thread_count(None)
    assert get_thread_count() == expected


@pytest.mark.usefixtures("set_variables")
def test_one_thread_applies_to_jobs_blas_and_duckdb(tmp_path):
    assert main(["simulate", str(tmp_path / "log.csv"), "--duration", "1", "--threads", "1"]) == 0
    thread_ids = set()
    run_parallel(lambda _: thread_ids.add(threading.get_ident()), range(100))
    submit_background(lambda: thread_ids.add(threading.get_ident())).result()
    assert thread_ids == {threading.get_ident()}
    assert all(
        pool["num_threads"] == 1 for pool in threadpool_info() if "numpy" in pool["filepath"]
    )
    workspace = Workspace(4000)
    assert workspace.database.sql("SELECT current_setting('threads')").fetchall() == [(1,)]
    workspace.close()


@pytest.mark.usefixtures("set_variables")
def test_jobs_run_on_as_many_threads_as_specified():
    set_thread_count(3)
    barrier, ranks = threading.Barrier(3, timeout=60), []
    run_parallel(lambda _: ranks.append(barrier.wait()), range(3))
    assert sorted(ranks) == [0, 1, 2]


@pytest.mark.parametrize("count", [0, -1, 1.5, "2", True])
def test_an_invalid_count_is_rejected(set_variables, count):
    with pytest.raises(InputError, match="thread count"):
        set_thread_count(count)
    set_variables(f"{count}x", "", "")
    with pytest.raises(InputError, match="STREAMISING_THREADS"):
        set_thread_count(None)
