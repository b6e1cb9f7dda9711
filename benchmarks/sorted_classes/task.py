"""The data, and the model that learns from it in a given order."""

from dataclasses import dataclass

import numpy as np

CLASSES, ROWS, TEST_ROWS, FEATURES = 100, 200_000, 5_000, 32
MEAN_SCALE, BATCH_SIZE, LEARNING_RATE = 0.55, 256, 0.5


@dataclass(frozen=True)
class Score:
    classes: float  # the mean number in a batch
    accuracy: float


class Task:
    """Each class is a Gaussian cloud. Loaders deliver ids, and the features are looked up here."""

    def __init__(self) -> None:
        rng = np.random.default_rng(0)
        centres = MEAN_SCALE * rng.standard_normal((CLASSES, FEATURES))

        def examples(labels: np.ndarray) -> np.ndarray:
            """[rows, features + 1] with a last feature of 1, whose weights are the biases."""
            points = centres[labels] + rng.standard_normal((len(labels), FEATURES))
            return np.column_stack([points, np.ones(len(labels))])

        self._labels, self._test_labels = np.arange(ROWS) * CLASSES // ROWS, rng.integers(CLASSES, size=TEST_ROWS)
        self._features, self._test_features = examples(self._labels), examples(self._test_labels)

    def score(self, ids: np.ndarray) -> Score:
        """One epoch of softmax regression by plain SGD, on the rows in this order."""
        weights, targets, classes = np.zeros((FEATURES + 1, CLASSES)), np.eye(CLASSES), []
        for start in range(0, len(ids), BATCH_SIZE):
            batch = ids[start : start + BATCH_SIZE]
            features, labels = self._features[batch], self._labels[batch]
            logits = features @ weights
            odds = np.exp(logits - logits.max(axis=1, keepdims=True))
            residuals = odds / odds.sum(axis=1, keepdims=True) - targets[labels]
            weights -= LEARNING_RATE / len(batch) * (features.T @ residuals)
            classes.append(len(np.unique(labels)))
        guesses = (self._test_features @ weights).argmax(axis=1)
        return Score(float(np.mean(classes)), float(np.mean(guesses == self._test_labels)))
