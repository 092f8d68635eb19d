"""Score many trials. `measures.py` lists the measures, and `scores.py` applies them."""
