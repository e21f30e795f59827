"""Settings: the user's own file, then the project's, which may not grant anything or redirect a key."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from ...kernels.target.key_types import Count, Positive
from ...kernels.target.schema import BudgetTable
from ...kernels.user_config import CompilerSettings, config_file, project_settings
from ...records.approval import ApprovalClass, Policy
from ...records.plan import Budget
from ...system.tomlfile import Table, read_toml, validate

_STRICTNESS: tuple[Policy, ...] = ("allow", "ask", "deny")
_PAID_FOR = ("model_calls", "tokens")  # No approval stands between these ceilings and the user's bill.


class ChatLimits(Table):
    """These limits are the ceiling over all that one chat may start and spend."""

    tasks: Count = 20
    trials: Count = 2000
    minutes: Positive = 120.0
    model_calls: Count = 200
    tokens: Count = 2_000_000


class ModelSettings(Table):
    """These settings name the model and its server, and say how it is called."""

    name: str | None = None
    base_url: str | None = None
    api: Literal["auto", "responses", "chat"] = "auto"
    context_tokens: Count = 100_000
    reply_tokens: Count = 32_000  # OpenAI advises at least 25,000 for a model that reasons.
    reasoning_effort: Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"] | None = None
    retries: Annotated[int, Field(ge=0, le=10)] = 2
    timeout_seconds: Positive = 1800.0  # A local model on a processor reads a long prompt in silence.


class _File(Table):
    budget: BudgetTable = Field(default_factory=BudgetTable)
    chat: ChatLimits = Field(default_factory=ChatLimits)
    compiler: CompilerSettings = Field(default_factory=CompilerSettings)
    model: ModelSettings = Field(default_factory=ModelSettings)
    policy: dict[ApprovalClass, Policy] = Field(default_factory=dict)


@dataclass(frozen=True)
class Settings:
    """The settings are the user's file and the project's, merged."""

    budget: Budget = field(default_factory=Budget)
    chat: ChatLimits = field(default_factory=ChatLimits)
    model: ModelSettings = field(default_factory=ModelSettings)
    policy: dict[ApprovalClass, Policy] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()


def load_settings(folder: Path) -> Settings:
    own = config_file()
    user = validate(_File, read_toml(own), own) if own.is_file() else _File()
    tables, path, key = project_settings(folder)
    project = validate(_File, tables, path, prefix=key)
    ignored = ["model.base_url"] if project.model.base_url else []
    ignored += ["compiler.include"] if project.compiler.include else []
    policy = dict(user.policy)
    for kind, wanted in project.policy.items():
        if _STRICTNESS.index(wanted) >= _STRICTNESS.index(policy.get(kind, "ask")):
            policy[kind] = wanted
        else:
            ignored.append(f"policy.{kind}")
    # Where both set a ceiling, the lower holds.
    ceilings = _given(user.chat)
    for key in _PAID_FOR:
        if key not in ceilings and _given(project.chat).get(key, 0) > getattr(user.chat, key):
            ceilings[key] = getattr(user.chat, key)
            ignored.append(f"chat.{key}")
    ceilings |= {key: min(value, ceilings.get(key, value)) for key, value in _given(project.chat).items()}
    model = _given(user.model) | _given(project.model)
    return Settings(
        budget=Budget(**_given(user.budget) | _given(project.budget)),
        chat=ChatLimits(**ceilings),
        model=ModelSettings.model_validate(model | {"base_url": user.model.base_url}),
        policy=policy,
        warnings=tuple(f"{path}: `{key}` is ignored: only {own} may set it so" for key in ignored),
    )


def _given(table: Table) -> dict:
    return table.model_dump(exclude_unset=True)
