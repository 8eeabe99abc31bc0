"""The tree model, compared with enumeration, multistart search and corrected published values."""

import itertools
import json
import math

import numpy as np
import pytest
from scipy.optimize import root

from streamising.cli import main
from streamising.errors import InputError
from streamising.hidden import TreeModel, cayley_tree, phase_thresholds, scan_thresholds

STATES = [(-1, -1), (-1, 1), (1, -1), (1, 1)]
TABLE = {
    (0.1, 2): [
        (0.02351263, 1.30242531, 0.00959586),
        (1.34588439, 1.34588439, 1),
        (135.727818, 2.45028832, 104.211594),
    ],
    (0.1, 0.5): [
        (0.00736769, 0.76779835, 0.01805296),
        (0.74300587, 0.74300587, 1),
        (42.5303394, 0.40811524, 55.3925906),
    ],
    (0.1, 1): [(0.01266026, 1, 0.01266026), (1, 1, 1), (78.9873397, 1, 78.9873397)],
    (1.3, 1): [(1, 1, 1)],
    (1.3, 0.5): [(0.51113018, 0.51113018, 1)],
}


def compute_residual(log_weights, model):
    """Evaluate the fixed-point equations independently of the library."""
    (u, v, w), t = np.exp(np.clip(log_weights, -300, 300)), model.theta
    numerators = np.array([t + u + v + w / t, 1 / t + u + v + t * w, 1 + u / t + t * v + w])
    denominator = 1 + t * u + v / t + w
    return (
        np.log([model.a, model.b, model.c])
        + model.k * np.log(numerators / denominator)
        - log_weights
    )


def enumerate_joint_law(model, tree, boundary):
    """Enumerate the law, with one axis over STATES per site. ``boundary`` maps leaves to z."""
    hidden, observed = np.array(STATES).T
    states = np.indices((4,) * tree.size)
    weight = np.array([1, model.a, model.b, model.c])[states].prod(axis=0)
    for x, y in states[tree.pairs]:
        weight = weight * model.theta ** ((hidden[x] * hidden[y] - observed[x] * observed[y]) / 2)
    for leaf, z in boundary.items():
        weight *= np.append(1, z)[states[leaf]]
    return weight / weight.sum()


@pytest.mark.parametrize(("k", "depth"), [(1, 4), (2, 3), (3, 2)])
def test_cayley_tree_degrees(k, depth):
    for half in (False, True):
        degrees = np.bincount(cayley_tree(k, depth, half=half).pairs.ravel())
        leaves = (k + 1 - half) * k ** (depth - 1)
        assert degrees[0] == k + 1 - half
        assert set(degrees[1:-leaves]) == {k + 1} and set(degrees[-leaves:]) == {1}
    assert cayley_tree(k, 0).size == 1


def test_recursion_under_asymmetric_noise():
    model = TreeModel(2, math.exp(0.7), *np.exp(np.array([0.1, 0.3, 0.7]) - 0.9))
    expected = (1.301815, 1.100778, 1.103290)
    assert model.boundary_fields(np.ones((2, 3))) == pytest.approx(expected, abs=5e-7)


def test_recursion_makes_the_levels_compatible():
    model = TreeModel(2, 2.3, 0.4, 0.7, 1.6)
    leaves = np.random.default_rng(0).uniform(0.2, 3, (4, 3))
    parents = model.boundary_fields(leaves.reshape(2, 2, 3))
    deep = enumerate_joint_law(model, cayley_tree(2, 2, half=True), dict(enumerate(leaves, 3)))
    shallow = enumerate_joint_law(model, cayley_tree(2, 1, half=True), dict(enumerate(parents, 1)))
    assert deep.sum(axis=(3, 4, 5, 6)) == pytest.approx(shallow, abs=1e-13)


@pytest.mark.parametrize(("theta", "a"), TABLE)
def test_corrected_table(theta, a):
    actual = [measure.weights for measure in TreeModel(2, theta, a, a).gibbs_measures()]
    assert np.array(actual) == pytest.approx(np.array(TABLE[theta, a]), rel=5e-9, abs=5e-9)


