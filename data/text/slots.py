"""Facts as slots: taken out of training text, and filled from the record or left as visible blanks.

The facts are age, sex, side, numbers, dates, ids and names. The model never learns the words that these
patterns match, so it can't invent them. They cover the common English forms. `privacy` finds further names.
"""

import re

from retinacast.data.records import CaptionExample
from retinacast.data.text.words import UNKNOWN_WORD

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

_AGE_AND_SEX = [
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

# A clinical noun makes a term of the capitalised words before it: "Bruch's membrane", "Optic Disc".
CLINICAL_NOUN = (
    r"(?i:(?:disease|syndrome|membrane|spot|sign|ring|line|layer|streak|nodule|fold|pupil|anomaly|lesion|"
    r"tumou?r|cyst|fracture|malformation|dystrophy|degeneration|detachment|occlusion|ha?emorrhage|o?edema|"
    r"exudate|hole|tear|scar|cataract|drusen|na?evus|myopia|atrophy|eye|fundus|retina|macula|fovea|dis[ck]|"
    r"cup|rim|nerve|vessel|vein|artery|lens|field|grid|chart|acuity|pressure|ratio|test|scan|image|"
    r"photo(?:graph)?|\w{3,}(?:pathy|itis|osis|oma|graphy|scopy|metry|tomy))s?)\b"
)
_CAPITAL = r"[^\W\d_a-zß-ÿ]"
_NAME_WORD = rf"(?:{_CAPITAL}')?{_CAPITAL}(?:[a-zß-ž][^\W\d_]*|[A-Z]{{4,}})(?:-[^\W\d_]+)?\b"
_INITIALS = r"(?:[A-Z]\. ?|[A-Z] (?=[A-Z]))*"
_PARTICLES = r"(?:(?:van|von|de[lnr]?|d[aiu]|dos|la|le|al|el|bin|ibn)[ -])*"
_NOT_A_NAME = (
    r"(?i:a|an|the|and|or|in|on|at|of|to|by|for|with|is|was|no|not|this|patient|pt|he|she|eyes?|left|right|"
    r"nil|without|neither|never|denies|negative|possible|probable|suspected|query|"
    r"imag\w+|scans?|oct|ct|mri?|f?fa|ultrasound|laser|\w+(?:scopy|graphy|gram|metry))\b"
)
_FULL_NAME = (
    rf"{_INITIALS}{_PARTICLES}(?!{_NOT_A_NAME})[^\W\d_]+(?:['-][^\W\d_s][^\W\d_]*|-s\w+)*\b"
    rf"(?: {_INITIALS}{_PARTICLES}(?!{_NOT_A_NAME}){_NAME_WORD}){{0,3}}"
    # Where capitals tell nothing, one more word is a surname if the clause ends there.
    rf"(?: (?!{_NOT_A_NAME})[^\W\d_]+(?=$|[.,;)]))?"
)
# In capitals, "MR" is a scan and "DR" a retinopathy, except where a person is expected.
_TITLE = (
    r"(?:(?:Mr|Ms|Mx|Dr|Miss|Herr|Frau|Mme|Sra?|(?i:mrs|prof|professor))\b\.? ?|(?:[dm]r|ms)\. ?|mr (?=[a-z])"
    r"|(?:(?<=\bBY )|(?<=D/W ))[DM]R\.? |(?<=\bTO )MR |(?:^|(?<=\. ))MR (?=[A-Z]{3,} [A-Z]{3,}[,.])"
    r"|(?<!mild )(?<!moderate )(?<!severe )(?<!tive )(?<!no )(?:dr (?![A-Z]{2})|DR\.? (?=[A-Z]{5}))"
    r"|(?:Doctor|Nurse|Sister|Sir|Dame) (?=[A-Z])|(?:^|(?<=\. ))(?:M[RS]\.|MISS) (?=[A-Z]{3}))"
)
_BEFORE_A_NAME = (
    r"(?i:\b(?:(?:seen|reviewed|signed|dictated|examined|reported|graded|referred|checked|taken) by:?|"
    r"(?:(?:sur)?name|patient|pt|doctor|consultant|clinician|physician|grader|photographer|signed|cc|"
    r"attending|resident|registrar|surgeon|optometrist|ophthalmologist|author):) )"
)
_AFTER_A_NAME = (
    r"(?:,? \(?(?:MRN|DOB|ID|NHS|MD|FRC\w+|aged|\{id\}|\d+[- ]?(?:years?|y/?o)\b)"
    r"| (?:attend(?:ed|s)|presented|returned|returns|complains|denies|was seen|is an? \d)"
    r"| (?:reviewed|examined|saw|signed) (?:the|this|him|her)\b)"
)
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sept?|oct|nov|dec)"
_WHOLE_MONTH = r"(?i:january|february|march|april|june|july|august|september|october|november|december)"
# Beside a number, "OCT" is a scan and "may" a verb.
_NAMED_MONTH = rf"(?:{_WHOLE_MONTH}|(?!OCT\b|may\b){_MONTH}\b\.?)"
_DAY, _YEAR = r"[0-3]?\d(?:st|nd|rd|th)?", r"(?:(?:19|20)\d\d|'\d\d)"
_DATE = "|".join(
    [
        r"\d{4}年(?:\d\d?月)?(?:\d\d?日)?|\d\d?月\d\d?日",
        r"\d{4}[-/.]\d\d?[-/.]\d\d?(?:T[\d:]+)?|\d\d?[-/.]\d\d?[-/.](?:\d{4}|\d\d)",
        rf"{_DAY}[-/ ]?(?:{_WHOLE_MONTH}|{_MONTH})[-/ ,]*(?:{_YEAR}|(?<=[-/])\d\d)",
        rf"{_DAY}(?: of)?[- ]?{_NAMED_MONTH}(?:,? {_YEAR})?",
        rf"{_NAMED_MONTH}[- ](?:{_YEAR}|{_DAY}(?:,? {_YEAR})?)",
        rf"{_WHOLE_MONTH}|(?:(?<=[Ii]n )|(?<=ince ))May|(?i:(?:mon|tues|wednes|thurs|fri|satur|sun)day)",
        r"(?:\d\d?/)?(?:19|20)\d\d(?! ?(?:[uµμm]m|ms|mg)\b)",
    ]
)
_ID_LABEL = (
    r"(?i:\b(?:MRN|NHS|ID|URN?|PID|(?:record|hospital|hosp\.?|chart|case|patient) (?:number|no\b\.?))"
    r"(?: (?:number|no\b\.?))?(?![a-z])[:# ]*)"
)
_IDENTIFIERS = [
    (re.compile(pattern), slot)
    for pattern, slot in [
        (r"[\w.+-]{1,64}@[\w-]+(?:\.[\w-]+)+|(?:https?://|www\.)\S*\w", "{id}"),
        (rf"({_ID_LABEL}) ?[A-Za-z-]{{0,6}}\d(?:[\w/-]|[ .](?=\d))*", r"\1 {id}"),
        (rf"(?<![A-Za-z\d./-])(?:{_DATE})(?![A-Za-z\d]|[./-]\d)", "{date}"),
        (
            r"(?<![A-Za-z\d.])(?!logMAR)(?:[A-Za-z]{1,6}[-/]?(?<!x)\d{3,}|\d{5,}|\d{3,}(?:[- ]\d{2,}){2,})"
            r"(?:[-/]?[A-Za-z\d])*",
            "{id}",
        ),
        (rf"\b{_TITLE}(?:{_TITLE})?{_FULL_NAME}|\b(?:Mrs?|Ms|Dr)\b\.? {_INITIALS}(?:He|[A-Z])\b", "{name}"),
        (rf"({_BEFORE_A_NAME})(?:(?i:dr|mr|ms)\b\.? ?)?{_FULL_NAME}", r"\1{name}"),
        (
            rf"\b(?!{_NOT_A_NAME}|(?i:(?:fe)?male|{_PERSON}|{_CHILD}|hospital)\b){_NAME_WORD}"
            rf"(?:,? {_NAME_WORD}){{0,2}}(?={_AFTER_A_NAME})",
            "{name}",
        ),
    ]
]
# The first group is a number that is part of a name, and stays.
_ANY_NUMBER = re.compile(
    r"(\b(?i:type) [1-4]\b(?![./]\d)|(?<![A-Za-z\d.])(?:[23]D(?= (?!of\b)[a-zA-Z])|"
    r"(?i:hba1c|covid-19|hla-[a-z]+\d+)|"
    r"(?![xXNJ]\d|(?:IOP|CDR?|VA|O[DSU]|NS|[RL]\d)\d|T(?:1[3-9]|[2-9]\d))"
    r"(?:[A-Za-z]\d\d?|[A-Z]{2,4}-?\d)(?:-[A-Z]?\d\d?)?[A-Za-z]{0,3}|"
    r"\d(?:st|nd|rd|th)(?= (?:cranial )?(?:nerve|ventricle)))(?![A-Za-z\d]|[./]\d))"
    r"|(?:(?<![\w%}])[-+](?=\.?\d))?(?:(?<![\w.])\.)?\d+(?:[.,:/]\d+)*(?:st\b|nd\b|rd\b|th\b)?"
    rf"|(?i:\b(?!one\b(?![- ](?:disc|dd|mm|cm|day|week|month|year)))(?:{_NUMBER_WORD}|zero|hundred)\b)"
    r"|(?:(?<=[Gg]rade )|(?<=[Ss]tage ))[IV]+\b"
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
    "name": "[name]",
    "id": "[id]",
    "date": "[date]",
    "number": "[number]",
    "word": "[word]",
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
    """Tidied text with a slot, such as "{number}", in place of each fact."""
    text = mark_record(mark_identifiers(text), eye, trust_sides=trust_sides)
    text = _ANY_NUMBER.sub(lambda found: found[1] or "{number}", text)
    return re.sub(r"(?<=[A-Za-z])(?=\{number\})|(?<=\{number\})(?=[A-Za-z])", " ", text)  # "20mmHg"


def mark_identifiers(text: str) -> str:
    """Slots for dates, ids, and names that a title or the words around them give away."""
    for pattern, slot in _IDENTIFIERS:
        text = pattern.sub(slot, text)
    return text.replace("  ", " ")


def mark_record(text: str, eye: str | None = None, *, trust_sides: bool = True) -> str:
    """Slots for what a record can fill: age, sex and side.

    An eye is the photographed one or its fellow. Where `eye` does not say which was photographed, it is the
    first that the text names. No record gives the side of anything else, such as a kidney. Without
    `trust_sides`, as for a model's own words, every side is of that last kind.
    """
    for pattern, slot in _AGE_AND_SEX:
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


def fill_slots(text: str, record: CaptionExample | None = None) -> str:
    """Fill each slot from the record. Where that is silent there is a blank, such as "[age]"."""
    age, sex, eye = (record.age, record.sex, record.eye) if record else (None, None, None)
    values = _BLANKS | _BY_SEX.get(sex or "", {}) | _BY_EYE.get(eye or "", {})
    if age is not None:
        values["age"] = str(age)
    if sex:
        values["sex"] = sex
        if age is not None and age < ADULT_YEARS:
            values["person"] = "girl" if sex == "female" else "boy"
    vowel = age is not None and (str(age).startswith("8") or age in (11, 18))
    text = re.sub(r"\b([Aa])n? (?=\{age\})", r"\1n " if vowel else r"\1 ", text)
    return re.sub(r"\{([a-z_]+)\}", lambda found: values[found[1]], text).replace(UNKNOWN_WORD, "[word]")


BLANK = re.compile(r"\[(?:other )?(age|sex|side|name|id|date|number|word)\]")


def numbers_in(text: str) -> set[str]:
    """The numbers of tidied text, other than those that are part of a name."""
    return {found[0].lower() for found in _ANY_NUMBER.finditer(text) if not found[1]}
