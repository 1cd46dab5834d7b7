"""How scores would vary on other rows like ours."""

import numpy as np

DRAWS = 1000
_CELLS = 2**23
_BLOCKS = 5000


def standard_error(scores: np.ndarray, groups: np.ndarray | None = None) -> float:
    """The standard error of the mean of row scores, whose groups are the independent units."""
    unit = np.arange(len(scores)) if groups is None else np.unique(groups, return_inverse=True)[1]
    return float(np.linalg.norm(np.bincount(unit, scores - scores.mean())) / len(scores))


def means(scores: np.ndarray, groups: np.ndarray, size: int, seed: int) -> np.ndarray:
    """`(DRAWS, runs)`: every run's mean on the same random sets of about `size` rows, drawn as whole groups."""
    random, (names, unit) = np.random.default_rng(seed), np.unique(groups, return_inverse=True)
    # Very many groups are dealt into blocks, whose means vary in the same way and are far quicker to draw.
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


def shake_up(
    scores: np.ndarray, groups: np.ndarray, sign: int, public: int, private: int
) -> dict[str, np.ndarray]:
    """For each run: its noise on both leaderboards, how often it would top each, and how far its place would move."""
    boards = [
        sign * means(scores, groups, size, seed) for seed, size in enumerate((public, private), 1)
    ]
    places = [(board[:, None] > board[:, :, None]).sum(2) for board in boards]
    wins = [
        ((place == 0) / (place == 0).sum(1, keepdims=True)).mean(0) for place in places
    ]  # ties share
    return {
        "public noise": boards[0].std(0),
        "private noise": boards[1].std(0),
        "tops public": wins[0],
        "tops private": wins[1],
        "places moved": np.abs(places[0] - places[1]).mean(0),
    }
