import numpy as np

from retinacast.layers.trend import trends


def test_trends_are_a_ridge_regression_on_the_known_values_so_far():
    rng = np.random.default_rng(0)
    months = np.cumsum([0, *rng.uniform(1, 30, 7)])
    values, known = rng.normal(size=(8, 2)), rng.random((8, 2)) < 0.7
    found = np.sinh(trends(*(each[None].astype("float32") for each in (values, known, months)))[0])
    for visit, column in np.ndindex(8, 2):
        rows = np.flatnonzero(known[: visit + 1, column])
        years = (months[rows] - months[rows].sum() / max(len(rows), 1)) / 12
        slope = years @ values[rows, column] / (years @ years + 1 / 32)
        np.testing.assert_allclose(found[visit, column::2], [slope * months[visit] / 12, slope], atol=2e-3)
