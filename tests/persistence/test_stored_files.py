"""Files that earlier releases wrote. They must never be regenerated."""

import json
import shutil
from collections import Counter
from dataclasses import asdict
from pathlib import Path

import msgspec
import numpy as np
import pytest
from feeds import simulate_sparse_feed
from internals import get_internals

from streamising import Estimator, StoreError
from streamising.common.states import ON
from streamising.eventlog.log import FLIP_BIT, SITE_SHIFT
from streamising.live import Selection, read_store
from streamising.live.feed_processor import NumberedUpdate
from streamising.live.storage import schema as live_schema
from streamising.live.storage.checkpoint import read_processor
from streamising.live.storage.journal import Journal
from streamising.live.storage.store import Store, select_net_updates
from streamising.model import Metropolis, load_model
from streamising.model.storage import load_sensor_model
from streamising.persistence import schema, schema_v3
from streamising.results.arrow import Arrow
from streamising.results.update import Anomaly, Change, Update
from streamising.wire import batch_message
from streamising.wire.decoder import Decoder, Message

STORED = Path(__file__).parent / "stored"
ESTIMATOR_NAMES = ["v3-window", "v3-alarms", "v3-faults", "v3-cycles", "v3-unreported"]
PROSE_KEYS = {"sentence", "effect", "effects", "finding", "meaning"}
# What the results of release 0.1.0 have under the keys that were added later.
ADDED_ITEMS = {"triggers": [], "delay": None, "seconds_per_unit": 1.0, "forgotten_by_site": {}}
ADDED_ITEMS |= {"latent_causes": [], "latent_cause": None, "tags": [], "in_earlier_run": False}
ADDED_ITEMS |= dict.fromkeys(["source_state", "target_state", "count", "idle_seconds"])
OPTIONAL_FIELDS = {"units_per_second", "over_quota_flip_counts", "drivers", "latent_cause"}
OPTIONAL_FIELDS |= {"resumptions", "decoder_state"}
OPTIONAL_FIELDS |= {"tags", "tag_groups", "value_sites", "current_value_sites"}
OPTIONAL_FIELDS |= {"monitoring", "idle_seconds", "chatter", "past_chatter", "in_earlier_run"}
OPTIONAL_FIELDS |= {"shared_events"}
OPTIONAL_CHANGE_FIELDS = {"source_state", "target_state", "count", "seconds_per_unit"}
SELECTION = Selection(
    exclude=("debug/*",), rename={"home/door": "door"}, thresholds={"*/power": 5.0}
)


def parse_results(text):
    """Parse JSON without its prose, and with floats that tolerate another platform's rounding."""
    return json.loads(
        text,
        object_hook=lambda row: {key: row[key] for key in row if key not in PROSE_KEYS},
        parse_float=lambda number: pytest.approx(float(number), rel=1e-12),
    )


def to_json(value):
    text = json.dumps(value, default=lambda result: result.to_dict())
    return json.loads(text, object_hook=strip_row)


def strip_row(row):
    added_keys = {key for key, value in ADDED_ITEMS.items() if row.get(key) == value}
    return {key: row[key] for key in row if key not in PROSE_KEYS | added_keys}


def load_expected(name):
    return parse_results((STORED / f"{name}.json").read_text())


def load_next_reports(name):
    with np.load(STORED / f"{name}.npz") as columns:
        return columns["times"], columns["sites"], columns["states"]


def assert_state_equals(estimator, expected):
    graph = expected["graph"]  # in release 0.1.0, a stuck sensor got its check only later
    stuck_sites = [site["site"] for site in graph["sites"] if site["anomaly"] == "stuck"]
    checks = graph["checks"] + [{"kind": "stuck", "sites": [site]} for site in stuck_sites]
    assert to_json(estimator.graph()) == graph | {"checks": checks}
    assert to_json(asdict(estimator.counts)) == expected["counts"]
    assert to_json(estimator.settings) == expected["settings"]


def assert_continues_alike(estimator, updates, expected, expected_updates):
    """Rebuilt caches move the decision times, so only the outcomes are compared."""

    def count_outcomes(rows):
        keys = ((row["kind"], row.get("a"), row.get("b"), row.get("site")) for row in rows)
        return Counter(key for key in keys if key[0] != "refined")

    assert count_outcomes(to_json(updates)) == count_outcomes(expected_updates)
    assert to_json(asdict(estimator.counts)) == expected["counts"]
    couplings = {(edge.a, edge.b): edge.coupling for edge in estimator.graph().edges}
    edges = {
        (edge["a"], edge["b"]): edge["coupling"].expected for edge in expected["graph"]["edges"]
    }
    assert couplings == pytest.approx(edges, abs=0.05)


