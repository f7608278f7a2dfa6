"""Age, sex and side as slots: taken out of training text, and filled in from the record alone.

The model never learns the words that these patterns match, so it can't invent them. They cover the common
English forms, and no other language.
"""

import re

ADULT_YEARS = 18

_NUMBER_WORD = (
    r"(?:(?:twen|thir|for|fif|six|seven|eigh|nine)ty|(?:thir|four|fif|six|seven|eigh|nine)teen"
    r"|one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve)"
)
_NUMBER = rf"(?<![\w.])(?:\d{{1,3}}(?:\.\d+| \d/\d)?|{_NUMBER_WORD}(?:[- ]{_NUMBER_WORD})?)"
_DECADE = r"(?:(?:early|mid|late)[- ])?(?:\d0'?s|teens|(?:twen|thir|for|fif|six|seven|eigh|nine)ties)"
_YEARS = r"(?:years?|yrs?)"
_PERSON = r"(?:wom[ae]n|m[ae]n|lady|gentleman|girl|boy)"
_CHILD = r"(?:child|infant|baby|toddler|newborn|neonate|teenager|adolescent)"
_EYE_PART = r"(?:eyes?|fundus|fundi|retina|retinal|macula|macular|fovea|optic|dis[ck]|ocular|globe|lens)"
# "A 3-week-old haemorrhage" gives no patient's age.
_LESION_FOLLOWS = (
    r" (?!(?:with|who|has|had|and|after)\b)(?:\w+ ){0,2}?"
    r"(?:ha?emorrhage|ha?ematoma|bleed|scar|lesion|detachment|occlusion|infarct|injury|fracture)"
)
_SIDE = r"(?:left|right|lt|rt|(?-i:[LR]))"
_AFTER_OBJECT = r"(?:$|[.,;:!?)]| (?:to|for|with|in|on|at|from|a|an|the|and|that|as|by)\b)"

_MARKS = [
    (re.compile(pattern, re.IGNORECASE), slot)
    for pattern, slot in [
        (rf"{_NUMBER}[- ]*(?:y/?o|y\.o\.?) ?(?-i:[WB]?[MF])\b", "{age}-year-old {sex}"),
        (
            r"(?:^|(?<=\ba )|(?<=\ban ))\d{1,3} ?/?(?-i:[MF])\b(?! (?:catheter|sheath))",
            "{age}-year-old {sex}",
        ),
        (
            rf"{_NUMBER}[- ]*(?:years|yrs|months|weeks|days)[- ]+(?:old|of age)\b(?=$|[.,;)])",
            "{age} years old",
        ),
        (rf"{_NUMBER}[- ]*(?:{_YEARS}|y)\.?[- ]*olds?\b", "{age}-year-old"),
        (
            rf"{_NUMBER}[- ]*(?:months?|mo|weeks?|wk|days?)\.?[- ]*olds?\b(?!{_LESION_FOLLOWS})",
            "{age}-year-old",
        ),
        (rf"{_NUMBER}[- ]*(?:y/o|yo|y\.o)\b\.?(?= )|{_NUMBER}[- ]*(?:y/o|yo|y\.o)\b", "{age}-year-old"),
        (rf"{_NUMBER}[- ]*(?:{_YEARS}|y)[- ](?=(?:{_PERSON}|(?:fe)?male|patient)\b)", "{age}-year-old "),
        (rf"{_NUMBER} (?:{_YEARS}|months?|weeks?|days?) of age\b", "{age} years of age"),
        (rf"\b(aged?(?: of| is| was|:)?) ?{_NUMBER}(?: (?:{_YEARS}|months?|weeks?))?\b", r"\1 {age}"),
        (rf"\bin (?:his|her|their) {_DECADE}\b", "aged {age}"),
        (
            r"(?<![-\w])(?<!year )(?<!years )(?:young|old|older|elderly|middle[- ]aged|teenaged?)"
            rf"(?= (?:\w+ )?(?:{_PERSON}|{_CHILD}|(?:fe)?male|patient|adult)\b)",
            "{age}-year-old",
        ),
        (rf"\b(?:{_CHILD} )?{_PERSON}\b", "{person}"),
        (rf"\b{_CHILD}\b", "patient"),
        (r"\b(?:fe)?male\b", "{sex}"),
        (r"(?:(?<=-year-old )|(?<=-year-old, ))(?-i:[WB]?[MF])\b", "{sex}"),
        (r"\b((?:sex|gender): ?)[MF]\b", r"\1{sex}"),
        (r"\b(?-i:[Ss]he|[Hh]e|SHE)\b", "{they}"),
        (r"\b(?:him|her)self\b", "{themself}"),
        (rf"\bhim\b|\bher(?={_AFTER_OBJECT})", "{them}"),
        (r"\b(?:his|hers?)\b", "{their}"),
    ]
]
_EYE_SIDE = re.compile(rf"\b{_SIDE}\b(?=[- ]{_EYE_PART}\b)", re.IGNORECASE)
# "IS/OS" is a layer of the retina, and a lower-case "os" can be a bone or an opening. "OD" can be
# the optic disc.
_EYE_CODE = re.compile(
    r"(?<![\w/])(?<!IS-)(?<!is-)(?:O\.?[DS]|[RL]/?E|od|(?<!al )os(?! \w+(?:um|ale|are|is)\b))(?![\w/])"
    r"(?!(?<=OD) (?:margins?|cup|cupping|pallor)\b)"
)
_ANY_SIDE = re.compile(
    r"\b(?:left|right)(?:ward)?\b(?![- ](?:angle[ds]?|untreated|alone|behind|in place|by|next)\b)"
    r"|\b[lr]t\b|(?<![\w/-])(?-i:[LR])(?=\.? [a-z]{3})|(?<=\()(?-i:[LR])(?=\))",
    re.IGNORECASE,
)
_BLANKS = {
    "age": "[age]",
    "sex": "[sex]",
    "person": "[sex]",
    "they": "the patient",
    "them": "the patient",
    "their": "the patient's",
    "themself": "themself",
    "eye": "[side]",
    "eye_code": "[side] eye",
    "fellow_eye": "[other side]",
    "fellow_eye_code": "[other side] eye",
    "side": "[side]",
}
_BY_SEX = {
    "female": {"person": "woman", "they": "she", "them": "her", "their": "her", "themself": "herself"},
    "male": {"person": "man", "they": "he", "them": "him", "their": "his", "themself": "himself"},
}
_BY_EYE = {
    "OD": {"eye": "right", "eye_code": "OD", "fellow_eye": "left", "fellow_eye_code": "OS"},
    "OS": {"eye": "left", "eye_code": "OS", "fellow_eye": "right", "fellow_eye_code": "OD"},
}


