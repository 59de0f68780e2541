"""What the tests of the page and the API share."""

import csv

from cbir_node.services import audit

OPERATOR = audit.Actor("shell test", "")


def audit_rows(node, *columns, **filters):
    text = "".join(audit.export(node, OPERATOR, None, None, **filters))
    return [tuple(row[column] for column in columns) for row in csv.DictReader(text.splitlines())]
