"""Settings of the other DICOM systems, and of the archive and the worklist among them."""

from datetime import date, time
from pathlib import Path
from typing import Literal, Self
from zoneinfo import ZoneInfo

from pydantic import Field, HttpUrl, SecretStr, model_validator

from cbir_node.settings.section import AeTitle, Port, Section

_OWN_HOSTS = ("127.0.0.1", "[::1]", "localhost")


class Peer(Section):
    ae_title: AeTitle = "PACS"
    host: str = "127.0.0.1"
    port: Port = 104
    retrieve: Literal["move", "get", "dicomweb"] = "move"
    stall_seconds: float = Field(default=60, gt=0, le=86_400)
    url: HttpUrl | None = None
    token: SecretStr | None = None
    token_url: HttpUrl | None = None
    client_id: str | None = None
    client_secret: SecretStr | None = None
    scope: str | None = None
    token_ca: Path | None = None
    user: str | None = None
    password: SecretStr | None = None
    tls_ca: Path | None = None
    tls_certificate: Path | None = None
    tls_private_key: Path | None = None

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if (self.retrieve == "dicomweb") != (self.url is not None):
            raise ValueError('retrieve = "dicomweb" and url go together')
        if (self.tls_certificate and not self.tls_ca) or (self.tls_private_key and not self.tls_certificate):
            raise ValueError("tls_private_key needs tls_certificate, and that needs tls_ca")
        if self.url and self.url.username:
            raise ValueError("the url must not hold a login: set user and password")
        logins = (
            (self.token,),
            (self.user, self.password),
            (self.token_url, self.client_id, self.client_secret),
        )
        given = [login for login in logins if any(part is not None for part in login)]
        if len(given) > 1 or (given and None in given[0]):
            raise ValueError(
                "give either a token, or a user and a password, or token_url, client_id and client_secret"
            )
        if self.token_url and self.token_url.scheme != "https" and self.token_url.host not in _OWN_HOSTS:
            raise ValueError("token_url must start with https, since the client_secret is sent to it")
        return self


class Archive(Section):
    peer: str | None = None
    start: time = time(22)
    end: time = time(6)
    time_zone: ZoneInfo | None = None
    since: date = date(1900, 1, 1)
    confirms_studies: bool = True
    look_back_days: int = Field(default=3, ge=0, le=366)
    fetch_marked: bool = True
    parallel: int = Field(default=2, ge=1, le=32)
    queries_per_second: float = Field(default=50, gt=0)
    images_per_second: float = Field(default=500, gt=0)
    fetch_minutes: float = Field(default=30, gt=0)
    retry_seconds: float = Field(default=5, gt=0, le=3600)
    most_queued: int = Field(default=10, ge=1)
    headroom_gb: float = Field(default=2, ge=0)
    reconcile_per_night: int = Field(default=1000, ge=0)
    train_from_cases: int = Field(default=200, ge=1)
    train_after_growth: float = Field(default=0.25, gt=0)


class Worklist(Section):
    peer: str | None = None
    poll_minutes: float = Field(default=15, gt=0)
    days_ahead: int = Field(default=1, ge=0, le=30)
    modalities: tuple[str, ...] = ("PT", "CT", "MR")
