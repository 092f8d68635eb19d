"""Read a file into a DataFrame, with no knowledge of astronomy.

Start at `read.py`, which detects the format by its signature. Each format yields one `LazyTable`
per table in the file, and `table_choice.py` selects among them.
"""
