import shutil

import pytest
from argon2 import PasswordHasher, profiles

from cbir_node.demo.cohort import DemoStudy
from cbir_node.demo.phantoms.brain import Deficit, synthetic_head
from cbir_node.demo.phantoms.nodule_shapes import Design
from cbir_node.demo.phantoms.nodule_study import nodule_study
from cbir_node.services.access import accounts
from testkit.large_index import add_copies, index_synthetic
from testkit.sites import Bench, Site
from testkit.studies import chest

COPIES = 80
_ORIGINALS = (
    DemoStudy(lambda: {"CT": chest(2).ct, "PT": chest(2).pet}),
    DemoStudy(lambda: {"CT": nodule_study(2, [Design(14, "well-circumscribed", "solid")], pixel_mm=1.4).ct}),
    DemoStudy(lambda: {"PT": synthetic_head(1, Deficit("both", "parietal")).pet}),
    DemoStudy(lambda: {"PT": synthetic_head(2, None).pet}),
)


@pytest.fixture(autouse=True)
def _quick_hashes(monkeypatch):
    monkeypatch.setattr(accounts, "_HASHER", PasswordHasher.from_parameters(profiles.CHEAPEST))


@pytest.fixture(scope="session")
def stock(tmp_path_factory):
    """A data folder, and the accessions of its copies by analysis. The originals are ACC00001 to ACC00004."""
    site = Site(tmp_path_factory.mktemp("stock"))
    index_synthetic(site.node, _ORIGINALS)
    accessions = {name: add_copies(site.node, name, COPIES) for name in ("thorax", "brain", "nodule")}
    site.node.database.close()
    return site.node.settings.data_dir, accessions


@pytest.fixture
def stocked(stock, tmp_path):
    """A bench with a copy of the stock."""
    shutil.copytree(stock[0], tmp_path / "bench" / "data", symlinks=True)
    bench = Bench(tmp_path / "bench", web__viewer_url="https://viewer.example/?s={study_uid}&p={patient_id}")
    bench.accessions = stock[1]
    return bench
