"""Settings of the other DICOM systems, and of the archive among them."""

from cbir_node.settings.section import AeTitle, Port, Section


class Peer(Section):
    ae_title: AeTitle = "PACS"
    host: str = "127.0.0.1"
    port: Port = 104


class Archive(Section):
    peer: str | None = None
