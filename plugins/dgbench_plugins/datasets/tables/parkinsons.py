from collections.abc import Iterator

from dgbench_plugins.datasets.tables.base import PublicTable, at_uci
from dgbench_plugins.datasets.tables.copies import Copy, Row, number, records


class Parkinsons(PublicTable):
    """The severity of Parkinson's disease in 42 people, from 5,875 voice recordings made at home.

    Label: `total_UPDRS`, a clinician's score from 7 to 55, interpolated between examinations.

    Domains: the subjects, 1 to 42. Nearly all of the label's variance lies between them, and age
    and sex all but name them. So a model can score well on its sources by telling them apart, and
    learn nothing that holds for a new person.

    Inputs: age, sex, days since recruitment and 16 measures of the voice. `motor_UPDRS` is left
    out, because it is a part of the label.

    Credit: Athanasios Tsanas and Max Little (University of Oxford). UCI Machine Learning
    Repository, doi:10.24432/C5ZS3N, CC BY 4.0.
    """

    file = "uci/parkinsons.csv"
    source = at_uci(189, "parkinsons+telemonitoring")
    header = (
        *("subject#", "age", "sex", "test_time", "total_UPDRS"),
        *("Jitter(%)", "Jitter(Abs)", "Jitter:RAP", "Jitter:PPQ5", "Jitter:DDP"),
        *("Shimmer", "Shimmer(dB)", "Shimmer:APQ3", "Shimmer:APQ5", "Shimmer:APQ11", "Shimmer:DDA"),
        *("NHR", "HNR", "RPDE", "DFA", "PPE"),
    )
    rows = 5875
    checksums = [
        "cbb26e5d9cfc349d0353ed228d149c7ada712b15536667296d5c67e9fe01345c",
        # A copy that a spreadsheet saved, with three digits of Jitter(Abs).
        "5194f94240b8a8c60125d3da520dc8a3786a4c3a389853dd1d6c0a16169ca39b",
    ]
    table_options = {"task": "regression", "label": "total_UPDRS", "domain": "subject#"}

    def read(self, copy: Copy) -> Iterator[Row]:
        for cells in records(copy.only_file("parkinsons_updrs.data"), self.header):
            yield list(map(number, cells))
