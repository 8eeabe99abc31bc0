"""``streamising tree``."""

import argparse
import json
import math
from dataclasses import asdict
from decimal import Decimal
from typing import TYPE_CHECKING, Any

from streamising.cli.options.values import parse_count
from streamising.common.formatting import format_count

if TYPE_CHECKING:
    from streamising.hidden import GibbsMeasure, Threshold, TreeModel

SUMMARY = "Solve the model of hidden and observed spins on a Cayley tree."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's options."""
    parser.add_argument(
        "--k", type=parse_count, default=2, help="each site has k + 1 neighbours (default: 2)"
    )
    parser.add_argument(
        "--theta", type=float, required=True, help="exp(2 x coupling); above 1, neighbours agree"
    )
    site_states = {"a": "off but reads on", "b": "on but reads off", "c": "on and reads on"}
    for name, state in site_states.items():
        text = f"the weight of a site that is {state}, relative to off and reading off (default: 1)"
        parser.add_argument(f"--{name}", type=float, default=1.0, help=text)
    parser.add_argument(
        "--scan",
        type=float,
        nargs=2,
        metavar=("LOW", "HIGH"),
        help="search this range of theta for thresholds (default: the formula, if a = b = c = 1)",
    )
    parser.add_argument("--json", action="store_true", help="print JSON instead of tables")


def run(options: argparse.Namespace) -> None:
    """Print the Gibbs measures, their edge laws and the phase thresholds."""
    from streamising.hidden import TreeModel, phase_thresholds, scan_thresholds

    model = TreeModel(options.k, options.theta, options.a, options.b, options.c)
    thresholds = None
    if options.scan:
        thresholds = scan_thresholds(model, *options.scan)
    elif model.k == 1 or model.a == model.b == model.c == 1:
        thresholds = phase_thresholds(model.k)
    measures = model.gibbs_measures()
    if options.json:
        result = asdict(model) | {
            "measures": [_to_json(measure) for measure in measures],
            "thresholds": None if thresholds is None else list(map(asdict, thresholds)),
        }
        print(json.dumps(result, indent=2, allow_nan=False))
    else:
        _print_tables(model, measures, thresholds)


def _compute_edge_laws(measure: "GibbsMeasure") -> dict[str, dict[str, float]]:
    """Return probabilities by observed pair and then by hidden pair, with keys such as "-+"."""
    from streamising.hidden.tree_model import SPIN_PAIRS

    names = {pair: "".join("+" if spin > 0 else "-" for spin in pair) for pair in SPIN_PAIRS}
    return {
        name: {names[hidden]: value for hidden, value in measure.edge_law(observed).items()}
        for observed, name in names.items()
    }


def _to_json(measure: "GibbsMeasure") -> dict[str, Any]:
    weights = [weight if 0 < weight < math.inf else None for weight in measure.weights]
    return dict(zip("uvw", weights, strict=True)) | {
        "log_weights": measure.log_weights,
        "stable": measure.stable,
        "critical": measure.critical,
        "edge_laws": _compute_edge_laws(measure),
    }


def _print_tables(
    model: "TreeModel", measures: list["GibbsMeasure"], thresholds: list["Threshold"] | None
) -> None:
    from rich.console import Group

    from streamising.cli.output.terminal import build_paragraph, build_table, print_sections

    measure_rows, law_rows = [], []
    for number, measure in enumerate(measures, 1):
        stability = "critical" if measure.critical else "stable" if measure.stable else "unstable"
        measure_rows.append([number, *_format_weights(measure), stability])
        for observed, law in _compute_edge_laws(measure).items():
            law_rows.append([number, observed, *(f"{value:.6f}" for value in law.values())])
    settings = ", ".join(f"{name} = {value:.12g}" for name, value in asdict(model).items())
    threshold_lines = [
        f"At theta = {threshold.theta:.6g} the number of measures changes from {threshold.below} "
        f"to {threshold.above}."
        for threshold in thresholds or ()
    ]
    if thresholds is None:
        threshold_lines = ["No formula is known for these a, b and c. Search with --scan 0.01 100."]
    hidden_pairs = list(_compute_edge_laws(measures[0]))
    title = format_count(len(measures), "translation-invariant Gibbs measure")
    print_sections(
        Group(
            build_paragraph(title, [settings]),
            build_table(["measure"], ["u", "v", "w", ""], measure_rows, len(measure_rows)),
        ),
        Group(
            build_paragraph(
                "Edge laws", ["Probability of each hidden pair, given the observed pair."]
            ),
            build_table(["measure", "observed"], hidden_pairs, law_rows, len(law_rows)),
        ),
        build_paragraph("Phase thresholds", threshold_lines or ["None found."]),
    )


def _format_weights(measure: "GibbsMeasure") -> list[str]:
    digits = 4 if measure.critical else 9
    return [
        # Decimal represents weights beyond the range of a float.
        f"{weight if 1e-300 < weight < math.inf else Decimal(log_weight).exp():.{digits}g}"
        for weight, log_weight in zip(measure.weights, measure.log_weights, strict=True)
    ]
