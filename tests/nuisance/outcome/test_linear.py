import numpy as np
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal

from skitr.data.treatment_data import TreatmentData
from skitr.nuisance.outcome import linear
from tests.support import make_numeric_trial


def test_linear_model_matches_uncompressed_posterior_and_maximizes_likelihood():
    X, y = make_numeric_trial(45)
    Z, data, model = X.to_numpy(), TreatmentData.from_target(y), linear.LinearModel(0)
    model.fit_encoded(Z, data)
    design = np.column_stack([np.ones(45), Z / np.sqrt(3)])
    shared, specific = (
        (design * v) @ design.T for v in (model._shared, model._specific)
    )

    def compute_covariance(shared_factor=1, specific_factor=1, noise_factor=1):
        same_arm = data.arm[:, None] == data.arm
        noise = noise_factor * model._noise * np.eye(45)
        return shared_factor * shared + specific_factor * specific * same_arm + noise

    weights = np.linalg.solve(compute_covariance(), data.outcome)
    expected = [(shared + specific * (data.arm == k)) @ weights for k in range(3)]
    assert_allclose(model.predict_encoded(Z), np.transpose(expected), atol=1e-9)
    perturbations = [1 + step * axis for axis in np.eye(3) for step in (-0.2, 0.2)]
    best, *perturbed = (
        multivariate_normal(cov=compute_covariance(*factors)).logpdf(data.outcome)
        for factors in [(), *perturbations]
    )
    assert best > max(perturbed) - 1e-3
