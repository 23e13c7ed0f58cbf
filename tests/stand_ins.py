"""Made-up files in the formats of the datasets that cannot be bundled."""

import gzip
import hashlib
import struct

import numpy as np

from dgbench_plugins.datasets import mnist_files

ACTIVITIES = ["Downstairs", "Jogging", "Sitting", "Standing", "Upstairs", "Walking"]


def wisdm_text(users=4, frames=120, activities=ACTIVITIES):
    """The activity sets the level of x, and the user that of z."""
    noise = np.random.default_rng(0)
    return "".join(
        f"{user},{name},{50 * t},{2 * level + noise.normal():.3f},{noise.normal():.3f},{user};\n"
        for user in range(1, users + 1)
        for level, name in enumerate(activities)
        for t in range(frames)
    )


def write_windows(path, users=36, **replaced):
    """Two windows a user, whose values count up. As in the real file, users count from 0."""
    arrays = {
        "x": np.arange(2 * users * 3 * 128, dtype=np.float32).reshape(-1, 3, 128),
        "y": np.tile([0, 5], users),
        "user": np.repeat(np.arange(users), 2),
        "class_names": np.array([name.lower() for name in ACTIVITIES[::-1]]),
    }
    np.savez(path, **arrays | replaced)


def write_stand_ins(folder):
    for name in ("mnistr", "wisdm"):
        (folder / name).mkdir(parents=True)
    labels = np.tile(np.repeat(np.arange(10), 100), (6, 1))
    np.savez(folder / "mnistr/mnistr.npz", x=np.zeros((6, 1000, 16, 16), np.float16), y=labels)
    (folder / "wisdm/WISDM_ar_v1.1_raw.txt").write_text(wisdm_text(36, 60, ACTIVITIES[:2]))
    write_windows(folder / "wisdm/windows.npz")


def write_mnist(folder, monkeypatch, images=600):
    """Files that pass for MNIST in this process. Each image spells its own number in two pixels."""
    folder.mkdir(parents=True)
    numbers, md5, sha256 = np.arange(images), {}, {}
    pixels = np.zeros((images, 28, 28), dtype=np.uint8)
    pixels[:, 0, 0], pixels[:, 0, 2], pixels[:, 0, 4] = 255, numbers // 256, numbers % 256
    for part, rows in {"train": numbers[:-100], "t10k": numbers[-100:]}.items():
        contents = {
            "images-idx3": struct.pack(">4I", 2051, len(rows), 28, 28) + pixels[rows].tobytes(),
            "labels-idx1": struct.pack(">2I", 2049, len(rows)) + bytes((rows % 3).tolist()),
        }
        for kind, content in contents.items():
            name, packed = f"{part}-{kind}-ubyte", gzip.compress(content, 1)
            (folder / f"{name}.gz").write_bytes(packed)
            md5[name] = hashlib.md5(packed).hexdigest()
            sha256[name] = hashlib.sha256(content).hexdigest()
    monkeypatch.setattr(mnist_files, "MD5", md5)
    monkeypatch.setattr(mnist_files, "SHA256", sha256)
