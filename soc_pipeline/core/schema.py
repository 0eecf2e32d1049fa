"""How a table is declared. Arrow schemas, checks, the UI and the data dictionary derive from it."""

from dataclasses import dataclass

import pyarrow as pa

INT = pa.int64()
FLOAT = pa.float64()
TEXT = pa.string()
FLAG = pa.bool_()


@dataclass(frozen=True)
class Column:
    name: str
    type: pa.DataType
    description: str
    unit: str = ""
    range: tuple[float, float] | None = None  # what is physically possible, ends included
    optional: bool = False  # absent from the file when the study does not supply it
    made_from: tuple[str, ...] = ()  # "table.column"; an upstream column of the same name is implied


@dataclass(frozen=True)
class Table:
    name: str
    description: str
    key: tuple[str, ...]
    columns: tuple[Column, ...]
    regional: bool = False  # one file per region
    extra: str = ""  # describes further columns that the study names; if empty, there are none
    # Each row holds whole arrays that steps read again and again, so it is stored uncompressed and by itself.
    array_rows: bool = False
    rounded: bool = False  # its numbers come from users' files and repeat, so they are stored as dictionaries

    def __getitem__(self, name: str) -> Column:
        return {column.name: column for column in self.columns}[name]

    @property
    def arrow(self) -> pa.Schema:
        """The columns that every file has."""
        return pa.schema((column.name, column.type) for column in self.columns if not column.optional)

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]


SIMU_ID = Column("simu_id", INT, "Simulation unit (SimU).")
REGION = Column("region", TEXT, "NUTS2 code, or the study's own zone.")
SCENARIO = Column("scenario", TEXT, "Management scenario.")
YEAR = Column("year", INT, "Calendar year.", range=(1700, 2500))
WEATHER_CELL = Column("weather_cell", INT, "Cell of the weather grid.")
