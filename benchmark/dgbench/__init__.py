"""A benchmark suite for domain generalization. These are its public names, for plugins and scripts.

Each is imported on first use, so that commands which only read results never load torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from dgbench.api.algorithm import Algorithm as Algorithm
    from dgbench.api.algorithm import Setup as Setup
    from dgbench.api.averaging import Averaging as Averaging
    from dgbench.api.averaging import averaged_tensors as averaged_tensors
    from dgbench.api.backbone import Backbone as Backbone
    from dgbench.api.batch import Batch as Batch
    from dgbench.api.batch import CoarseBatch as CoarseBatch
    from dgbench.api.dataset import Dataset as Dataset
    from dgbench.api.dataset import Examples as Examples
    from dgbench.api.dataset import Finding as Finding
    from dgbench.api.hierarchy import Hierarchy as Hierarchy
    from dgbench.api.hooks import hookimpl as hookimpl
    from dgbench.api.images import Images as Images
    from dgbench.api.images import image_files as image_files
    from dgbench.api.images import is_visible as is_visible
    from dgbench.api.inputs import NewInputs as NewInputs
    from dgbench.api.inputs import Preprocessing as Preprocessing
    from dgbench.api.inputs import Scaling as Scaling
    from dgbench.api.inputs import read_arrays as read_arrays
    from dgbench.api.metric import Metric as Metric
    from dgbench.api.metric import Scores as Scores
    from dgbench.api.metric import Sums as Sums
    from dgbench.api.options import Options as Options
    from dgbench.api.selection import Candidate as Candidate
    from dgbench.api.selection import Domains as Domains
    from dgbench.api.selection import Evaluations as Evaluations
    from dgbench.api.selection import ExtraRun as ExtraRun
    from dgbench.api.selection import SelectionRule as SelectionRule
    from dgbench.api.space import Choice as Choice
    from dgbench.api.space import Fixed as Fixed
    from dgbench.api.space import Hyperparameter as Hyperparameter
    from dgbench.api.space import Like as Like
    from dgbench.api.space import LogUniform as LogUniform
    from dgbench.api.space import Space as Space
    from dgbench.api.space import Uniform as Uniform
    from dgbench.api.task import Task as Task
    from dgbench.errors import InputError as InputError
    from dgbench.export.model import Model as Model
    from dgbench.export.model import load_model as load_model
    from dgbench.names import count as count
    from dgbench.names import listing as listing
    from dgbench.names import unknown as unknown
    from dgbench.report.frames import SweepFrames as SweepFrames
    from dgbench.report.frames import read_sweep as read_sweep
    from dgbench.seeds import derive_seed as derive_seed
else:
    _EXPORTS = {
        "api.algorithm": ["Algorithm", "Setup"],
        "api.averaging": ["Averaging", "averaged_tensors"],
        "api.backbone": ["Backbone"],
        "api.batch": ["Batch", "CoarseBatch"],
        "api.dataset": ["Dataset", "Examples", "Finding"],
        "api.hierarchy": ["Hierarchy"],
        "api.hooks": ["hookimpl"],
        "api.images": ["Images", "image_files", "is_visible"],
        "api.inputs": ["NewInputs", "Preprocessing", "Scaling", "read_arrays"],
        "api.metric": ["Metric", "Scores", "Sums"],
        "api.options": ["Options"],
        "api.selection": ["Candidate", "Domains", "Evaluations", "ExtraRun", "SelectionRule"],
        "api.space": [
            "Choice",
            "Fixed",
            "Hyperparameter",
            "Like",
            "LogUniform",
            "Space",
            "Uniform",
        ],
        "api.task": ["Task"],
        "errors": ["InputError"],
        "export.model": ["Model", "load_model"],
        "names": ["count", "listing", "unknown"],
        "report.frames": ["SweepFrames", "read_sweep"],
        "seeds": ["derive_seed"],
    }
    _MODULE_OF = {name: module for module, names in _EXPORTS.items() for name in names}
    __all__ = sorted(_MODULE_OF)

    def __getattr__(name: str) -> object:
        if name == "__version__":
            return import_module("importlib.metadata").version("dgbench")
        if name not in _MODULE_OF:
            raise AttributeError(f"module 'dgbench' has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f"dgbench.{_MODULE_OF[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return __all__
