"""train: WALI on Ray Train, with checkpoints in the workspace."""

import logging
import tempfile
import threading
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path

import ray
from ray.train import RunConfig, ScalingConfig
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer
from ray.train.v2.api.exceptions import TrainingFailedError
from ray.util.queue import Empty, Queue

from raymorph import png
from raymorph.errors import UserError, first_line
from raymorph.generators.snapshot import load_snapshot
from raymorph.presets import PRESETS
from raymorph.recognition.catalog import find_weighted
from raymorph.settings import Train
from raymorph.stages.cluster import capacity, cluster
from raymorph.stages.progress import Outcome, counted, progress_bar
from raymorph.stages.train_worker import CHECKPOINT_FILE, Job, work
from raymorph.training.batches import epoch_members
from raymorph.validation import checked, first_difference, plain_name
from raymorph.workspace import files
from raymorph.workspace.models import MODEL_FILE
from raymorph.workspace.workspace import Location, Workspace

MOST_CPU_THREADS = 16


def train(location: Location, settings: Train | None = None) -> Outcome:
    """Trains on the training split, or goes on from the model's last checkpoint."""
    workspace = Workspace.open(location)
    settings = checked(settings or PRESETS[workspace.preset].train)
    folder = workspace.root / "models" / plain_name(settings.name, "model")
    if (settings.fr_batch or 0) > settings.batch:
        raise UserError(f"--fr-batch {settings.fr_batch} is more than --batch {settings.batch}; lower it")
    systems = find_weighted(settings.systems)
    available = [face for face in workspace.faces() if face.split == "train"]
    if not available:
        raise UserError(f"{location} has no faces in its training split; prepare some, or use generate --model PATH")
    master = png.open_png(workspace.images(available[:1])[0]).width
    if settings.size > master:
        raise UserError(
            f"--size {settings.size} is more than the {master} px of the stored crops; "
            f"prepare a new workspace with --master-size {settings.size} or more"
        )

    with workspace.exclusive(f'training "{settings.name}"'):
        record: dict = {
            "settings": {key: value for key, value in asdict(settings).items() if key != "checkpoint_every"},
            "systems": [system.record(weight) for system, weight in systems],
            "subjects": sorted({face.subject for face in available}),
            "faces": [face.face_id for face in available],
        }
        record = _settle(folder, record)
        faces = workspace.faces_by_id(record["faces"])
        members = epoch_members([face.collection for face in faces], settings.balance)
        steps = settings.steps_for(len(members))
        if not (folder / MODEL_FILE).exists():
            _fit(Job(workspace, folder, settings, systems, faces, members, steps, record))
        load_snapshot(folder / MODEL_FILE)

    later = len(available) - len(faces)
    return Outcome(
        f'The model "{settings.name}" in {location}/models is trained: {counted(steps, "step")} on '
        f"{counted(len(faces), 'face')}"
        + (f" (the {later:,} added since it began need a model of another --name)" if later else "")
        + f". Curves and samples: tensorboard --logdir {location}/models.",
        f"raymorph {'generate' if workspace.parts('pairs') else 'pairs'} {location}",
    )


def _settle(folder: Path, record: dict) -> dict:
    """The record that holds for this model: the stored one, once there is anything to lose."""
    path = folder / "training.json"
    if not ((folder / CHECKPOINT_FILE).exists() or (folder / MODEL_FILE).exists()):
        files.replace(path, files.json_bytes(record))
    stored = files.read_json(path)
    difference = first_difference(stored["settings"], record["settings"])
    if difference or stored["systems"] != record["systems"]:
        raise UserError(
            f'the model "{folder.name}" was trained with {difference or "other FR weights"}; '
            "use the same settings, or another --name"
        )
    return stored


def _fit(job: Job) -> None:
    with cluster(), tempfile.TemporaryDirectory(prefix="raymorph-", ignore_cleanup_errors=True) as scratch:
        logging.getLogger("ray.train").setLevel(logging.CRITICAL)
        cpus, gpus = capacity()
        threads = 1 if gpus else min(cpus, MOST_CPU_THREADS)
        news = Queue(actor_options={"num_cpus": 0})
        # Not TorchTrainer: its process group listens on every interface, and one worker has no use for it.
        trainer = DataParallelTrainer(
            partial(work, job, threads, news.put),
            scaling_config=ScalingConfig(num_workers=1, use_gpu=gpus > 0, resources_per_worker={"CPU": threads}),
            run_config=RunConfig(name=job.settings.name, storage_path=scratch),
        )
        ended: Future[object] = Future()

        def fit() -> None:
            try:
                ended.set_result(trainer.fit())
            except BaseException as error:
                ended.set_exception(error)

        # On the main thread, Ray Train would take over Ctrl-C and exit with status 0.
        threading.Thread(target=fit, daemon=True).start()
        problem = _follow(news, ended, job.steps)
        news.shutdown()
        if problem:
            raise UserError(problem)
        try:
            ended.result()
        except (TrainingFailedError, ray.exceptions.RayError) as error:
            cause = next(iter(getattr(error, "worker_failures", {}).values()), error)
            raise UserError(
                f"the training worker failed ({first_line(cause)}); "
                "run the command again to go on from the last checkpoint"
            ) from error


def _follow(news: Queue, ended: Future, steps: int) -> str | None:
    """Shows the worker's progress until it ends, and returns its complaint if it had one."""
    bar, problem = None, None
    try:
        while not (ended.done() and news.empty()):
            with suppress(Empty):
                message = news.get(timeout=0.5)
                if isinstance(message, str):
                    problem = message
                    continue
                done, losses = message
                bar = progress_bar("Training", steps, "step", done) if bar is None else bar
                bar.set_postfix({name: losses[name] for name in ("critic", "pixel", "fr") if name in losses}, False)
                bar.update(done - bar.n)
    finally:
        if bar is not None:
            bar.close()
    return problem
