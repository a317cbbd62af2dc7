"""Validation on panoramas with gaze from a headset, and the three scalars that are set on them."""

import itertools
from pathlib import Path

import numpy as np
import pandas as pd

from avsal_jax import metrics, sphere
from avsal_jax.evaluation.baselines import GRID
from avsal_jax.inference.predictor import Predictor
from tools.shipped import position

_CANDIDATES = list(
    itertools.product((0.5, 0.6, 0.7, 0.8, 0.9, 1.0, 1.2), (0.6, 0.8, 1.0), (0.6, 0.8, 1.0, 1.2))
)


class Stills:
    """CEAP's viewers all began facing the front, so the frontal prior is on for those alone."""

    def __init__(self, folder: Path) -> None:
        pictures = dict(iter(pd.read_csv(folder / "fixations.csv").groupby("picture")))
        self.paths = [folder / f"{name}.jpg" for name in pictures]
        self.truths = np.stack(
            [sphere.gaze_density(rows[["u", "v"]].to_numpy(), GRID) for rows in pictures.values()]
        )
        self.frontal = np.array([name.startswith("ceap") for name in pictures])
        self.scenes = np.array(
            [name if name.startswith("ceap") else name.split("-")[0] for name in pictures]
        )

    def _by_group(self, scores: np.ndarray) -> dict[str, float]:
        groups = {"ocean_and_portoriverside": ~self.frontal, "ceap": self.frontal}
        return {name: round(float(scores[chosen].mean()), 3) for name, chosen in groups.items()}

    def _priors(self, prior: position.Prior) -> np.ndarray:
        both = np.exp([position.log_density(prior, GRID, front) for front in (False, True)])
        return both[self.frontal.astype(int)]

    def choose_scalars(
        self, bare: Predictor, prior: position.Prior, blur: float
    ) -> tuple[tuple[float, ...], dict[str, float]]:
        """(sharpness, latitude, front), and the CC when each scene's are chosen without it."""
        maps = np.concatenate([bare.predict(path).saliency for path in self.paths])
        rows = []
        for sharpness, latitude, front in _CANDIDATES:
            seen = sphere.resize_maps(sphere.blur(maps**sharpness, blur), GRID)
            rows.append(
                metrics.cc(
                    seen * self._priors(position.weighted(prior, latitude, front)), self.truths
                )
            )
        scores = np.array(rows)

        def best(kept: np.ndarray) -> int:
            return int(
                np.argmax(
                    sum(
                        scores[:, kept & group].mean(axis=1)
                        for group in (self.frontal, ~self.frontal)
                    )
                )
            )

        left_out = np.array(
            [scores[best(self.scenes != scene), number] for number, scene in enumerate(self.scenes)]
        )
        return _CANDIDATES[best(np.full(len(maps), True))], self._by_group(left_out)

    def score(self, predictor: Predictor, prior: position.Prior) -> dict[str, dict[str, float]]:
        """CC through the public interface, beside that of the model's prior alone."""
        pairs = zip(self.paths, self.frontal, strict=True)
        maps = np.concatenate(
            [predictor.predict(path, front_prior=bool(front)).saliency for path, front in pairs]
        )
        return {
            "model": self._by_group(metrics.cc(sphere.resize_maps(maps, GRID), self.truths)),
            "prior_alone": self._by_group(metrics.cc(self._priors(prior), self.truths)),
        }
