import numpy as np
import pytest
from sklearn.metrics import confusion_matrix, precision_recall_fscore_support

from ccm_gpu.report.confusion import MAX_MATRIX_CLASSES, tabulate


def test_matches_scikit_learn():
    labels, predicted = np.random.default_rng(0).choice(list("abcde"), (2, 300)).tolist()
    confusion = tabulate(labels, predicted)
    precision, recall, _, support = precision_recall_fscore_support(labels, predicted)
    assert confusion.matrix == confusion_matrix(labels, predicted).tolist()
    assert [row.n_images for row in confusion.table] == support.tolist()
    assert [row.n_right / row.n_images for row in confusion.table] == pytest.approx(recall)
    assert [row.n_right / row.n_predicted for row in confusion.table] == pytest.approx(precision)


def test_by_hand_with_a_class_that_is_only_predicted():
    confusion = tabulate(["10", "10", "10", "9"], ["9", "09", "09", "9"])
    assert [row.name for row in confusion.table] == ["09", "9", "10"]
    assert confusion.matrix == [[0, 0, 0], [0, 1, 0], [2, 1, 0]]
    assert [(row.mistaken_for, row.n_mistaken_for) for row in confusion.table] == [(None, 0), (None, 0), ("09", 2)]


def test_too_many_classes_keep_those_with_errors_and_pool_the_rest():
    names = [str(number) for number in range(200)]
    confusion = tabulate([*names, "199"], [*names, "150"])
    assert [row.name for row in confusion.matrix_classes[-2:]] == ["150", "199"]
    assert confusion.matrix[-2][-3] == 1
    assert confusion.matrix[-1][-1] == 200 - MAX_MATRIX_CLASSES
    assert np.sum(confusion.matrix) == 201
