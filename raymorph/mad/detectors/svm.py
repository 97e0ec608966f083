"""A support vector machine with a Gaussian kernel, kept as tensors."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor


def fit_svm(vectors: np.ndarray, is_attack: np.ndarray) -> dict[str, Tensor]:
    """Fits an SVM to (N, D) vectors and their (N,) labels. Both labels weigh the same, however many each has."""
    from sklearn.svm import SVC

    vectors = vectors.astype(np.float64)
    variance = vectors.var()
    gamma = 1 / (vectors.shape[1] * variance) if variance else 1.0  # scikit-learn's default, which it calls "scale"
    svm = SVC(gamma=gamma, class_weight="balanced").fit(vectors, is_attack)
    return {
        "support_vectors": torch.tensor(svm.support_vectors_),
        "coefficients": torch.tensor(svm.dual_coef_[0]),
        "intercept": torch.tensor(svm.intercept_[0]),
        "gamma": torch.tensor(gamma, dtype=torch.float64),
    }


def svm_scores(svm: Mapping[str, Tensor], vectors: np.ndarray) -> np.ndarray:
    """The SVM's decision function at each of (N, D) vectors. It is positive on the side of the attacks."""
    from scipy.spatial.distance import cdist

    support_vectors = svm["support_vectors"].numpy()
    coefficients = svm["coefficients"].numpy()
    scores = []
    # One vector at a time, so that equal vectors tie exactly. A matrix product rounds a row by where it lies.
    for vector in vectors:
        squared_distances = cdist(vector[None], support_vectors, "sqeuclidean")[0]
        kernel = np.exp(-svm["gamma"].item() * squared_distances)
        scores.append((coefficients * kernel).sum() + svm["intercept"].item())
    return np.array(scores)
