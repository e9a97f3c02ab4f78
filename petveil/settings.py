"""Typed settings, from flags, a TOML file or the environment."""

import os
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, field_validator
from pydantic_settings import BaseSettings, EnvSettingsSource, NoDecode, SettingsConfigDict

from petveil.errors import PetveilError


def _folded(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _listed(value: Any) -> Any:
    return [part.strip() for part in value.split(",") if part.strip()] if isinstance(value, str) else value


AnyCase = BeforeValidator(_folded)
CommaSeparated = BeforeValidator(_listed)
Denoiser = Annotated[Literal["none", "classic", "deep"], AnyCase]
Matcher = Annotated[Literal["surface", "head", "unaligned", "icp", "procrustes"], AnyCase]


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

    workers: int | None = Field(default=None, ge=1, le=512)
    scheduler: str | None = None
    tls: Tls | None = None
    timeout_seconds: float = Field(default=900, gt=0)
    retries: int = Field(default=2, ge=0, le=10)
    retry_seconds: float = Field(default=2, ge=0)


class Rendering(Section):
    """How a scan becomes a picture. Verdicts by surface do not depend on it."""

    size: int = Field(default=128, ge=64, le=512)
    pet_smoothing_mm: float = Field(default=4, ge=0, le=12)
    ct_smoothing_mm: float = Field(default=1, ge=0, le=12)
    light_degrees: float = Field(default=25, ge=-80, le=80)


class Defacing(Section):
    extent: Annotated[Literal["face", "head"], AnyCase] = "face"
    keep_names: bool = False
    key_file: str | None = None


class Settings(BaseSettings):
    """All that `audit` and `deface` can be told."""

    model_config = SettingsConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, env_prefix="PETVEIL_", env_nested_delimiter="__"
    )

    matchers: Annotated[tuple[Matcher, ...], NoDecode, CommaSeparated] = ("surface", "procrustes")
    denoise: Annotated[tuple[Denoiser, ...], NoDecode, CommaSeparated] = ("none",)
    min_confidence: float = Field(default=0.5, ge=0.5, le=1)
    settle_seconds: float = Field(default=0, ge=0)
    rendering: Rendering = Rendering()
    defacing: Defacing = Defacing()
    compute: Compute = Compute()

    def shareable(self) -> dict[str, Any]:
        """What shaped the results, without any path or address."""
        return self.model_dump(mode="json", exclude={"compute": True, "settle_seconds": True, "defacing": {"key_file"}})

    @field_validator("denoise")
    @classmethod
    def _with_none(cls, denoisers: tuple[str, ...]) -> tuple[str, ...]:
        """The undenoised picture is what the others are compared with."""
        return tuple(name for name in ("none", "classic", "deep") if name == "none" or name in denoisers)

    @field_validator("matchers")
    @classmethod
    def _with_surface(cls, matchers: tuple[str, ...]) -> tuple[str, ...]:
        """Landmarks alone would call a linkable cohort safe."""
        return tuple(dict.fromkeys(("surface", *matchers)))


def load_settings(config: str | os.PathLike[str] | None = None, **flags: Any) -> Settings:
    """Flags win over the file, and the file over the environment. A flag that is None was not given."""
    _check_environment()
    values = merged(read_toml(Path(config)) if config else {}, flags)
    return validated(Settings, values, str(config) if config else "settings")


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise PetveilError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise PetveilError(f"{path}: not UTF-8 text; save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise PetveilError(f"{path}: not valid TOML: {error}") from None


def merged(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    result = dict(base)
    for name, value in changes.items():
        if isinstance(value, dict) and isinstance(result.get(name, {}), dict):
            result[name] = merged(result.get(name, {}), value)
        elif value is not None and not isinstance(value, dict):
            result[name] = value
    return result


Model = TypeVar("Model", bound=BaseModel)


def validated(model: type[Model], values: dict[str, Any], source: str) -> Model:
    try:
        return model(**values)
    except ValidationError as error:
        faults = [
            f"{'.'.join(map(str, fault['loc']))}: "
            + ("no such setting" if fault["type"] == "extra_forbidden" else f"{fault['msg']} (got {fault['input']!r})")
            for fault in error.errors()
        ]
        raise PetveilError(f"{source}: {'; '.join(faults)}") from None


def _check_environment() -> None:
    # Kubernetes adds variables such as PETVEIL_SERVICE_HOST, so only near misses of real names are refused.
    from difflib import get_close_matches

    for variable in EnvSettingsSource(Settings).env_vars:
        name = variable.removeprefix("petveil_").split("__")[0]
        if variable.startswith("petveil_") and name not in Settings.model_fields:
            for meant in get_close_matches(name, Settings.model_fields, n=1, cutoff=0.8):
                raise PetveilError(f"{variable.upper()}: no such setting; did you mean PETVEIL_{meant.upper()}?")
