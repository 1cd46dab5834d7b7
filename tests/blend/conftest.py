import numpy as np
import pytest


@pytest.fixture(params=[True, False], ids=["tags", "classes"])
def members(request):
    """Four models from good to useless; the truth as estimators take it; and as booleans."""
    random = np.random.default_rng(0)
    logits = random.normal(-1, 2.5, (1200, 5))
    noisy = logits + random.normal(size=(4, 1200, 5)) * np.array([1, 1.2, 2, 2])[:, None, None]
    noisy[3] = noisy[3, ::-1]
    if request.param:
        truth = random.random(logits.shape) < 1 / (1 + np.exp(-logits))
        return (1 / (1 + np.exp(-noisy))).astype(np.float32), truth, truth
    labels = (logits + random.gumbel(size=logits.shape)).argmax(1)
    return (
        (np.exp(noisy) / np.exp(noisy).sum(-1, keepdims=True)).astype(np.float32),
        labels,
        np.eye(5, dtype=bool)[labels],
    )
