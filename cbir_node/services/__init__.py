"""What the node does, joined from DICOM, the analyses and the store."""
