"""Seeded mutations of DICOM, spool, label and settings files. Each must give a result or a refusal."""

import io
import random
import shutil
from collections import Counter
from pathlib import Path

import openpyxl
from pydicom import uid

from cbir_node.dicom.files.instances import encoded
from cbir_node.dicom.volumes import folders
from cbir_node.services.admin.convert import convert
from cbir_node.services.admin.indexing import index_study
from cbir_node.services.intake import cataloging
from cbir_node.services.learning.labels import import_labels
from cbir_node.services.search.records import state_counts
from cbir_node.settings import load_settings
from cbir_node.store.files.spool import Source
from testkit.mutations import mutated, run_trials
from testkit.sites import Bench
from testkit.studies import block, enhanced_pet, pet_ct, write
from testkit.syntaxes import transcoded


class Trials:
    def __init__(self, folder: Path) -> None:
        self.bench, self._scratch = Bench(folder / "site"), folder / "scratch"
        self.bystander = self.bench.analyze(pet_ct(2))
        plain = write(folder / "plain", block("CT", 5))
        coded = [
            transcoded(plain, folder / syntax, syntax)
            for syntax in (uid.JPEG2000Lossless, uid.RLELossless, uid.JPEGLosslessSV1, uid.JPEGLSLossless)
        ]
        self._series = [[path.read_bytes() for path in sorted(one.iterdir())] for one in (plain, *coded)]
        self._series += [
            list(map(encoded, images))
            for images in (block("PT", 5), block("MR", 5), enhanced_pet(block("PT", 5)))
        ]
        self._study_uid = block("CT", 5)[0].StudyInstanceUID.encode()
        book, file = openpyxl.Workbook(), io.BytesIO()
        for row in (("accession", "label", "x", "y", "z"), ("ACC00002", "stage IIIA", 1, 2, 3)):
            book.active.append(row)
        book.save(file)
        self._labels = (
            b"Outcomes\naccession,label,position\nACC00002,stage IIIA,1 2 3\n7,benign,\n",
            file.getvalue(),
        )

    def _new_series(self, rng: random.Random) -> list[bytes]:
        own_uid = b"1.2." + str(rng.randrange(10**69, 10**70)).encode()[: len(self._study_uid) - 4]
        return [content.replace(self._study_uid, own_uid) for content in rng.choice(self._series)]

    def dicom(self, rng: random.Random) -> None:
        files = self._new_series(rng)
        seed, victim = rng.random(), rng.choice([None, rng.randrange(len(files))])
        shutil.rmtree(self._scratch, ignore_errors=True)
        self._scratch.mkdir()
        for number, content in enumerate(files):  # the same damage in every slice gets past their comparison
            (self._scratch / str(number)).write_bytes(
                mutated(content, random.Random(seed)) if victim in (None, number) else content
            )
        for paths in folders.scan([self._scratch]).studies.values():
            record = index_study(self.bench.node, paths, retain=False)
            assert record["state"] == "not_eligible", record["reason"]
        convert(self._scratch, self._scratch / "out.nii")

    def spool(self, rng: random.Random) -> None:
        spool = self.bench.node.spool
        writer = spool.writer(Source.SENT)
        for content in self._new_series(rng):
            writer.append([content], sync=False)
        writer.close()
        spool.path(writer.name).write_bytes(mutated(spool.path(writer.name).read_bytes(), rng))
        try:
            cataloging.catalog(self.bench.node, writer.name)
        finally:
            spool.retire(writer.name)
        self.bench.wait(1000)

    def labels(self, rng: random.Random) -> None:
        path = self.bench.folder / "labels"
        path.write_bytes(mutated(rng.choice(self._labels), rng))
        import_labels(self.bench.node, path)

    def settings(self, rng: random.Random) -> None:
        path = self.bench.folder / "mutated.toml"
        lines = (
            (Path(__file__).parents[1] / "config" / "cbir-node.toml").read_bytes().splitlines(keepends=True)
        )
        path.write_bytes(mutated(b"".join(line for line in lines if not line.startswith(b"#")), rng))
        load_settings(path)


def file_mutation_run(folder: Path, count: int, seed: int) -> Counter[str]:
    """Run the trials beside a sound study, which must come through them unchanged."""
    trials = Trials(folder)
    kinds = [*[trials.dicom] * 4, trials.spool, *[trials.labels] * 2, *[trials.settings] * 3]
    outcomes = run_trials(kinds, count, seed, warm_up=100)
    record = trials.bench.record(trials.bystander["study_uid"])
    # The label files name this study, so one that is still sound may have labelled it.
    unlabelled = [finding | {"label": None} for finding in record["findings"]]
    assert record | {"findings": unlabelled} == trials.bystander
    assert "failed" not in state_counts(trials.bench.node)
    return outcomes
