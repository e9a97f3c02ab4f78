"""Typed settings, from flags, a TOML file or the environment."""

import os
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StringConstraints,
    ValidationError,
    field_validator,
    model_validator,
)
from pydantic_settings import BaseSettings, EnvSettingsSource, NoDecode, SettingsConfigDict

from petveil.errors import PetveilError
from petveil.terms import Extent


def _folded(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _listed(value: Any) -> Any:
    return [part.strip() for part in value.split(",") if part.strip()] if isinstance(value, str) else value


def _names(value: Any) -> Any:
    """A name may hold a comma, so semicolons part several in one text."""
    given = [value] if isinstance(value, str) else value
    if not isinstance(given, list | tuple) or not all(isinstance(text, str) for text in given):
        return given
    return [name.strip() for text in given for name in text.split(";") if name.strip()]


AnyCase = BeforeValidator(_folded)
CommaSeparated = BeforeValidator(_listed)
Denoiser = Annotated[Literal["none", "classic", "deep"], AnyCase]
Matcher = Annotated[Literal["surface", "learned", "head", "unaligned", "icp", "procrustes"], AnyCase]
LARGEST_TOML = 32 << 20
#: Causes that the parser's own message hides.
TOML_HINTS = {
    "\\": "write Windows paths with /, or between single quotes",
    "\xa0": "it holds a no-break space, as text copied from a web page does",
    "“": "it holds curly quotes",
}
#: The settings of a defacing whose effect the output folder keeps, so that they are given only once.
REMEMBERED = ("authors", "licence", "table", "columns", "id_column", "sheet", "dates")
EVERY_LANDMARK_MATCHER = ("surface", "unaligned", "icp", "procrustes")
#: What the paper preset chooses wherever nothing else was said.
PAPER: dict[str, Any] = {
    "matchers": EVERY_LANDMARK_MATCHER,
    "denoise": ("none", "classic", "deep"),
    "rendering": {"surface": "mask", "camera": "scanner", "shading": "normal", "size": 208},
    "exclusions": {"covered": True, "shortest_mm": 590},  # AutoPET's shortest scans have 200 slices of 3 mm
}


class Section(BaseModel):
    """A misspelt name is an error, never a silent default."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Tls(Section):
    """The files with which to reach a tls:// scheduler."""

    ca: Path
    certificate: Path
    key: Path


class Compute(Section):
    """Where tasks run. Nothing here changes a result."""

    #: Where jobs run when no scheduler is named. `auto` starts a Dask cluster only for work that repays it.
    executor: Annotated[Literal["auto", "dask", "processes", "inline"], AnyCase] = "auto"
    workers: int | None = Field(default=None, ge=1, le=512)
    scheduler: str | None = None
    tls: Tls | None = None
    timeout_seconds: float = Field(default=900, gt=0)
    retries: int = Field(default=2, ge=0, le=10)
    retry_seconds: float = Field(default=2, ge=0)


class Rendering(Section):
    """How a scan becomes a picture. Verdicts also rest on the default picture, so no rendering can hide a face."""

    size: int = Field(default=128, ge=64, le=512)
    pet_smoothing_mm: float = Field(default=4, ge=0, le=12)
    ct_smoothing_mm: float = Field(default=1, ge=0, le=12)
    light_degrees: float = Field(default=25, ge=-80, le=80)
    surface: Annotated[Literal["skin", "mask"], AnyCase] = "skin"
    pet_percentile: float = Field(default=95, ge=80, lt=100)
    laplacian_steps: int = Field(default=5, ge=0, le=100)
    camera: Annotated[Literal["face", "scanner"], AnyCase] = "face"
    shading: Annotated[Literal["lambert", "normal"], AnyCase] = "lambert"


class Training(Section):
    """The deep denoiser. With `weights`, a folder of another cohort's, nothing is trained."""

    epochs: int = Field(default=30, ge=1, le=1000)
    batch_size: int = Field(default=32, ge=1, le=1024)
    learning_rate: float = Field(default=0.01, gt=0, le=1)
    seed: int = Field(default=0, ge=0)
    retrain: bool = False
    weights: str | None = None

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if self.retrain and self.weights:
            raise ValueError("give weights or retrain, not both")
        return self


class Exclusions(Section):
    """The studies that the landmark matchers leave out. Verdicts and the surface matchers leave out none."""

    covered: bool = False
    shortest_mm: float = Field(default=0, ge=0)
    file: str | None = None


class Defacing(Section):
    """`add` keeps, and `prune` removes, released scans that the source lacks. See also `REMEMBERED`."""

    extent: Annotated[Extent, AnyCase] = Extent.SKIN
    format: Annotated[Literal["source", "nifti"], AnyCase] = "source"
    keep_names: bool = False
    key_file: str | None = None
    add: bool = False
    prune: bool = False
    authors: Annotated[tuple[str, ...] | None, BeforeValidator(_names)] = None
    licence: Annotated[str, StringConstraints(strip_whitespace=True)] | None = None
    table: str | None = None
    columns: Annotated[tuple[str, ...] | None, CommaSeparated] = None
    id_column: str | None = None
    sheet: str | None = None
    dates: Annotated[Literal["dmy", "mdy"], AnyCase] | None = None

    @model_validator(mode="after")
    def _table_with_columns(self) -> Self:
        if bool(self.table) != bool(self.columns):
            raise ValueError("give a table and the columns of it to release, as in --table FILE --columns age,sex")
        if not self.table and (self.id_column or self.sheet or self.dates):
            raise ValueError("id_column, sheet and dates say how to read a table; give it with --table")
        return self

    @model_validator(mode="after")
    def _add_or_prune(self) -> Self:
        if self.add and self.prune:
            raise ValueError("give add or prune, not both")
        return self


class Settings(BaseSettings):
    """All that `audit` and `deface` can be told."""

    model_config = SettingsConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, env_prefix="PETVEIL_", env_nested_delimiter="__"
    )

    preset: Annotated[Literal["default", "paper"], AnyCase] = "default"
    matchers: Annotated[tuple[Matcher, ...], NoDecode, CommaSeparated] = ("surface", "procrustes", "learned")
    denoise: Annotated[tuple[Denoiser, ...], NoDecode, CommaSeparated] = ("none",)
    min_confidence: float = Field(default=0.5, ge=0.5, le=1)
    settle_seconds: float = Field(default=0, ge=0)
    photos: str | None = None
    models: str | None = None
    rendering: Rendering = Rendering()
    training: Training = Training()
    exclusions: Exclusions = Exclusions()
    defacing: Defacing = Defacing()
    compute: Compute = Compute()

    def shareable(self) -> dict[str, Any]:
        """What shaped the results, without any path or address."""
        private: dict[str, Any] = dict.fromkeys(("compute", "settle_seconds", "photos", "models"), True)
        private |= {
            "defacing": {"key_file", "add", "prune", *REMEMBERED},
            "training": {"weights"},
            "exclusions": {"file"},
        }
        return self.model_dump(mode="json", exclude=private)

    def to_repeat(self) -> dict[str, Any]:
        """What was given, for another defacing of the same source. That one removes nothing which the source lacks."""
        return self.model_dump(mode="json", exclude_unset=True, exclude={"defacing": {"prune", *REMEMBERED}})

    @property
    def wants_objectives(self) -> bool:
        """Whether to score the published study's objectives, which a plain audit leaves out."""
        return bool(len(self.denoise) > 1 or self.photos or set(EVERY_LANDMARK_MATCHER) <= set(self.matchers))

    @model_validator(mode="before")
    @classmethod
    def _with_preset(cls, given: dict[str, Any]) -> dict[str, Any]:
        implied: dict[str, Any] = {}
        if isinstance(training := given.get("training"), dict) and (training.get("weights") or training.get("retrain")):
            implied["denoise"] = ("deep",)
        if implied or given.get("photos") or "denoise" in given:
            implied["matchers"] = EVERY_LANDMARK_MATCHER
        return merged(PAPER if _folded(given.get("preset")) == "paper" else implied, given)

    @model_validator(mode="after")
    def _nothing_unused(self) -> Self:
        if set(self.matchers) <= {"surface", "learned", "head"} and (self.photos or len(self.denoise) > 1):
            what = "photos are matched by landmarks" if self.photos else "denoisers serve the landmark matchers"
            raise ValueError(f"{what}; add unaligned, icp or procrustes to the matchers")
        if (self.training.weights or self.training.retrain) and "deep" not in self.denoise:
            raise ValueError("weights and retrain concern the deep denoiser; add deep to denoise")
        return self

    @field_validator("denoise")
    @classmethod
    def _with_none(cls, denoisers: tuple[str, ...]) -> tuple[str, ...]:
        """The undenoised picture is what the others are compared with."""
        return tuple(name for name in ("none", "classic", "deep") if name == "none" or name in denoisers)

    @field_validator("matchers")
    @classmethod
    def _with_surface(cls, matchers: tuple[str, ...]) -> tuple[str, ...]:
        """Landmarks alone would call a linkable cohort safe."""
        return tuple(dict.fromkeys(("surface", *matchers, "learned")))


