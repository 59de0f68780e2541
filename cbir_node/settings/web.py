"""Settings of the lookup page and the API."""

import re
from pathlib import Path
from typing import Self

from pydantic import Field, IPvAnyNetwork, field_validator, model_validator

from cbir_node.settings.section import Port, Section

VIEWER_FIELDS = ("study_uid", "accession", "patient_id", "issuer")


class Web(Section):
    host: str = "127.0.0.1"
    port: Port = 8080
    certificate: Path | None = None
    private_key: Path | None = None
    viewer_url: str | None = None
    idle_minutes: float = Field(default=60, ge=1)
    session_hours: float = Field(default=12, gt=0, le=24 * 90)
    trusted_proxies: tuple[IPvAnyNetwork, ...] = ()
    proxy_user_header: str | None = None
    proxy_admits_anyone: bool = False

    @property
    def address(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{'https' if self.certificate else 'http'}://{host}:{self.port}/"

    @field_validator("viewer_url")
    @classmethod
    def _names_known_fields(cls, template: str | None) -> str | None:
        if unknown := set(re.findall(r"\{(\w*)\}", template or "")) - set(VIEWER_FIELDS):
            raise ValueError(f"{{{min(unknown)}}} is none of {', '.join(VIEWER_FIELDS)}")
        return template

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if self.proxy_user_header and not self.trusted_proxies:
            raise ValueError("proxy_user_header needs trusted_proxies, or anyone could claim any name")
        if self.private_key and not self.certificate:
            raise ValueError("private_key needs a certificate")
        return self
