import numpy as np

import dgbench as dg
from dgbench_plugins.datasets.hierarchy.base import HierarchyTask, Rows


class SyntheticOptions(dg.Options):
    exact: float | list[float] = 20.0
    coarse: list[float] = [-100.0, -50.0, 0.0, 50.0, 100.0]
    target: float | None = None
    rows: Rows = 2000


class HierarchySynthetic(HierarchyTask):
    """Three Gaussian classes in the plane, whose second coordinate depends on the domain.

    The class is uniform on 0, 1 and 2, and the groups are {0} and {1, 2}. In the domain e, x has
    standard deviation 10 around (0, e), (30, −4e) or (−30, −e), and is then divided by 30. The
    first coordinate alone gives an accuracy of 0.91 in every domain.

    exact: the e of the exactly labelled domain (20), or a list of several.
    coarse: the e of each domain that is labelled only with groups (−100, −50, 0, 50 and 100).
    target: the e of the target. The default is minus the e of the first exact domain.
    rows: examples in each domain (2,000), drawn again in each trial.

    It follows Toyota and Fukumizu's Invariance Learning based on Label Hierarchy (2022), but the
    recipe is dgbench's and not the authors' exact setting. Generated; no licence applies.
    """

    Options = SyntheticOptions
    options: SyntheticOptions

    classes = ("0", "1", "2")
    class_groups = {"zero": ["0"], "other": ["1", "2"]}
    input_shape = (2,)

    backbone_options = {"width": 20}
    steps = eval_every = 500
    space = {"lr": dg.LogUniform(3e-3, 3e-2, default=1e-2), "weight_decay": 2e-3}

    def prepare(self) -> None:
        exact, target = self.options.exact, self.options.target
        if target is None:
            target = 0.0 - next(iter(exact if isinstance(exact, list) else [exact]), 0.0)
        self.options = self.options.model_copy(update={"target": target})
        self.set_domains(exact, self.options.coarse, target)

    def examples(self, domain: str, trial: int) -> dg.Examples:
        # RandomState, because NumPy promises that its stream will never change.
        random = np.random.RandomState(dg.derive_seed("hierarchy-synthetic", domain, trial))
        e, y = self.e_of[domain], random.randint(3, size=self.options.rows)
        centres = np.array([[0, e], [30, -4 * e], [-30, -e]])
        return dg.Examples(random.normal(centres[y], 10) / 30, y)
