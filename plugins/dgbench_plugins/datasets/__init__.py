"""The built-in datasets."""

import dgbench as dg


@dg.hookimpl
def dgbench_datasets() -> dict[str, str]:
    return {
        "MNISTR": f"{__name__}.mnistr:MNISTR",
        "BMNISTR-1": f"{__name__}.mnistr:BMNISTR1",
        "BMNISTR-2": f"{__name__}.mnistr:BMNISTR2",
        "BMNISTR-3": f"{__name__}.mnistr:BMNISTR3",
        "BMNISTR-4": f"{__name__}.mnistr:BMNISTR4",
        "WISDM": f"{__name__}.wisdm:WISDM",
        "HierarchySynthetic": f"{__name__}.hierarchy_synthetic:HierarchySynthetic",
        "HierarchyMNIST-3": f"{__name__}.hierarchy_mnist:HierarchyMNIST3",
        "HierarchyMNIST-10": f"{__name__}.hierarchy_mnist:HierarchyMNIST10",
    }
