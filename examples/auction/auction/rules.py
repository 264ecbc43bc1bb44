import numpy as np

TOP_VALUE = 100


def settle(bids, reserve):
    """Who wins each row of bids, and the price. The first of equal bids wins, and none below the reserve."""
    wins = (np.arange(bids.shape[1]) == bids.argmax(axis=1)[:, None]) & (bids >= reserve[:, None])
    return wins, wins.any(axis=1) * np.maximum(np.sort(bids)[:, -2], reserve)
