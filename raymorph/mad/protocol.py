"""What each reference detector trains on and is tested on. No subject is ever on both sides."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from raymorph.errors import UserError
from raymorph.faces.labels import Face
from raymorph.mad.exported import BONA_FIDE
from raymorph.mad.selection import Selection
from raymorph.morphing.methods import BASELINE
from raymorph.storage.hashing import digest
from raymorph.views import MASTER, View
from raymorph.workspace.runs import Run

# The kinds of image, besides BONA_FIDE.
MORPH = "morph"
RECONSTRUCTION = "reconstruction"  # a face morphed with itself, which shows a generator's trace and no second person
CONTROL = "control"  # a photo processed as a morph is, which no detector should be able to tell from the photo

# The training sets that are not named after a run.
ALL_METHODS_SET = "all methods"
BASELINE_SET = f"all {BASELINE} runs"
CONTROL_SET = "the control"
ALL_BUT = "all but "


def all_but(method: str) -> str:
    """The name of the training set that lacks every run of this method."""
    return ALL_BUT + method


class Item(NamedTuple):
    """An image that detectors learn from or are tested on."""

    kind: str
    """BONA_FIDE, MORPH, RECONSTRUCTION or CONTROL."""
    run_name: str
    """The readable name of its run. A bona fide image has none, and a control is named after what it imitates."""
    id: str
    """A morph's id, or else the face id of its photo."""
    faces: tuple[Face, ...]
    """A morph's two photos, or else its one photo."""
    part: str
    """The name of the Parquet file that holds its image."""
    view: View
    size: int
    method: str = ""
    """The method of its run, if it has one."""

    @property
    def collection(self) -> str:
        return self.faces[0].collection

    @property
    def face_ids(self) -> list[str]:
        return [face.face_id for face in self.faces]


@dataclass(frozen=True)
class Experiment:
    """One training set in one fold: a detector learns from people outside the fold, and is tested on those inside."""

    training_set: str
    fold: str
    train: list[int]
    """The images to learn from, as indices into a list of items."""
    test: list[int]
    """The images to score, as indices into the same list."""


