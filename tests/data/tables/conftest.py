import csv
import io
import itertools

import numpy as np
import openpyxl
import pytest
from PIL import Image

from retinacast.data.sources import read_visits
from retinacast.data.tables.options import TableOptions
from retinacast.errors import InputError


class Clinic:
    """A folder with the photographs a.jpg to f.jpg, in which a test saves tables and reads them."""

    header = "patient_id,eye,date,image,label"

    def __init__(self, folder):
        self.folder = folder
        self._seeds = itertools.count()
        for name in "abcdef":
            self.photograph(f"{name}.jpg")

    def pixels(self):
        """An orange disc on black, 48 by 40 pixels, different on every call."""
        y, x = np.mgrid[:40, :48]
        noise = np.random.default_rng(next(self._seeds)).integers(0, 40, (40, 48, 1))
        return ((np.hypot(x - 24, y - 20) < 19)[..., None] * (noise + np.array([170, 80, 30]))).astype(
            np.uint8
        )

    def photograph(self, name):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(self.pixels()).save(path, "JPEG")
        return path

    def save(self, *lines, encoding="utf-8"):
        return self.save_bytes("\n".join(lines).encode(encoding))

    def save_bytes(self, data, name="table.csv"):
        (self.folder / name).write_bytes(data)
        return self.folder / name

    def save_rows(self, rows, encoding="utf-8", **dialect):
        text = io.StringIO()
        csv.writer(text, **dialect).writerows(rows)
        return self.save_bytes(text.getvalue().encode(encoding))

    def save_workbook(self, edit=None, **sheets):
        workbook = openpyxl.Workbook()
        workbook.remove(workbook.active)
        for name, rows in sheets.items():
            sheet = workbook.create_sheet(name)
            for row in rows:
                sheet.append(row)
        if edit:
            edit(workbook.worksheets[0])
        workbook.save(self.folder / "table.xlsx")
        return self.folder / "table.xlsx"

    def read(self, *rows, header=header, covariates=(), codings=None, **options):
        table = self.save(header, *rows)
        needed = "image" in header.casefold() or not covariates
        return read_visits(
            table, TableOptions(**options), covariates=covariates, codings=codings, need_images=needed
        )

    def visits(self, *rows, **options):
        return [visit for eye in self.read(*rows, **options).records for visit in eye.visits]

    def refusal(self, *rows, **options):
        with pytest.raises(InputError) as error:
            self.read(*rows, **options)
        return str(error.value)


@pytest.fixture
def clinic(tmp_path):
    return Clinic(tmp_path)


@pytest.fixture(scope="module")
def lasting_clinic(tmp_path_factory):
    """One folder for all the examples of a property test."""
    return Clinic(tmp_path_factory.mktemp("clinic"))
