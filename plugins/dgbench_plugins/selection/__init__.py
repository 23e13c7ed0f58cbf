"""The built-in selection rules."""

import dgbench as dg


@dg.hookimpl
def dgbench_selection_rules() -> dict[str, str]:
    return {
        "training-domain": f"{__name__}.training_domain:TrainingDomain",
        "leave-one-domain-out": f"{__name__}.leave_one_domain_out:LeaveOneDomainOut",
        "oracle": f"{__name__}.oracle:Oracle",
    }
