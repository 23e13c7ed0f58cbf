"""An exported model's predictions for a registered dataset, beside the dataset's labels."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from dgbench import names
from dgbench.api.dataset import Dataset, Examples, checked_examples, kind_of_task, own_names
from dgbench.api.images import Images
from dgbench.api.inputs import Inputs, NewInputs
from dgbench.api.options import Options
from dgbench.caller import under_flag
from dgbench.errors import InputError, blaming
from dgbench.hierarchy.labelling import labelling_of
from dgbench.planning.datasets import open_dataset
from dgbench.training.data.naming import example_names

if TYPE_CHECKING:
    from dgbench.export.model import Model


class DatasetPart(NamedTuple):
    name: str
    cls: type[Dataset]
    options: Options
    #: As they were typed. Empty stands for all.
    domains: Sequence[str]
    #: None stands for the model's own.
    trial: int | None


def refuse_kind_of_file(name: str, cls: type[Dataset]) -> None:
    """A table numbers its categories by what it holds, so its examples mean nothing to a model."""
    if any("save_data" in vars(base) for base in cls.__mro__ if base is not Dataset):
        raise InputError(f"{name} reads a file of your own; give that file as the input")


def predict_dataset(
    model: "Model", part: DatasetPart, data_dir: str | None, warn: Callable[[str], None]
) -> pd.DataFrame:
    name, cls, options, domains, trial = part
    refuse_kind_of_file(name, cls)
    trial = model.about.get("trial", 0) if trial is None else trial
    with blaming(name):
        dataset = open_dataset(cls, options, data_dir)
        examples = {domain: checked_examples(dataset, domain, trial) for domain in dataset.domains}
    if (task := kind_of_task(dataset)) != model.task:
        raise InputError(f"{name} is for {task}, and this model for {model.task}")
    regresses = dataset.task == "regression"
    with under_flag("domain"):
        chosen = dict.fromkeys(names.match(each, examples, "domain") for each in domains)
    known_as = example_names({domain: own_names(each) for domain, each in examples.items()})
    inputs_of = {domain: each.x for domain, each in examples.items()}
    if dataset.exported_model_reads:
        with blaming(name):
            inputs_of = _read_by(model, dataset.exported_model_reads, examples, warn)
    frames = []
    for domain in chosen or examples:
        x, y = inputs_of[domain], examples[domain].y
        columns = {
            "domain": [domain] * len(y),
            "example": known_as.get(domain, list(range(len(y)))),
            "label": (y if regresses else _label_names(dataset, domain)[y]).tolist(),
        }
        with blaming(name):
            # The model's own size and decoding apply to files, whatever the dataset's are.
            inputs = model.checked(NewInputs(model.as_images(x) if isinstance(x, Images) else x))
        frames.append(model.predict_inputs(NewInputs(inputs.x, columns)))
    if not regresses and (unknown := [c for c in dataset.classes if c not in model.classes]):
        warn(f"the model never predicts these classes of {name}: {names.listing(unknown, 5)}")
    if seen := [each for each in chosen or examples if each in model.about.get("trained_on", ())]:
        warn(
            f"the model was trained on domains called {names.listing(seen, 8)}, so its predictions "
            "there are no test of it"
        )
    return pd.concat(frames, ignore_index=True)


def _read_by(
    model: "Model", file: Path, examples: Mapping[str, Examples], warn: Callable[[str], None]
) -> dict[str, Inputs]:
    """Each domain's rows of the file, as the model reads them."""
    read = model.read(file)
    for text in read.warnings:
        warn(text)
    lines = {domain: np.asarray(each.names) for domain, each in examples.items()}
    in_file = np.sort(np.concatenate(list(lines.values())))
    if len(in_file) != len(read.x):
        raise InputError(f"not every row of {file} is an example; give that file as the input")
    return {domain: read.x[np.searchsorted(in_file, own)] for domain, own in lines.items()}


def _label_names(dataset: Dataset, domain: str) -> NDArray[np.object_]:
    """By position in `classes`. In a coarse domain, a class stands for its group."""
    shown = list(dataset.classes)
    for group, members in labelling_of(dataset).groups.items():
        for member in members if domain in dataset.coarse_domains else ():
            shown[member] = group
    return np.array(shown, dtype=object)
