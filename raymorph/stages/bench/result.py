"""What `bench` found, as figures and as text. The fields are the keys of `--json`."""

from dataclasses import dataclass

from raymorph.stages.bench.quality import Quality


@dataclass(frozen=True)
class CurvePoint:
    """The speed and quality at one number of passes."""

    morph_passes: int
    speedup: float
    equal_quality: bool
    quality: Quality


@dataclass(frozen=True)
class Benchmark:
    """raymorph's default optimisation beside the paper's procedure, which is the baseline."""

    speedup: float
    loss_ratio: float
    morphs_per_second: float
    baseline_morphs_per_second: float
    speedup_faces_used_once: float
    equal_quality: bool
    quality: Quality
    baseline_quality: Quality
    baseline_pairs: int
    hardware: str
    precision: str
    matmul_share: float
    setup_seconds: float
    """What a worker spends once, on loading the networks and on whitening. It is in neither rate."""
    curve: list[CurvePoint]

    def __str__(self) -> str:
        rates = (
            f"On {self.hardware} the default makes {self.morphs_per_second:.3g} morphs a second, at "
            f"{self.matmul_share:.0%} of the hardware's {self.precision} matrix-multiply rate, after "
            f"{self.setup_seconds:.0f} s of set-up. The paper's procedure makes {self.baseline_morphs_per_second:.3g}."
        )
        return "\n".join([*self._table(), rates, f"{self._verdict()} Nothing was written."])

    def _table(self) -> list[str]:
        rows = [["--morph-passes", "speed", "distance", "faces", *self.quality.black_box, "equal quality"]]
        rows.append(_row("the paper's", 1, self.baseline_quality, is_equal=True))
        for point in self.curve:
            rows.append(_row(str(point.morph_passes), point.speedup, point.quality, point.equal_quality))
        return ["".join(f"{cell:>15}" for cell in row) for row in rows]

    def _verdict(self) -> str:
        equality = "at equal quality" if self.equal_quality else "but NOT at equal quality"
        verdict = (
            f"{self.speedup:.1f}× the paper's procedure ({self.speedup_faces_used_once:.1f}× with each face used once) "
            f"{equality}: loss ratio {self.loss_ratio:.3f} on {self.baseline_pairs} pairs."
        )
        if not self.quality.black_box:
            verdict += " No FR system outside the optimisation is installed to confirm it."
        return verdict


def _row(label: str, speedup: float, quality: Quality, is_equal: bool) -> list[str]:
    scores = [f"{score:.3f}" for score in quality.black_box.values()]
    verdict = "yes" if is_equal else "no"
    return [label, f"{speedup:.1f}×", f"{quality.loss:.4f}", f"{quality.face_found:.0%}", *scores, verdict]
