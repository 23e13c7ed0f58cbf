from dgbench_plugins.algorithms.sma import SMA


class EoA(SMA):
    """An ensemble of the SMA runs of all the candidates (Arpit et al., 2022).

    Paper: Ensemble of Averages: Improving Model Selection and Boosting Performance in Domain
    Generalization, arXiv:2110.10832.
    Objective: ERM's, over the dataset's own search ranges. Each run's moving average is taken at
    its best checkpoint by source validation, and their logits are averaged. The paper has six runs,
    as `candidates = 6` gives.

    Departures from the paper: its six runs are three candidates in each of two trials, so they
    differ in their splits and seeds. Here trials stay independent, and the runs of one trial share
    their splits, initial weights and seeds. SMA's departure applies too.
    """

    refine = ("ensemble",)