class Protocol:
    """A data set's subjects dealt into folds, a sample of its images, and the experiments on them.

    Each split that has morphs is tested in turn, whole or in several folds. The train split, whose people a generator
    may have seen, is tested only if there is no other.
    """

    def __init__(self, selection: Selection, folds: int | None, sample_size: int, seed: int) -> None:
        """`folds` is the number of folds in a tested split. `sample_size` is the most images of one run in a fold."""
        self.selection = selection
        self.sample_size = sample_size
        self.seed = seed
        folds_per_split = folds or (1 if len(selection.splits) > 1 else 2)
        tested_splits = [split for split in selection.splits if split != "train"] or selection.splits

        self.fold_of = {face.subject: face.split for face in selection.faces}
        """Each subject's fold, which is named as its split is, or else like "test-2"."""
        if folds_per_split > 1:
            for split in tested_splits:
                self._deal_into_folds(split, folds_per_split)
        all_folds = set(self.fold_of.values())
        self.tested_folds = sorted(fold for fold in all_folds if fold.partition("-")[0] in tested_splits)
        self.photos = self._sample(self._all_photos())
        self.morphs = self._sample(self._all_morphs())

    def item_of_run(self, kind: str, run: Run, image_id: str, faces: tuple[Face, ...], part: str) -> Item:
        """The item of a morph or a reconstruction."""
        return Item(kind, self.selection.names[run.name], image_id, faces, part, View(*run.view), run.size, run.method)

    def tested_faces(self) -> list[Face]:
        """The bona fide photos that are tested, in a seeded order."""
        faces = [photo.faces[0] for photo in self.photos if self._folds_of(photo).issubset(self.tested_folds)]
        return sorted(faces, key=lambda face: digest(self.seed, face.face_id))

    def controls(self) -> list[Item]:
        """Every photo as if it had been stored as a morph, once for each view and size that morphs are stored in."""
        methods_by_form = defaultdict(set)
        for morph in self.morphs:
            methods_by_form[morph.view, morph.size].add(morph.method)
        controls: list[Item] = []
        for (view, size), methods in sorted(methods_by_form.items()):
            name = f"{', '.join(sorted(methods))} at {size} px"
            if any(control.run_name == name for control in controls):
                name += f", view {view.width:g}"
            controls += [photo._replace(kind=CONTROL, run_name=name, view=view, size=size) for photo in self.photos]
        return controls

    def training_sets(self) -> dict[str, set[str]]:
        """The readable names of the runs in each training set, by the set's name.

        A method is left out with all its runs, as one splice or model of it would teach a detector the others.
        A set that would only repeat another is not given.
        """
        runs_by_method = defaultdict(set)
        for morph in self.morphs:
            runs_by_method[morph.method].add(morph.run_name)
        all_runs = {morph.run_name for morph in self.morphs}

        training_sets = {run_name: {run_name} for run_name in sorted(all_runs)}
        if len(runs_by_method) > 1 and len(runs_by_method.get(BASELINE, ())) > 1:
            training_sets[BASELINE_SET] = runs_by_method[BASELINE]
        if len(runs_by_method) > 2:
            for method, method_runs in sorted(runs_by_method.items()):
                training_sets[all_but(method)] = all_runs - method_runs
        if len(all_runs) > 1:
            training_sets[ALL_METHODS_SET] = all_runs
        return training_sets

    def experiments(self, items: Sequence[Item]) -> list[Experiment]:
        """The experiments of every tested fold. It is refused if none has morphs both to learn from and to test."""
        experiments: list[Experiment] = []
        for fold in self.tested_folds:
            experiments += self._experiments_in(fold, items)
        if all(experiment.training_set == CONTROL_SET for experiment in experiments):
            raise UserError(
                "no fold has morphs both inside it, to test on, and outside it, to train on; "
                "morph more pairs, such as those of raymorph pairs --split train, or change --folds"
            )
        return experiments

    def _experiments_in(self, fold: str, items: Sequence[Item]) -> Iterator[Experiment]:
        """One for each training set, and one for the controls, unless it has nothing to learn or to test."""

        def of_kind(indices: list[int], *kinds: str) -> list[int]:
            return [index for index in indices if items[index].kind in kinds]

        # A morph with only one of its subjects in the fold is on neither side.
        outside = [index for index, item in enumerate(items) if fold not in self._folds_of(item)]
        inside = [index for index, item in enumerate(items) if self._folds_of(item) == {fold}]
        test = of_kind(inside, BONA_FIDE, MORPH, RECONSTRUCTION)
        for training_set, run_names in self.training_sets().items():
            morphs = [index for index in of_kind(outside, MORPH) if items[index].run_name in run_names]
            # Photos of another collection would teach the detector to tell collections apart.
            collections = {items[index].collection for index in morphs}
            photos = [index for index in of_kind(outside, BONA_FIDE) if items[index].collection in collections]
            if morphs and of_kind(test, MORPH):
                yield Experiment(training_set, fold, photos + morphs, test)
        if of_kind(outside, CONTROL) and of_kind(inside, CONTROL):
            control_train = of_kind(outside, BONA_FIDE, CONTROL)
            control_test = of_kind(inside, BONA_FIDE, CONTROL)
            yield Experiment(CONTROL_SET, fold, control_train, control_test)

    def _deal_into_folds(self, split: str, fold_count: int) -> None:
        """Deals a split's subjects into folds, in a seeded order."""
        subjects = [subject for subject, fold in self.fold_of.items() if fold == split]
        subjects.sort(key=lambda subject: digest(self.seed, subject))
        for index, subject in enumerate(subjects):
            self.fold_of[subject] = f"{split}-{index % fold_count + 1}"

    def _folds_of(self, item: Item) -> frozenset[str]:
        """The folds of the item's subjects. A morph may have two."""
        return frozenset(self.fold_of[face.subject] for face in item.faces)

    def _all_photos(self) -> Iterator[Item]:
        for face in self.selection.bona_fide:
            yield Item(BONA_FIDE, "", face.face_id, (face,), face.part, MASTER, self.selection.framing.master_size)

    def _all_morphs(self) -> Iterator[Item]:
        sources = self.selection.sources
        for run, shard, table in self.selection.morphs("morph_id", "face_a", "face_b"):
            for morph in table.to_pylist():
                faces = (sources[morph["face_a"]], sources[morph["face_b"]])
                yield self.item_of_run(MORPH, run, morph["morph_id"], faces, shard.name)

    def _sample(self, items: Iterable[Item]) -> list[Item]:
        """A seeded choice of at most `sample_size` items of each run and fold: those with the lowest hashes."""
        groups = defaultdict[object, list[tuple[str, Item]]](list)
        for item in items:
            group = groups[item.run_name, self._folds_of(item)]
            group.append((digest(self.seed, item.id), item))
            if len(group) > 2 * self.sample_size:  # Thinning it on the way keeps a large run out of memory.
                group[:] = sorted(group)[: self.sample_size]
        sample = []
        for group in groups.values():
            sample += [item for _, item in sorted(group)[: self.sample_size]]
        return sorted(sample)
