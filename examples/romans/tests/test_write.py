import pytest
import romans


@pytest.mark.parametrize(("number", "numeral"), [(3, "III"), (4, "IV"), (1990, "MCMXC")])
def test_write(number, numeral):
    assert romans.write(number) == numeral
