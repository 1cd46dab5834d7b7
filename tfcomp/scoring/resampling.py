"""How scores would vary on other rows like ours."""

from typing import NamedTuple

import numpy as np

DRAWS = 1000
_CELLS = 2**23
_BLOCKS = 5000


def standard_error(scores: np.ndarray, groups: np.ndarray | None = None) -> float:
    """The standard error of the mean of row scores, whose groups are the independent units."""
    unit = np.arange(len(scores)) if groups is None else np.unique(groups, return_inverse=True)[1]
    return float(np.linalg.norm(np.bincount(unit, scores - scores.mean())) / len(scores))


def means(scores: np.ndarray, groups: np.ndarray, size: int, seed: int) -> np.ndarray:
    """`(DRAWS, runs)`: each run's mean on the same draws of whole groups, of about `size` rows."""
    random = np.random.default_rng(seed)
    names, unit = np.unique(groups, return_inverse=True)
    # Very many groups are dealt into blocks, whose means vary in the same way and are far quicker
    # to draw.
    if (block := min(size, len(groups)) * len(names) // (len(groups) * _BLOCKS)) > 1:
        unit = random.permutation(len(names))[unit] // block
    sums = np.column_stack([*(np.bincount(unit, column) for column in scores.T), np.bincount(unit)])
    count = max(1, round(size * len(sums) / len(groups)))

    def draw() -> np.ndarray:
        if count > 10 * len(sums):
            return random.multinomial(count, np.full(len(sums), 1 / len(sums)))
        return np.bincount(random.integers(len(sums), size=count), minlength=len(sums))

    step = max(1, _CELLS // len(sums))
    totals = np.concatenate(
        [
            np.array([draw() for _ in range(min(step, DRAWS - done))], float) @ sums
            for done in range(0, DRAWS, step)
        ]
    )
    return totals[:, :-1] / totals[:, -1:]


def interval(scores: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """`(runs, 2)`: the 95 % bootstrap interval of the mean of each column of `(rows, runs)`."""
    return np.quantile(means(scores, groups, len(groups), seed=0), [0.025, 0.975], axis=0).T


class ShakeUp(NamedTuple):
    """Each field has one number a run."""

    public_noise: np.ndarray  # the standard deviation of its score
    private_noise: np.ndarray
    public_wins: np.ndarray  # the share of draws in which it comes first
    private_wins: np.ndarray
    places_moved: np.ndarray  # on average, from the public to the private leaderboard


def shake_up(
    scores: np.ndarray, groups: np.ndarray, sign: int, public_rows: int, private_rows: int
) -> ShakeUp:
    """Simulate a public and a private leaderboard from row scores `(rows, runs)`."""
    public = sign * means(scores, groups, public_rows, seed=1)
    private = sign * means(scores, groups, private_rows, seed=2)
    return ShakeUp(
        public_noise=public.std(0),
        private_noise=private.std(0),
        public_wins=_wins(public),
        private_wins=_wins(private),
        places_moved=np.abs(_places(public) - _places(private)).mean(0),
    )


def _places(draws: np.ndarray) -> np.ndarray:
    """For `(draws, runs)`, how many runs are ahead of each."""
    return (draws[:, None] > draws[:, :, None]).sum(2)


def _wins(draws: np.ndarray) -> np.ndarray:
    first = _places(draws) == 0
    return (first / first.sum(1, keepdims=True)).mean(0)  # a tie is shared
