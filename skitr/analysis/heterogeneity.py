"""`evaluate_heterogeneity` and its result."""

from os import PathLike
from typing import Any

from skitr.analysis.display import write_page
from skitr.analysis.study import summarize_study
from skitr.data.checks.positivity import find_unbalanced_columns
from skitr.data.population import get_population
from skitr.evaluation.comparison import LEVEL, SIGNIFICANCE_LEVEL, make_comparators
from skitr.evaluation.effect_study import EffectStudy, prepare_effect_study
from skitr.evaluation.heterogeneity.fit import HeterogeneityFit
from skitr.evaluation.heterogeneity.predictions import PredictedEffects
from skitr.inference.distribution import ReferenceDistribution
from skitr.inference.weight_diagnostics import tabulate_weights
from skitr.reporting.cautions import (
    describe_few_groups,
    describe_imbalance,
    describe_weights,
)
from skitr.reporting.heterogeneity import render_summary
from skitr.reporting.views import HeterogeneityView
from skitr.rules.arguments import check_is_rule
from skitr.rules.q_learner import QLearner
from skitr.utils.fitting import clone_with_seed, draw_seed
from skitr.utils.messages import check_count
from skitr.utils.parallel import Workers, limit_blas_threads
from skitr.utils.types import Estimator, Seed
lazy from skitr.plotting import plot_heterogeneity
lazy from skitr.reporting.html import render_heterogeneity


class HeterogeneityResult(HeterogeneityView):
    """Whether treatment effects vary, with what, and how well a rule predicts them.

    Each table has the columns ``estimate``, ``std_error``, ``ci_low``, ``ci_high``
    (95%) and ``p_value``. Effects are differences from `reference` in the outcome's
    units and sign, and are not net of ``min_benefit``.

    Attributes
    ----------
    p_value : float
        Of the null that every effect is constant.
    best_arm_p_value : float
        Of the null that one arm for everyone is as good as the rule: the test of
        `compare_rules`, on values net of any ``min_benefit``.
    average_effects : DataFrame
        By arm: the covariate-adjusted average treatment effect. ``p_holm`` is adjusted
        for the number of arms. The counts and adjusted means are as from
        `estimate_subgroup_effects`. A 0/1 outcome also has ``risk_ratio``, with
        ``risk_ratio_ci_low`` and ``risk_ratio_ci_high``.
    prognosis_groups : DataFrame
        By arm and group: the effect in each quarter of the out-of-fold predicted
        outcome, averaged over the arms. Group 1 has the worst prognosis. The counts
        and means are as from `estimate_subgroup_effects`.
    calibration : DataFrame
        By arm: the slope of the effect on its prediction. 1 is calibrated, and the
        p-value is for a slope above 0. It is NaN if the predictions are constant.
    gates : DataFrame
        By arm and group: the sorted group average treatment effect, and its mean
        ``predicted`` value. Group 1 is the quarter with the least predicted benefit.
    rate : DataFrame
        By arm and target ("autoc" or "qini"): the rank-weighted average treatment
        effect. It is positive if those ranked first benefit more; p is one-sided.
    toc : DataFrame
        By arm and fraction: the benefit in that top fraction, minus the mean benefit.
    modifiers : DataFrame
        By covariate, strongest first. The p-value tests any dependence of any effect on
        the covariate, and is adjusted for all covariates. The estimate is the effect of
        ``arm`` in ``subgroup`` (``effect_inside``) minus that in the other rows
        (``effect_outside``), for the pair that differs most; its interval allows for
        that choice. ``direction`` states it in words.

    Examples
    --------
    >>> from skitr import QLearner, evaluate_heterogeneity
    >>> from skitr.datasets import make_scenario
    >>> trial, rule = make_scenario("lines", 200), QLearner("linear")
    >>> result = evaluate_heterogeneity(
    ...     trial.X, trial.y, rule, reference=0, n_repeats=2, outcome_model=rule
    ... )
    >>> result.gates.loc[1].index.tolist()
    [1, 2, 3, 4]
    """

    def summary(self) -> str:
        """State the average effects, if they vary, and if the best arm changes."""
        return render_summary(self)

    def __repr__(self) -> str:
        return self.summary()

    def plot(self, *, ax: Any = None) -> Any:
        """Draw the average effects, the GATES and the TOC curves.

        Parameters
        ----------
        ax : sequence of 3 Axes, default=None
            The target axes. None creates a figure sized to the content.

        Returns
        -------
        ax : ndarray of 3 Axes
            As from `skitr.plotting.plot_heterogeneity`.
        """
        return plot_heterogeneity(self, ax=ax)

    def to_html(
        self, path: str | PathLike[str] | None = None, *, title: str | None = None
    ) -> str | None:
        """Write the summary as one self-contained HTML page, with no subject's row.

        Parameters
        ----------
        path : str or path, default=None
            The file to write, in UTF-8. An existing one is replaced.
        title : str, default=None
            The page's heading, such as the name of the study.

        Returns
        -------
        page : str or None
            The page itself if there is no `path`.
        """
        page = render_heterogeneity("heterogeneity_page.html", self, title=title)
        return write_page(page, path)

    def _repr_html_(self) -> str:
        return render_heterogeneity("heterogeneity_notebook.html", self)


