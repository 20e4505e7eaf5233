import pytest

from yolore.labelling.journal import Journal


@pytest.mark.parametrize("partial_line", [b"", b'{"step": {"ind', b'{"step": {"index": 2}}'])
@pytest.mark.parametrize(("was_applied", "expected_indices"), [(True, [0, 1, 3]), (False, [0, 3])])
def test_truncation_removes_partial_line_and_unapplied_record(
    tmp_path, partial_line, was_applied, expected_indices
):
    journal = Journal(tmp_path)
    journal.append_record("settings", {"count": 5})
    for index in 0, 1:
        journal.append_record("step", {"index": index})
    journal.path.write_bytes(journal.path.read_bytes() + partial_line)
    journal.truncate_incomplete_record(lambda record: was_applied)
    journal.append_record("step", {"index": 3})
    assert [record["index"] for record in journal.read_records("step")] == expected_indices
