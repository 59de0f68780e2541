"""Short forms of the fault run and the mutation run."""

from testkit.faults import fault_run
from testkit.file_mutations import file_mutation_run


def test_the_pacs_ends_with_one_current_report_of_each_study_whatever_breaks(tmp_path):
    assert len(fault_run(tmp_path, 14, 0, servers=True)) >= 17


def test_mutated_files_give_a_result_or_a_refusal(tmp_path):
    outcomes = file_mutation_run(tmp_path, 200, 0)
    assert (
        min(
            outcomes[f"{kind} {end}"]
            for kind in ("dicom", "labels", "settings")
            for end in ("result", "refused")
        )
        > 0
    )
