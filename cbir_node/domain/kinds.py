"""The kinds of finding, correction and decision that the node itself tells apart."""

from enum import StrEnum

REGION = "region"
"""A finding that is a named part of the anatomy. Every other kind is a lesion."""
BODY_PART = "body_part"
"""The attribute of a finding by which its label categories are chosen, where they differ by part."""


class Correction(StrEnum):
    DISMISS = "dismiss"
    MARK = "mark"
    OUTLINE = "outline"


class Decision(StrEnum):
    """How an administrator settles a conflict between a study and images that came for it."""

    KEEP = "keep"
    TAKE = "take"
    MOVE = "move"
