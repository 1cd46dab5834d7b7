"""The training batches."""

import numpy as np
import pytest

from tfcomp.tasks.direction import data, meta
from tfcomp.tasks.direction.events import true_directions
from tfcomp.tasks.direction.pipeline import training_batches
from tfcomp.tasks.direction.settings import DirectionSettings
from tfcomp.tasks.direction.training import DirectionJob


def training_events(detector, **flags):
    return DirectionJob(DirectionSettings(events=detector, batch_size=32, **flags)).data


def take(events, count, first_step=0, replicas=1):
    batches = training_batches(events, 0, False, replicas, first_step)
    return list(batches.take(count).as_numpy_iterator())


@pytest.mark.parametrize("flags", [{"folds": 2}, {"held_out": 90}])
def test_an_epoch_has_every_training_event_once_and_no_held_out_one(detector, flags):
    events = training_events(detector, **flags)
    batches = take(events, events.steps_per_epoch(0, long=False), replicas=3)
    assert all(len(batch["share"]) % 3 == 0 for batch in batches)
    trained = np.concatenate([batch["truth"][batch["share"] > 0, 2] for batch in batches])
    held_out = np.concatenate([window.meta[rows] for window, rows in events.held_out(0)])
    assert len(trained) + len(held_out) == 600
    assert len({*trained, *true_directions(held_out)[:, 2]}) == 600


def test_batches_are_the_padded_events_with_pulses_hidden_and_some_mirrored(detector):
    events = training_events(detector, pulse_dropout=0.2, xla="off")
    visit = next(events.visits(0, False, 0))
    signs = []
    hidden_shares = []
    for bucket, batch in zip(visit.buckets, take(events, len(visit.buckets)), strict=True):
        truth = true_directions(visit.events.meta[bucket.rows])
        sign = batch["truth"][:, 1] / truth[:, 1]
        expected = visit.events.padded(bucket.rows, bucket.length)
        expected[..., 1] *= sign[:, None]
        hidden = (batch["pulses"][..., -1] == 0) & (expected[..., -1] > 0)
        hidden_shares += list(hidden.sum(1) / (expected[..., -1] > 0).sum(1))
        expected[hidden] = 0
        np.testing.assert_array_equal(batch["pulses"], expected)
        np.testing.assert_array_equal(batch["truth"][:, ::2], truth[:, ::2])
        assert not hidden[:, 0].any()
        signs += list(sign)
    assert set(signs) == {1, -1} and abs(np.mean(signs)) < 0.15
    assert np.mean(hidden_shares) == pytest.approx(0.2, abs=0.03)


def test_resuming_gives_the_same_batches_and_no_window_is_read_twice(detector, monkeypatch):
    monkeypatch.setattr(meta, "_WINDOW_EVENTS", 100)
    events = training_events(detector)
    assert len(events.training_windows) == 3
    steps = events.steps_per_epoch(0, long=False)
    unbroken = take(events, 2 * steps)
    for ours, theirs in zip(take(events, steps, steps - 5), unbroken[steps - 5 : -5], strict=True):
        np.testing.assert_equal(ours, theirs)

    read = []

    def read_events(meta, window, sensors, limit, read_events=data.read_events):
        read.append(window)
        return read_events(meta, window, sensors, limit)

    monkeypatch.setattr(data, "read_events", read_events)
    events.read.cache_clear()
    take(events, steps)
    assert sorted(read[:3]) == events.training_windows
    assert len(read) <= 4  # prefetching may reach the next epoch
    read.clear()
    events.read.cache_clear()
    next(events.visits(0, False, 10 * steps))
    assert len(read) == 1
