"""The errors that users read. A message gives the value, the limit and the remedy.

Messages go to logs and into reports, so they never hold a patient's name, ID or accession.
"""


class Refused(Exception):
    """The request cannot be met as it stands, and trying again will not help."""


class NotEligible(Refused):
    """The images are not something that an analysis can use, or their values cannot be trusted."""


class NotFound(Refused):
    """The node has no such study or case."""


class Unavailable(Exception):
    """Something outside the node is away. The same request may work later."""