def evaluate_heterogeneity(
    X: Any,
    y: Any,
    rule: Estimator | None = None,
    *,
    reference: Any,
    n_repeats: int = 5,
    outcome_model: Estimator | None = None,
    n_jobs: int | None = None,
    random_state: Seed = 0,
    verbose: bool | None = None,
) -> HeterogeneityResult:
    """Estimate the average effects, and test whether and with what they vary.

    All estimates use cross-fitted, doubly robust (AIPW) scores. An effect is a
    difference in means, risks or restricted mean survival times, so a constant odds or
    hazard ratio is an effect that varies.

    Parameters
    ----------
    X : DataFrame or array-like of shape (n_samples, n_features)
        Covariates known before treatment.
    y : target of shape (n_samples,)
        From `make_target`, with one outcome.
    rule : rule, or a Pipeline or search that ends in one, default=None
        Any rule that `predict_effects` accepts; None means ``QLearner()``. Its
        out-of-fold predictions give the calibration, GATES, RATE and best-arm test.
    reference : label
        The arm that the others are compared with.
    n_repeats : int, default=5
        The number of random five-fold splits, at least 2.
    outcome_model : QLearner, or a Pipeline that ends in one, default=None
        The nuisance model of the AIPW scores; None means ``QLearner()``.
    n_jobs : int, default=None
        The number of joblib workers. Results do not depend on it.
    random_state : int, RandomState or None, default=0
        Seeds the splits, the tests, and any unseeded part of the models.
    verbose : bool, default=None
        Whether to show a progress bar. None shows one after two seconds.

    Returns
    -------
    result : HeterogeneityResult
        With `summary()`, `p_value`, `average_effects` and `modifiers`.

    Examples
    --------
    >>> from skitr import QLearner, evaluate_heterogeneity
    >>> from skitr.datasets import make_scenario
    >>> trial, rule = make_scenario("lines", 200), QLearner("linear")
    >>> result = evaluate_heterogeneity(
    ...     trial.X, trial.y, rule, reference=0, n_repeats=2, outcome_model=rule
    ... )
    >>> result.p_value < 0.05, sorted(result.modifiers.index[:2])
    (True, ['x1', 'x2'])
    """
    check_count("n_repeats", n_repeats, 2)
    rule = QLearner() if rule is None else rule
    check_is_rule(rule, "rule")
    seed, workers = draw_seed(random_state), Workers(n_jobs, verbose)
    with prepare_effect_study(X, y, reference, verbose) as study:
        fit = HeterogeneityFit.from_study(
            study, clone_with_seed(rule, seed), outcome_model, n_repeats, seed, workers
        )
    with limit_blas_threads():
        return _build_result(fit)


def _build_result(fit: HeterogeneityFit) -> HeterogeneityResult:
    study, data = fit.study, fit.study.data
    average_effects = fit.tabulate_average_effects()
    average_effects.attrs = {
        "level": LEVEL,
        "effect_label": study.format_effect_label(),
    }
    return HeterogeneityResult(
        p_value=fit.compute_global_p_value(),
        best_arm_p_value=fit.compute_best_arm_p_value(),
        average_effects=average_effects,
        prognosis_groups=fit.tabulate_prognosis_groups(),
        calibration=fit.calibration,
        gates=fit.tabulate_by_arm(PredictedEffects.tabulate_gates),
        rate=fit.tabulate_by_arm(PredictedEffects.tabulate_rate),
        toc=fit.tabulate_by_arm(PredictedEffects.tabulate_toc),
        modifiers=fit.tabulate_modifiers(),
        reference=data.arms.tolist()[study.reference],
        measure=study.format_measure(),
        name=data.outcome_name,
        lower_is_better=data.sign < 0,
        n_subjects=len(data),
        study=summarize_study(data),
        has_min_benefit=data.min_benefit is not None,
        significance_level=SIGNIFICANCE_LEVEL,
        cautions=tuple(filter(None, _list_cautions(study))),
    )


def _list_cautions(study: EffectStudy) -> list[str | None]:
    data = study.data
    arms = {
        name: each.recommended[None] for name, each in make_comparators(data).items()
    }
    weights = tabulate_weights(data, arms)
    return [
        get_population(study.y),
        describe_few_groups(ReferenceDistribution.from_data(data).degrees_of_freedom),
        describe_imbalance(find_unbalanced_columns(study.X, data)),
        None if weights is None else describe_weights(weights),
    ]
