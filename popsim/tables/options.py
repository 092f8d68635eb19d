"""The options that control how a table is read from a file."""

import re
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field


def _split_list(value: Any) -> Any:
    """Split a string at the commas outside brackets and quotes."""
    if not isinstance(value, str):
        return value if isinstance(value, list | tuple) or value is None else [value]
    items, depth = [""], 0
    for token in re.findall(r"`[^`]*`|'[^']*'|.", value):
        depth += (token in "([") - (token in ")]")
        if token == "," and depth == 0:
            items.append("")
        else:
            items[-1] += token
    return [item.strip() for item in items]


Text = Annotated[str, Field(coerce_numbers_to_str=True)]
Texts = Annotated[list[Text] | None, BeforeValidator(_split_list)]


class OptionGroup(BaseModel):
    """Immutable options, validated on construction."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class TableOptions(OptionGroup):
    """Which table of a file to read, and how to parse its cells."""

    table: Annotated[
        Text | None, Field(description="The sheet, group or table to read: name or 1-based index.")
    ] = None
    names: Annotated[Texts, Field(description="Names for all the columns, in order.")] = None
    decimal: Annotated[
        Literal["point", "comma"] | None,
        Field(description="The decimal mark, for ambiguous cells such as 1,234."),
    ] = None
    missing: Annotated[Texts, Field(description="Additional missing-value markers.")] = None
    guess_missing: Annotated[
        bool, Field(description="Treat outlying sentinels, such as -99 or 999, as missing.")
    ] = True
