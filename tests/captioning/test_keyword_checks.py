import pytest

from retinacast.captioning.evaluation.gallery import finding_places
from retinacast.captioning.keyword_checks import keyword_flags
from retinacast.data.text.phrases import keyword_phrases
from retinacast.data.text.words import split_words


@pytest.mark.parametrize(
    ("keywords", "draft", "flags"),
    [
        ("Haemorrhage, age related", "Age-related change with hemorrhages", []),
        ("drusen, macular hole, CNV", "Soft drusen", ["keywords left out: macular hole, CNV"]),
        ("no haemorrhage", "Drusen without haemorrhages", []),
        ("no haemorrhage", "Drusen", ["keywords left out: no haemorrhage"]),
        ("no haemorrhage", "No drusen, a haemorrhage", ["keywords contradicted: no haemorrhage"]),
        ("drusen", "No exudates or drusen", ["keywords contradicted: drusen"]),
        ("glaucoma", "Normal fundus", ["keywords left out: glaucoma", "called normal despite: glaucoma"]),
        ("glaucoma", "Glaucoma. The eye is normal", ["called normal despite: glaucoma"]),
        ("glaucoma", "Glaucoma in an otherwise normal eye", []),
        ("normal, no drusen", "Normal fundus, no drusen", []),
    ],
)
def test_flags_name_what_a_draft_leaves_out_or_contradicts(keywords, draft, flags):
    assert keyword_flags(split_words(draft, "clinical"), keyword_phrases(keywords, "clinical")) == flags


def test_the_gallery_maps_the_longest_finding_and_the_words_that_lead_to_it():
    words = split_words("The eye shows a few hard exudates and a cup", "clinical")
    assert finding_places(words, {"exudates", "hard exudates"}) == ([2, 3, 4, 5, 6], ["hard exudates"])
    assert finding_places(words[:2], {"drusen"}) == ([0, 1], [])
