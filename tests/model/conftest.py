import pytest
from argon2 import PasswordHasher, profiles

from cbir_node.analyses.declaration import Declaration, Marking
from cbir_node.analyses.registry import DECLARATIONS
from cbir_node.services.access import accounts
from tests.model.blobs import Blobs

_SHARED = {"labels": ("benign", "malignant"), "objection": lambda *_: None, "can_dismiss": True}
HOT = Declaration("hot", lambda _: Blobs("hot", "PT", "tumor", 4, 4, True), modalities=("PT",), **_SHARED)
DOTS = Declaration(
    "dots",
    lambda _: Blobs("dots", "CT", "dot", 50, 150),
    modalities=("CT",),
    marking=Marking("Bone", "A dot must be denser than what is around it."),
    **_SHARED,
)


@pytest.fixture(autouse=True)
def _quick_hashes(monkeypatch):
    monkeypatch.setattr(accounts, "_HASHER", PasswordHasher.from_parameters(profiles.CHEAPEST))


@pytest.fixture
def quick_analyses():
    """In the place of the real ones: one case for each dot of a CT, and one for a PET's tumors."""
    real = dict(DECLARATIONS)
    DECLARATIONS.clear()
    DECLARATIONS.update(hot=HOT, dots=DOTS)
    yield
    DECLARATIONS.clear()
    DECLARATIONS.update(real)
