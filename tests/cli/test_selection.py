"""Columns that only number the rows are left out of the statistics, or pointed out."""

from steadysvd.cli.selection import Selection
from steadysvd.formats import ReadOptions


def build_default_table(path, text):
    path.write_text(text)
    selection = Selection(path, ReadOptions())
    return selection.build_table(selection.get_remaining_columns([]), False), selection.notes


def test_identifiers_and_codes_are_not_variables(tmp_path):
    text = "No,userid,zip,x,y\n1,70,00123,1,5\n2,31,10001,4,3\n3,55,94110,2,9\n"
    table, notes = build_default_table(tmp_path / "t.csv", text)
    assert table.columns == ["x", "y"]
    assert "left out as text: userid, zip" in notes


def test_a_counter_in_any_column_is_pointed_out(tmp_path):
    table, notes = build_default_table(tmp_path / "t.csv", "x,run,y\n1,7,5\n4,8,3\n2,9,9\n")
    assert table.columns == ["x", "run", "y"]
    assert "run counts as a variable, though it may only number the rows" in notes
