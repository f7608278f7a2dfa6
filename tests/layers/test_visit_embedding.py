import numpy as np
from sklearn.decomposition import PCA
from sklearn.preprocessing import scale

from retinacast.layers.covariates import CovariateEmbedding
from retinacast.layers.visit_embedding import LabelEmbedding, PrincipalComponents


def test_the_papers_label_embedding_repeats_the_label():
    tokens = LabelEmbedding(3)(np.array([[0, 1, -1]], "float32"), np.ones((1, 3), "float32"))
    assert tokens.numpy().tolist() == [[[0] * 3, [1] * 3, [-1] * 3]]


def test_a_missing_covariate_is_not_its_mean():
    layer = CovariateEmbedding(2)
    layer.build((None, None, 1))
    layer.adapt(np.array([[10.0], [np.nan], [20.0]]))
    layer.kernel.assign([[1, 2]])
    layer.absent.assign([[7, 7]])
    tokens = layer(np.array([[[15], [25], [np.nan], [1e6]]], "float32"))
    np.testing.assert_allclose(tokens[0], [[0, 0], [2, 4], [7, 7], [5, 10]])


def test_components_are_scikit_learns_up_to_sign_and_one_scale():
    rng = np.random.default_rng(0)
    features = (rng.normal(size=(50, 6)) @ rng.normal(size=(6, 6)) + 3).astype("float32")
    layer = PrincipalComponents(3)
    layer.build((None, 6))
    layer.adapt(features)
    expected = PCA(3).fit_transform(scale(features.astype("float64")))
    np.testing.assert_allclose(abs(layer(features)), abs(expected) / expected.std(), atol=1e-3)
    assert not layer(np.zeros((1, 6), "float32")).numpy().any()
