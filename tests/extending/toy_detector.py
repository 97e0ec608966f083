"""A toy detector: the distance of a picture's mean brightness from that of the bona fide photos."""

import numpy as np
import torch

from raymorph.mad.detectors.interface import MorphDetector


class ToyDetector(MorphDetector):
    description = "a comparison of mean brightness"

    def features(self, image, embedding):
        return np.asarray(image).mean()

    def fit(self, examples, settings, weights):
        return {"bona_fide_mean": torch.tensor(np.array(examples.features)[~examples.is_attack].mean())}

    def score(self, learned, examples):
        return np.abs(np.array(examples.features) - learned["bona_fide_mean"].item())
