"""Apply the reading options to an existing `Catalogue`, in memory or stored as netCDF."""

from dataclasses import replace

from popstudy.popsim.catalogue import Catalogue
from popstudy.popsim.exceptions import InputError
from popstudy.popsim.readers.format import Format, ReaderInput
from popstudy.popsim.readers.options import ReadOptions
from popstudy.popsim.readers.table_catalogue import convert_table, evaluate_kept_columns
from popstudy.popsim.storage import FORMAT_ATTRIBUTE, load_catalogue, to_table
from popstudy.popsim.tables.containers import get_value
from popstudy.popsim.tables.row_filter import RowFilter


def _read(source: ReaderInput) -> Catalogue | None:
    if source.container is None or get_value(source.container, ".", FORMAT_ATTRIBUTE) is None:
        return None
    return load_catalogue(source.container["."])


def _build(catalogues: dict[str, Catalogue], options: ReadOptions) -> Catalogue:
    name, catalogue = next(iter(catalogues.items()))
    if len(catalogues) > 1:
        raise InputError(f"{name} is a complete catalogue, and cannot be combined. Pass it alone.")
    options.reject("names", "table", "decimal", description=FORMAT.description)
    if options.rows == "objects":
        catalogue = replace(catalogue, samples=None)
    if options.columns or options.errors or options.limits or options.weights or options.repeats:
        return _rebuild_from_table(catalogue, options)
    if not (options.where or options.keep):
        return catalogue
    table = to_table(catalogue)
    columns = {**catalogue.columns, **evaluate_kept_columns(table, options)}
    if options.where is None:
        return replace(catalogue, columns=columns)
    rows = RowFilter(frame=table, noun="objects").apply_condition(options.where)
    # The true fractions do not apply to a filtered catalogue.
    notes = (*catalogue.notes, *rows.notes)
    catalogue = replace(catalogue, columns=columns, truth=None, notes=notes)
    return catalogue.take(rows.frame.index.to_numpy())


def _rebuild_from_table(catalogue: Catalogue, options: ReadOptions) -> Catalogue:
    if catalogue.samples is not None:
        raise InputError("New columns would drop the posterior samples. Allow with rows=objects.")
    columns = options.columns or [f"`{name}`" for name in catalogue.coordinates]
    weights = options.weights or (None if catalogue.weights is None else "weight")
    options = options.model_copy(update={"columns": columns, "weights": weights})
    rebuilt = convert_table(to_table(catalogue), options)
    if catalogue.errors is not None and rebuilt.errors is None:
        note = f"The errors are not used. Set `errors`, as in {catalogue.coordinates[0]}_error."
        return replace(rebuilt, notes=(*rebuilt.notes, note))
    return rebuilt


FORMAT = Format(description="an existing catalogue", read=_read, build=_build)
