"""The baseline: ERM as a hand-written, well-tuned PyTorch script. It imports nothing of dgbench.

It makes the same steps and evaluations as a sweep, with one process a core, channels_last, fused
Adam and inference mode. Its arrays were prepared beforehand, and it stores nothing but a score.
"""

import json
import sys
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn


def network(name, classes):
    if name == "mlp":
        return nn.Sequential(nn.Flatten(), nn.Linear(256, 32), nn.ReLU(), nn.Linear(32, classes))
    if name == "mnistr-cnn":
        layers = [nn.Conv2d(1, 32, 5), nn.ReLU(True), nn.Conv2d(32, 48, 5), nn.MaxPool2d(2)]
        layers += [nn.ReLU(), nn.Flatten()]
        for inputs in (768, 100, 100, 100):
            layers += [nn.Linear(inputs, 100), nn.ReLU()]
        return nn.Sequential(*layers, nn.Linear(100, classes))
    if name == "mnist-cnn":
        layers = []
        for inputs, outputs, stride in [(1, 64, 1), (64, 128, 2), (128, 128, 1), (128, 128, 1)]:
            layers += [nn.Conv2d(inputs, outputs, 3, stride, 1), nn.ReLU(True)]
            layers += [nn.GroupNorm(8, outputs)]
        return nn.Sequential(
            *layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(128, classes)
        )
    import huggingface_hub
    import timm

    file = huggingface_hub.try_to_load_from_cache(name, "model.safetensors")
    return timm.create_model(
        name.partition("/")[2], True, pretrained_cfg_overlay={"file": file}, num_classes=classes
    )


def image_pipelines():
    from torchvision import transforms as T

    last = [T.ToTensor(), T.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))]
    crop = [T.RandomResizedCrop(224, scale=(0.7, 1.0)), T.RandomHorizontalFlip()]
    colour = [T.ColorJitter(0.3, 0.3, 0.3, 0.3), T.RandomGrayscale()]
    return {
        True: T.Compose([*crop, *colour, *last]),
        False: T.Compose([T.Resize((224, 224)), *last]),
    }


def reader(x, is_convolutional):
    layout = torch.channels_last if is_convolutional else torch.contiguous_format
    if x.dtype.kind == "f":
        x = torch.from_numpy(x)
        if not is_convolutional:
            return lambda rows, training: x.index_select(0, rows)
        return lambda rows, training: x.index_select(0, rows).clone(memory_format=layout)
    from PIL import Image

    pipelines = image_pipelines()

    def read(rows, training):
        images = [pipelines[training](Image.open(x[row]).convert("RGB")) for row in rows.tolist()]
        return torch.stack(images).contiguous(memory_format=layout)

    return read


def train(run, read, y, domain):
    target, size = run["target"], run["batch_size"]
    sources, evaluated = [], []
    for number in range(int(domain.max()) + 1):
        rows = (domain == number).nonzero()[:, 0]
        rows = rows[torch.randperm(len(rows))]
        evaluated.append(rows[: len(rows) // 5])
        (evaluated if number == target else sources).append(rows[len(rows) // 5 :])
    pools = [torch.cat(sources)] if run["sampler"] == "pooled" else sources
    batches = torch.cat([p[torch.randint(len(p), (run["steps"], size))] for p in pools], dim=1)
    model = network(run["backbone"], int(y.max()) + 1)
    model.train(not run["backbone"].startswith("timm"))  # which freezes its batch norm
    if run["optimizer"] == "adam":
        optimizer = torch.optim.Adam(model.parameters(), run["lr"], fused=True)
    else:
        optimizer = torch.optim.RMSprop(model.parameters(), run["lr"])
    scores, at_once = [], 8 if run["backbone"].startswith("timm") else 256
    for step, rows in enumerate(batches, 1):
        optimizer.zero_grad()
        F.cross_entropy(model(read(rows, True)), y[rows]).backward()
        optimizer.step()
        if step % run["eval_every"] == 0 or step == run["steps"]:
            with torch.inference_mode():
                for split in evaluated:
                    logits = torch.cat([model(read(b, False)) for b in split.split(at_once)])
                    loss, right = F.cross_entropy(logits, y[split]), logits.argmax(1) == y[split]
                    scores.append([float(loss), float(right.float().mean())])
    return scores


def main(folder, worker, workers):
    torch.set_num_threads(1)
    runs = json.loads((folder / "runs.json").read_text())[worker::workers]
    arrays = np.load(folder / "data.npz")
    read = reader(arrays["x"], runs[0]["backbone"] != "mlp")
    y, domain = torch.from_numpy(arrays["y"]), torch.from_numpy(arrays["domain"])
    scores = [train(run, read, y, domain) for run in runs]
    (folder / f"scores-{worker}.json").write_text(json.dumps(scores))


if __name__ == "__main__":
    main(Path(sys.argv[1]), *map(int, sys.argv[2:]))
