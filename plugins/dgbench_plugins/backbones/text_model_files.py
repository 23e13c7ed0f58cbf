"""The files of a Hugging Face text encoder, from the hub or from a folder."""

import json
from pathlib import Path
from typing import Any

import huggingface_hub

import dgbench as dg
from dgbench_plugins.backbones import weight_files

CONFIG, TOKENIZER, WEIGHTS = FILES = ("config.json", "tokenizer.json", "model.safetensors")
#: Encoders that transformers runs with its own code alone.
ARCHITECTURES = (
    *("albert", "bert", "camembert", "deberta-v2", "distilbert", "electra", "modernbert"),
    *("mpnet", "roberta", "xlm-roberta"),
)


def folder_of(model: str, given: Path | None) -> Path:
    """A folder that has all of `FILES`. Without one `given`, they are downloaded once."""
    if given is None:
        folder = _from_hub(model, CONFIG, None).parent
        checked_config((folder / CONFIG).read_text("utf-8"))  # before the large download
        for name in (TOKENIZER, WEIGHTS):
            _from_hub(model, name, revision=folder.name)
        return folder
    if lacking := [name for name in FILES if not (given / name).is_file()]:
        raise dg.InputError(
            f"{given} should be a folder with {dg.listing(FILES)}; it lacks {dg.listing(lacking)}. "
            "`save_pretrained` writes them. Pickled weights could run code, and are never loaded",
            "weights",
        )
    weight_files.require_safetensors(given / WEIGHTS)
    return given


def checked_config(text: str) -> dict[str, Any]:
    """Leaves out the keys by which a configuration names code to fetch and run."""
    try:
        config = dict(json.loads(text))
    except (ValueError, TypeError) as error:
        raise dg.InputError(f"its {CONFIG} is damaged ({error})") from error
    if (kind := config.get("model_type")) not in ARCHITECTURES:
        raise dg.InputError(
            f"its architecture is {kind}, and those that can be used are "
            f"{dg.listing(ARCHITECTURES, len(ARCHITECTURES))}. A model's own code is never run"
        )
    if "auto_map" in config:
        raise dg.InputError("it comes with code of its own, which is never run")
    unsafe = ("implementation", "quantization", "transformers_weights")
    return {k: v for k, v in config.items() if k[:1] != "_" and not any(w in k for w in unsafe)}


def _from_hub(model: str, name: str, revision: str | None) -> Path:
    try:
        # A cached copy is not checked against the hub, because compute nodes are often offline.
        kept = huggingface_hub.try_to_load_from_cache(model, name, revision=revision)
        if isinstance(kept, str):
            return Path(kept)
        dg.check_may_download(model)
        return Path(huggingface_hub.hf_hub_download(model, name, revision=revision))
    except Exception as error:  # the exception type depends on the version's HTTP library
        cause = str(error).strip().partition("\n")[0]
        raise dg.InputError(
            f"{name} of {model} cannot be downloaded ({cause}). Check the name, or put "
            f"{dg.listing(FILES)} in a folder, and name that as `weights`"
        ) from error
