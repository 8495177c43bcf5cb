"""Putting any detector's scores on one scale.

PointRCNN gives a real car 0.9999 and clutter 0.9, where CenterPoint gives them 0.6 and 0.2. So a
score is judged by its place between the lowest and the highest of the recent ones, in log-odds.
"""

import numpy as np
from scipy.special import logit

_LIMIT = 14.0  # log-odds: about as near to 1 as float32 gets
_BIN = 0.1  # log-odds
_BINS = round(2 * _LIMIT / _BIN) + 1
_FADING = 0.999  # of the histograms, in each frame
# The ends of the scale, as quantiles of the recent scores.
_BOTTOM = 0.02
_TOP = 0.98
_NARROWEST = 1.0  # log-odds between the ends
# Small classes score lower than cars. But a class's own top would be that of its clutter while
# no real object of it is in view. So its scale ends between its own top and that of all classes.
_OWN_SHARE = 0.4


class ScoreScale:
    """A fading histogram of a detector's scores, for each of its classes."""

    def __init__(self, class_count: int) -> None:
        self._counts = np.zeros((class_count + 1, _BINS))  # the last is of all classes

    def rate(self, scores: np.ndarray, labels: np.ndarray, is_classified: np.ndarray) -> np.ndarray:
        """Learn from one frame's scores, and compare them with the recent ones.

        Args:
            scores: Probabilities.
            labels: Their classes.
            is_classified: Whether each comes from the network. The others count as the best.

        Returns:
            For each, its doubt: 0 at the top of its scale, and 1 at the bottom.
        """
        log_odds = np.minimum(np.maximum(logit(scores), -_LIMIT), _LIMIT) + _LIMIT
        bins = (log_odds / _BIN).astype(np.int64)
        self._counts *= _FADING
        np.add.at(self._counts, (labels, bins), is_classified.astype(float))
        self._counts[-1] += np.bincount(bins, is_classified, _BINS)

        below = self._counts.cumsum(axis=1)
        tops = ((below < _TOP * below[:, -1:]).sum(axis=1) + 1) * _BIN
        tops = _OWN_SHARE * tops[labels] + (1 - _OWN_SHARE) * tops[-1]
        bottom = below[-1].searchsorted(_BOTTOM * below[-1, -1]) * _BIN
        shortfalls = np.maximum(tops - log_odds, 0) * is_classified
        return np.minimum(shortfalls / np.maximum(tops - bottom, _NARROWEST), 1)
