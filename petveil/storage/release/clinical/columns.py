"""Tell what a column holds: something that may be released, or names, ids or free text."""

import re
from collections.abc import Collection, Sequence
from datetime import date
from unicodedata import normalize

from petveil.storage.cohort import vocabulary
from petveil.storage.release.clinical import dates
from petveil.storage.tables import NO_NAME, ROUNDED, tidy_name

POOLED_FROM, POOLED = 90, "90+"
LONGEST_CELL, MOST_WORDS = 60, 7
NAMES = frozenset(
    "name names surname forename firstname lastname fullname patientname initials nom prenom nachname vorname nombre "  # noqa: SIM905
    "apellido physician doctor oncologist radiologist surgeon consultant clinician referrer operator kin".split()
)
#: The name of one of these is no person's.
THINGS = frozenset({"drug", "tracer", "scanner", "protocol", "regimen", "disease", "diagnosis", "therapy", "gene"})
IDS = frozenset(
    "id ids identifier uid uuid mrn ssn nhs accession patientid pid insurance passport phone telephone tel "  # noqa: SIM905
    "fax email address street city town zip zipcode postcode postal".split()
)
HOLDERS = frozenset({"patient", "subject", "participant", "case", "record", "hospital", "chart", "pat", "pt"})
NUMBERS = frozenset({"no", "nr", "num", "number", "code"})
FREE_TEXT = frozenset({"note", "notes", "comment", "comments", "remark", "remarks", "report", "impression", "text"})
DATES = frozenset({"date", "dates", "datum", "dob", "dod", "birthdate", "birthday", "fecha", "geburtsdatum"})
BIRTH = frozenset({"dob", "birth", "born", "birthdate", "birthday", "geburtsdatum", "naissance", "nacimiento"})
AGE = re.compile("(patient)?age(?!n).*|alter|edad")
PER_YEAR = {"months": 12, "month": 12, "mo": 12, "weeks": 52.18, "days": 365.25}
NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_CODE = re.compile(r"\S@\S+\.\S|://|[^\W\d]\d*[-_ /]?\d{5}|\d{5}[-_]?[^\W\d]|\d{3}[-. )]+\d{2,4}[-. ]\d{3}|(\d+\.){4}")
_PERSON = re.compile(r"\w\^[^\W\d]|^(?:[Dd]r|Mr|Mrs|Ms|[Pp]rof)\.? [^\W\d]")
_FULL_NAME = re.compile(r"[^\W\d][^\s\d,]*(,? [^\W\d][^\s\d,]*){1,3}")


