"""The answer that goes back to the PACS: a Structured Report, a page and, by a setting, a SEG."""
