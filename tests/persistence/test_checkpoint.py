"""Saving and loading one estimator."""

from dataclasses import make_dataclass

import numpy as np
import pytest
from feeds import run_estimator, simulate_sparse_feed

from streamising import Estimator, InputError, StoreError
from streamising.persistence import archive
from streamising.persistence.checkpoint import compute_type_digest

_, REPORTS = simulate_sparse_feed(3000)


def slice_reports(start, end):
    return [column[start:end] for column in REPORTS]


@pytest.mark.parametrize("options", [{}, {"window": 700, "initial": "off"}])
@pytest.mark.parametrize("split_index", [0, 5, 4321])
def test_loaded_estimator_resumes_exactly(tmp_path, split_index, options):
    estimator, updates = Estimator(**options), []
    for report in zip(*slice_reports(0, split_index), strict=True):
        updates += estimator.observe(*report)
    estimator.save(tmp_path / "state")
    loaded = Estimator.load(tmp_path / "state")
    assert loaded.graph() == estimator.graph()
    uninterrupted, expected = run_estimator(*REPORTS, **options)
    updates += loaded.observe_many(*slice_reports(split_index, None)) + loaded.flush()
    assert updates == expected
    assert (loaded.graph(), loaded.counts) == (uninterrupted.graph(), uninterrupted.counts)


@pytest.mark.parametrize(
    "options", [{}, {"window": 700, "initial": "off"}, {"method": "both", "debounce": 0.01}]
)
@pytest.mark.parametrize("split_index", [0, 5, 300, 4321])
def test_another_algorithm_version_rebuilds_caches(tmp_path, monkeypatch, split_index, options):
    estimator = Estimator(**options)
    estimator.observe_many(*slice_reports(0, split_index))
    estimator.save(tmp_path / "state")
    monkeypatch.setattr("streamising.persistence.checkpoint.ALGORITHM_REVISION", 0)
    decode_section, section_names = archive.Checkpoint.decode_section, []

    def record_section(checkpoint, name, schema):
        section_names.append(name)
        return decode_section(checkpoint, name, schema)

    monkeypatch.setattr(archive.Checkpoint, "decode_section", record_section)
    loaded = Estimator.load(tmp_path / "state")
    assert section_names == ["durable"]
    assert loaded.graph().to_dict() == estimator.graph().to_dict()
    updates = loaded.observe_many(*slice_reports(split_index, None)) + loaded.flush()
    expected = estimator.observe_many(*slice_reports(split_index, None)) + estimator.flush()
    retractions = [[u for u in rows if u.kind == "retracted"] for rows in (updates, expected)]
    assert len(retractions[0]) <= len(retractions[1]) and loaded.counts == estimator.counts
    expected_couplings = estimator.graph().coupling_matrix()
    assert loaded.graph().coupling_matrix() == pytest.approx(expected_couplings, abs=0.02)


def test_type_digest_depends_on_nested_field_names_and_types():
    def compute_digest(class_name, *field):
        inner = make_dataclass(class_name, [field])
        return compute_type_digest(make_dataclass("Outer", [("items", dict[int, inner | None])]))

    digest = compute_digest("Inner", "count", int)
    assert digest == compute_digest("Renamed", "count", int)
    assert digest != compute_digest("Inner", "size", int)
    assert digest != compute_digest("Inner", "count", float)


def test_event_log_is_stored_once(tmp_path):
    estimator, _ = run_estimator(*simulate_sparse_feed(20_000)[1])
    estimator.save(tmp_path / "state")
    assert (tmp_path / "state").stat().st_size < 12 * estimator.counts.flips + 100_000


def test_any_corruption_is_detected_or_harmless(tmp_path):
    estimator, path = run_estimator(*REPORTS)[0], tmp_path / "state"
    estimator.save(path)
    data, error_count = path.read_bytes(), 0
    for offset in [*range(0, len(data), 1999), *range(len(data) - 300, len(data), 3)]:
        path.write_bytes(data[:offset] + bytes([data[offset] ^ 0x11]) + data[offset + 1 :])
        try:
            assert Estimator.load(path).graph() == estimator.graph()
        except StoreError:
            error_count += 1
    assert error_count > 80
    for invalid_data in (b"", data[:5000], b"time,site,state\n"):
        path.write_bytes(invalid_data)
        with pytest.raises(StoreError, match="damaged, or is not a checkpoint"):
            Estimator.load(path)


@pytest.mark.parametrize(("version", "remedy"), [(99, "Upgrade"), (2, "Replay the log")])
def test_unsupported_format_version_is_refused(tmp_path, monkeypatch, version, remedy):
    with monkeypatch.context() as patch:
        patch.setattr(archive, "FORMAT_VERSION", version)
        Estimator().save(tmp_path / "state")
    with pytest.raises(StoreError, match=rf"version {version}.*{remedy}"):
        Estimator.load(tmp_path / "state")


def test_settings_can_change_except_initial_state():
    estimator, _ = run_estimator(*REPORTS)
    estimator.configure(window=1000)
    estimator.flush()
    flip_count = sum(site.flips for site in estimator.graph().sites.values())
    assert flip_count == np.sum(REPORTS.times >= REPORTS.times[-1] - 1000)
    with pytest.raises(InputError, match="cannot change"):
        estimator.configure(initial="off")


def test_snapshot_resumes_without_file():
    estimator = Estimator()
    estimator.observe_many(*slice_reports(0, 3000))
    resumed = Estimator.from_snapshot(estimator.snapshot())
    resumed.observe_many(*slice_reports(3000, None))
    resumed.flush()
    assert len(resumed.graph().edges) == 18
