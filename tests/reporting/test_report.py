"""The leaderboard's statistics, and the page in a real browser."""

import shutil

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import sync_playwright
from scipy import stats

from tfcomp import api
from tfcomp.core.errors import InputError
from tfcomp.reporting import leaderboard
from tfcomp.scoring import resampling
from tfcomp.tasks.classify.explaining import likely_wrong
from tfcomp.tasks.classify.saliency import grad_cam

MARKUP = "<img src=x onerror=alert(1)>$\\frac$"
QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
]


def test_resampled_means_have_the_noise_of_their_size_and_groups():
    scores = np.random.default_rng(0).normal(size=(400, 1))
    for size in (100, 8000):
        assert resampling.means(scores, np.arange(400), size, 0).std() == pytest.approx(
            scores.std() / size**0.5, 0.1
        )
    copies = resampling.means(np.repeat(scores, 4, axis=0), np.repeat(np.arange(400), 4), 1600, 0)
    assert copies.std() == pytest.approx(scores.std() / 20, 0.1)


def test_the_shake_up_follows_the_normal_law():
    random = np.random.default_rng(0)
    first, gap = random.normal(size=2000), stats.zscore(random.normal(size=2000)) + 0.05
    shaken = resampling.shake_up(
        np.column_stack([first + gap, first]), np.arange(2000), 1, 100, 900
    )
    assert shaken.public_wins[0] == pytest.approx(stats.norm.cdf(0.5), abs=0.04)
    assert shaken.private_wins[0] == pytest.approx(stats.norm.cdf(1.5), abs=0.03)


def test_gaps_are_paired_and_runs_on_other_rows_stand_apart(full_run, fast_run, class_runs):
    boards = leaderboard.rank(
        dict(zip("abcd", (full_run, class_runs[0], fast_run, class_runs[1]), strict=True))
    )
    assert [sorted(entry.name for entry in board.entries) for board in boards] == [
        ["a", "c"],
        ["b", "d"],
    ]
    for board in boards:
        assert board.scores.mean(0) == pytest.approx(
            [entry.metrics["oof"] for entry in board.entries]
        )
        behind = board.sign * (board.scores[:, 0] - board.scores[:, 1])
        assert behind.mean() >= 0
        assert np.ptp(board.gaps[1]) == pytest.approx(3.92 * stats.sem(behind), rel=0.25)


def test_changed_labels_are_doubted_most():
    probabilities = np.array(
        [[0.5, 0.4, 0.1], [0.001, 0.009, 0.99], [0.99, 0.005, 0.005], [0.005, 0.985, 0.01]]
    )
    assert likely_wrong(np.eye(3, dtype=bool)[[1, 0, 0, 2]], probabilities, False)[0].tolist() == [
        1,
        3,
    ]
    assert likely_wrong(
        np.array([[1, 1, 0], [0, 0, 1], [1, 0, 0], [0, 0, 0]]), probabilities, True
    )[0].tolist() == [3]


def test_grad_cam_lights_the_channel_that_raises_the_score():
    values = np.zeros((2, 2, 2))
    values[0, 1, 0] = values[1, 0, 1] = 3
    assert grad_cam(values, np.broadcast_to([2, -1], (2, 2, 2))).tolist() == [[0, 1], [0, 0]]


def test_public_scores_are_recorded(full_run, tmp_path):
    shutil.copytree(full_run.path, tmp_path / "a")
    api.report(runs=[tmp_path], public_scores="a=0.912")
    assert "public 0.912" in api.report(runs=[tmp_path])
    with pytest.raises(InputError, match="NAME=SCORE"):
        api.report(runs=[tmp_path], public_scores="b=0.9")


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_the_page_shows_every_task_offline_and_markup_stays_text(
    data, full_run, fast_run, mask_runs, direction_runs, table_runs, tmp_path
):
    images = shutil.copytree(data.home / "folders", tmp_path / "images")
    (images / "red").rename(images / MARKUP)
    for path in images.rglob("*.jpg"):
        path.rename(path.with_name(f"<b>{path.name}"))
    odd = api.train(
        **data.classed | {"images": images, "test_images": None},
        recipe="probe",
        run=tmp_path / "<i>odd",
    )
    both = api.ensemble(
        members=[full_run.path, fast_run.path], method="average", run=tmp_path / "both"
    )
    runs = [run.path for run in (odd, both, full_run, *mask_runs, *direction_runs[:1], *table_runs)]
    api.report(runs=runs, output=tmp_path / "report.html", details=2)
    assert list(pd.read_csv(next(tmp_path.glob("report_*wrong_labels.csv")))) == [
        "id",
        "label",
        "predicted",
        "doubt",
    ]

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=QUIET
        ).new_page(offline=True)
        events = []
        page.on(
            "request",
            lambda request: (
                request.url.startswith(("data:", "file:")) or events.append(request.url)
            ),
        )
        page.on("console", lambda message: events.append(message.text))
        page.on("dialog", lambda dialog: events.append(dialog.message))
        page.goto((tmp_path / "report.html").as_uri())
        titles, text = set(page.locator("h4").all_inner_texts()), page.inner_text("main")
        assert not events and page.evaluate(
            "[...document.images].every(image => image.naturalWidth > 0)"
        )
        assert not page.locator("main b, main i, script, img[src=x]").count()
        assert MARKUP in text and "<b>" in text and "<i>odd" in text
        page.set_viewport_size({"width": 400, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= 400
    assert titles >= {
        *(
            "Leaderboard",
            "Folds",
            "Shake-up",
            "Correlation",
            "Precision and recall",
            "Threshold curves",
            "Confusions",
        ),
        *(
            "Worst errors",
            "Layer activations",
            "t-SNE of code vectors",
            "PCA",
            "Ridge",
            "Randomized Ridge",
        ),
        *(
            "Best cases",
            "Worst cases",
            "Threshold surface of 1",
            "Error by stage",
            "Error by event length",
        ),
        *("Importance", "auc over time", "Time spent on each step", "Likely wrong labels"),
    }
