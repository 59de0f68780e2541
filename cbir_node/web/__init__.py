"""The lookup page and the JSON API."""
