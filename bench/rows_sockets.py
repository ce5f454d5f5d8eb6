"""The rows for the socket switch."""
from row import Row

ROWS: list[Row] = []