def copy_store(name, tmp_path):
    return shutil.copytree(STORED / f"{name}.store", tmp_path / "store")


@pytest.mark.parametrize("name", ESTIMATOR_NAMES)
@pytest.mark.parametrize("format_version", [3, 4])
def test_estimator_opens_completely_and_continues(tmp_path, monkeypatch, name, format_version):
    estimator, expected = Estimator.load(STORED / f"{name}.estimator"), load_expected(name)
    if format_version == 4:
        estimator.save(tmp_path / "state")
        monkeypatch.setattr("streamising.persistence.checkpoint.ALGORITHM_REVISION", 0)
        estimator = Estimator.load(tmp_path / "state")
    assert_state_equals(estimator, expected)
    updates = estimator.observe_many(*load_next_reports(name)) + estimator.flush()
    assert to_json(updates[: len(expected["unreported"])]) == expected["unreported"]
    if name == "v3-alarms":  # its edges are between triggered pulses, which now have only arrows
        edges, expected["next"]["graph"]["edges"] = expected["graph"]["edges"], []
        expected["next"]["updates"] += [edge | {"kind": "retracted"} for edge in edges]
    assert_continues_alike(estimator, updates, expected["next"], expected["next"]["updates"])


@pytest.mark.parametrize("name", ESTIMATOR_NAMES)
def test_migrated_estimator_resumes_exactly_after_saving(tmp_path, name):
    migrated, reports = Estimator.load(STORED / f"{name}.estimator"), load_next_reports(name)
    migrated.save(tmp_path / "state")
    results = [
        repr((estimator.observe_many(*reports), estimator.flush(), estimator.graph()))
        for estimator in (migrated, Estimator.load(tmp_path / "state"))
    ]
    assert results[0] == results[1]


@pytest.mark.parametrize("name", ["v3-window", "v3-faults", "v3-cycles"])
def test_flush_after_migration_retracts_nothing(name):
    updates = Estimator.load(STORED / f"{name}.estimator").flush()
    assert not [update for update in updates if update.kind.endswith("retracted")]


def test_migrated_arrows_stay_confirmed_and_gain_their_triggers():
    estimator = Estimator.load(STORED / "v3-alarms.estimator")
    assert not [update for update in estimator.flush() if update.arrow]
    arrows = [arrow for arrow in estimator.graph().arrows if arrow.confirmed]
    history, sites = get_internals(estimator).log.get_history(1.0), list(estimator.graph().sites)
    assert len(arrows) == 2
    for arrow in arrows:
        onset_codes = (
            sites.index(k) << SITE_SHIFT | FLIP_BIT | ON for k in (arrow.source, arrow.target)
        )
        causes, effects = (history.times[history.codes == code] for code in onset_codes)
        lags = effects - causes[np.maximum(np.searchsorted(causes, effects) - 1, 0)]
        # The delays are exponential with a mean of 0.7. The median of 300 has an error of 8%.
        assert arrow.delay == pytest.approx(np.median(lags[(lags > 0) & (lags < 3.5)]), rel=0.1)


@pytest.mark.parametrize("name", ["v3-faults", "v4"])
def test_duplicate_retest_deadlines_are_durable(name):
    state = Estimator.load(STORED / f"{name}.estimator")._pipeline.state
    assert state.exclusions.retest_deadlines == {(5, 10): (1004, 1004)}


def test_first_version_3_files_open_completely(tmp_path):
    reports = simulate_sparse_feed(3000)[1]
    estimator = Estimator.load(STORED / "v3.estimator")
    assert (len(estimator.graph().edges), estimator.counts.reports) == (18, 3000)
    assert len(estimator.settings["candidates"]) == 66
    estimator.observe_many(*(column[3000:] for column in reports))
    estimator.flush()
    assert (len(estimator.graph().edges), estimator.counts.reports) == (18, len(reports.times))

    with Store(copy_store("v3", tmp_path)) as store:
        processor = store.recover_processor()
    processor.drain_buffer()
    estimator = processor.estimator
    estimator.flush()
    assert (len(estimator.graph().edges), estimator.counts.reports) == (18, 3000)


