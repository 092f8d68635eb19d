"""One module for each small command. `fit`, `audit`, `forecast` and `infer` are packages."""
