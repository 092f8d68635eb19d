import pytest

from popstudy.popsim.text import format_list


@pytest.mark.parametrize(
    ("items", "expected"), [([], "none"), ([1, 2], "1, 2"), (range(1202), "0, 1 and 1,200 more")]
)
def test_format_list_truncates_beyond_max_count(items, expected):
    assert format_list(items, max_count=2) == expected


def test_format_list_ranks_by_similarity_only_when_truncating():
    names = ["ra", "dec", "mass"]
    assert format_list(names, max_count=1, similar_to="mas") == "mass and 2 more"
    assert format_list(names, similar_to="mas") == "ra, dec, mass"
