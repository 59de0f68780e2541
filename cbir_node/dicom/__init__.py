"""Everything that speaks DICOM."""

import pydicom.config

# Real headers break the value rules all the time, and pydicom's complaints would quote them in the log.
# Every value that matters is checked where it is read.
pydicom.config.settings.reading_validation_mode = pydicom.config.IGNORE
pydicom.config.settings.writing_validation_mode = pydicom.config.IGNORE
