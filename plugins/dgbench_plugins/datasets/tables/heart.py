from collections.abc import Iterator
from pathlib import Path

from dgbench_plugins.datasets.tables.base import PublicTable, at_uci
from dgbench_plugins.datasets.tables.copies import Copy, Row, number, records, text_of

_COLUMNS = (
    *("age", "sex", "cp", "trestbps", "chol", "fbs", "restecg", "thalach", "exang", "oldpeak"),
    *("slope", "ca", "thal", "num"),
)
_FILES = {
    "Cleveland": "processed.cleveland.data",
    "Hungary": "processed.hungarian.data",
    "Switzerland": "processed.switzerland.data",
    "VA Long Beach": "processed.va.data",
}
#: The official codes, by the words that the combined file has for them.
_CODES = {
    **{"female": 0, "male": 1, "false": 0, "true": 1},
    **{"typical angina": 1, "atypical angina": 2, "non-anginal": 3, "asymptomatic": 4},
    **{"st-t abnormality": 1, "lv hypertrophy": 2, "upsloping": 1, "flat": 2, "downsloping": 3},
    **{"fixed defect": 6, "reversable defect": 7},
}
_NORMAL = {"restecg": 0, "thal": 3}


class Heart(PublicTable):
    """Heart disease in 920 patients of four hospitals, from 13 clinical measurements.

    Label: `ill` if angiography found a narrowed vessel (`num` is 1 to 4), or else `healthy`.

    Domains: Cleveland, Hungary, Switzerland and VA Long Beach, where 36% to 93% are ill.

    Inputs: the 13 usual columns, under their official names and codes. A `chol` or `trestbps` of 0
    is read as missing, so Switzerland has no cholesterol at all.

    `data prepare --from` takes the archive, its four `processed.*.data` files, or the combined CSV
    that is passed around. That file's `id` is left out, because it tells the hospital. It also
    files Hungary's first patient under Cleveland, which is corrected.

    Credit: Andras Janosi (Hungarian Institute of Cardiology, Budapest), William Steinbrunn
    (University Hospital, Zurich), Matthias Pfisterer (University Hospital, Basel) and Robert
    Detrano (V.A. Medical Center, Long Beach, and Cleveland Clinic Foundation), who ask to be named
    in publications. UCI Machine Learning Repository, doi:10.24432/C52P4X, CC BY 4.0.
    """

    file = "uci/heart.csv"
    source = at_uci(45, "heart+disease")
    header = ("hospital", *_COLUMNS)
    rows = 920
    checksums = ["e1f450b6d91f80a76c25489f9453af51c47e03c4621910df7223bf2e13301a39"]
    table_options = {
        "label": "num",
        "domain": "hospital",
        "classes": {"healthy": [0], "ill": [1, 2, 3, 4]},
        "categorical": ["cp", "restecg", "slope", "thal"],
        "missing": {"chol": [0], "trestbps": [0]},
    }

    def read(self, copy: Copy) -> Iterator[Row]:
        if not any(map(copy.has, _FILES.values())):
            yield from _combined(copy.only_file("heart_disease_uci.csv"))
            return
        for hospital, name in _FILES.items():
            for cells in records(copy.file(name), _COLUMNS, has_header=False):
                yield [hospital, *map(number, cells)]


def _combined(file: Path) -> Iterator[Row]:
    label = "HeartDisease" if "heartdisease" in text_of(file)[:1000].casefold() else "num"
    names = [{"thalach": "thalch", "num": label}.get(name, name) for name in _COLUMNS]
    for row, hospital, *cells in records(file, ["id", "dataset", *names]):
        codes = (
            _NORMAL.get(name, cell) if cell == "normal" else _CODES.get(cell.casefold(), cell)
            for name, cell in zip(names, cells, strict=True)
        )
        yield ["Hungary" if row == "304" else hospital, *(number(str(code)) for code in codes)]
