"""Keywords and a clinical sentence for a simulated photograph.

The keywords name the finding alone. The size of the cup and the number of lesions show only in the picture.
"""

import numpy as np

from retinacast.data.simulation.truth import SimulatedEye, SimulatedVisit

# The keywords, and how a sentence names the lesions.
_WORDS = {
    None: ("no lesions", "a clear macula"),
    "drusen": ("drusen", "soft drusen at the macula"),
    "haemorrhages": ("retinal haemorrhages", "scattered blot haemorrhages"),
    "exudates": ("hard exudates", "hard exudates around the fovea"),
}
_PHRASINGS = (
    "The {side} eye of {patient} shows {lesions} and a {cup} optic cup.",
    "Colour photograph of the {side} eye of {patient} with a {cup} optic cup and {lesions}.",
    "In the {side} eye of {patient} there is a {cup} optic cup with {lesions}.",
)


def describe(eye: SimulatedEye, visit: SimulatedVisit, rng: np.random.Generator) -> tuple[str, str]:
    """The keywords and the description."""
    keywords, lesions = _WORDS[eye.finding]
    if eye.finding:
        lesions = f"{'many' if eye.many_lesions else 'a few'} {lesions}"
    article = "an" if 80 <= visit.age < 90 else "a"
    return keywords, _PHRASINGS[rng.integers(len(_PHRASINGS))].format(
        side="right" if eye.eye == "OD" else "left",
        patient=f"{article} {visit.age}-year-old {'woman' if eye.sex == 'female' else 'man'}",
        lesions=lesions,
        cup="small" if visit.cup_to_disc < 0.4 else "moderate" if visit.cup_to_disc < 0.6 else "large",
    )
