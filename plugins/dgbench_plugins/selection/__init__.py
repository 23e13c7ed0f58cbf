"""The built-in selection rules."""

import dgbench as dg


@dg.hookimpl
def dgbench_selection_rules() -> dict[str, str]:
    return {
        "training-domain": f"{__name__}.training_domain:TrainingDomain",
        "leave-one-domain-out": f"{__name__}.leave_one_domain_out:LeaveOneDomainOut",
        "oracle": f"{__name__}.oracle:Oracle",
        "training-cv": f"{__name__}.cross_validation:TrainingCV",
        "hierarchy-cv1": f"{__name__}.hierarchy_cv:HierarchyCV1",
        "hierarchy-cv2": f"{__name__}.hierarchy_cv:HierarchyCV2",
        "leave-one-domain-out-cv": f"{__name__}.hierarchy_cv:LeaveOneDomainOutCV",
    }
