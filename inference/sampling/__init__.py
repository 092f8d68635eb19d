"""Sample PyMC models with nutpie, compiling each graph structure once per process.

`compilation.py` compiles and samples a model, `convergence.py` samples until the chains agree, and
`conversion.py` applies both to a method's result. Those two do not import PyMC, which is slow.
"""
