"""The built-in metrics."""

import dgbench as dg


@dg.hookimpl
def dgbench_metrics() -> dict[str, str]:
    return {
        "accuracy": f"{__name__}.classification:Accuracy",
        "balanced-accuracy": f"{__name__}.classification:BalancedAccuracy",
        "f1": f"{__name__}.classification:F1",
        "worst-class": f"{__name__}.classification:WorstClass",
        "worst-group": f"{__name__}.classification:WorstGroup",
        "auroc": f"{__name__}.ranking:AUROC",
        "auroc-error": f"{__name__}.ranking:AUROCError",
        "auprc": f"{__name__}.ranking:AUPRC",
        "ece": f"{__name__}.calibration:CalibrationError",
        "rmse": f"{__name__}.regression:RMSE",
        "mae": f"{__name__}.regression:MAE",
        "r2": f"{__name__}.regression:R2",
    }
