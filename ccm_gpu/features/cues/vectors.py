"""Stages on finished vectors: scaling, PCA and feature selection (Setia, section 4)."""

import warnings
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from ccm_gpu.features.cue import Stage
from ccm_gpu.runtime.rows import Arrays, Rows, sample_rows

MOST_FITTED_ROWS = 10_000  # a larger training set is sampled, which bounds the memory of these fits


@dataclass(frozen=True)
class Standardise(Stage):
    """Give each feature mean 0 and variance 1 on the training images."""

    def fit(self, rows: Rows, labels: Tensor, seed: int) -> Arrays:
        spread, mean = torch.std_mean(rows.sample(MOST_FITTED_ROWS, seed).tensor("vector").double(), 0, correction=0)
        return {"mean": mean.float(), "spread": torch.where(spread > 1e-6 * mean.abs(), spread, 1).float()}

    def encode(self, batch: Arrays, state: Arrays) -> Arrays:
        return batch | {"vector": (batch["vector"] - state["mean"]) / state["spread"]}


@dataclass(frozen=True)
class PrincipalComponents(Stage):
    n_features: int

    def fit(self, rows: Rows, labels: Tensor, seed: int) -> Arrays:
        from sklearn.decomposition import PCA

        vectors = rows.sample(MOST_FITTED_ROWS, seed).tensor("vector").float().cpu().numpy()
        pca = PCA(min(self.n_features, *vectors.shape), random_state=seed).fit(vectors)
        return {"mean": torch.tensor(pca.mean_), "axes": torch.tensor(pca.components_)}

    def encode(self, batch: Arrays, state: Arrays) -> Arrays:
        return {"vector": (batch["vector"] - state["mean"]) @ state["axes"].T}


@dataclass(frozen=True)
class SelectFeatures(Stage):
    """Keep the features of largest ANOVA F (a filter), or those that recursive elimination leaves (a wrapper)."""

    n_features: int
    wrapper: bool
    uses_labels: ClassVar[bool] = True

    def fit(self, rows: Rows, labels: Tensor, seed: int) -> Arrays:
        from sklearn.feature_selection import RFE, SelectKBest
        from sklearn.linear_model import RidgeClassifier

        sample = sample_rows(len(rows), MOST_FITTED_ROWS, seed)
        vectors, labels = rows.subset(sample).tensor("vector").float().cpu(), labels[sample]
        # Square roots, or the few largest counts would decide; unit length, so that one ridge penalty suits any data.
        vectors = torch.nn.functional.normalize(vectors.sqrt())
        count = min(self.n_features, vectors.shape[1])
        # The wrapper's classifier is a least-squares SVM, which refits in one step.
        selector = (
            RFE(RidgeClassifier(0.1), n_features_to_select=count, step=0.25) if self.wrapper else SelectKBest(k=count)
        )
        with warnings.catch_warnings(action="ignore"):  # about constant features, which rank last as they should
            selector.fit(vectors.numpy(), labels.cpu().numpy())
        return {"columns": torch.tensor(selector.get_support(indices=True))}

    def encode(self, batch: Arrays, state: Arrays) -> Arrays:
        return {"vector": batch["vector"][:, state["columns"]]}
