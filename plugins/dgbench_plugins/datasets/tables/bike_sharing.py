from collections.abc import Iterator

from dgbench_plugins.datasets.tables.base import PublicTable, at_uci
from dgbench_plugins.datasets.tables.copies import Copy, Row, number, records


class BikeSharing(PublicTable):
    """Bicycles rented in Washington, D.C. in each of 17,379 hours of 2011 and 2012.

    Label: `cnt`, the number of rentals.

    Domains: the calendar quarters, 2011Q1 to 2012Q4, for `hold_out = "later"`. The file's `yr` and
    `season` would not do: each year's first season also holds the end of its December.

    Inputs: the calendar and the weather. `hr`, `weekday` and `weathersit` are categories. `casual`
    and `registered` are left out, because they add up to the label, and so is the row number
    `instant`.

    Credit: Hadi Fanaee-T and João Gama, from Capital Bikeshare's records. UCI Machine Learning
    Repository, doi:10.24432/C5W894, CC BY 4.0.
    """

    file = "uci/bike-sharing.csv"
    source = at_uci(275, "bike+sharing+dataset")
    header = (
        *("dteday", "season", "yr", "mnth", "hr", "holiday", "weekday", "workingday"),
        *("weathersit", "temp", "atemp", "hum", "windspeed", "cnt"),
    )
    rows = 17_379
    checksums = ["881973f4b308d5f4e0326b6b1cff02951ad3c95d7def05487a2aa3c8ab244496"]
    table_options = {
        "task": "regression",
        "label": "cnt",
        "domain": "dteday",
        "period": "quarter",
        "categorical": ["hr", "weekday", "weathersit"],
    }

    def read(self, copy: Copy) -> Iterator[Row]:
        for day, *cells in records(copy.only_file("hour.csv"), self.header):
            yield [day, *map(number, cells)]
