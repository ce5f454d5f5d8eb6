"""The rows for NetworkDirect."""
from row import Row

ROWS: list[Row] = []