@pytest.mark.parametrize("pattern", ["v3-crashed.store/*-*29.checkpoint", "v4.checkpoint"])
def test_store_checkpoint_opens_completely(pattern):
    processor, expected = read_processor(next(STORED.glob(pattern)))[0], load_expected("v3-crashed")
    feed = processor.feed
    assert_state_equals(processor.estimator, expected)
    assert to_json(processor.get_input_counts()) == expected["input"]
    assert to_json(feed.outbox) == expected["outbox"]
    assert (feed.position, feed.feed_id) == (expected["position"], expected["identity"])
    # A different signature would make the watcher mark every site as unknown.
    assert feed.selection_signature == SELECTION.signature != Selection().signature
    assert feed.reorder_buffer.registry.is_known[:10].all() and feed.reorder_buffer.lateness == 4


def test_upgrade_publishes_net_changes_at_new_position(tmp_path):
    directory, expected = copy_store("v3-crashed", tmp_path), load_expected("v3-crashed")
    crash_position, outbox_length = expected["next"]["position"], len(expected["outbox"])
    files = {path: path.read_bytes() for path in directory.iterdir()}
    assert to_json(read_store(directory).get_input_counts()) == expected["next"]["input"]
    assert files == {path: path.read_bytes() for path in directory.iterdir()}

    with Store(directory) as store:
        processor = store.recover_processor()
    outbox = to_json(processor.feed.outbox)
    net_updates = outbox[outbox_length:]
    assert outbox[:outbox_length] == expected["outbox"]
    numbers = [(update["position"], update["index"]) for update in net_updates]
    assert numbers == [(crash_position + 1, index) for index in range(len(net_updates))]
    expected_updates = expected["next"]["outbox"][outbox_length:]
    assert_continues_alike(processor.estimator, net_updates, expected["next"], expected_updates)
    assert not any(read_processor(path)[1] for path in directory.glob("*.checkpoint"))

    # The upgraded store recovers from another crash exactly, without renumbering.
    reports = load_next_reports("v3-crashed")
    payload = batch_message("plant", 56, processor.estimator.sites[:10], *reports)
    message = Message("plant", payload, float(reports[0][-1]))
    record = Decoder(SELECTION, lambda _: False).decode([message], message.arrival_time)[0]
    record.flush = True
    with Store(directory) as store:
        assert to_json(store.recover_processor().feed.outbox) == outbox
        store.journal.append(record)
    outbox += to_json(processor.apply_record(record))
    recovered = read_store(directory)
    assert to_json(recovered.feed.outbox) == outbox
    assert to_json(recovered.estimator.graph()) == to_json(processor.estimator.graph())
    assert len(recovered.estimator.graph().edges) == 10


def test_upgrade_after_clean_stop_keeps_position_and_outbox(tmp_path):
    directory, expected = copy_store("v3-crashed", tmp_path), load_expected("v3-crashed")
    next(directory.glob("*.journal")).unlink()
    with Store(directory) as store:
        feed = store.recover_processor().feed
    assert (feed.position, to_json(feed.outbox)) == (expected["position"], expected["outbox"])


def test_net_updates_keep_events_and_latest_status():
    arrow, change = Arrow("a", "b", True, 9.0), Change("coupling", 0.0)
    cases = [
        (False, Update("confirmed", 0, "a", "b")),
        (False, Update("refined", 1, "a", "b")),
        (True, Update("arrow_confirmed", 2, "a", "b", arrow=arrow)),
        (True, Update("changed", 3, "a", "b", change=change)),
        (True, Update("changed", 4, "a", "b", change=change)),
        (True, Update("retracted", 5, "a", "b")),
        (True, Update("confirmed", 6, "a", "c")),
        (False, Update("refined", 7, "a", "c")),
        (False, Update("refined", 8, site="a")),
        (True, Update("anomaly", 9, site="a", anomaly=Anomaly("stuck", 0.0))),
        (True, Update("anomaly", 10, site="a", anomaly=Anomaly("stuck", 0.0, 1.0))),
        (True, Update("refined", 11, "a", "c")),
        (True, Update("refined", 12, site="a")),
    ]
    selected = select_net_updates([NumberedUpdate(1, 0, 0.0, update) for _, update in cases])
    assert [item.update for item in selected] == [update for is_kept, update in cases if is_kept]


