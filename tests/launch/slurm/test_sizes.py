"""The CPUs and memory that jobs get for image files, and the warnings if a GPU would starve."""

import itertools
from pathlib import Path

import pytest
from PIL import Image

from dgbench.launch import decoding
from dgbench.launch.local.slots import why_it_is_slow
from dgbench.launch.slurm.request import make_request
from dgbench.launch.slurm.submit import within_limits
from dgbench.launch.worker_pool import gpu_slots
from tests.helpers import plan_of
from tests.own_files import sweep_keys

ROOMY = "main*|idle|128|1000000|gpu:a100:4(S:0,1),shard:a100:32(S:0,1)"
SHARP = """
import dgbench as dg
from torchvision.transforms import v2

class Sharp(dg.Augmentation):
    reads_full_size = True

    def transform(self):
        return v2.RandomCrop(self.size)
"""


def photos(settings="", side=1000, image_cache=False, **keys):
    """A megapixel takes a core 1.2 + 4.5 ms, and these 6 kB files 0.1 ms more: 172 a second."""
    for domain, label in itertools.product("ab", "xy"):
        Path("photos", domain, label).mkdir(parents=True, exist_ok=True)
        for i in range(3):
            Image.new("L", (side, side), 40 * i).save(f"photos/{domain}/{label}/{i}.png")
    dataset = {"kind": "image-folder", "path": "photos", "size": 16}
    keys |= {"backbone": "mlp", "image_cache": image_cache}
    return plan_of(**sweep_keys(dataset, f"[slurm]\n{settings}", **keys))


@pytest.fixture
def asked(stand_in):
    def ask(plan, nodes=ROOMY, device="auto", partition="", config="DefMemPerCPU   = 1000"):
        stand_in("sinfo", f"echo '{nodes}'")
        partitions = (
            f"PartitionName=other DefMemPerCPU=1\nPartitionName=main Default=YES {partition}"
        )
        stand_in("scontrol", f"[[ $2 == config ]] && echo '{config}' || echo '{partitions}'")
        warnings = []
        request = make_request(plan, device, None, warnings.append)
        return request.cpus, request.options.get("mem"), warnings

    return ask


@pytest.mark.parametrize(
    ("settings", "keys", "cpus", "mem"),
    [
        ("gpus = 1", {}, 1 + 5, "16384M"),  # 800 images a second, at 5.8 ms each
        ("gpus = 1", {"side": 200}, 1 + 2, "16384M"),
        ("gpus = 1", {"side": 200, "image_cache": True}, 1 + 1, "16384M"),
        ("gpus = 2\nruns_per_gpu = 2\nmem = '9G'", {"side": 200}, 4 + 4, "9216M"),
        ("gpus = 1\ncpus = 12\nmem = false", {"side": 200}, 12, None),
        ("gpus = 1\nextra.mem_per_cpu = '2G'", {"side": 200}, 3, None),
        ("gpus = 0", {"side": 200}, 1, None),
    ],
)
def test_the_defaults_are_what_decoding_needs(asked, settings, keys, cpus, mem):
    assert asked(photos(settings, **keys)) == (cpus, mem, [])


def test_one_row_that_decodes_despite_the_cache_is_enough(asked, monkeypatch):
    monkeypatch.setattr(decoding, "thread_time", lambda: 0)
    Path("sharp.py").write_text(SHARP)
    row = "gpus = 1\n[algorithm.sharp]\nbase = 'ERM'\naugmentation = 'Sharp'"
    plan = photos(row, image_cache=True, algorithms=["ERM", "sharp"], plugins=["sharp.py"])
    assert asked(plan) == (6, "16384M", [])


def test_a_job_takes_no_more_of_a_node_than_of_its_gpus(asked):
    plan = photos("gpus = 1")
    assert asked(plan, "main*|mixed|16|40000|gpu:4\nother|idle|99|99999|gpu:1") == (4, "10000M", [])
    assert asked(plan, "main*|drained|16|1|gpu:4\nmain*|idle|99|99999|(null)") == (4, None, [])
    assert asked(plan, "") == (6, "16384M", [])
    assert asked(photos("extra.gres = 'shard:1'")) == (4, "16384M", [])


