"""The settings: a TOML file, overridden by the environment. `config/cbir-node.toml` explains each one."""

import difflib
import os
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    SecretStr,
    StringConstraints,
    ValidationError,
    create_model,
    model_validator,
)
from pydantic_settings import (
    BaseSettings,
    NestedSecretsSettingsSource,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
    SettingsError,
)

from cbir_node.analyses.registry import DECLARATIONS
from cbir_node.errors import Refused
from cbir_node.settings.hl7 import Hl7
from cbir_node.settings.peers import Archive, Peer, Worklist
from cbir_node.settings.section import AeTitle, Port, Seconds, Section
from cbir_node.settings.section import is_loopback as is_loopback
from cbir_node.settings.web import Web

CONFIG_VARIABLE = "CBIR_NODE_CONFIG"
_PREFIX = "CBIR_NODE_"

Category = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=40)]


class Listener(Section):
    ae_title: AeTitle = "CBIR"
    host: str = "127.0.0.1"
    port: Port = 11112
    quiet_seconds: Seconds = 20
    pet_wait_seconds: Seconds = 900
    idle_seconds: float = Field(default=60, gt=0, le=86_400)
    most_associations: int = Field(default=128, ge=1, le=1000)
    most_associations_per_peer: int = Field(default=64, ge=1)
    most_instance_gb: float = Field(default=4, gt=0)
    tls_certificate: Path | None = None
    tls_private_key: Path | None = None
    tls_client_ca: Path | None = None

    @model_validator(mode="after")
    def _has_a_certificate(self) -> Self:
        if (self.tls_private_key or self.tls_client_ca) and not self.tls_certificate:
            raise ValueError("tls_private_key and tls_client_ca need tls_certificate")
        return self


class Reports(Section):
    send_to: str | None = None
    similar_cases: int = Field(default=5, ge=1, le=20)
    title_code: Literal["126000", "126001", "126003", 126000, 126001, 126003] | None = None
    include_accessions: bool = False
    send_outlines: bool = False


class Search(Section):
    ranking: Literal["default", "cca-pairlda"] = "default"


class Labels(Section):
    """The label categories of each analysis.

    The only words about an outcome that can reach a report. Each analysis declares its own.
    """

    def of(self, analysis: str, body_part: str = "") -> tuple[str, ...]:
        """List the categories for a case in one part of the body. Where that is unknown, list them all."""
        if (declared := DECLARATIONS.get(analysis)) is None:
            return ()
        by_part = dict(getattr(self, _by_part(analysis), declared.labels_by_part))
        own = (one for part, some in by_part.items() if not body_part or body_part == part for one in some)
        return tuple(dict.fromkeys((*getattr(self, analysis, declared.labels), *own)))


def _by_part(analysis: str) -> str:
    return f"{analysis}_by_part"


class Storage(Section):
    retention_days: float = Field(default=7, ge=0)
    min_free_gb: float = Field(default=0.5, ge=0)


class Queue(Section):
    broker_url: SecretStr | None = None
    workers: int = Field(default=min(os.cpu_count() or 1, 4), ge=1, le=256)
    lease_seconds: float = Field(default=30, ge=2, le=3600)
    job_minutes: float = Field(default=30, gt=0)
    job_memory_gb: float = Field(default=12, ge=1)


class Database(Section):
    url: SecretStr | None = None


class Settings(BaseSettings):
    """The node's own settings. `with_analyses` adds those that the analyses declare."""

    model_config = SettingsConfigDict(
        env_prefix=_PREFIX,
        env_nested_delimiter="__",
        env_ignore_empty=True,
        extra="forbid",
        frozen=True,
        hide_input_in_errors=True,
    )

    data_dir: Path = Path("/var/lib/cbir-node")
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    log_format: Literal["text", "json"] = "text"
    listener: Listener = Listener()
    hl7: Hl7 = Hl7()
    web: Web = Web()
    peers: dict[str, Peer] = {}
    reports: Reports = Reports()
    search: Search = Search()
    labels: Labels = Labels()
    synonyms: dict[Category, tuple[str, ...]] = {}
    archive: Archive = Archive()
    worklist: Worklist = Worklist()
    storage: Storage = Storage()
    queue: Queue = Queue()
    database: Database = Database()

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        folder = os.environ.get("CREDENTIALS_DIRECTORY")  # as systemd sets it
        files = NestedSecretsSettingsSource(
            file_secret_settings, folder, "error", secrets_prefix="", secrets_nested_delimiter="."
        )
        return env_settings, files, init_settings

    @model_validator(mode="after")
    def _names_known_peers(self) -> Self:
        if self.worklist.peer and not self.archive.peer:
            raise ValueError("worklist.peer needs archive.peer, from which the earlier studies are fetched")
        named = {"reports.send_to": self.reports.send_to, "archive.peer": self.archive.peer}
        for key, name in (named | {"worklist.peer": self.worklist.peer}).items():
            if name is not None and name not in self.peers:
                raise ValueError(f'{key} is "{name}", but there is no [peers.{name}] section')
        return self


