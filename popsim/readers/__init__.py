"""Read real catalogues. Start at `source.read_catalogue`; `dispatch.FORMATS` lists the formats."""
