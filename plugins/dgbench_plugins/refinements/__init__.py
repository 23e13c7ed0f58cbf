"""The built-in refinements."""

import dgbench as dg


@dg.hookimpl
def dgbench_refinements() -> dict[str, str]:
    return {"ensemble": f"{__name__}.ensemble:Ensemble"}