def with_analyses() -> type[Settings]:
    """Extend the settings by each analysis's label categories and its own section."""
    categories: dict[str, Any] = {
        name: (tuple[Category, ...], one.labels) for name, one in DECLARATIONS.items()
    }
    for name, one in DECLARATIONS.items():
        if one.labels_by_part:
            parts: dict[str, Any] = {
                part: (tuple[Category, ...], own) for part, own in one.labels_by_part.items()
            }
            by_part = create_model(_by_part(name), __base__=Section, **parts)
            categories[_by_part(name)] = by_part, by_part()
    sections: dict[str, Any] = {"labels": create_model("Labels", __base__=Labels, **categories)}
    for name, one in DECLARATIONS.items():
        if one.settings:
            sections[name] = create_model(name, __base__=(one.settings, Section))
    fields: dict[str, Any] = {name: (section, section()) for name, section in sections.items()}
    return create_model("Settings", __base__=Settings, **fields)


def require_private_web(web: Web) -> None:
    """Raise `Refused` where the web process would send passwords and patient data in plain text."""
    if not (is_loopback(web.host) or web.certificate or web.trusted_proxies):
        raise Refused(
            f"web.host is {web.host}, so passwords and patient data would cross the network unencrypted. Set "
            "web.certificate and web.private_key, or name an HTTPS proxy in web.trusted_proxies, "
            'or set web.host = "127.0.0.1".'
        )


def load_settings(path: Path | None = None) -> Settings:
    """Load the settings from the file given, or the one that `CBIR_NODE_CONFIG` names, or the defaults."""
    if path is None and os.environ.get(CONFIG_VARIABLE):
        path = Path(os.environ[CONFIG_VARIABLE])
    values, model = _read(path) if path else {}, with_analyses()
    for variable in os.environ:
        section = variable.upper().removeprefix(_PREFIX).split("__")[0].lower()
        if variable.upper().startswith(_PREFIX) and section not in (*model.model_fields, "config"):
            raise Refused(f"Unknown setting {variable} in the environment.")
    try:
        settings = model(**values)
    except SettingsError as error:
        raise Refused(f"Bad setting in the environment or CREDENTIALS_DIRECTORY: {error}.") from error
    except ValidationError as error:
        raise Refused(" ".join(_describe(model, problem) for problem in error.errors())) from error
    return settings.model_copy(update={"data_dir": settings.data_dir.expanduser().absolute()})


def _read(path: Path) -> dict[str, Any]:
    try:
        values = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise Refused(f"The settings file {path} cannot be read: {error.strerror}.") from error
    except (UnicodeDecodeError, tomllib.TOMLDecodeError) as error:
        raise Refused(f"The settings file {path} is not valid UTF-8 TOML: {error}.") from error
    if hidden := [key for key in values if key.startswith("_")]:  # these would be taken as pydantic's options
        raise Refused(f"Unknown setting {hidden[0]}.")
    if isinstance(data_dir := values.get("data_dir"), str):
        values["data_dir"] = path.parent / Path(data_dir).expanduser()
    return values


def _describe(model: type[Settings], problem: Any) -> str:
    key = ".".join(map(str, problem["loc"]))
    if problem["type"] != "extra_forbidden":
        return f"Bad setting{f' {key}' if key else ''}: {problem['msg'].removeprefix('Value error, ')}."
    section = Peer if problem["loc"][0] == "peers" else model
    for outer in problem["loc"][:-1] if section is model else ():
        section = type(section.model_fields[outer].default)
    guesses = difflib.get_close_matches(str(problem["loc"][-1]).lower(), section.model_fields, n=1)
    return f"Unknown setting {key}." + (f" Did you mean {guesses[0]}?" if guesses else "")
