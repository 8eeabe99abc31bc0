"""``replay`` of public recordings, found by their file names anywhere under ``--recordings``.

| Files | Source |
|---|---|
| Alarm.csv, DAG.npy | gcastle-hub/dataset, alarm/18V_55N_Wireless (Huawei Noah's Ark Lab) |
| hires_test_data.parquet | ShawnStrasser/atspm, tests (Shawn Strasser) |
| text_alarms_original_*.csv | Antonizitron/tep_alarms_text (from Gianluca Manca's data) |
"""

from dataclasses import dataclass

import numpy as np

from benchmark.case import Case, CaseSkipped, format_accuracy
from benchmark.groups.replay import measure_replay

TELECOM_OPTIONS = "--site alarm_id --run device_id --start start_timestamp --end end_timestamp"
TRAFFIC_OPTIONS = "--site DeviceId,Parameter --state EventId --where EventId=81,82 --on 82 --off 81"
PLANT_OPTIONS = "--site tag,type --state type --run-per-file"


@dataclass(frozen=True)
class FilesRecipe:
    """A recipe for the paths of the recordings whose names match ``pattern``."""

    pattern: str

    def build(self, cache):
        if not (paths := sorted(cache.recordings_directory.resolve().rglob(self.pattern))):
            raise CaseSkipped(f"no file under --recordings matches {self.pattern}")
        return paths


def measure_unscored(paths, options):
    result, graph = measure_replay(*paths, *options.split())
    result.notes = f"{graph['input']['flips']:,} flips; {len(graph['edges'])} edges confirmed"
    return result


def measure_scored(paths, options, truth_paths):
    result, graph = measure_replay(*paths, *options.split())
    detected = {(int(arrow["source"]), int(arrow["target"])) for arrow in graph["arrows"]}
    expected = set(map(tuple, np.argwhere(np.load(truth_paths[0])).tolist()))
    result.score(detected, expected)
    result.notes = f"Directed `arrows`: {format_accuracy(detected, expected)}"
    return result


CASES = {
    "telecom-alarms": Case(
        measure_scored, FilesRecipe("Alarm.csv"), TELECOM_OPTIONS, FilesRecipe("DAG.npy")
    ),
    "traffic-detectors": Case(
        measure_unscored, FilesRecipe("hires_test_data.parquet"), TRAFFIC_OPTIONS
    ),
    "plant-alarms": Case(
        measure_unscored, FilesRecipe("text_alarms_original_*.csv"), PLANT_OPTIONS
    ),
}