def test_version_3_selections_are_translated():
    text = (
        "Selection(include=(), exclude=(), rename={}, fields=(), time_field=None, on=(), off=(), "
        "thresholds={}, time_unit=None, time_format=None, timezone=None)"
    )
    assert live_schema.migrate_selection(text) == Selection().signature != ""
    text = (
        "Selection(include=('a/*',), exclude=['b'], rename={'é': \"it's\"}, fields=('x.y',), "
        "time_field='t', on=('up',), off=('down',), thresholds={'z*': 0, 'p': -1.5}, "
        "time_unit='ms', time_format='%Y%m%d', timezone='UTC')"
    )
    selection = eval(text, {"Selection": Selection})
    assert live_schema.migrate_selection(text) == selection.signature
    for untranslatable in ("", "Selection(rename=<mapping>)", "Selection(rename=Mapping())"):
        assert live_schema.migrate_selection(untranslatable) == untranslatable


def find_required_keys(value, node):
    """Yield a mapping and a key for each required field that occurs in the msgpack ``value``."""
    if isinstance(node, msgspec.inspect.StructType) and value is not None:
        for field in node.fields:
            is_change_field = node.cls is schema.Change and field.name in OPTIONAL_CHANGE_FIELDS
            assert field.required == (field.name not in OPTIONAL_FIELDS and not is_change_field)
            if not field.required:
                continue
            yield (node.cls, field.encode_name), value
            yield from find_required_keys(value[field.encode_name], field.type)
    elif isinstance(node, msgspec.inspect.UnionType):
        for member in node.types:
            yield from find_required_keys(value, member)
    elif isinstance(node, msgspec.inspect.DictType):
        for item in value.values():
            yield from find_required_keys(item, node.value_type)
    elif isinstance(node, msgspec.inspect.ListType):
        for item in value:
            yield from find_required_keys(item, node.item_type)


@pytest.mark.parametrize(
    ("pattern", "root_schema"),
    [
        ("v3-faults.estimator", schema_v3.Estimator),
        ("v3-crashed.store/*-*29.checkpoint", live_schema.ServiceV3),
        ("v4.estimator", schema.Estimator),
        ("v4.checkpoint", live_schema.Service),
    ],
)
def test_renaming_any_required_key_raises_store_error(tmp_path, pattern, root_schema):
    source_path, path = next(STORED.glob(pattern)), tmp_path / "edited.npz"
    load = Estimator.load if source_path.suffix == ".estimator" else read_processor
    with np.load(source_path) as archive:
        members = dict(archive)
    section = "state" if members["version"] == 3 else "durable"
    state = msgspec.msgpack.decode(members[section].data)

    def load_edited():
        members[section] = np.frombuffer(msgspec.msgpack.encode(state), np.uint8)
        np.savez(path, **members)
        load(path)

    required_keys = dict(find_required_keys(state, msgspec.inspect.type_info(root_schema)))
    assert len(required_keys) > 140
    for (_, key), mapping in required_keys.items():
        mapping["renamed"] = mapping.pop(key)
        with pytest.raises(StoreError, match=f"missing required field `{key}`"):
            load_edited()
        mapping[key] = mapping.pop("renamed")
    load_edited()


def test_version_4_estimator_opens_completely():
    assert_state_equals(Estimator.load(STORED / "v4.estimator"), load_expected("v3-faults"))


def test_journal_format_1_is_unchanged(tmp_path):
    source_path = next(STORED.glob("v3-crashed.store/*.journal"))
    records = list(Journal(source_path.parent).read_records(0, repair=False))
    event_types = {type(event) for record in records for event in record.events}
    assert (len(records), len(event_types)) == (55, 3)
    journal = Journal(tmp_path)
    for record in records:
        journal.append(record)
    journal.close()
    assert (tmp_path / source_path.name).read_bytes() == source_path.read_bytes()


def test_model_format_1_opens_completely():
    schedule = load_model(STORED / "v1-schedule.model")
    sensor_model, error_rates = load_sensor_model(STORED / "v1-sensors.model")
    for model in (schedule.first, sensor_model):
        assert list(model.edges) == [("s0", "s1", 0.7), ("s1", "s2", -0.7)]
        assert (model.fields.tolist(), model.clocks.tolist()) == ([0.1, 0, -0.2], [1, 2, 3])
        assert model.dynamics == Metropolis()
    assert list(schedule.changes[50].edges) == [("s0", "s1", 0.7)]
    assert asdict(error_rates["s1"]) == {"onset": 0.01, "recovery": 2.0, "proven": True}
