"""Tell the name of a tracer or radionuclide from any other text."""

import re
from functools import lru_cache

_NUCLIDES = "c11 n13 o15 f18 sc44 mn52 cu61 cu62 cu64 ga68 ge68 br76 rb82 y86 zr89 y90 i124 lu177"
_ELEMENTS = {
    "c": "carbon", "n": "nitrogen", "o": "oxygen", "f": "fluorine", "sc": "scandium", "mn": "manganese",
    "cu": "copper", "ga": "gallium", "ge": "germanium", "br": "bromine", "rb": "rubidium", "y": "yttrium",
    "zr": "zirconium", "i": "iodine", "lu": "lutetium",
}  # fmt: skip
_NAMES = (
    "fdg ffdg 2fdg fluorodeoxyglucose fludeoxyglucose fluorodeoxydglucose psma psmait psmahbedcc dcfpyl dcfbc rhpsma "
    "rhpsma73 jkpsma7 piflufolastat flotufolastat gozetotide dotatate dotatoc dotanoc edotreotide sifalintate "
    "pentixafor exendin4 fapi fet fluoroethyltyrosine flt fluorothymidine fmiso fluoromisonidazole faza hx4 fdopa "
    "fluorodopa naf fluoride sodiumfluoride fes fluoroestradiol fdht fluciclovine facbc choline fluorocholine "
    "fluoromethylcholine fluoroethylcholine fch methionine acetate palmitate ammonia nh3 h2o h215o flurpiridaz mfbg "
    "hydroxyephedrine metomidate atsm pib florbetapir florbetaben fbb flutemetamol flutafuranol flortaucipir "
    "florzolotau amyvid neuraceq vizamyl tauvid raclopride fallypride phno fepe2i pe2i fpcit dtbz flumazenil fmz dasb "
    "madam altanserin setoperone mppf fcway carfentanil diprenorphine harmine deprenyl rolipram verapamil "
    "martinostat flubatine feobv fpeb feppa ucbj ucbh synvest1 synvest2 trastuzumab pembrolizumab girentuximab "
    "way100635 mdl100907 sb207145 az10419369 gsk215083 ly2795050 ly2459989 ro948 ro6958948 ro154513 pi2620 t807 gtp1 "
    "pbb3 pmpbb3 apn1607 ge180 ge179 er176 ps13 mc1 p943 flb457 nnc112 abp688 cumi101 smbt1 fap2286 "
    "cimbi pbr"
)
#: Makers and targets whose compounds go by a number.
_FAMILIES = "psma fapi mk pk av pbr cimbi thk dpa gsk jnj azd bms mni nav pf sb sch ucb"
#: These are ordinary words or initials, and name a tracer only beside a radionuclide.
_BESIDE_A_NUCLIDE = "water oxygen co co2 o2 met hed dopa chloride rbcl iodide nai dota nota nodaga dfo alf r l"
EVERYDAY_WORDS = frozenset({"water", *_ELEMENTS.values()})

_NUCLIDE = "|".join(
    rf"(?:{symbol}|{_ELEMENTS[symbol]}){mass}|{mass}(?:{symbol}|{_ELEMENTS[symbol]})"
    for symbol, mass in re.findall(r"([a-z]+)(\d+)", _NUCLIDES)
)
_COMPOUND = rf"{'|'.join(_NAMES.split())}|(?:{'|'.join(_FAMILIES.split())})\d{{1,5}}"
_HELPER = "|".join(_BESIDE_A_NUCLIDE.split())
# DICOM gives some twice, as in `FDG -- fluorodeoxyglucose`.
_TRACER = re.compile(
    rf"(?:{_COMPOUND}){{1,2}}(?:{_NUCLIDE})?|(?:{_HELPER})?(?:{_NUCLIDE})(?:{_HELPER}){{0,2}}(?:{_COMPOUND}){{0,2}}"
    rf"|{'|'.join(EVERYDAY_WORDS)}"
)
_PUNCTUATION = re.compile(r"[-_ ,.()\[\]^&/]")


def is_tracer(text: object) -> bool:
    """`[18F]PSMA-1007`, `PK11195` and `^18^Fluorine` are; `FDG Cohen` and `FDG 20030102` are not."""
    return isinstance(text, str) and len(text) <= 80 and _is_tracer(text)


@lru_cache(maxsize=4096)
def _is_tracer(text: str) -> bool:
    return bool(_TRACER.fullmatch(_PUNCTUATION.sub("", text.lower())))
