import pytest
import romans


def test_read():
    assert romans.read("MMXXVI") == 2026


def test_a_misspelt_numeral_is_refused():
    with pytest.raises(ValueError, match="not a numeral"):
        romans.read("VV")