def test_edge_laws_without_information():
    measures = TreeModel(2, 4).gibbs_measures()
    v_weights = [measure.weights[1] for measure in measures]
    assert v_weights == pytest.approx([0.145898, 1, 6.854102], abs=5e-7)
    for observed in STATES:
        both_on = [measure.edge_law(observed)[1, 1] for measure in measures]
        assert both_on == pytest.approx([0.019453, 0.4, 0.913880], abs=5e-7)


@pytest.mark.parametrize(
    ("settings", "observed", "expected"),
    [
        ((1, 2, 0.3, 0.3), (1, 1), (0.690864, 0.115769, 0.115769, 0.077598)),
        ((1, 2, 0.3, 0.3), (-1, 1), (0.273263, 0.407682, 0.045791, 0.273263)),
        ((2, 0.1, 2, 2), (1, 1), (0.017854, 0.437476, 0.437476, 0.107194)),
        ((2, 0.1, 2, 2), (-1, 1), (0.028521, 0.218982, 0.698841, 0.053657)),
    ],
)
def test_corrected_edge_laws(settings, observed, expected):
    law = TreeModel(*settings).gibbs_measures()[0].edge_law(observed)
    assert list(law.values()) == pytest.approx(expected, abs=1e-6)


def test_edge_laws_match_enumeration():
    model = TreeModel(2, 6, 0.8, 0.9, 1.1)
    measures = model.gibbs_measures()
    assert len(measures) == 3
    for measure in measures:
        z = np.array(measure.weights) / (model.a, model.b, model.c)
        star = enumerate_joint_law(model, cayley_tree(2, 1), dict.fromkeys((1, 2, 3), z))
        edge = star.sum(axis=(2, 3)).reshape(2, 2, 2, 2)
        for x, y in STATES:
            conditional = edge[:, (x + 1) // 2, :, (y + 1) // 2]
            expected = dict(zip(STATES, conditional.ravel() / conditional.sum(), strict=True))
            assert measure.edge_law((x, y)) == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("theta", [1e-6, 0.3, 2, 1e6])
def test_chain_has_one_measure_in_closed_form(theta):
    (measure,) = TreeModel(1, theta, 0.3, 0.3).gibbs_measures()
    slope = -0.7 * 2 / (theta + 1 / theta)
    u = (slope + math.sqrt(slope**2 + 1.2)) / 2
    assert measure.weights == pytest.approx((u, u, 1), rel=1e-7)


def test_multistart_search_finds_same_measures():
    rng, counts = np.random.default_rng(1), set()
    for _ in range(20):
        k, log_theta = int(rng.integers(1, 6)), rng.uniform(-2.5, 2.5)
        model = TreeModel(k, math.exp(log_theta), *np.exp(rng.normal(0, 0.7, 3)))
        solutions = np.array([measure.log_weights for measure in model.gibbs_measures()])
        assert max(np.abs(compute_residual(point, model)).max() for point in solutions) < 1e-11
        matched_indices = set()
        for start in rng.uniform(-1, 1, (60, 3)) * k * np.linspace(0.1, 3, 60)[:, None]:
            point = root(compute_residual, start, (model,), tol=1e-12).x
            if np.abs(compute_residual(point, model)).max() < 1e-10:
                distances = np.abs(solutions - point).max(axis=1)
                assert distances.min() < 1e-6
                matched_indices.add(distances.argmin())
        assert len(matched_indices) == len(solutions)
        counts.add(len(solutions))
    assert counts >= {1, 3}


@pytest.mark.parametrize("k", [2, 3, 7])
def test_model_at_threshold_has_one_measure(k):
    for threshold in phase_thresholds(k):
        below, critical, above = (
            TreeModel(k, threshold.theta * factor).gibbs_measures()
            for factor in (1 - 1e-4, 1, 1 + 1e-4)
        )
        assert (len(below), len(critical), len(above)) == (threshold.below, 1, threshold.above)
        assert critical[0].critical and not any(measure.critical for measure in below + above)
        assert critical[0].weights == pytest.approx((1, 1, 1), abs=1e-4)
        assert min(below, above, key=len)[0].stable
        assert not max(below, above, key=len)[1].stable


def test_scan_finds_known_threshold():
    (actual,) = scan_thresholds(TreeModel(2, 1), 1, 9, steps=2)  # 3 is on the grid
    assert (actual.theta, actual.below, actual.above) == (pytest.approx(3, rel=2e-6), 1, 3)


def test_extreme_parameters_are_solved():
    for theta, a, b in itertools.product((1e-6, 1e6), (1e-12, 1e12), (1e-12, 1)):
        model = TreeModel(4, theta, a, b)
        measures = model.gibbs_measures()
        assert len(measures) % 2 == 1
        for measure in measures:
            assert compute_residual(np.array(measure.log_weights), model) == pytest.approx(
                0, abs=1e-9
            )


def test_error_rates_become_weights():
    model = TreeModel.from_error_rates(2, 0.5, false_on=0.2, false_off=0.4)
    assert (model.theta, model.a, model.b, model.c) == pytest.approx((math.e, 0.25, 0.5, 0.75))


@pytest.mark.parametrize(
    ("call", "pattern"),
    [
        (lambda: TreeModel(0, 2), "k is 0"),
        (lambda: TreeModel(2.5, 2), "Use an integer"),
        (lambda: TreeModel(101, 2), "100 or less"),
        (lambda: TreeModel(2, math.nan), "theta is nan"),
        (lambda: TreeModel(2, 2, b=0), "b is 0"),
        (lambda: TreeModel.from_error_rates(2, 1, 0, 0.1), "error rate is 0"),
        (lambda: TreeModel.from_error_rates(2, 999, 0.1, 0.1), "coupling is 999"),
        (lambda: TreeModel(2, 2).boundary_fields([1, 1, 1]), "row of 3"),
        (lambda: TreeModel(2, 2).boundary_fields([[1, 0, 1]]), "positive"),
        (lambda: TreeModel(2, 2).gibbs_measures()[0].edge_law((0, 1)), "1 or -1"),
        (lambda: scan_thresholds(TreeModel(2, 2), 3, 1), "increasing"),
        (lambda: cayley_tree(2, 10**9), "smaller depth"),
    ],
)
def test_invalid_input_is_rejected(call, pattern):
    with pytest.raises(InputError, match=pattern):
        call()


def test_command_prints_tables(capsys):
    assert main(["tree", "--theta", "4"]) == 0
    output = capsys.readouterr().out
    for expected_text in (
        "3 translation-invariant",
        "6.85410197",
        "0.913880",
        "theta = 3 the number",
    ):
        assert expected_text in output
    assert main(["tree", "--theta", "-1"]) == 1
    assert "theta is -1.0. Use" in capsys.readouterr().err


def test_command_prints_json(capsys):
    assert main(["tree", "--theta", "0.1", "--a", "2", "--b", "2", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    first = result["measures"][0]
    assert [first[name] for name in "uvw"] == pytest.approx(TABLE[0.1, 2][0], abs=5e-9)
    assert first["edge_laws"]["-+"]["+-"] == pytest.approx(0.698841, abs=1e-6)
    assert result["thresholds"] is None


def test_command_prints_weights_beyond_float_range(capsys):
    assert main(["tree", "--k", "60", "--theta", "1e6"]) == 0
    assert "e+360" in capsys.readouterr().out
    assert main(["tree", "--k", "60", "--theta", "1e6", "--json"]) == 0
    last = json.loads(capsys.readouterr().out)["measures"][-1]
    assert last["w"] is None and last["log_weights"][2] == pytest.approx(60 * math.log(1e6))
