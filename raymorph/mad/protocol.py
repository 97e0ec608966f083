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

MORPH, RECONSTRUCTION, CONTROL = "morph", "reconstruction", "control"
ALL, THE_CONTROL = "all methods", "the control"
BASELINE_RUNS = f"all {BASELINE} runs"


def all_but(method: str) -> str:
    """The name of the training set that lacks every run of this method."""
    return f"all but {method}"


class Item(NamedTuple):
    """An image that detectors learn from or are tested on."""

    kind: str
    name: str
    """Its run's readable name. A bona fide image has none, and a control has those of the runs that it imitates."""
    id: str
    faces: tuple[Face, ...]
    part: str
    """The file that holds its image."""
    view: View
    size: int
    method: str = ""
    """Its run's method."""

    @property
    def collection(self) -> str:
        return self.faces[0].collection

    @property
    def face_ids(self) -> list[str]:
        return [face.face_id for face in self.faces]


@dataclass(frozen=True)
class Experiment:
    """One training set in one fold. It gives its images as indices into a list of items."""

    name: str
    fold: str
    train: list[int]
    test: list[int]


class Protocol:
    """Each split with morphs, but for the generators' training split, is tested in turn, whole or in parts."""

    def __init__(self, selection: Selection, folds: int | None, most: int, seed: int) -> None:
        self.selection = selection
        self.most = most
        self.seed = seed
        folds_per_split = folds or (1 if len(selection.splits) > 1 else 2)
        tested_splits = [split for split in selection.splits if split != "train"] or selection.splits
        self.fold_of = {face.subject: face.split for face in selection.faces}
        if folds_per_split > 1:
            for split in tested_splits:
                self._deal(split, folds_per_split)
        self.tested = sorted({fold for fold in self.fold_of.values() if fold.partition("-")[0] in tested_splits})
        self.photos = self._sampled(self._photos())
        self.morphs = self._sampled(self._morphs())

    def _deal(self, split: str, fold_count: int) -> None:
        """Deals a split's subjects into folds, in a seeded order."""
        subjects = [subject for subject, fold in self.fold_of.items() if fold == split]
        subjects.sort(key=lambda subject: digest(self.seed, subject))
        for index, subject in enumerate(subjects):
            self.fold_of[subject] = f"{split}-{index % fold_count + 1}"

    def _photos(self) -> Iterator[Item]:
        for face in self.selection.bona_fide:
            yield Item(BONA_FIDE, "", face.face_id, (face,), face.part, MASTER, self.selection.framing.master_size)

    def _morphs(self) -> Iterator[Item]:
        sources = self.selection.sources
        for run, shard, table in self.selection.morphs("morph_id", "face_a", "face_b"):
            for morph in table.to_pylist():
                faces = (sources[morph["face_a"]], sources[morph["face_b"]])
                yield self.item_of_run(MORPH, run, morph["morph_id"], faces, shard.name)

    def item_of_run(self, kind: str, run: Run, image_id: str, faces: tuple[Face, ...], part: str) -> Item:
        """The item of a morph or a reconstruction."""
        return Item(kind, self.selection.names[run.name], image_id, faces, part, View(*run.view), run.size, run.method)

    def _folds(self, item: Item) -> frozenset[str]:
        return frozenset(self.fold_of[face.subject] for face in item.faces)

    def _sampled(self, items: Iterable[Item]) -> list[Item]:
        """A seeded choice of at most `most` items of each run and fold. It never holds many more."""
        groups = defaultdict[object, list[tuple[str, Item]]](list)
        for item in items:
            group = groups[item.name, self._folds(item)]
            group.append((digest(self.seed, item.id), item))
            if len(group) > 2 * self.most:
                group[:] = sorted(group)[: self.most]
        return sorted(item for group in groups.values() for _, item in sorted(group)[: self.most])

    def tested_faces(self) -> list[Face]:
        """The bona fide photos that are tested, in a seeded order."""
        faces = [item.faces[0] for item in self.photos if self._folds(item).issubset(self.tested)]
        return sorted(faces, key=lambda face: digest(self.seed, face.face_id))

    def controls(self) -> list[Item]:
        """Each photo as if each kind of run had stored it as a morph."""
        methods_by_form = defaultdict(set)
        for item in self.morphs:
            methods_by_form[item.view, item.size].add(item.method)
        controls: list[Item] = []
        for (view, size), methods in sorted(methods_by_form.items()):
            name = f"{', '.join(sorted(methods))} at {size} px"
            if any(control.name == name for control in controls):
                name += f", view {view.width:g}"
            controls += [photo._replace(kind=CONTROL, name=name, view=view, size=size) for photo in self.photos]
        return controls

    def training_sets(self) -> dict[str, set[str]]:
        """The readable names of the runs in each training set, by its name.

        A method is left out with all its runs, as one splice or model of it would teach a detector the others.
        """
        names_by_method = defaultdict(set)
        for item in self.morphs:
            names_by_method[item.method].add(item.name)
        all_names = {item.name for item in self.morphs}

        training_sets = {name: {name} for name in sorted(all_names)}
        if len(names_by_method) > 1 and len(names_by_method.get(BASELINE, ())) > 1:
            training_sets[BASELINE_RUNS] = names_by_method[BASELINE]
        if len(names_by_method) > 2:
            for method, names in sorted(names_by_method.items()):
                training_sets[all_but(method)] = all_names - names
        if len(all_names) > 1:
            training_sets[ALL] = all_names
        return training_sets

    def experiments(self, items: Sequence[Item]) -> list[Experiment]:
        """Each training set in each fold, and the controls. One that has nothing to learn or to test is left out."""

        def of_kind(indices: list[int], *kinds: str) -> list[int]:
            return [index for index in indices if items[index].kind in kinds]

        experiments = []
        for fold in self.tested:
            outside = [index for index, item in enumerate(items) if fold not in self._folds(item)]
            inside = [index for index, item in enumerate(items) if self._folds(item) == {fold}]
            test = of_kind(inside, BONA_FIDE, MORPH, RECONSTRUCTION)
            for name, run_names in self.training_sets().items():
                morphs = [index for index in of_kind(outside, MORPH) if items[index].name in run_names]
                # Photos of another collection would teach the detector to tell collections apart.
                collections = {items[index].collection for index in morphs}
                photos = [index for index in of_kind(outside, BONA_FIDE) if items[index].collection in collections]
                if morphs and of_kind(test, MORPH):
                    experiments.append(Experiment(name, fold, photos + morphs, test))
            if of_kind(outside, CONTROL) and of_kind(inside, CONTROL):
                sides = [of_kind(side, BONA_FIDE, CONTROL) for side in (outside, inside)]
                experiments.append(Experiment(THE_CONTROL, fold, *sides))
        if all(experiment.name == THE_CONTROL for experiment in experiments):
            raise UserError(
                "no fold has morphs both inside and outside it; morph more pairs, such as those of raymorph pairs "
                "--split train, or change --folds"
            )
        return experiments
