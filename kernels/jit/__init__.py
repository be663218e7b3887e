"""How this project uses Numba: typed records, tables of them, and the decorators."""

from falconsim.kernels.jit.decorators import compiled, entry, inlined, long_entry
from falconsim.kernels.jit.tables import I8, I32, U8, U16, Record, Table, Tables

__all__ = ["I8", "I32", "U8", "U16", "Record", "Table", "Tables", "compiled", "entry", "inlined", "long_entry"]
