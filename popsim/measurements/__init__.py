"""The measurement model of a catalogue. Start at `model`, which is `Catalogue.measurements`.

`validation` checks the declared errors, limits and weights. `ties` classifies tied values, using
`rounding` and `duplicates`. `sampling` and `weights` draw from the resulting model.
"""
