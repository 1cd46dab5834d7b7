"""Whatever can end a network must convert to ONNX and LiteRT."""

import numpy as np
import pytest
import tensorflow as tf
from keras import ops

from tfcomp import blend
from tfcomp.inputs.schema import Scale
from tfcomp.nets import portable


@pytest.mark.parametrize("kind", ["onnx", "litert"])
def test_every_estimator_answers_as_in_numpy(members, kind, tmp_path):
    x, y, _ = members
    combiners = [
        blend.Average(),
        blend.Vote(),
        blend.BaggedSelection("log_loss"),
        blend.AttentionStack("log_loss"),
        blend.LogisticStack(),
        blend.LogisticStack("tags"),
        blend.RidgeStack(),
    ]
    of_one_model = [blend.RidgeSoftmax(), blend.RandomizedRidge(2, 0.5)]
    if y.ndim == 1:
        of_one_model += [blend.ClassWeights(), blend.CutPoints(np.arange(5))]
    else:
        combiners.append(blend.MedianStack())
        of_one_model += [blend.CautiousThresholds(), blend.ExpectedFBeta(), blend.CountMatching()]
    scale = Scale([1.0] * 5, [40.0] * 5, logarithmic=True)
    for combiner in combiners:
        combiner.fit(x, y)
    for estimator in of_one_model:
        estimator.fit(x[0], y)

    def answers(by_row, xp):
        by_model = xp.swapaxes(by_row, 0, 1)
        found = [one.apply(by_model, xp) for one in combiners]
        found += [one.apply(by_model[0], xp) for one in of_one_model]
        found += [scale.to_units(by_model[0], xp), scale.to_outputs(50 * by_model[0], xp)]
        return {f"answer_{number}": answer for number, answer in enumerate(found)}

    specs = [tf.TensorSpec((None, 4, 5), tf.float32, "x")]
    path = portable.save(tmp_path, kind, [], lambda x: answers(x, ops), specs, {})
    batch = np.ascontiguousarray(x[:, :50].swapaxes(0, 1))
    (served,) = portable.run(path, [{"x": batch}])
    for name, expected in answers(batch, np).items():
        np.testing.assert_allclose(served[name], expected, rtol=1e-4, atol=1e-5, err_msg=name)
