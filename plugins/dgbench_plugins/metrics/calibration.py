import numpy as np

import dgbench as dg


class CalibrationError(dg.Metric):
    """The expected calibration error: how far confidence is from accuracy, in 15 equal ranges.

    Confidence is the top class's probability. Each range is weighted by its number of examples. On
    a few hundred examples, even a calibrated model scores a few points by chance.
    """

    needs = ("confidence_examples", "confidence_correct", "confidence_total")
    higher_is_better = False

    def compute(self, sums: dg.Sums) -> dg.Scores:
        gaps = (sums["confidence_correct"] - sums["confidence_total"]).sum(axis=1)
        return np.asarray(abs(gaps).sum(axis=1) / sums["confidence_examples"].sum(axis=(1, 2)))
