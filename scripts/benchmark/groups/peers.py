"""Other tools on the same flips. An arrow in either direction counts as an edge.

Converting the flips to a tool's input format is timed; importing the tool is not.
"""

import math
from importlib import import_module
from importlib.util import find_spec

import numpy as np

from benchmark.case import Case, CaseSkipped, format_accuracy
from benchmark.groups.estimator import sample_states
from benchmark.inputs import SHORT_SYSTEM, SystemRecipe
from benchmark.measurement import measure_block
from streamising import Estimator
from streamising.live.warmup import warm_up_kernels

ALPHA = 0.05
EBIC_GAMMA = 0.25  # IsingFit's default


def import_or_skip(*modules):
    for module in modules:
        if not find_spec(package := module.partition(".")[0]):
            raise CaseSkipped(f"{package} is not installed")
    return [import_module(module) for module in modules]


def sample_spins(reports, relative_step):
    """Sample spins at a fixed step of ``relative_step`` times the mean dwell time."""
    end_time, site_count = reports.times[-1], reports.sites.max() + 1
    step = relative_step * end_time * site_count / len(reports.times)
    return 2.0 * sample_states(np.arange(0, end_time, step), reports) - 1


def create_streamising_learner():
    def learn_edges(reports):
        estimator = Estimator(alpha=ALPHA)
        estimator.observe_many(*reports)
        estimator.flush()
        return [(edge.a, edge.b) for edge in estimator.graph().edges]

    warm_up_kernels()
    return learn_edges


def create_logistic_learner(step=0.5):
    """Regress each site on all others, with an L1 penalty chosen by EBIC and the AND rule."""
    [linear_model] = import_or_skip("sklearn.linear_model")

    def fit_site_weights(spins, site):
        covariates, response = np.delete(spins, site, axis=1), spins[:, site]
        row_count, covariate_count = covariates.shape
        penalty_per_weight = math.log(row_count) + 2 * EBIC_GAMMA * math.log(covariate_count)

        def fit_regression(penalty):
            regression = linear_model.LogisticRegression(
                C=1 / (penalty * len(response)), l1_ratio=1, solver="liblinear", random_state=0
            )
            return regression.fit(covariates, response)

        def compute_ebic(regression):
            deviance = (
                2 * np.logaddexp(0, -response * regression.decision_function(covariates)).sum()
            )
            return deviance + penalty_per_weight * np.count_nonzero(regression.coef_)

        best = min(map(fit_regression, np.geomspace(0.2, 0.02, 8)), key=compute_ebic)
        return np.insert(best.coef_[0], site, 0)

    def learn_edges(reports):
        spins = sample_spins(reports, step)
        is_selected = np.array(
            [fit_site_weights(spins, site) != 0 for site in range(spins.shape[1])]
        )
        return np.argwhere(is_selected & is_selected.T).tolist()

    return learn_edges


def create_tigramite_learner(step=0.3):
    """Use PCMCI at lag 1, with partial correlation and the Benjamini-Hochberg correction."""
    data, pcmci, parcorr = import_or_skip(
        "tigramite.data_processing", "tigramite.pcmci", "tigramite.independence_tests.parcorr"
    )

    def learn_edges(reports):
        search = pcmci.PCMCI(data.DataFrame(sample_spins(reports, step)), parcorr.ParCorr())
        output = search.run_pcmci(tau_min=1, pc_alpha=ALPHA, alpha_level=ALPHA, fdr_method="fdr_bh")
        return [(a, b) for a, b in np.argwhere(output["graph"][:, :, 1] != "").tolist() if a != b]

    return learn_edges


def create_pyagrum_learner():
    """Use continuous-time PC, which has no settings."""
    [ctbn] = import_or_skip("pyagrum.ctbn")

    def learn_edges(reports):
        # After time 0, a row gives the state that its site leaves. The last rows close every site.
        trajectory, current_states = [], {}
        for time, site, state in zip(*(column.tolist() for column in reports), strict=True):
            trajectory.append((time, str(site), str(current_states.get(site, state))))
            current_states[site] = state
        end_time = math.nextafter(time, math.inf)
        trajectory += [(end_time, str(site), str(state)) for site, state in current_states.items()]
        network = ctbn.Learner({0: trajectory}).learnCTBN()
        return [(int(network.name(a)), int(network.name(b))) for a, b in network.arcs()]

    return learn_edges


def measure_tool(feed, create_learner):
    learn_edges, reports = create_learner(), feed.read_all()
    with measure_block(*feed.size) as result:
        pairs = learn_edges(reports)
    detected, expected = {feed.get_edge_key(*pair) for pair in pairs}, feed.get_true_edges()
    result.score(detected, expected)
    result.notes = format_accuracy(detected, expected)
    return result


def build_cases(systems, timeout):
    return {
        f"{system_name}-{tool_name}": Case(measure_tool, system, create_learner, timeout=timeout)
        for system_name, system in systems.items()
        for tool_name, create_learner in TOOLS.items()
    }


TOOLS = {
    "streamising": create_streamising_learner,
    "logistic": create_logistic_learner,
    "tigramite": create_tigramite_learner,
    "pyagrum": create_pyagrum_learner,
}
CASES = build_cases({"6-sites": SystemRecipe(6, 2000), "50-sites": SHORT_SYSTEM}, timeout=30)
