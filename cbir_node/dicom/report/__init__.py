"""The answer that goes back to the PACS: a Structured Report and a page."""