def title_words(title: str) -> set[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", normalize("NFKD", title).encode("ascii", "ignore").decode())
    return set(re.findall("[a-z]+", spaced.lower()))


def is_titled_as_names(title: str) -> bool:
    return bool((words := title_words(title)) & NAMES and not words & THINGS)


def is_titled_as_patients(title: str) -> bool:
    words = title_words(title)
    return bool(words & {"id", "mrn", "patientid", "pid"} or (words & HOLDERS and words <= HOLDERS | NUMBERS))


def holds_dates(title: str, cells: Sequence[str]) -> bool:
    is_titled = bool(title_words(title) & DATES)
    return any(dates.parts_of(cell) or (is_titled and dates.SERIAL.fullmatch(cell)) for cell in cells)


def why_refused(title: str, cells: Sequence[str], names: Collection[str], ids: Collection[str]) -> str | None:
    """`names` are the words of the people's names that the table has in other columns, and `ids` its patients' ids."""
    words, filled = title_words(title), [cell for cell in cells if cell and not NO_NAME.fullmatch(cell)]
    if is_titled_as_names(title):
        return "its title says that it holds names"
    if words & IDS or is_titled_as_patients(title):
        return "its title says that it holds ids or addresses"
    if words & FREE_TEXT:
        return "its title says that it holds free text"
    if holds_dates(title, filled):
        filled = [cell for cell in filled if not re.search(r"\d", cell)]  # the rest are read as dates, or refused
    distinct = set(filled)
    texts = {cell for cell in distinct if not NUMBER.fullmatch(cell.replace(",", "."))}
    is_varied = len(distinct) > 0.6 * len(filled)
    if any(len(cell) > LONGEST_CELL or len(cell.split()) > MOST_WORDS or "\n" in cell for cell in texts) or (
        is_varied and len([cell for cell in texts if len(cell.split()) > 4]) > len(distinct) / 2
    ):
        return "it looks like free text, which can hold anything"
    if any(dates.PART_OF_A_DATE.search(cell) for cell in texts) or _holds_years(words, distinct):
        return "it holds years or parts of dates, which cannot be moved; give whole dates in a column of their own"
    if any(_CODE.search(cell) or tidy_name(cell).casefold() in ids for cell in texts) or _holds_numbers_as_ids(filled):
        return "it looks like ids, addresses or telephone numbers"
    unknown = [cell for cell in texts if not _is_medical(cell)]
    like_names = [cell for cell in unknown if _FULL_NAME.fullmatch(cell) and all(w[0].isupper() for w in cell.split())]
    like_surnames = [cell for cell in unknown if cell.isalpha() and len(cell) > 3 and cell[0].isupper()]
    if (
        any(_PERSON.search(cell) for cell in texts)
        or any(word in names for cell in unknown for word in name_words(cell))
        or (is_varied and len(like_names) > len(distinct) / 2)
        or (is_varied and len(like_surnames) > max(5, len(distinct) / 2))
    ):
        return "it looks like people's names"
    return None


def name_words(cell: str) -> list[str]:
    return [word.casefold() for word in re.findall(r"[^\W\d_]{3,}", cell) if not word.islower()]


def with_decimal_points(cells: Sequence[str]) -> list[str]:
    """Only where the column shows that its commas are decimal. `1,234` alone stays as it was typed."""
    with_commas = {cell for cell in cells if re.fullmatch(r"[-+]?\d+,\d+", cell)}
    are_decimal = any(not re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", cell) for cell in with_commas)
    is_numeric = not any(re.search(r"\d[,.]", cell) for cell in cells if cell not in with_commas)
    return [cell.replace(",", ".") if are_decimal and is_numeric and cell in with_commas else cell for cell in cells]


def pooled_age(title: str, cell: str) -> str:
    """Any other cell, and any cell of another column, comes back as it is."""
    if not any(map(AGE.fullmatch, words := title_words(title))):
        return cell
    per_year = max((PER_YEAR[word] for word in words & PER_YEAR.keys()), default=1)
    numbers = re.findall(r"\d+(?:\.\d+)?(?:[eE]\+?\d\d?)?", cell.replace(",", "."))
    ages = [float(number) / per_year for number in numbers]
    if max(ages, default=0) < POOLED_FROM:
        return cell
    return POOLED if per_year == 1 else f"{POOLED_FROM * per_year:.0f}+"


def is_too_long_ago(birth: str) -> bool:
    """A date of birth gives the age away, so those of the very old are left out."""
    today = date.today()
    return birth[:1].isdigit() and birth[:10] <= f"{today.year - POOLED_FROM}-{today:%m-%d}"


def _holds_years(words: set[str], distinct: set[str]) -> bool:
    are_years = [bool(re.fullmatch(r"(19|20)\d\d(\.0)?", cell)) for cell in distinct]
    is_titled = words & (DATES | BIRTH | {"year", "yr", "yob", "jahr"}) and "weight" not in words
    return bool(any(are_years) and is_titled) or (len(are_years) > 2 and all(are_years))


def _holds_numbers_as_ids(filled: Sequence[str]) -> bool:
    """A count or an activity of six digits or more is rounded; an id is not."""
    long = [cell for cell in filled if re.fullmatch(r"\+?\d{6,}|0\d{3,}", cell) or ROUNDED.fullmatch(cell)]
    return len([cell for cell in long if not cell.endswith("00")]) > len(filled) / 2


def _is_medical(cell: str) -> bool:
    words = re.findall("[a-z]+", cell.lower())
    return any(word in vocabulary.ORGANS or word in _COMMON or vocabulary.DISEASE.search(word) for word in words)


_COMMON = frozenset(
    "stage grade response disease cancer negative positive unknown not none alive dead deceased male female "  # noqa: SIM905
    "smoker left right surgery therapy chemotherapy radiotherapy remission relapse".split()
)
