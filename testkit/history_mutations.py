"""Seeded mutations of HL7 messages, PDFs, SRs and registry files. Each must give a result or a refusal."""

import base64

from cbir_node.dicom.files.instances import encoded, read_instance
from cbir_node.dicom.files.synthesis import SyntheticStudy
from cbir_node.dicom.files.written_reports import written_report
from cbir_node.extents import Extent
from cbir_node.hl7.messages import Answer, acknowledgement
from cbir_node.pdf_text import pdf_text
from cbir_node.services.access.audit import Actor
from cbir_node.services.history.codes import coded_diagnoses, coded_place
from cbir_node.services.history.importing import import_outcomes
from cbir_node.services.history.receiving import entries_in
from cbir_node.services.history.wording import statements
from cbir_node.services.intake.history_entries import keep_results
from testkit.mutations import mutated, run_trials
from testkit.sites import Site
from testkit.written_reports import coded, oru, pdf, text_sr

_ACTOR = Actor("mutations", "")
_SEPARATORS = (b"|", b"^", b"~", b"&", b"\\", b"\r", b"\\X", b"\\.sp9", b'""', b"MSH|", b"\rOBR|", b"\rPID|")


class Trials:
    def __init__(self, node):
        self._node, self._file = node, node.settings.data_dir.parent / "mutated"
        study, other = SyntheticStudy.numbered(1), SyntheticStudy.numbered(2)
        rtf = base64.b64encode(rb"{\rtf1\ansi Caf\'e9 \u8805? 3\par}").decode()
        self._messages = (
            oru(
                study.patient,
                r"Stage IIIA\.br\carcinoma \XC3A9\ ",
                coded("C34.1", "Lung"),
                obr_22="20240301+0100",
            ),
            oru(study.patient, "Hers.")
            + oru(other.patient, "肺癌", character_set="UNICODE UTF-8").partition(b"\r")[2],
            oru(study.patient, "肺癌", ("ED", "1", "", f"^TEXT^RTF^Base64^{rtf}"), character_set="ISO IR87"),
            oru(study.patient, r"{\E\rtf1\E\ansi Caf\E\'e9 \E\u8805? 3\E\par}", status="C"),
        )
        self._pdf, self._sr = pdf("Impression:", "A nodule."), encoded(text_sr(study, "A nodule."))
        self._table = b"Patient ID;Name;DOB;Date;ICD;Stage\n1;Doe, Jane;2 Mar 1950;01.03.2024;C34.1;3A\n"

    def message(self, rng):
        content = rng.choice(self._messages)
        place = rng.randrange(len(content))
        content = content[:place] + rng.choice(_SEPARATORS) + content[place + rng.randrange(2) :]
        content = mutated(content, rng) if rng.random() < 0.7 else content
        assert acknowledgement(content, Answer.ERROR, "A problem.").count(b"\r") == 2
        entries = entries_in(self._node, content)
        with self._node.database.writing() as session:
            keep_results(self._node, session, entries, _ACTOR)
        for entry in entries:
            list(statements(entry.text))
            coded_diagnoses(entry.codes), coded_place(entry.codes, entry.sites, entry.text)

    def pdf(self, rng):
        pdf_text(mutated(self._pdf, rng))

    def sr(self, rng):
        self._file.write_bytes(mutated(self._sr, rng))
        written_report(read_instance(Extent.whole(self._file)))

    def table(self, rng):
        self._file.write_bytes(mutated(self._table, rng))
        import_outcomes(self._node, _ACTOR, self._file)


def history_mutation_run(folder, count, seed):
    trials = Trials(Site(folder).node)
    return run_trials([*[trials.message] * 14, *[trials.sr] * 4, trials.table, trials.pdf], count, seed)