def mark_slots(text: str, eye: str | None = None, *, trust_sides: bool = True) -> str:
    """Put slots in place of the words for age, sex and side.

    An eye is the photographed one or its fellow. Where `eye` does not say which was photographed, it is the
    first that the text names. No record gives the side of anything else, such as a kidney. Without
    `trust_sides`, as for a model's own words, every side is of that last kind.
    """
    for pattern, slot in _MARKS:
        text = pattern.sub(slot, text)
    mentions = [*_EYE_SIDE.finditer(text), *_EYE_CODE.finditer(text)]
    if not trust_sides:
        text = _EYE_CODE.sub("{side}", text)
    elif mentions:
        own = eye or _eye_named(min(mentions, key=lambda found: found.start())[0])
        text = _EYE_SIDE.sub(lambda found: "{eye}" if _eye_named(found[0]) == own else "{fellow_eye}", text)
        text = _EYE_CODE.sub(
            lambda found: "{eye_code}" if _eye_named(found[0]) == own else "{fellow_eye_code}", text
        )
    return _ANY_SIDE.sub("{side}", text)


def _eye_named(word: str) -> str:
    return "OD" if word.lower().startswith("r") or word.lower().endswith("d") else "OS"


def fill_slots(text: str, age: int | None, sex: str | None, eye: str | None) -> str:
    """Fill each slot from the record. Where that is silent there is a blank, such as "[age]"."""
    values = _BLANKS | _BY_SEX.get(sex or "", {}) | _BY_EYE.get(eye or "", {})
    if age is not None:
        values["age"] = str(age)
    if sex:
        values["sex"] = sex
        if age is not None and age < ADULT_YEARS:
            values["person"] = "girl" if sex == "female" else "boy"
    vowel = age is not None and (str(age).startswith("8") or age in (11, 18))
    text = re.sub(r"\b([Aa])n? (?=\{age\})", r"\1n " if vowel else r"\1 ", text)
    return re.sub(r"\{([a-z_]+)\}", lambda found: values[found[1]], text)


def blanks_in(text: str) -> list[str]:
    """Which of age, sex and side are left for the reader to fill in."""
    return list(dict.fromkeys(re.findall(r"\[(?:other )?(age|sex|side)\]", text)))
