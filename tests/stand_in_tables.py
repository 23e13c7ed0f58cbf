"""Made-up archives in the official layouts of the public tables."""

import zipfile
from pathlib import Path

import numpy as np

import dgbench as dg
from dgbench.registry import Registry

NAMES = ("Heart", "Parkinsons", "BikeSharing", "Sentences", "DiabetesReadmission")


def _heart(random):
    def line(i):
        age, pressure, cholesterol = random.integers([30, 100, 150], [70, 180, 300])
        measured = f"{age}.0,{i % 2},{1 + i % 4},{pressure},{cholesterol if i else 0}"
        return f"{measured},0,{i % 3},150,0,.7,{1 + i % 3},?,{'367'[i % 3]},{i % 5}\n"

    places = ("cleveland", "hungarian", "switzerland", "va")
    files = {f"processed.{place}.data": "".join(map(line, range(15))) for place in places}
    return files | {"cleveland.data": "1 0 63 1 -9 -9 -9\n", "costs/Index": "costs"}


def _parkinsons(random):
    header = list(Registry().load("dataset", "Parkinsons").header)
    header.insert(4, "motor_UPDRS")
    rows = [[1 + i // 8, 60 + i // 8, 0, *random.random(19).round(4)] for i in range(24)]
    return {"parkinsons_updrs.data": _csv(header, rows)}


def _bike_sharing(random):
    *inputs, label = Registry().load("dataset", "BikeSharing").header
    rows = [
        [
            *(i, f"2011-{1 + i // 3:02}-28", 1, 0, 1 + i // 3, i % 3, 0, i % 2, 1, 1),
            *(*random.random(4).round(2), i, 2 * i, 3 * i),
        ]
        for i in range(36)
    ]
    return {"hour.csv": _csv(["instant", *inputs, "casual", "registered", label], rows)}


def _sentences(random):
    return {
        f"sentiment labelled sentences/{site}_labelled.txt": "".join(
            f'"So {["bad", "good"][i % 2]}\x85 {site} {i}.  \t{i % 2}\n' for i in range(10)
        )
        for site in ("amazon_cells", "imdb", "yelp")
    }


def _diabetes(random):
    _, *columns = Registry().load("dataset", "DiabetesReadmission").header
    rows = [
        dict.fromkeys(columns, "No")
        | {"race": "?" if i == 0 else "Asian", "patient_nbr": i // 2, "diag_1": f"25{i % 2}"}
        | {"time_in_hospital": random.random(), "readmitted": ["NO", "<30", ">30"][i % 3]}
        | {"encounter_id": i, "admission_source_id": [7, 7, 1, 9, 17, 13][i // 6]}
        for i in range(36)
    ]
    return {"diabetic_data.csv": _csv(rows[0], [row.values() for row in rows])}


def _csv(header, rows):
    return "".join(",".join(map(str, row)) + "\r\n" for row in [header, *rows])


def files_of(name):
    makers = (_heart, _parkinsons, _bike_sharing, _sentences, _diabetes)
    return makers[NAMES.index(name)](np.random.default_rng(0))


def archive_of(name):
    with zipfile.ZipFile(path := Path(f"{name}.zip"), "w") as archive:
        for member, text in files_of(name).items():
            archive.writestr(member, text)
    return path


def write_tables(data_dir, names=NAMES):
    for name in names:
        Registry().load("dataset", name)(dg.Options(), data_dir).fetch([archive_of(name)], False)
