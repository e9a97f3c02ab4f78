import numpy as np
import pandas as pd
import pytest


@pytest.fixture(scope="session")
def make_pilot():
    """A long table of every pair of some images, from the paper's model with one bias and noise for each reader."""

    def make(noise=(2, 2, 2), bias=0, images=19, image_sd=0, seed=0):
        random = np.random.default_rng(seed)
        a, b = np.triu_indices(images, 1)
        effects = random.normal(0, image_sd, images)
        truth = np.where(random.random(len(a)) < 0.5, random.normal(3.4, 1, len(a)), random.normal(7.8, 0.8, len(a)))
        truth += effects[a] + effects[b]
        return pd.concat(
            pd.DataFrame(
                {
                    "reader": f"Doctor {chr(65 + reader)}",
                    "image_a": [f"patient{image}" for image in a],
                    "image_b": [f"patient{image}" for image in b],
                    "overall": np.rint(random.normal(truth + offset, sd).clip(1, 9)).astype(int),
                }
            )
            for reader, (sd, offset) in enumerate(np.broadcast(noise, bias))
        ).reset_index(drop=True)

    return make
