"""Time the estimators beside plain NumPy and scikit-learn, on generated data.

    python benchmarks/blend_speed.py thresholds selection attention randomized_ridge sweep

Memory is the peak of tfcomp's arrays, the input included.
"""

import argparse
import time
import tracemalloc

import numpy as np
from sklearn.ensemble import BaggingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from tfcomp import blend


def timed(function, repeats=1):
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        result = function()
        times.append(time.perf_counter() - started)
    return min(times), result


def race(name, ours, theirs, data, repeats=1):
    tracemalloc.start()
    our_result = ours()
    peak = tracemalloc.get_traced_memory()[1] + data.nbytes
    tracemalloc.stop()
    our_time = timed(ours, repeats)[0]
    their_time, their_result = timed(theirs, min(repeats, 3))
    ratio = their_time / our_time
    print(
        f"{name}: {our_time:.4f} s against {their_time:.2f} s, {ratio:.1f} times as fast, "
        f"{peak / 1e9:.2f} GB"
    )
    return our_result, their_result


def tags(models, rows):
    random = np.random.default_rng(0)
    logits = random.normal(np.linspace(2, -7, 17), 2.5, (rows, 17)).astype(np.float32)
    x = [
        1 / (1 + np.exp(-logits - s * random.standard_normal(logits.shape, np.float32)))
        for s in np.linspace(0.7, 2, models).tolist()
    ]
    truth = random.random(logits.shape) < 1 / (1 + np.exp(-logits))
    truth[:, 0] |= ~truth.any(1)
    return np.stack(x), truth


def f2(truth, chosen):
    return np.mean(5 * (truth & chosen).sum(1) / (4 * truth.sum(1) + chosen.sum(1)))


def thresholds():
    (p,), truth = tags(1, 18000)

    def plain():
        found = np.full(17, 0.2, p.dtype)
        grid = (np.arange(1, 100) / 100).astype(p.dtype)
        for c in range(17):
            scores = [f2(truth, p > np.where(np.arange(17) == c, t, found)) for t in grid]
            found[c] = grid[np.argmax(scores)]
        return found

    ours, theirs = race(
        "thresholds", lambda: blend.GreedyThresholds().fit(p, truth).thresholds_, plain, p, 20
    )
    print("  same thresholds:", np.allclose(ours, theirs))


def selection(bags=20, steps=12):
    x, truth = tags(64, 40479)

    def plain():
        random = np.random.default_rng(0)
        counts = np.zeros(64, int)
        for _ in range(bags):
            bag = np.sort(random.choice(64, 32, replace=False))
            total = 0
            picks = []
            scores = []
            for step in range(steps):
                trials = [f2(truth, (total + x[m]) / (step + 1) > 0.2) for m in bag]
                picks.append(bag[np.argmax(trials)])
                scores.append(max(trials))
                total = total + x[picks[-1]]
            np.add.at(counts, picks[: np.argmax(scores) + 1], 1)
        return counts

    ours, theirs = race(
        "selection",
        lambda: blend.BaggedSelection(bags=bags, steps=steps).fit(x, truth).counts_,
        plain,
        x,
    )
    print("  same counts:", (ours == theirs).all())


def attention(steps=30):
    x, truth = tags(64, 40479)
    fold = np.arange(len(truth)) % 5

    def softmax(logits):
        return np.exp(logits) / np.exp(logits).sum(0)

    def plain():
        kept = []
        for k in range(5):
            train = x[:, fold != k]
            y = truth[fold != k]
            valid = x[:, fold == k]
            valid_y = truth[fold == k]
            logits, momentum, power = np.zeros((3, 64, 17), np.float32)
            history = []
            for step in range(1, steps + 2):
                weights = softmax(logits)
                score = f2(valid_y, (weights[:, None] * valid).sum(0) > 0.2)
                history.append((score, -step, logits))
                mix = (weights[:, None] * train).sum(0).clip(1e-6, 1 - 1e-6)
                gradient = (np.where(y, -1 / mix, 1 / (1 - mix)) * train).mean(1)
                gradient = weights * (gradient - (weights * gradient).sum(0))
                momentum = 0.9 * momentum + 0.1 * gradient
                power = 0.999 * power + 0.001 * gradient**2
                scale = np.sqrt(power / (1 - 0.999**step)) + 1e-8
                logits = logits - 0.1 * momentum / (1 - 0.9**step) / scale
            kept.append(max(history)[2])
        return softmax(np.mean(kept, 0))

    ours, theirs = race(
        "attention",
        lambda: blend.AttentionStack(steps=steps, patience=steps).fit(x, truth).weights_,
        plain,
        x,
    )
    print(f"  largest difference in a weight: {np.abs(ours - theirs).max():.1e}")


def codes(rows, width):
    """Training codes and labels, and 2,000 more for testing.

    The codes are rectified random mixtures of 64 hidden factors around 121 uneven classes.
    """
    random = np.random.default_rng(0)
    labels = random.choice(121, rows + 2000, p=random.dirichlet(np.full(121, 2)))
    hidden = (
        0.55 * random.normal(size=(121, 64))[labels] + random.normal(size=(len(labels), 64))
    ).astype(np.float32)
    x = hidden @ random.standard_normal((64, width), np.float32) / 8
    for row in x:
        row += 0.3 * random.standard_normal(width, np.float32)
    np.maximum(x, 0, out=x)
    return x[:rows], labels[:rows], x[rows:], labels[rows:]


def randomized_ridge(classifiers=6):
    """Both sides grow linearly with the number of classifiers, so a few stand for the 100."""
    x, y, test, test_y = codes(26000, 8192)
    softmax = LogisticRegression(alpha=len(x) * 1e-4)
    bagging = BaggingClassifier(
        softmax, classifiers, max_features=1024, bootstrap=False, random_state=0
    )
    fits = race(
        "randomized ridge",
        lambda: blend.RandomizedRidge(classifiers).fit(x, y),
        lambda: bagging.fit(x, y),
        x,
    )
    print(
        "  test log loss:",
        *(f"{log_loss(test_y, fit.predict_proba(test), labels=range(121)):.4f}" for fit in fits),
    )


def sweep():
    x, y, _, _ = codes(8000, 2048)
    for model, name, values in (
        (blend.RidgeSoftmax(), "penalty", [0.5, 0.2, 0.1, 0.05, 0.02]),
        (blend.PCASoftmax(), "components", [128, 256, 512, 768, 1024]),
    ):
        race(
            f"{name} sweep against separate fits",
            lambda model=model, name=name, values=values: model.sweep(x, y, name, values),
            lambda model=model, name=name, values=values: [
                model.set_params(**{name: v}).fit(x, y) for v in values
            ],
            x,
        )


if __name__ == "__main__":
    parts = {
        part.__name__: part for part in (thresholds, selection, attention, randomized_ridge, sweep)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=parts)
    for part in parser.parse_args().parts:
        parts[part]()
