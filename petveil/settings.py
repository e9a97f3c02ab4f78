"""Typed settings, from flags, a TOML file or the environment."""

from pydantic import BaseModel, ConfigDict, Field


class Section(BaseModel):
    """A misspelt name is an error, never a silent default."""

    model_config = ConfigDict(extra="forbid", frozen=True)


class Compute(Section):
    """Where tasks run. Nothing here changes a result."""

    workers: int | None = Field(None, ge=1)
    scheduler: str | None = None