def load_settings(config: str | os.PathLike[str] | None = None, **flags: Any) -> Settings:
    """Flags win over the file, and the file over the environment. A flag that is None was not given."""
    _check_environment()
    values = merged(read_toml(Path(config)) if config else {}, flags)
    return validated(Settings, values, str(config) if config else "settings")


def read_toml(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > LARGEST_TOML:
            raise PetveilError(f"{path}: a TOML file may hold {LARGEST_TOML >> 20} MB at most")
        text = path.read_text(encoding="utf-8-sig")
        return tomllib.loads(text)
    except OSError as error:
        raise PetveilError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise PetveilError(f"{path}: not UTF-8 text; save it as UTF-8") from None
    except (ValueError, RecursionError) as error:
        hints = "".join(f"; {hint}" for sign, hint in TOML_HINTS.items() if sign in text)
        raise PetveilError(f"{path}: not valid TOML: {error}{hints}") from None


def merged(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    result = dict(base)
    for name, value in changes.items():
        if isinstance(value, dict) and isinstance(result.get(name, {}), dict):
            result[name] = merged(result.get(name, {}), value)
        elif value is not None and not isinstance(value, dict):
            result[name] = value
    return result


def validated[Model: BaseModel](model: type[Model], values: dict[str, Any], source: str) -> Model:
    try:
        return model(**values)
    except ValidationError as error:
        raise PetveilError(f"{source}: {'; '.join(map(_describe, error.errors()))}") from None


def _describe(fault: Any) -> str:
    if fault["type"] == "value_error" and isinstance(fault["input"], dict):
        return str(fault["ctx"]["error"])
    causes = {"extra_forbidden": "no such setting", "missing": "missing"}
    cause = causes.get(fault["type"]) or f"{fault['msg'].removeprefix('Value error, ')} (got {fault['input']!r})"
    return f"{'.'.join(map(str, fault['loc']))}: {cause}"


def _check_environment() -> None:
    # Kubernetes adds variables such as PETVEIL_SERVICE_HOST, so only near misses of real names are refused.
    from difflib import get_close_matches

    for variable in EnvSettingsSource(Settings).env_vars:
        name = variable.removeprefix("petveil_").split("__")[0]
        if variable.startswith("petveil_") and name not in Settings.model_fields:
            for meant in get_close_matches(name, Settings.model_fields, n=1, cutoff=0.8):
                raise PetveilError(f"{variable.upper()}: no such setting; did you mean PETVEIL_{meant.upper()}?")
