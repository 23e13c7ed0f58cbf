"""The built-in algorithms."""

import dgbench as dg


@dg.hookimpl
def dgbench_algorithms() -> dict[str, str]:
    return {
        "ERM": f"{__name__}.erm:ERM",
        "CORAL": f"{__name__}.coral:CORAL",
        "DAN": f"{__name__}.dan:DAN",
        "CIDDG": f"{__name__}.ciddg:CIDDG",
        "AFLAC-Abl": f"{__name__}.aflac:AFLACAbl",
        "AFLAC": f"{__name__}.aflac:AFLAC",
        "HierarchyIRM": f"{__name__}.hierarchy_irm:HierarchyIRM",
        "CoarseFineTune": f"{__name__}.coarse_pretraining:CoarseFineTune",
        "CoarseFeatures": f"{__name__}.coarse_pretraining:CoarseFeatures",
    }
