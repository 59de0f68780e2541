"""Settings of the lookup page and the API."""

from cbir_node.settings.section import Port, Section


class Web(Section):
    host: str = "127.0.0.1"
    port: Port = 8080
