"""Putting any detector's scores on one scale.

PointRCNN gives a real car 0.9999 and clutter 0.9, where CenterPoint gives them 0.6 and 0.2. So a
score is judged by its place between the lowest and the highest of the recent ones, in log-odds.
"""

import numpy as np
from scipy.special import logit

_LIMIT = 14.0  # log-odds: about as near to 1 as float32 gets
_BIN = 0.1  # log-odds
_BINS = round(2 * _LIMIT / _BIN) + 1
_QUANTILES = np.array([0.02, 0.97])  # of the recent scores: the ends of the scale
_FADING = 0.999  # of the histogram, in each frame
_NARROWEST = 1.0  # log-odds between the ends


class ScoreScale:
    """A fading histogram of a detector's scores."""

    def __init__(self) -> None:
        self._counts = np.zeros(_BINS)

    def rate(self, scores: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, float]:
        """Learn from one frame's scores, and compare them with the recent ones.

        Args:
            scores: Probabilities.
            counts: Whether each is the network's, and so belongs on the scale.

        Returns:
            The log-odds by which each is below the top of the scale, and the scale's length.
        """
        log_odds = np.minimum(np.maximum(logit(scores), -_LIMIT), _LIMIT)
        bins = ((log_odds + _LIMIT) / _BIN).astype(np.int64)
        self._counts *= _FADING
        self._counts += np.bincount(bins, counts, _BINS)
        below = self._counts.cumsum()
        low, high = below.searchsorted(_QUANTILES * below[-1]).tolist()
        top = (high + 1) * _BIN - _LIMIT
        return np.maximum(top - log_odds, 0) * counts, max((high + 1 - low) * _BIN, _NARROWEST)
