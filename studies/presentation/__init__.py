"""Present results as text, HTML, LaTeX and JSON. Start at `document.py`."""
