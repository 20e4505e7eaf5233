from yolore.report.page import REPORT_FILE_NAME, ConfusionMatrix, write_report_page
from yolore.utils.console import Table


def test_page_escapes_class_names(tmp_path):
    name = "<b>nut & bolt"
    sections = [Table("Scores", ("Class",), [(name,)]), ConfusionMatrix("Confusion", [name], [[0]], "")]
    write_report_page(tmp_path, "Title", "", sections, {})
    html = (tmp_path / REPORT_FILE_NAME).read_text()
    assert "<b>" not in html and html.count("&lt;b&gt;nut &amp; bolt") == 3


def test_page_omits_only_unset_settings(tmp_path):
    write_report_page(tmp_path, "Title", "", [], {"memory": 0, "epochs": None, "rename": (), "keep": []})
    html = (tmp_path / REPORT_FILE_NAME).read_text()
    assert "<td>memory</td><td>0</td>" in html
    assert not any(f"<td>{name}</td>" in html for name in ("epochs", "rename", "keep"))
