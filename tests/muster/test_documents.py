"""The text that agents get of documents as people make them."""

import io

import pypdfium2
import pytest

from muster import File
from muster.files.store import MemoryFiles
from tests.support import documents

FORM = b"""%PDF-1.4
1 0 obj<</Type/Catalog/Pages 2 0 R/AcroForm<</Fields[5 0 R]>>>>endobj
2 0 obj<</Type/Pages/Kids[3 0 R]/Count 1>>endobj
3 0 obj<</Type/Page/Parent 2 0 R/MediaBox[0 0 600 800]/Annots[5 0 R]>>endobj
5 0 obj<</Type/Annot/Subtype/Widget/FT/Tx/F 4/T(amount)/V(4711)/Rect[150 690 250 715]/DA(/Helv 9 Tf)/P 3 0 R>>endobj
trailer<</Root 1 0 R>>
%%EOF"""


async def read(name, content):
    """Its lines, and its warning."""
    store = MemoryFiles()
    file = await store.add("key", File(name, content.encode() if isinstance(content, str) else content), None)
    return (await store.text_part(file, 0)).splitlines(), file.warning


@pytest.mark.parametrize(
    ("name", "saved", "header", "row"),
    [
        ("a.csv", "Artikel;Preis, EUR\nMiete;900,50\nTee;3,20\n", 'Artikel,"Preis, EUR"', 'Miete,"900,50"'),
        ("a.csv", "amount\n1,50\n2,75\n3,10\n", "amount", '"1,50"'),
        ("a.csv", "Account:,12345,\nName,Sales,\n,,\nday,text,euros\n1,rent,900\n", "day,text,euros", "1,rent,900"),
        ("a.csv", "name,scores,,,\nA,1,2,3,4\nB,5,6,7,8\n", "name,scores", "A,1,2,3,4"),
        ("a.csv", "Costs\nitem,2025,2026\nrent,1,2\n", "item,2025,2026", "rent,1,2"),
        ("a.csv", "name,tags\nA,a|b|c\nB,d|e|f\n", "name,tags", "A,a|b|c"),
        ("a.csv", "item,euros,note\nrent,900,\ntea,3,\n", "item,euros,note", "rent,900"),
        ("a.tsv", "name\ttags, all\nA\tx,y\n", 'name,"tags, all"', 'A,"x,y"'),
    ],
)
async def test_a_tables_separator_and_header_are_found(name, saved, header, row):
    assert (await read(name, saved))[0][:2] == [header, f"[Row 1] {row}"]


async def test_a_sheet_gives_values_and_not_their_display_and_hides_nothing():
    def as_people_leave_it(sheet):
        sheet.row_dimensions[4].hidden, sheet["C3"].number_format, sheet["C4"].number_format = True, "0;[Red]0", "0.0"
        sheet.merge_cells("A3:A4")

    rows = [["Costs"], ["city", "item", "euros"], ["Oslo", "rent", -500], [None, "tea", 0.0449], ["All", "x", "=C3+C4"]]
    lines, warning = await read("a.xlsx", documents.workbook(as_people_leave_it, Costs=rows))
    assert lines[:3] == ["city,item,euros", "[Row 1] Oslo,rent,-500", "[Row 2] Oslo,tea,0.0449"]
    assert "formulas have no value" in warning


async def test_a_filled_form_and_a_page_on_its_side_are_read():
    assert (await read("a.pdf", FORM))[0] == ["[Page 1]", "4711"]
    lines = [f"line {number} of text" for number in range(4)]
    with pypdfium2.PdfDocument(documents.pdf("\n".join(lines))) as turned:
        turned[0].set_rotation(90)
        turned.save(saved := io.BytesIO())
    assert (await read("a.pdf", saved.getvalue()))[0][1:] == lines


async def test_a_scan_with_a_stamp_gives_a_warning():
    from fpdf import FPDF

    scan = FPDF()
    scan.add_page()
    scan.set_font("helvetica")
    scan.image(io.BytesIO(documents.png()), w=190)
    scan.cell(0, 5, "Scanned with a phone")
    assert "scanned" in (await read("a.pdf", bytes(scan.output())))[1]


async def test_a_word_files_footer_is_read():
    assert (await read("a.docx", documents.docx("Invoice", footer="IBAN 4711 & more")))[0][
        -1
    ] == "[Footer] IBAN 4711 & more"


async def test_an_html_table_keeps_its_columns():
    table = "<table><tr><th>region<th>city<tr><td rowspan=2>North<td>Oslo<tr><td>10<sup>6</sup></table>"
    assert (await read("a.html", table))[0][-2:] == ["| North | Oslo |", "| North | 10<sup>6</sup> |"]