@pytest.mark.parametrize(
    ("partition", "config", "mem"),
    [
        ("DefMemPerNode=UNLIMITED", "DefMemPerCPU = 2000", "16384M"),
        ("DefMemPerCPU=8000", "DefMemPerCPU = 2000", None),  # for 3 CPUs
        ("JobDefaults=DefMemPerGPU=30000 DefMemPerNode=UNLIMITED", "DefMemPerCPU = 2000", None),
        ("DefMemPerNode=UNLIMITED", "DefMemPerNode = UNLIMITED", None),
        ("MaxMemPerNode=8000", "DefMemPerCPU = 2000", "8000M"),
        ("MaxMemPerNode=UNLIMITED", "DefMemPerCPU = 2000\nMaxMemPerCPU = 3000", "9000M"),
        ("MaxMemPerCPU=2000", "DefMemPerCPU = 2000", None),
    ],
)
def test_memory_is_never_below_the_sites_default_or_above_its_limit(asked, partition, config, mem):
    assert asked(photos("gpus = 1", side=200), partition=partition, config=config) == (3, mem, [])


@pytest.mark.parametrize(
    ("refused", "cpus", "mem"),
    [("nothing", 3, "16384M"), ("--mem", 3, None), ("task=3", 1, None), ("--gres", 3, "16384M")],
)
def test_defaults_that_the_site_refuses_are_dropped(asked, stand_in, refused, cpus, mem):
    asked(plan := photos("gpus = 1", side=200))
    stand_in("sbatch", f"[[ $* != *{refused}* ]]")
    warnings = []
    request = within_limits(make_request(plan, "auto", None, warnings.append), warnings.append)
    assert (request.cpus, request.options.get("mem")) == (cpus, mem)
    assert f"--cpus-per-task={cpus}" in request.flags()
    assert len(warnings) == (mem is None)


def test_a_site_may_give_more_gpus_than_a_sweep_asks_for(asked):
    cpus, _, [warning] = asked(photos("gpus = 1\nextra.gres = 'gpu:a100:2'", side=200))
    assert (cpus, "asks for 2 GPUs, which each job gets" in warning) == (6, True)


def test_too_few_cpus_get_a_warning_with_the_remedy(asked):
    [warning] = asked(photos("gpus = 1\ncpus = 1"))[2]
    assert "wait for the images of mine: with 1 CPU, each gets about 17" in warning
    assert "set slurm.cpus = 6, or set image_cache = true" in warning


def test_images_with_no_gpu_get_a_warning_unless_that_is_meant(asked):
    plan = photos(side=20)
    [warning] = asked(plan)[2]
    assert "set slurm.gpus" in warning
    assert asked(plan, device="cpu")[2] == []


def test_an_augmentation_that_more_cpus_cannot_speed_up_asks_for_more_runs(asked, monkeypatch):
    monkeypatch.setattr(decoding, "thread_time", itertools.count(step=0.008).__next__)
    keys = {"side": 20, "augmentation": "strong"}
    [warning] = asked(photos("gpus = 1", **keys))[2]
    assert "augmentation of ERM on mine: a run makes about 125 images a second" in warning
    assert "raise slurm.runs_per_gpu" in warning
    assert asked(photos("gpus = 1\nruns_per_gpu = 4", **keys))[2] == []


def test_a_local_launch_warns_too(monkeypatch):
    plan, slots = photos(), gpu_slots("cuda", ["0", "1"], 2)
    monkeypatch.setattr("dgbench.launch.local.slots.cores", lambda: 2)
    [warning] = why_it_is_slow(plan, "auto", slots)
    assert "use 12 cores" in warning


@pytest.mark.slurm
def test_the_defaults_fit_a_small_cluster(dgbench, cluster):
    """Its node has 4 CPUs and 2 GPUs."""
    photos("gpus = 1\nmax_jobs = 1\nextra.hold = true")
    said = dgbench("sweep", "launch", "toy.toml", "--on", "slurm").stderr
    assert "set slurm.cpus = 6" in said
    assert list(cluster.jobs(field="%C %m").values()) == ["2 16G"]
