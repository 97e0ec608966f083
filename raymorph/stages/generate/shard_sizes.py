"""How many faces or pairs go into a shard of `generate`."""

import math
from dataclasses import replace

from raymorph.morphing.morpher import default_batch
from raymorph.morphing.settings import Generate
from raymorph.stages.cluster import cluster
from raymorph.stages.cluster.pool import gpu_share
from raymorph.stages.cluster.shards import shard_size
from raymorph.stages.generate.setup import MethodSetup

# A shard is at most a few minutes' work, counted in network passes at 128 px.
MAX_PASSES_ON_CPU = 25_000
MAX_PASSES_ON_GPU = 1_000_000
MAX_BYTES = 200e6
MAX_ROWS = 4096


def with_gpu_share(settings: Generate, setup: MethodSetup) -> Generate:
    """The settings with each worker's share of a GPU made explicit, so that the stage waits for GPUs that are lost."""
    with cluster():
        return replace(settings, gpus_per_worker=gpu_share(settings, setup.size))


def shard_size_for(setup: MethodSetup, count: int, passes: int, settings: Generate) -> int:
    """The size of the shards for so many items, if each takes so many network passes."""
    settings = with_gpu_share(settings, setup)
    on_gpu = bool(settings.gpus_per_worker)
    passes_at_128_px = max(passes, 1) * max(1, (setup.size / 128) ** 2)
    most_by_work = math.ceil((MAX_PASSES_ON_GPU if on_gpu else MAX_PASSES_ON_CPU) / passes_at_128_px)
    image_bytes = 3 * max(setup.size, setup.master_size) ** 2
    most = min(most_by_work, math.ceil(MAX_BYTES / image_bytes), MAX_ROWS)
    batch = setup.batch or default_batch(on_gpu, setup.size)
    return shard_size(count, settings, most, multiple=min(batch, most))
