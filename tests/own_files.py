"""Made-up files of a practitioner, and sweeps that name them."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from dgbench.planning.datasets import open_dataset
from dgbench.registry import Registry

VISITS = {"kind": "table", "path": "visits.csv", "label": "diagnosis", "domain": "site"}


def visits(rows=240):
    """Three sites, one of them called NA. Pressure and smoking tell the diagnosis, with noise."""
    random = np.random.default_rng(0)
    is_ill = random.random(rows) < 0.4
    frame = pd.DataFrame(
        {
            "site": np.array(["Oslo", "NA", "Zürich"])[np.arange(rows) % 3],
            "age": random.integers(20, 90, rows),
            "blood pressure": (120 + 15 * is_ill + random.normal(0, 10, rows)).round(1),
            "cost": random.uniform(500, 9000, rows).round(2),
            "smoker": np.where(random.random(rows) < 0.2 + 0.4 * is_ill, "yes", "no"),
            "diagnosis": np.where(is_ill, "ill", "healthy"),
        }
    )
    frame.loc[::7, "blood pressure"] = np.nan
    return frame


def image_tree(root="photos", each=5):
    """Red and blue squares, in three domains of their own brightness."""
    random = np.random.default_rng(0)
    for shade, domain in enumerate(["day", "dusk", "night"]):
        for channel, name in [(0, "red"), (2, "blue")]:
            Path(root, domain, name).mkdir(parents=True)
            for i in range(each):
                pixels = random.integers(0, 90 - 20 * shade, (20, 24, 3), dtype=np.uint8)
                pixels[..., channel] += 120
                Image.fromarray(pixels).save(Path(root, domain, name, f"{i}.png"))
    return Path(root)


def opened(kind="table", **options):
    cls = Registry().load("dataset", kind)
    defaults = {k: v for k, v in VISITS.items() if k != "kind"} if kind == "table" else {}
    return open_dataset(cls, cls.Options.parse(defaults | options), None)


def sweep_keys(dataset=VISITS, tables="", **keys):
    """For `plan_of` and its like."""
    lines = [f"{key} = {json.dumps(value)}" for key, value in dataset.items()]
    own = {"datasets": ["mine"], "targets": None, "steps": 20, "eval_every": 10}
    return {"tables": "\n".join(["[dataset.mine]", *lines, tables]), **own, **keys}
