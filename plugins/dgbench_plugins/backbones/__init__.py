"""The built-in backbones."""

import dgbench as dg


@dg.hookimpl
def dgbench_backbones() -> dict[str, str]:
    return {
        "mnistr-cnn": f"{__name__}.mnistr_cnn:MNISTRCNN",
        "wisdm-cnn": f"{__name__}.wisdm_cnn:WISDMCNN",
        "mlp": f"{__name__}.mlp:MLP",
    }
