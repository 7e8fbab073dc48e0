"""A simulated marketing campaign with treatment costs and known uplift."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.utils import check_random_state

from skitr.data.target import make_target
from skitr.datasets.simulated_trial import SimulatedTrial
from skitr.utils.messages import check_count
from skitr.utils.types import FloatArray, Seed

_ARMS = ["coupon", "email", "none"]


def make_campaign(n_samples: int = 20_000, *, random_state: Seed = 0) -> SimulatedTrial:
    """Simulate a campaign that randomizes customers to an email, a coupon or nothing.

    The outcome is next month's revenue: 0, or approximately the customer's `basket`.
    An email costs 0.2; its effect is positive for subscribers with a recent order, and
    negative after more than 4 emails. A coupon costs 0.5 plus 3% of `basket` (the
    column ``coupon_cost``); its effect increases with `days_since_order` and
    `discount_share`. The highest purchase probability is not the highest uplift.

    Parameters
    ----------
    n_samples : int, default=20_000
        The number of customers, a third in each of "coupon", "email" and "none".
    random_state : int, RandomState or None, default=0
        Seeds the simulation.

    Returns
    -------
    trial : SimulatedTrial
        `y` contains the costs, and `arm_means` is the true expected revenue. `X` has
        categorical columns and missing values. `frame` adds ``arm``, ``bought`` and
        ``revenue``.

    Examples
    --------
    >>> import pandas as pd
    >>> from skitr.datasets import make_campaign
    >>> campaign = make_campaign()
    >>> campaign
    <SimulatedTrial: 20,000 subjects, 10 covariates, 3 arms>
    >>> pd.DataFrame(campaign.y["cost"]).mean().round(1).to_dict()
    {'coupon': 1.8, 'email': 0.2, 'none': 0.0}
    """
    check_count("n_samples", n_samples, 3)
    rng = check_random_state(random_state)
    X = _draw_covariates(n_samples, rng)
    arm = rng.permutation(n_samples) % len(_ARMS)
    probability = expit(_compute_purchase_log_odds(X))
    bought = rng.uniform(size=n_samples) < probability[np.arange(n_samples), arm]
    revenue = bought * X["basket"] * rng.gamma(16, 1 / 16, n_samples)
    frame = X.assign(arm=np.array(_ARMS)[arm], bought=bought, revenue=revenue.round(2))
    y = make_target(
        frame["revenue"],
        frame["arm"],
        propensity="randomized",
        cost={"none": 0, "email": 0.2, "coupon": X["coupon_cost"]},
    )
    means = pd.DataFrame(probability * X[["basket"]].to_numpy(), columns=_ARMS)
    return SimulatedTrial(X, y, frame, means)


def _draw_covariates(n: int, rng: np.random.RandomState) -> pd.DataFrame:
    def draw_category(levels: list[str], probabilities: list[float]) -> Any:
        codes = rng.choice(len(levels), n, p=probabilities)
        return pd.Categorical.from_codes(codes, levels)

    basket = (40 * rng.lognormal(0, 0.35, n)).round(2)
    age = rng.randint(18, 80, n)
    columns = {
        "days_since_order": np.ceil(rng.gamma(2, 45, n)).astype(int),
        "orders": 1 + rng.poisson(rng.gamma(2, 1.5, n)),
        "basket": basket,
        "discount_share": rng.beta(1.2, 2.5, n).round(2),
        "emails_last_month": rng.poisson(3, n),
        "subscriber": rng.uniform(size=n) < 0.45,
        "channel": draw_category(["app", "store", "web"], [0.3, 0.2, 0.5]),
        "region": draw_category(["east", "north", "south", "west"], [0.25] * 4),
        "age": np.where(rng.uniform(size=n) < 0.15, np.nan, age),
        "coupon_cost": (0.5 + 0.03 * basket).round(2),
    }
    return pd.DataFrame(columns)


def _compute_purchase_log_odds(X: pd.DataFrame) -> FloatArray:
    lapsed = expit((X["days_since_order"] - 110) / 20)
    baseline = -2.2 + 0.7 * np.log(X["orders"]) - lapsed + 0.3 * X["channel"].eq("app")
    email = 1.0 * X["subscriber"] * (1 - lapsed) - 0.6 * (X["emails_last_month"] > 4)
    coupon = -0.4 + 1.3 * lapsed + 2.0 * X["discount_share"]
    return np.column_stack([baseline + coupon, baseline + email, baseline])
