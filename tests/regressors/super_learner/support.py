"""Data and members that the super learner tests share."""

import numpy as np
from sklearn.datasets import make_friedman1
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.linear_model import (
    LogisticRegression,
    Ridge,
)
from sklearn.tree import DecisionTreeRegressor

X, y = make_friedman1(80, 6, noise=1, random_state=0)
WEIGHTS = np.random.default_rng(0).uniform(0, 3, 80)
MEMBERS = [
    ("mean", DummyRegressor()),
    ("ridge", Ridge()),
    ("tree", DecisionTreeRegressor(max_depth=3, random_state=0)),
]
CLASSIFIERS = [
    ("prior", DummyClassifier()),
    ("logit", LogisticRegression(max_iter=999)),
]
