"""Documents for tests to upload, made by the libraries that people make them with."""

import io
import struct
import zipfile
import zlib


def _saved(document):
    document.save(buffer := io.BytesIO())
    return buffer.getvalue()


def png(width=2, height=2):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    head, rows = struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0), (b"\0" + b"\x80" * width) * height
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", head) + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


def pdf(*pages, password=None):
    """A page that is None is a picture, as a scanner makes it."""
    from fpdf import FPDF

    document = FPDF()
    document.set_font("helvetica", size=10)
    if password:
        document.set_encryption(owner_password=password, user_password=password)
    for text in pages:
        document.add_page()
        if text is None:
            document.image(io.BytesIO(png()), w=100)
        else:
            document.multi_cell(0, 5, text)
    return bytes(document.output())


def docx(*paragraphs, footer=None):
    from docx import Document

    document = Document()
    if footer:
        document.sections[0].footer.paragraphs[0].text = footer
    for text in paragraphs:
        document.add_paragraph(text)
    return _saved(document)


def workbook(change=lambda sheet: None, **sheets):
    from openpyxl import Workbook

    book = Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
        change(sheet)
    return _saved(book)


def xlsx(*rows):
    return workbook(Sheet=rows)


def pptx(title):
    from pptx import Presentation

    deck = Presentation()
    deck.slides.add_slide(deck.slide_layouts[0]).shapes.title.text = title
    return _saved(deck)


def docx_bomb():
    """A small file whose text unpacks to 300 MB."""
    with zipfile.ZipFile(io.BytesIO(docx("x"))) as plain:
        parts = {name: plain.read(name) for name in plain.namelist()}
    start, end = parts.pop("word/document.xml").split(b">x<")
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as bomb:
        for name, content in parts.items():
            bomb.writestr(name, content)
        with bomb.open("word/document.xml", "w") as body:
            for piece in (start, b">", *[b"x" * 1_000_000] * 300, b"<", end):
                body.write(piece)
    return buffer.getvalue()
