"""The processes that `serve` starts for the archive and the schedule."""

from cbir_node.services.supervisor import Part, own_part
from cbir_node.settings import Settings


def crawler_parts(settings: Settings) -> list[Part]:
    return [own_part("crawler")] if settings.archive.peer else []


def beat_part(settings: Settings) -> Part:
    return Part("schedule", ["celery", "--app=workers.schedule", "--quiet", "beat"])
